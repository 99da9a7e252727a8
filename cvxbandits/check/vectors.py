"""Test vectors for other languages: the inputs with their certified answers and tolerances."""

import json
import random
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import numpy as np

from cvxbandits.check.diagnosis import faults_shown
from cvxbandits.check.steps import step_tolerance
from cvxbandits.check.vector_inputs import EPISODE_ARMS, EPISODE_ROUNDS, EPISODES, FLAGS, LOSSES, TERMS, step_cases
from cvxbandits.engines import solve
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.traces import trace_from_records
from cvxbandits.learners import learner_from_record
from cvxbandits.learners.estimators import Observed
from cvxbandits.precision import Precision
from cvxbandits.problem.step import FORMAT, Step
from cvxbandits.solvers.fast.draw import draw

ABSOLUTE = 1e-300


def schema() -> Record:
    return json.loads(files(__package__).joinpath("vectors.schema.json").read_text(encoding="utf-8"))


def vectors() -> Iterator[Record]:
    """The first record describes the rest."""
    yield {"kind": "about", "format": FORMAT, "flags": FLAGS, "schema": schema()}
    yield from step_vectors()
    yield from episode_vectors()


def step_vectors() -> Iterator[Record]:
    for name, terms in TERMS.items():
        for case, flags, fields in step_cases(name):
            step = Step.from_record({"losses": LOSSES, "regularizer": terms} | fields)
            truth = solve(step).p
            allowed = step_tolerance(step, truth, Precision.named("double"))
            zeros = allowed[truth == 0].max(initial=0.0)
            tolerance = {
                "relative": _power_of_ten((allowed[truth != 0] / truth[truth != 0]).max() / 2),
                "absolute": _power_of_ten(zeros) if zeros > 2 * ABSOLUTE else ABSOLUTE,
            }
            about = {"kind": "step", "id": f"step/{name}/{case}", "flags": flags, "tolerance": tolerance}
            yield about | step.to_record() | {"expected": truth.tolist()}


def episode_vectors() -> Iterator[Record]:
    for name, parameters in EPISODES.items():
        yield _episode(f"{name}/ordinary", {"learner": name, "arms": EPISODE_ARMS, **parameters})
    yield _episode(
        "tsallis-inf/reduced-variance", {"learner": "tsallis-inf", "arms": 2, "estimator": "reduced-variance"}
    )
    reversal = [[0, 1]] * 10 + [[1, 0]] * 20
    yield _episode("hedge/reversal", {"learner": "hedge", "arms": 2, "eta": 100}, reversal, ["underflow"])


def _episode(name: str, header: Record, table: Any = None, flags: list[str] | None = None) -> Record:
    learner = learner_from_record(header)
    generator = random.Random(name)  # its random() is the same in every version of Python
    low = -1 if learner.loss_range[0] == -1 else 0
    rounds = []
    for t in range(EPISODE_ROUNDS):
        drawn = [round(low + (1 - low) * generator.random() ** (1 + (i + t // 15) % 3), 3) for i in range(learner.arms)]
        losses, p = drawn if table is None else table[t], learner.probabilities()
        arm = draw(p, generator.random())
        feedback: Record = {"arm": arm, "loss": losses[arm]} if learner.feedback == "bandit" else {"losses": losses}
        if isinstance(learner.estimator, Observed):
            seen = learner.estimator.seen(arm)
            feedback = {
                "arm": arm,
                "losses": [loss if shown else None for loss, shown in zip(losses, seen, strict=True)],
            }
        rounds.append({"p": p.tolist(), **feedback})
        certified = bool(learner.steps())
        learner.update(**feedback)
    return {
        "kind": "episode",
        "id": f"episode/{name}",
        "flags": [*(flags or []), *faults_shown(trace_from_records(enumerate([header, *rounds], 1), {}))],
        "tolerance": {"relative": 1e-9, "absolute": ABSOLUTE},
        "certified": certified,
        "learner": header,
        "rounds": rounds,
    }


def _power_of_ten(value: float) -> float:
    return float(f"1e{int(np.ceil(np.log10(value)))}")
