"""Run the conic solvers on a posed step."""

import sys
import threading
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from itertools import islice
from typing import Any, NamedTuple, TextIO

import clarabel
import cvxpy as cp
import numpy as np
from cachetools import LRUCache

from cvxbandits.errors import UnsupportedError
from cvxbandits.oracle.conic.compiled import CompiledProblem
from cvxbandits.oracle.conic.pose import Posing
from cvxbandits.oracle.conic.scaling import SMALLEST, Frame, first_frame
from cvxbandits.oracle.rough import middle
from cvxbandits.problem.domains import Polytope
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import TsallisShannon
from cvxbandits.validation import Array, choice

SOLVERS = ("CLARABEL", "SCS", "ECOS")
MOST_MODELS = 40  # of a Tsallis–Shannon term; the last one's answer is then taken, since it is only a start
MODELS_AGREE = 1e-4  # in p: about the accuracy of a conic solver

# Refinement supplies the last digits, so Clarabel first runs for speed, and again with care if it stalls.
_QUICK = {
    "iterative_refinement_enable": False,
    "equilibrate_enable": False,
    "presolve_enable": False,
    "chordal_decomposition_enable": False,
    "linesearch_backtrack_step": 0.93,
    "tol_ktratio": 1e-3,
    "max_iter": 40,  # about twice what it takes when it does not stall
}
MANY_ARMS = 50  # from here on the gap is shared by so many that a looser one leaves each as accurate
CAREFUL = 0.0  # in place of a tolerance: the settings below
_CAREFUL = {
    "tol_gap_abs": 1e-11,
    "tol_gap_rel": 1e-11,
    "tol_feas": 1e-10,
    "max_step_fraction": 0.8,
    "min_switch_step_length": 1e-3,
    "min_terminate_step_length": 1e-6,
}
OPTIONS: dict[str, dict[str, Any]] = {
    "CLARABEL": _CAREFUL,
    "SCS": {"eps_abs": 1e-7, "eps_rel": 1e-7, "max_iters": 5000},
    "ECOS": {"max_iters": 200},
}

PROBLEMS: LRUCache[Hashable, Any] = LRUCache(maxsize=64)
_LOCK = threading.RLock()


class SolverFailure(Exception):
    """A solver gave no answer. The message says what it reported, and `status` is cvxpy's word for it."""

    def __init__(self, message: str, status: str | None = None) -> None:
        super().__init__(message)
        self.status = status


class ConicAnswer(NamedTuple):
    """A solver's own answer and the problems that it solved to get there, or else each solver's failure."""

    p: Array | None
    solver: str | None
    posings: list[Posing]
    failures: list[str]


def solver_order(step: Step, solver: str | None) -> list[str]:
    """The solver that was asked for, and then those to fall back on."""
    if solver is None:
        return list(SOLVERS)
    first = choice(solver, SOLVERS, "solver")
    if first == "ECOS":
        if not _installed("ECOS"):
            raise UnsupportedError("solver: ECOS is not installed; it comes with the extra `ecos`")
        for row in islice(step.rows(), 1):  # posing the first raises if an exponent needs a power cone
            row = row.unmasked()[0]
            Posing(row, first_frame(row), middle(row), power_cones=False).problem()
    return [first, *(other for other in SOLVERS if other != first)]


def first_tolerance(step: Step) -> float:
    """The loosest gap that usually leaves the answer right to three decimals."""
    if step.arms < MANY_ARMS:
        return 1e-6
    if isinstance(step.domain, Polytope) and not step.penalty.steep(step.arms).all():
        return 1e-6  # its vertices are degenerate, and an arm's error there is the root of the gap
    return 1e-5


def conic_answer(step: Step, frame: Frame, solvers: list[str], tolerance: float, near: Any = None) -> ConicAnswer:
    """The answer of the first solver that has one. `tolerance` is for Clarabel's gap, and models start from `near`."""
    modelled = [term for term in step.penalty.terms if isinstance(term, TsallisShannon)]
    failures: list[str] = []
    first_model = middle(step) if modelled and near is None else near
    for solver in solvers:
        posings, model = [], first_model
        try:
            while True:
                posings.append(Posing(step, frame, model, power_cones=solver != "ECOS"))
                p = run(posings[-1], solver, tolerance)
                if not np.isfinite(p).all():
                    raise SolverFailure(f"{solver}: its answer is not finite")
                if len(posings) == MOST_MODELS or all(_drift(term, model, p) < MODELS_AGREE for term in modelled):
                    return ConicAnswer(p, solver, posings, [])
                model = np.maximum(p, 0)
        except SolverFailure as failure:
            failures.append(str(failure))
    return ConicAnswer(None, None, [Posing(step, frame, first_model, power_cones=True)], list(dict.fromkeys(failures)))


