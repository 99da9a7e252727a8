"""The lemmas of the two papers, and the guarantees of the baselines, as checks. See docs/inequalities.md."""

from cvxbandits.theory.block import Block
from cvxbandits.theory.checker import bounds
from cvxbandits.theory.claims import evaluate
from cvxbandits.theory.erez_koren import lemma_9
from cvxbandits.theory.inequality import Inequality
from cvxbandits.theory.iterates import look_ahead
from cvxbandits.theory.monitor import Monitor
from cvxbandits.theory.one_step import one_step_lemmas
from cvxbandits.theory.perspective import TsallisPerspective
from cvxbandits.theory.results import Curve, InequalityResult, Results
from cvxbandits.theory.theorems import (
    Value,
    erez_koren_theorem_1,
    erez_koren_theorem_2,
    zheng_theorem_3,
    zheng_theorem_5,
    zheng_theorem_8,
    zheng_theorem_12,
)
from cvxbandits.theory.zheng_bandit import lemma_14_step

__all__ = [
    "Block",
    "Curve",
    "Inequality",
    "InequalityResult",
    "Monitor",
    "Results",
    "TsallisPerspective",
    "Value",
    "bounds",
    "erez_koren_theorem_1",
    "erez_koren_theorem_2",
    "evaluate",
    "lemma_9",
    "lemma_14_step",
    "look_ahead",
    "one_step_lemmas",
    "zheng_theorem_3",
    "zheng_theorem_5",
    "zheng_theorem_8",
    "zheng_theorem_12",
]
