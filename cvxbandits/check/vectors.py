"""Test vectors for other languages. Their inputs never change, and are kept in a file. The oracle gives the answers."""

import json
from collections.abc import Iterator
from importlib.resources import files

from cvxbandits.engines import solve
from cvxbandits.formats.jsonl import Record
from cvxbandits.learners import learner_from_record
from cvxbandits.learners.known import KEYS
from cvxbandits.problem.step import FORMAT, Step


def schema() -> Record:
    return json.loads(files(__package__).joinpath("vectors.schema.json").read_text(encoding="utf-8"))


def _inputs(kind: str) -> Iterator[Record]:
    lines = files(__package__).joinpath("vector_inputs.jsonl").read_text(encoding="utf-8").splitlines()
    return (record for record in map(json.loads, lines) if record["kind"] == kind)


def vectors() -> Iterator[Record]:
    """The first record describes the rest."""
    yield {"kind": "about", "format": FORMAT, **next(_inputs("about")), "schema": schema()}
    yield from step_vectors()
    yield from episode_vectors()


def step_vectors() -> Iterator[Record]:
    for record in _inputs("step"):
        yield record | {"expected": solve(Step.from_record(record)).p.tolist()}


def episode_vectors() -> Iterator[Record]:
    for record in _inputs("episode"):
        learner, rounds = learner_from_record(record["learner"]), []
        for given in record["rounds"]:
            p = learner.probabilities(**{key: given[key] for key in given if key in KEYS})
            rounds.append({"p": p.tolist(), **given})
            record["certified"] = bool(learner.steps())
            learner.update(**{key: given[key] for key in given if key not in KEYS})
        yield record | {"rounds": rounds}
