"""Which inequalities go with which learner, and what they read from inside it."""

from typing import Any

import numpy as np

from cvxbandits import learners
from cvxbandits.learners.templates import FollowTheLeader
from cvxbandits.learners.users import overridden, unchanged
from cvxbandits.schedules import Rate, Schedule
from cvxbandits.theory import baselines, erez_koren, ftrl, zheng, zheng_bandit
from cvxbandits.theory.inequality import Inequality, exploration_share
from cvxbandits.theory.iterates import LookAhead
from cvxbandits.validation import Array

REDUCTIONS = (learners.LongTermMemory, learners.LongTermMemoryAdaptive)

# A learner gets the inequalities of every row whose class it has.
CATALOGUE: list[tuple[Any, list[Any]]] = [
    (
        learners.TsallisShannonFTRL,
        [
            erez_koren.Floor,
            erez_koren.Lemma2,
            erez_koren.Lemma4,
            erez_koren.Lemma5,
            erez_koren.Lemma5AsPrinted,
            erez_koren.Lemma7,
            erez_koren.Lemma9,
            erez_koren.Theorem2,
        ],
    ),
    (FollowTheLeader, [ftrl.Lemma8, ftrl.Equation17, ftrl.Theorem3]),
    (learners.HedgeSecondOrder, [zheng.Proposition9]),
    (learners.FixedShareSecondOrder, [zheng.Proposition10]),
    (learners.HedgeMultiRate, [zheng.Proposition11]),
    (learners.PastPosteriorsDoubling, [zheng.Theorem12]),
    (REDUCTIONS, [zheng.Orthogonality, zheng.MasterBound]),
    (learners.LongTermMemory, [zheng.Equation15]),
    (learners.LongTermMemoryAdaptive, [zheng.Equation16]),
    (
        learners.LongTermMemoryBandit,
        [
            zheng_bandit.BanditOrthogonality,
            zheng_bandit.Lemma13Stability,
            zheng_bandit.Lemma13Norm,
            zheng_bandit.Lemma14,
            zheng_bandit.Lemma14Step,
        ],
    ),
    (learners.Hedge, [baselines.HedgeBound]),
    (learners.AdaHedge, [baselines.AdaHedgeBound]),
    (learners.Prod, [baselines.ProdBound]),
    ((learners.AdaptMLProd, learners.AdaNormalHedge, learners.Squint, learners.IProd), [baselines.ParameterFreeBound]),
    (learners.RegretMatching, [baselines.RegretMatchingBound]),
    (learners.MLPoly, [baselines.MLPolyBound]),
    (learners.FixedShare, [baselines.SharingBound]),
    (
        (learners.Exp3, learners.Exp3IX, learners.TsallisINF, learners.Exp3Set, learners.Exp3G, learners.QFTRL),
        [baselines.LocalNormBound],
    ),
    ((learners.Exp3Auer, learners.Exp3S), [baselines.GainsBound]),
    ((learners.LogBarrierOMD, learners.Corral), [baselines.LogBarrierBound]),
    (learners.OMD, [baselines.MirrorDescentBound]),
    (learners.Learner, [baselines.StatedGuarantee]),
]


def is_textbook(learner: Any) -> bool:
    """Is it a rule as its paper gives it: with no additions or variants, and a constant share of exploration?"""
    parameters = learner.parameters
    return not (
        learner._additions
        or "variant" in parameters
        or "current_exploration" in overridden(learner, learners.Learner)
        or np.ndim(exploration_share(learner))  # one for each row of a batch, so it follows the state
        or (isinstance(learner, learners.OMD) and "fixed" in parameters)
        or any(isinstance(value, Schedule) and not isinstance(value, Rate) for value in parameters.values())
    )


def inequalities_of(learner: Any, engine: str) -> list[Inequality]:
    """The inequalities that are known for the learner. They do not apply if a subclass has changed our rule."""
    if not is_textbook(learner):
        return [baselines.StatedGuarantee(learner)]
    found: list[Inequality] = [baselines.ExplorationFloor(learner)] if exploration_share(learner) else []
    look_ahead = LookAhead(learner, engine)
    for kinds, inequalities in CATALOGUE:
        if not isinstance(learner, kinds):
            continue
        kind = next(kind for kind in kinds if isinstance(learner, kind)) if isinstance(kinds, tuple) else kinds
        changed = {} if kind in (FollowTheLeader, learners.Learner) else unchanged(learner, kind)
        for make in inequalities:
            inequality = make(learner, look_ahead) if issubclass(make, ftrl.OnIterates) else make(learner)
            found.append(inequality.assuming(changed))
    return found


def look_inside(learner: Any) -> dict[str, Any]:
    """The state that a trace does not record, before this round's update."""
    if isinstance(learner, REDUCTIONS):
        return {"p": learner._current(), "w": learner.leader._current(), "z": learner.confidences().ravel()}
    if isinstance(learner, learners.LongTermMemoryBandit):
        return {"w": learner.master._current(), "z": learner.confidence._current()}
    if isinstance(learner, FollowTheLeader):
        steps = learner.steps()
        minimises = len(steps) == 1 and np.array_equal(learner._solution.p, learner._own_distribution())
        return {"p": learner._own_distribution(), "step": steps[0] if minimises else None}
    return {"p": learner._current()}


def look_after(learner: Any) -> dict[str, Array]:
    """The state that a trace does not record, after this round's update."""
    return {"next": learner._current()} if isinstance(learner, learners.OMD) else {}
