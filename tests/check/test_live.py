"""Live objects, bare step functions and test vectors."""

import json
import shutil
import subprocess

import cvxpy as cp
import jsonschema
import numpy as np
import pytest
from conftest import EXAMPLES, read_lines, run_command
from naive import NAIVE
from programs import Program
from scipy.optimize import brentq
from scipy.special import softmax
from suspects import Suspect

import cvxbandits as cb
from cvxbandits.learners import learner_from_record
from cvxbandits.testing import assert_learner, assert_step_function, check_learner, parametrize_with_checks

pytestmark = pytest.mark.usefixtures("brief_search")

HEDGE = {"learner": "hedge", "arms": 3, "eta": 1}
AUER = {"learner": "exp3-auer", "arms": 2, "gamma": 0.5}
TSALLIS = {"learner": "tsallis-inf", "arms": 3}
GRAPH = {"learner": "exp3-set", "arms": 3, "eta": 1, "graph": [[0, 1]]}


def pair(header, *fault, **options):
    return lambda: Suspect(header, *fault, **options), learner_from_record(header)


@parametrize_with_checks([pair(HEDGE), pair(AUER), pair(TSALLIS), pair(GRAPH), pair(HEDGE, dtype=np.float32)])
def test_correct_objects_pass_every_scenario(check):
    check()


@pytest.mark.parametrize(
    ("header", "fault", "scenario", "named"),
    [
        (HEDGE, "underflow", "reversal", "underflow"),
        (AUER, "overflow", "one-sided", "overflow"),
        (HEDGE, "overflow", "all-lose", "underflow"),
    ],
)
def test_faults_that_ordinary_play_hides_are_found_in_their_scenario(header, fault, scenario, named):
    assert_learner(*pair(header, fault), scenarios="ordinary")
    with pytest.raises(AssertionError, match=rf"(?s)Consistent with {named}.*Scenario: {scenario}.*To see it again"):
        assert_learner(*pair(header, fault), scenarios=[scenario])


def test_a_projection_may_leave_rounding_where_the_truth_is_zero():
    class Projected:
        p = np.full(3, 1 / 3)

        def probabilities(self):
            return self.p

        def update(self, losses):
            point = self.p - losses / 2
            self.p = np.maximum(point - ((np.sort(point)[::-1].cumsum() - 1) / [1, 2, 3]).max(), 0)

    assert_learner(Projected, cb.OMD(3, cb.Euclidean(), eta=0.5), ["ordinary", "extremes", "one-sided"])


def test_an_exception_is_a_mismatch_at_its_round():
    class Brittle(Suspect):
        def update(self, **feedback):
            if self.t == 30:
                raise OverflowError("too big")
            super().update(**feedback)

    report = check_learner(lambda: Brittle(HEDGE), learner_from_record(HEDGE))
    assert report.first_mismatch == 31
    assert "OverflowError: too big" in str(report)


def test_a_custom_regularizer_can_be_the_reference():
    reference = cb.FTRL(3, cb.CustomRegularizer(lambda p: -cp.sum(cp.entr(p))), eta=1)
    assert check_learner(lambda: Suspect(HEDGE), reference, "ties").verdict == "match"
    report = check_learner(lambda: Suspect(HEDGE, "clock", 0, np.float32), reference, "ties", precision="double")
    assert report.verdict == "mismatch"


def tsallis_step(losses, xtol=1e-13):
    gaps = (losses - losses.min()) / 2
    return (gaps + brentq(lambda x: ((gaps + x) ** -2).sum() - 1, 0.9, len(losses), xtol=xtol)) ** -2


def test_correct_step_functions_pass():
    assert_step_function(tsallis_step, cb.Tsallis())
    assert_step_function(lambda losses, p: softmax(np.log(p) - losses / 5), 5 * cb.Shannon(), mirror=True)
    assert_step_function(lambda losses, p: np.clip(p - losses, 0, 1), cb.Euclidean(), cb.Box(), mirror=True, cases=30)


@pytest.mark.parametrize(
    ("function", "regularizer"),
    [
        (lambda losses: tsallis_step(losses, 1e-3), cb.Tsallis()),
        (lambda losses: np.exp(-losses) / np.exp(-losses).sum(), cb.Shannon()),
    ],
)
def test_a_failing_step_function_is_shrunk_and_saved(function, regularizer, tmp_path):
    with pytest.raises(AssertionError, match="cases failed"):
        assert_step_function(function, regularizer, save=tmp_path / "case.jsonl")
    (record,) = read_lines(tmp_path / "case.jsonl")
    assert len(record["losses"]) == 2
    assert all(loss == float(f"{loss:.2g}") for loss in record["losses"])
    assert cb.check_file(tmp_path / "case.jsonl").verdict == "mismatch"


@pytest.fixture(scope="module")
def written():
    return run_command("vectors").stdout


@pytest.fixture(scope="module")
def records(written):
    return [json.loads(line) for line in written.splitlines()]


def is_wider(vector):
    """Is it beyond the plain learners that `NAIVE` and the suspects transcribe?"""
    return vector["tolerance"]["absolute"] > 1e-300