def _drift(term: TsallisShannon, model: Array, p: Array) -> float:
    """About how far the answer p would move if the term were modelled at p itself."""
    p = np.maximum(p, SMALLEST)
    masses, entropies = term.masses(p), term.entropies(p)
    from_mass = (masses / term.masses(model) - 1)[term.clique_of] * (
        np.log(p / masses[term.clique_of]) + entropies[term.clique_of]
    )
    from_entropy = (entropies - term.entropies(model)) / (term.alpha + entropies)
    return float((p * (np.abs(from_mass) / 2 + 2 * np.abs(from_entropy)[term.clique_of])).max())


def run(posing: Posing, solver: str, tolerance: float) -> Array:
    """The solver's value of p."""
    values = posing.values()
    if not np.isfinite(np.concatenate(list(values.values()), axis=None)).all():
        raise SolverFailure("the scaled problem's numbers overflow doubles")
    key, known = (posing.structure(), solver), PROBLEMS if posing.parametrised else {}
    if solver == "CLARABEL":
        with _LOCK:
            if (compiled := known.get(key)) is None:
                with _guarded(solver):
                    compiled = known[key] = CompiledProblem(*posing.problem())
        for each in dict.fromkeys([tolerance, CAREFUL]):
            status, solved = compiled.solve(values, _clarabel_settings(each))
            if solved is not None:
                return solved
        raise SolverFailure(f"{solver}: it ended with the status {status}")
    with _LOCK:
        with _guarded(solver):
            problem, variable = known.get(key) or known.setdefault(key, posing.problem())
            for parameter in problem.parameters():
                parameter.value = values[parameter.name()]
        run_problem(problem, solver)
        return np.asarray(variable.value)


def run_problem(problem: cp.Problem, solver: str, careful: bool = True) -> None:
    """Solve through cvxpy, or raise `SolverFailure`. Unless it is `careful`, Clarabel has its own settings."""
    if not _installed(solver):
        raise SolverFailure(f"{solver}: it is not installed")
    options = OPTIONS[solver] if careful or solver != "CLARABEL" else {}
    for variable in problem.variables():
        variable.value = None  # cvxpy cannot compile a maximum if an old value is outside the domain of its arguments
    with _guarded(solver):
        problem.solve(solver=solver, warm_start=False, canon_backend=cp.COO_CANON_BACKEND, **options)
    if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise SolverFailure(f"{solver}: it ended with the status {problem.status}", problem.status)


@contextmanager
def _guarded(solver: str) -> Iterator[None]:
    """Keep cvxpy and its solvers quiet, and turn what they raise into a failure that quotes it."""
    with _LOCK, warnings.catch_warnings(), redirect_stdout(_OtherThreads(sys.stdout)):  # type: ignore[type-var]
        warnings.simplefilter("ignore")  # of inaccuracy, which refinement is there to remove
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # cvxpy cannot compile every expression that its rules allow
            raise SolverFailure(f"{solver}: {type(error).__name__}: {' '.join(str(error).split())}") from error


class _OtherThreads:
    """A stream that drops what this thread writes. SCS prints its warnings to `sys.stdout` whatever it is told."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._thread = stream, threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._thread else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@cache
def _installed(solver: str) -> bool:
    return solver != "ECOS" or solver in cp.installed_solvers()


@cache
def _clarabel_settings(tolerance: float) -> Any:
    options = _CAREFUL
    if tolerance != CAREFUL:
        options = _QUICK | {"tol_gap_abs": tolerance, "tol_feas": tolerance / 2, "tol_gap_rel": tolerance / 1000}
    settings = clarabel.DefaultSettings()
    for name, value in {"verbose": False, "max_threads": 1, **options}.items():
        setattr(settings, name, value)
    return settings
