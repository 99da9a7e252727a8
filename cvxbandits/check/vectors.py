"""Test vectors for other languages: the inputs with their certified answers and tolerances."""

import json
import random
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

import numpy as np

from cvxbandits.check import vector_inputs as inputs
from cvxbandits.check.conditioning import step_tolerance
from cvxbandits.check.diagnosis import faults_shown
from cvxbandits.check.scenarios import drawn_arm, drawn_extras
from cvxbandits.engines import solve
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.traces import trace_from_records
from cvxbandits.learners import learner_from_record
from cvxbandits.learners.base import recorded
from cvxbandits.precision import Precision
from cvxbandits.problem.step import FORMAT, Step

RELATIVE, ABSOLUTE = 1e-9, 1e-300  # the tolerances of an episode
NEAR_ZERO = 1e-12  # for entries that are differences of numbers near 1


def schema() -> Record:
    return json.loads(files(__package__).joinpath("vectors.schema.json").read_text(encoding="utf-8"))


def vectors() -> Iterator[Record]:
    """The first record describes the rest."""
    yield {"kind": "about", "format": FORMAT, "flags": inputs.FLAGS, "schema": schema()}
    yield from step_vectors()
    yield from episode_vectors()


def step_vectors() -> Iterator[Record]:
    for name, terms in inputs.TERMS.items():
        for case, flags, fields in inputs.step_cases(name):
            yield _step(f"{name}/{case}", flags, {"regularizer": terms} | fields)
    for name, fields in inputs.WIDER_STEPS.items():
        yield _step(name, ["basic"], fields)


def _step(name: str, flags: list[str], fields: Record) -> Record:
    step = Step.from_record({"losses": inputs.LOSSES} | fields)
    truth = solve(step).p
    allowed = step_tolerance(step, truth, Precision.named("double"))
    zeros = allowed[truth == 0].max(initial=0.0)
    tolerance = {
        "relative": _power_of_ten((allowed[truth != 0] / abs(truth[truth != 0])).max() / 2),
        "absolute": _power_of_ten(zeros) if zeros > 2 * ABSOLUTE else ABSOLUTE,
    }
    about = {"kind": "step", "id": f"step/{name}", "flags": flags, "tolerance": tolerance}
    return about | step.to_record() | {"expected": truth.tolist()}


def episode_vectors() -> Iterator[Record]:
    arms = inputs.EPISODE_ARMS
    for name, parameters in inputs.EPISODES.items():
        yield _episode(f"{name}/ordinary", {"learner": name, "arms": arms, **parameters})
    yield _episode(
        "tsallis-inf/reduced-variance", {"learner": "tsallis-inf", "arms": 2, "estimator": "reduced-variance"}
    )
    reversal = [[0, 1]] * 10 + [[1, 0]] * 20
    yield _episode("hedge/reversal", {"learner": "hedge", "arms": 2, "eta": 100}, table=reversal, flags=["underflow"])
    for name, (learner, parameters, keys) in inputs.WIDER_EPISODES.items():
        yield _episode(name, {"learner": learner, "arms": arms, **parameters}, keys, absolute=NEAR_ZERO)


def _episode(
    name: str,
    header: Record,
    keys: Sequence[str] = (),
    table: Any = None,
    flags: Sequence[str] = (),
    absolute: float = ABSOLUTE,
) -> Record:
    learner = learner_from_record(header)
    generator = random.Random(name)  # its random() is the same in every version of Python
    low = -1 if learner.loss_range[0] == -1 or learner.domain.name != "simplex" else 0
    rounds = []
    for t in range(inputs.EPISODE_ROUNDS):
        drawn = [round(low + (1 - low) * generator.random() ** (1 + (i + t // 15) % 3), 3) for i in range(learner.arms)]
        losses = drawn if table is None else table[t]
        known = drawn_extras(list(keys), learner, np.array(losses), generator.random)
        feedback = {"delay": known.pop("delay")} if "delay" in known else {}
        p = learner.probabilities(**known)
        arm = drawn_arm(learner, p, generator.random())
        if learner.feedback == "bandit":
            feedback = {"arm": arm, "loss": losses[arm]} | feedback
        elif arm is None:
            feedback = {"losses": losses} | feedback
        else:
            seen = [loss if shown else None for loss, shown in zip(losses, learner.estimator.seen(arm), strict=True)]
            feedback = {"arm": np.flatnonzero(arm).tolist() if np.ndim(arm) else arm, "losses": seen} | feedback
        rounds.append({"p": p.tolist(), **recorded(known), **feedback})
        certified = bool(learner.steps())
        learner.update(**feedback)
    trace = trace_from_records(enumerate([header, *rounds], 1), {})
    return {
        "kind": "episode",
        "id": f"episode/{name}",
        "flags": [*flags, *faults_shown(trace, RELATIVE, absolute)],
        "tolerance": {"relative": RELATIVE, "absolute": absolute},
        "certified": certified,
        "learner": header,
        "rounds": rounds,
    }


def _power_of_ten(value: float) -> float:
    return float(f"1e{int(np.ceil(np.log10(value)))}")
