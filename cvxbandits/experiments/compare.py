"""Several learners side by side, as they stand or tuned alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cvxbandits.errors import InputError, located
from cvxbandits.experiments.environments import as_environment
from cvxbandits.experiments.grid_search import GridSearch, TuningOptions, run_searches
from cvxbandits.experiments.job import checked_learner, fixed_seed
from cvxbandits.experiments.results import Comparison
from cvxbandits.experiments.simulate import simulate
from cvxbandits.experiments.wording import numbered
from cvxbandits.formats.experiments import sweep_points, tuning_points, with_point
from cvxbandits.learners import Learner
from cvxbandits.validation import arguments_of, keys, shown


class Tuned:
    """A learner whose parameters `compare` chooses, on other runs than those that it reports.

    `grid` lists the values to try for each parameter. `make(**values)` must return the learner for one combination.

    >>> import cvxbandits as cb
    >>> hedge = Tuned(lambda eta: cb.Hedge(2, eta, engine="fast"), {"eta": [0.01, 0.1, 1]})
    >>> tuning = cb.compare([hedge], cb.Bernoulli([0.2, 0.8]), rounds=100, runs=5)["hedge"].tuning
    >>> tuning.chosen, tuning.edges
    ({'eta': 1}, {'eta': 'largest'})
    """

    def __init__(self, make: Callable[..., Learner], grid: Mapping[str, Any]) -> None:
        if not callable(make):
            raise InputError(f"make: expected a function from the parameters to a learner, got {shown(make)}")
        self.settings, self.learners = tuning_points(grid, {}), []
        for point in self.settings:
            with located(with_point("make", point)):
                self.learners.append(checked_learner(make(**point)))

    def __repr__(self) -> str:
        return f"Tuned({_name(self)})"


class Case(NamedTuple):
    """One learner to report in one environment, with the values that a sweep has there."""

    label: str
    learner: Learner | Tuned
    environment: Any
    swept: dict[str, Any]


def compare(
    learners: Mapping[str, Learner | Tuned] | Sequence[Learner | Tuned],
    environment: Any,
    rounds: int | None = None,
    runs: int = 1,
    seed: int | None = 0,
    *,
    tuning: Mapping[str, Any] | None = None,
    **options: Any,
) -> Comparison:
    """`simulate` for each of several learners, in a list or by label. Run by run, all face the same losses.

    Each `Tuned` learner first plays all its settings under another seed, and only the best is reported. They must all
    have the same number of settings. `tuning` may give:

    runs     how many runs each setting plays; by default as many as are reported
    seed     the seed of those runs; by default a million more than the reported one
    share    the part of a table's rows that serves for tuning and is not reported; by default the first third
    measure  what the choice minimises: "regret", or for forecasts "forecast_loss"

    `simulate` with the tuning's seed repeats its runs, and a seed that is also reported is refused. Both parts of a
    table keep the whole table's range for `rescale`, and its row numbers for `now.round`. Any other environment is not
    divided: if it draws no random numbers, the tuning meets the same losses as the report.
    """
    if not isinstance(learners, Mapping | list | tuple) or not learners:
        raise InputError(f"learners: expected a list of them, or a dict by label, got {shown(learners)}")
    if not isinstance(learners, Mapping):
        learners = dict(zip(numbered([_name(one) for one in learners]), learners, strict=True))
    environment = as_environment(environment)
    cases = [Case(str(label), learner, environment, {}) for label, learner in learners.items()]
    horizons = {one.learners[0].horizon for one in learners.values() if isinstance(one, Tuned)}
    if rounds is None and environment.rounds is None and len(horizons) > 1:
        raise InputError("rounds: missing; the tuned learners' horizons differ, and all must get the same budget")
    return _run(cases, rounds, tuning, {"runs": runs, "seed": seed, **options})


def sweep(
    make: Callable[..., tuple[Learner | Tuned, Any]],
    grid: Mapping[str, Any],
    rounds: int | None = None,
    runs: int = 1,
    seed: int | None = 0,
    *,
    tuning: Mapping[str, Any] | None = None,
    **options: Any,
) -> Comparison:
    """`simulate` at every combination of the values in `grid`, for the (learner, environment) of `make(**values)`.

    All are reported, so the best of them looks better than it is. To choose among settings, `compare` with `Tuned`.
    """
    cases: list[Case] = []
    for point in sweep_points(grid, {}):
        made = make(**point)
        if not isinstance(made, tuple) or len(made) != 2:
            raise InputError(f"make: expected it to return (learner, environment), got {shown(made)}")
        learner, environment = made
        cases.append(Case(with_point(_name(learner), point), learner, environment, point))
    return _run(cases, rounds, tuning, {"runs": runs, "seed": seed, **options})


def _name(learner: Any) -> str:
    return (learner.learners[0] if isinstance(learner, Tuned) else checked_learner(learner)).name


def _run(cases: Sequence[Case], rounds: int | None, tuning: Any, options: dict[str, Any]) -> Comparison:
    options = keys(options, [], arguments_of(simulate)[1]) | {"seed": fixed_seed(options["seed"])}
    workers, progress = options.pop("workers", None), options.pop("progress", None)
    labelled = dict(zip(numbered([case.label for case in cases]), cases, strict=True))
    grids = {label: case.learner.settings for label, case in labelled.items() if isinstance(case.learner, Tuned)}
    shared = TuningOptions(tuning, {label: len(grid) for label, grid in grids.items()}, [options["seed"]])
    searches = []
    for label, case in labelled.items():
        learners = case.learner.learners if isinstance(case.learner, Tuned) else [case.learner]
        with located(repr(label)):
            split = shared.split(as_environment(case.environment), rounds)
            search = GridSearch(learners, grids.get(label, []), split, shared, options)
        search.name(label, None, case.swept)
        searches.append(search)
    return run_searches(searches, workers, progress)