def passes(vector, got, expected):
    return np.allclose(got, expected, vector["tolerance"]["relative"], vector["tolerance"]["absolute"])


def test_vectors_fit_their_schema(records):
    about, *cases = records
    validator = jsonschema.Draft202012Validator(about["schema"])
    assert all(map(validator.is_valid, records))
    assert not validator.is_valid(cases[0] | {"expected": "none"})
    assert len({case["id"] for case in cases}) == len(cases)
    assert {flag for case in cases for flag in case["flags"]} == set(about["flags"])
    assert {case["learner"]["learner"] for case in cases if case["kind"] == "episode"} == set(cb.LEARNERS)


def test_independent_code_passes_the_episodes(records):
    for vector in (record for record in records if record["kind"] == "episode"):
        parameters = dict(vector["learner"])
        name = parameters.pop("learner")
        wider = is_wider(vector)
        if name in ("ftrl", "omd") and not wider:  # their transcriptions take functions, and not records
            continue
        program = Program(vector["learner"]) if wider else NAIVE[name](**parameters)
        for record in vector["rounds"]:
            known = {key: record[key] for key in ("awake", "hint", "advice", "eta", "gamma") if key in record}
            assert passes(vector, program.probabilities(**known), record["p"]), vector["id"]
            program.update(**{key: value for key, value in record.items() if key not in ("p", *known)})


def test_each_episode_flag_catches_its_fault(records):
    sizes, tried = {"learning-rate": 0.5, "clock": 1, "clipped-importance-weight": 1e-4}, set()
    for vector in records:
        name = vector.get("learner", {}).get("learner")
        if name not in ("hedge", "exp3", "exp3-auer", "tsallis-inf", "exp3-g", "fixed-share"):
            continue
        if is_wider(vector):  # the suspects have no parts
            continue
        for flag in set(vector["flags"]) - ({"ftrl-or-mirror"} if name == "tsallis-inf" else set()):
            suspect, played = Suspect(vector["learner"], flag, sizes.get(flag)), []
            with np.errstate(all="ignore"):
                for record in vector["rounds"]:
                    played.append(suspect.probabilities())
                    suspect.update(**{key: value for key, value in record.items() if key != "p"})
            assert not passes(vector, played, [record["p"] for record in vector["rounds"]]), (vector["id"], flag)
            tried.add(flag)
    assert len(tried) == 9


def faulty_step(flag, vector):
    step = cb.Step.from_record(vector)
    term, losses, p = step.regularizer, step.losses, np.array(vector["expected"])
    if flag in ("overflow", "underflow"):
        return np.exp(-losses / term.weight) / np.exp(-losses / term.weight).sum()
    if flag == "tiny-coordinate":
        return np.maximum(p, 1e-9)
    if flag == "ties":
        return p + 1e-6 * np.array([1, -1, 0, 0, 0])
    if flag == "clip-and-normalise":
        domain = step.domain
        free = np.clip(
            cb.solve(cb.Step(losses, term, cb.Simplex(total=domain.total)), "fast").p, domain.lower, domain.upper
        )
        return free / free.sum() * domain.total
    power = 1 / (1 - term.q)
    gaps = (losses - (0 if step.previous is None else term.gradient(step.previous))) / (power * term.weight)
    gaps -= gaps.min()
    if flag == "divide-by-sum":
        return (gaps + 1) ** -power / ((gaps + 1) ** -power).sum()
    if flag == "loose-root":
        return (gaps + (p.max() ** (-1 / power)) * (1 + 1e-6)) ** -power
    x = len(gaps) ** (1 / power)  # the root for equal losses, from which Newton's method overshoots
    for _ in range(100):
        x += (((gaps + x) ** -power).sum() - 1) / (power * ((gaps + x) ** (-power - 1)).sum())
    return (gaps + x) ** -power


def test_each_step_flag_catches_its_fault(records):
    for vector in (record for record in records if record["kind"] == "step"):
        assert passes(vector, cb.solve(cb.Step.from_record(vector), "fast").p, vector["expected"]), vector["id"]
        for flag in set(vector["flags"]) - {"basic"}:
            with np.errstate(all="ignore"):
                assert not passes(vector, faulty_step(flag, vector), vector["expected"]), (vector["id"], flag)


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_javascript_example_passes_and_can_fail(written, tmp_path):
    source = (EXAMPLES / "check_vectors.mjs").read_text()
    for text, status, summary in [
        (source, 0, "9 vectors passed and 0 failed"),
        (source.replace("i < 100", "i < 20"), 1, "loose-root"),
    ]:
        (tmp_path / "example.mjs").write_text(text)
        result = subprocess.run(["node", tmp_path / "example.mjs"], input=written, capture_output=True, text=True)
        assert (result.returncode, summary in result.stdout) == (status, True)


def test_check_learner_runs_every_scenario_by_default():
    assert check_learner(*pair(HEDGE, "underflow"), "ordinary")
    assert "Scenario: reversal." in check_learner(*pair(HEDGE, "underflow")).notes
