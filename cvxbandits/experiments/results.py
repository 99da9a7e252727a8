"""What simulations found: arrays, summaries and tidy tables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.experiments.audit import Audit
from cvxbandits.experiments.environments import Environment, LossTable
from cvxbandits.experiments.measured import Measured, student_interval
from cvxbandits.experiments.play import traced
from cvxbandits.experiments.wording import counted, figure, html_table, inert_html, paragraph, printable
from cvxbandits.formats.files import PathLike, replacing
from cvxbandits.formats.traces import Trace
from cvxbandits.text import table
from cvxbandits.validation import choice, integer, shown

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ARMS_AT_EACH_END = 20  # of a wide table, are printed; a column that is no arm mostly stands at an end


class Outcome:
    """What one result and a comparison of several both offer."""

    results: list[Result]

    @property
    def audit(self) -> Audit:
        return Audit.of_all(result.own_audit for result in self.results)

    def to_frame(self) -> pandas.DataFrame:
        """A row for each learner, run and checkpoint, and a column for each measure."""
        import pandas

        return pandas.concat([pandas.DataFrame(result.columns()) for result in self.results], ignore_index=True)

    def summary(self, level: float = 0.95) -> pandas.DataFrame:
        """A row for each learner: the mean final regret with its confidence interval, and the other final means."""
        import pandas

        return pandas.DataFrame([result.final(level) for result in self.results])

    def to_csv(self, path: PathLike, overwrite: bool = False) -> None:
        """Write `to_frame`. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
        write_csv(self.to_frame(), path, overwrite)

    def plot(self, measure: str = "regret", ax: Axes | None = None, **style: Any) -> Figure:
        """Plot a measure's mean over the runs against the round. `style` may give these:

        band    "interval" for the mean's confidence interval (the default), "spread" for that of the runs, or "none"
        level   the confidence level, by default 0.95
        bounds  whether the legend gives each learner's guarantee; by default it does
        log     whether the axis of rounds is logarithmic
        """
        from cvxbandits.experiments.plots import plot_regret

        return plot_regret(self.results, measure, ax, **style)

    def tried(self, level: float = 0.95) -> pandas.DataFrame:
        """A row for each setting that a tuning tried: its mean in the tuning runs, and whether it was chosen."""
        import pandas

        return pandas.DataFrame([row for result in self._tuned() for row in result.trials(level)])

    def plot_tuning(self, ax: Axes | None = None) -> Figure:
        """The same as a picture, on one scale."""
        from cvxbandits.experiments.plots import plot_tuning

        return plot_tuning(self._tuned(), ax)

    def _tuned(self) -> list[Result]:
        if not (tuned := [result for result in self.results if result.tuning]):
            raise InputError("no learner was tuned")
        return tuned

    def settings(self) -> dict[str, list[Result]]:
        """The results by their environment."""
        groups: dict[str, list[Result]] = {}
        for result in self.results:
            groups.setdefault(result.job.setting, []).append(result)
        return groups

    def _sections(self) -> Iterator[tuple[str, dict[str, list[str]], list[str]]]:
        """For each environment: a caption, the columns, and notes on the arms, on guarantees and on tunings."""
        for setting, results in self.settings().items():
            rows = [result.cells(any(each.tuning for each in results)) for result in results]
            columns = {key: [row.get(key, "") for row in rows] for row in rows for key in row}
            captions = dict.fromkeys(result.caption() for result in results)
            notes = list(dict.fromkeys(filter(None, (_arms_line(r.job.environment) for r in results))))
            notes += [f"The guarantee of {r.job.label!r} {r.needs()}." for r in results if r.needs()]
            notes += [f"{r.job.label!r} {r.tuning.warning()}" for r in results if r.tuning and r.tuning.warning()]
            yield f"{printable(setting)}: {'; '.join(captions)}", {k: v for k, v in columns.items() if any(v)}, notes

    def _tuning_lines(self) -> list[str]:
        tuned = [(result.job, result.tuning) for result in self.results if result.tuning]
        seeds = ", ".join(dict.fromkeys(str(job.seed) for job, _ in tuned))
        lines = [
            f"Tuning compared {tuning.method_words()}. The reported runs have seed {seeds}." for _, tuning in tuned
        ]
        lines += [f"{job.label!r} tried {printable(tuning.grid_words())}." for job, tuning in tuned]
        return list(dict.fromkeys(lines))

    def _audit_line(self) -> str:
        if all(result.job.engine == "oracle" for result in self.results):
            return "The oracle solved and proved every step."
        return f"Audit: {self.audit}."

    def __repr__(self) -> str:
        sections = ("\n".join([head, table(columns), *notes]) for head, columns, notes in self._sections())
        return "\n\n".join(filter(None, [*sections, "\n".join(self._tuning_lines()), self._audit_line()]))

    def _repr_html_(self) -> str:
        tables = "".join(html_table(*section) for section in self._sections())
        return tables + inert_html("".join(map(paragraph, [*self._tuning_lines(), self._audit_line()])))


