"""Which inequalities go with which learner, and what they read from inside it."""

from collections.abc import Callable
from typing import Any

from cvxbandits import learners
from cvxbandits.learners.templates import FollowTheLeader
from cvxbandits.schedules import Rate, Schedule
from cvxbandits.theory import baselines, erez_koren, ftrl, zheng, zheng_bandit
from cvxbandits.theory.inequality import Inequality, exploration_share
from cvxbandits.theory.iterates import LookAhead
from cvxbandits.validation import Array

REDUCTIONS = (learners.LongTermMemory, learners.LongTermMemoryAdaptive)

# Their regularizer or exploration depends on the past, which the inequalities for FTRL do not allow.
CHANGING = (learners.DelayedTsallis, learners.Exp3PlusPlus, learners.FTRLProximal)

ON_ITERATES: list[tuple[Any, list[Callable[[Any, LookAhead], Inequality]]]] = [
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
]

OTHERS: list[tuple[Any, list[Callable[[Any], Inequality]]]] = [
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
    """The inequalities are about rules without additions or variants, whose regularizer and exploration stay put."""
    parameters = learner.parameters
    return not (
        learner.additions
        or "variant" in parameters
        or isinstance(learner, CHANGING)
        or (isinstance(learner, learners.OMD) and "fixed" in parameters)
        or any(isinstance(value, Schedule) and not isinstance(value, Rate) for value in parameters.values())
    )


def inequalities_of(learner: Any, engine: str) -> list[Inequality]:
    if not is_textbook(learner):
        return [baselines.StatedGuarantee(learner)]
    look_ahead = LookAhead(learner, engine)
    first = [make(learner, look_ahead) for kind, makers in ON_ITERATES if isinstance(learner, kind) for make in makers]
    if exploration_share(learner):
        first.insert(0, baselines.ExplorationFloor(learner))
    return first + [make(learner) for kind, makers in OTHERS if isinstance(learner, kind) for make in makers]


def look_inside(learner: Any) -> dict[str, Array]:
    """The state that a trace does not record, before this round's update."""
    if isinstance(learner, REDUCTIONS):
        return {"p": learner.current(), "w": learner.leader.current(), "z": learner.confidences().ravel()}
    if isinstance(learner, learners.LongTermMemoryBandit):
        return {"w": learner.master.current(), "z": learner.confidence.current()}
    if isinstance(learner, learners.Corral):
        return {"rates": learner.rates}
    return {"p": learner.current()}


def look_after(learner: Any) -> dict[str, Array]:
    """The same, after the update."""
    return {"next": learner.current()} if isinstance(learner, learners.OMD) else {}