class Result(Measured, Outcome):
    """The runs of one learner in one environment. Each measure is an array of shape (runs, checkpoints).

    regret           the pseudo-regret if there is one, and otherwise the expected regret
    pseudo_regret    the sum of $⟨p, μ⟩$ for the mean losses $μ$, minus the comparator's mean loss; None if the means
                     are unknown, or if a hint or advice may give away the round's own losses
    expected_regret  the sum of $⟨p, ℓ⟩$, minus the comparator's loss
    realised_regret  the same with the loss of the arm that was drawn
    measures         those three by name, the learner's summed "loss", the environment's own measures, and beside a
                     comparator that switches the "static_regret" against the best arm
    checkpoints      the rounds at which they were kept
    probabilities    of shape (runs, checkpoints, arms), for as many of the first runs as fit in 4 million numbers
    tuning           a `Tuning` with what was tried and chosen, or None if the learner was not tuned

    A sleeping arm is charged the learner's own loss, also inside a sequence of arms or an expert's advice. The best
    point of a polytope is proved in exact arithmetic. If the sets of `distinct` arms are too many to try, the
    comparator may use all arms: tables and plots then call the regret an upper bound, and its columns' names end in
    `_upper_bound`. The pseudo-regret in `Switching` and `Sparse`, against their own comparator, is exact at any size.
    """

    @property
    def results(self) -> list[Result]:  # type: ignore[override]
        return [self]

    def trace(self, run: int = 0) -> Trace:
        """Play one run again and record it, with the losses as the learner got them. `save(path)` writes it."""
        job = self.job
        job.check_traceable()
        return Trace(job.learner.copy(), traced(job, integer(run, "run", 0, job.runs - 1)))

    def plot_probabilities(self, run: int | None = None, ax: Axes | None = None, most: int = 8) -> Figure:
        """Plot the probabilities of the `most` arms that peak highest, in one `run` or on average over the runs."""
        from cvxbandits.experiments.plots import plot_probabilities

        return plot_probabilities(self, run, ax, most)

    def _names(self) -> dict[str, Any]:
        names: dict[str, Any] = {"environment": self.job.setting, "learner": self.job.label}
        for key, value in self.job.swept.items():
            column = f"swept_{key}" if key in ("run", "round", "loss", "learner", "environment") else key
            names[column] = value if isinstance(value, str | int | float | np.number) else shown(value)
        return names

    def _column(self, measure: str) -> str:
        return f"{measure}_upper_bound" if self.is_upper_bound(measure) else measure

    def columns(self) -> dict[str, Any]:
        runs, count = self.regret.shape
        places = {"run": np.repeat(np.arange(runs), count), "round": np.tile(self.checkpoints, runs)}
        measures = {"regret": self.regret} | self.measures
        return self._names() | places | {self._column(name): values.ravel() for name, values in measures.items()}

    def final(self, level: float = 0.95) -> dict[str, Any]:
        mean, low, high = (float(values[-1]) for values in self.interval(level=level))
        promise = self.guarantee()
        row = self._names() | {"rounds": self.job.rounds, "runs": self.job.runs, "against": str(self.job.comparator)}
        row |= {self._column("regret"): mean, "low": low, "high": high}
        row |= {self._column(name): float(values[:, -1].mean()) for name, values in self.measures.items()}
        if promise is not None and promise.applies:
            row |= {"bound": promise.bound, "vacuous": promise.vacuous}
        row["guarantee"] = ": it ".join(filter(None, [self.bound_text(), self.needs()]))
        if self.tuning:
            row |= {"tried": len(self.tuning.tried), "chosen": self.tuning.words(), "edge": self.tuning.edge_words()}
        return row | {"audited_steps": self.own_audit.steps, "worst_error": self.own_audit.worst_error}

    def trials(self, level: float = 0.95) -> Iterator[dict[str, Any]]:
        if tuning := self.tuning:
            method = {"rounds": tuning.held_out or self.job.rounds, "runs": tuning.runs, "seed": tuning.seed}
            method = {f"tuning_{key}": value for key, value in method.items()}
            column = self._column(tuning.measure)
            for k, (mean, low, high) in enumerate(zip(*student_interval(tuning.scores.T, level), strict=True)):
                figures = {column: mean, "low": low, "high": high, "chosen": k == tuning.best}
                yield self._names() | {"setting": tuning.words(k)} | method | figures

    def caption(self) -> str:
        job = self.job
        extras = f" with {job.environment.extras_in_words}" if job.environment.extras else ""
        return f"{job.rounds:,} rounds{extras}, {counted(job.runs, 'run')}, against {job.comparator}"

    def cells(self, beside_tuned: bool = False) -> dict[str, str]:
        """This result's row of the printed table."""
        mean, low, high = (values[-1] for values in self.interval())
        cells = {"learner": printable(self.job.label), "chosen": "not tuned" if beside_tuned else ""}
        if self.tuning:
            cells["chosen"] = printable(self.tuning.words())
        cells[self.words()] = figure(mean)
        cells["95% interval"] = "" if math.isnan(low) else f"{figure(low)} to {figure(high)}"
        hidden = {self.kind, "loss", "expected_regret"}
        if self.kind == "expected_regret" and not self.job.feedback.draws:
            hidden.add("realised_regret")  # it is the same
        for name, values in self.measures.items():
            if name not in hidden:
                digits = 7 if name in ("wealth", "forecast_loss") else 4  # learners differ little in these two
                cells[self.words(name)] = figure(values[:, -1].mean(), digits)
        return cells | {"guarantee": self.bound_text()}


class Comparison(Outcome):
    """Several results. Index it by position, by a learner's label, or by (environment, learner)."""

    def __init__(self, results: Iterable[Result]) -> None:
        self.results = list(results)

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __getitem__(self, key: int | str | tuple[str, str]) -> Result:
        if not isinstance(key, str | tuple):
            return self.results[key]
        groups = self.settings()
        results = groups[choice(key[0], groups, "environment")] if isinstance(key, tuple) else self.results
        label = choice(key[1] if isinstance(key, tuple) else key, [result.job.label for result in results], "learner")
        found = [result for result in results if result.job.label == label]
        if len(found) > 1:
            raise InputError(f"{label!r} ran in several environments; index by (environment, learner)")
        return found[0]


def _arms_line(environment: Environment) -> str:
    """The columns that were played, so that one which should not have been is seen."""
    if not isinstance(environment, LossTable):
        return ""
    names = [printable(name) for name in environment.labels]
    if names == [f"arm {arm}" for arm in range(environment.arms)]:
        return f"Arms: {environment.arms:,}, without names." if environment.table.source else ""
    if len(names) > 2 * ARMS_AT_EACH_END:
        names[ARMS_AT_EACH_END:-ARMS_AT_EACH_END] = [f"… {len(names) - 2 * ARMS_AT_EACH_END:,} more …"]
    return f"Arms: {', '.join(names)}."


def write_csv(frame: pandas.DataFrame, path: PathLike, overwrite: bool = False) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else cell

    safe = frame.assign(**{name: frame[name].map(inert) for name in frame if frame[name].dtype.kind not in "biuf"})
    with replacing(path, overwrite) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        safe.rename(columns=inert).to_csv(file, index=False, lineterminator="\n")
