"""Losses from a table of data: as they stand, from forecasts, or from prices."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.experiments.environments.base import RESCALE, Environment
from cvxbandits.experiments.environments.extras import Listed
from cvxbandits.formats.loss_tables import Columns, listed, read_columns
from cvxbandits.learners.base import SUM_ROUNDING
from cvxbandits.validation import Array, choice, flag, integer, numbers, unmasked, within

LOSSES = ("square", "absolute", "percentage", "pinball", "log")


class Mixture(NamedTuple):
    """Fixed weights on the arms, and their summed loss."""

    weights: Array
    loss: float


class LossTable(Environment):
    """One row of losses per round, from an array, a DataFrame or a file. With `rewards`, each loss is 1 − the entry.

    With `missing="asleep"`, an arm sleeps in the rounds in which its entry is missing.

    A CSV file may be packed as .gz, .bz2 or .xz. Its header may be a comment, as NumPy's `savetxt` writes it, or one
    cell short, as R's `write.table` does. A title as wide as the table needs an empty line below it. `5%` is 0.05.
    An empty cell, `NA`, `N/A`, `#N/A`, `nan`, `null`, `none`, `-` and a masked entry are missing. Write `yes`, `no`,
    `true` and `false` as 1 and 0. Once `decimal` is given, the other mark may set off thousands.

    Columns that label the rows are left out, and listed in `notes`. They are an index (a DataFrame's, a first column
    without a name, or `Unnamed: 0`), dates, words without digits, and a running number or text such as `week 1` under
    a name such as `date`, `year`, `time`, `t`, `#`, `day`, `round`, `step`, `episode`, `index` or `id`. Other text
    with digits, and a first column that counts under another name, need `ignore` or `columns`. To play rows whose
    dates fall, `ignore` that column or drop the index. A row of totals is seen only by its label: a word or none
    below dates or numbers, or one such as `Total`, `Sum` or `Mean`.
    """

    name = "table"
    missing: str | None = None
    _own: Array  # each run's summed loss of its mixed prediction

    def __init__(
        self,
        source: Any,
        columns: Any = None,
        ignore: Any = (),
        header: bool | None = None,
        rewards: bool = False,
        missing: str | None = None,
        decimal: str | None = None,
    ) -> None:
        self.rewards = flag(rewards, "rewards")
        table = self._read(missing, source=source, columns=columns, ignore=ignore, header=header, decimal=decimal)
        self._hold(table, 1 - table.values if self.rewards else table.values)

    def _read(self, missing: str | None, **reading: Any) -> Columns:
        """Read the table. A sleeping arm's gap gets the largest entry of its row, which leaves the range as it is."""
        self.missing = None if missing is None else choice(missing, ["asleep"], "value of missing")
        table = read_columns(**reading, gaps=self.missing is not None)
        if (present := ~np.isnan(table.values)).all():
            return table
        table.require(present | present.any(axis=1, keepdims=True), "an arm that is awake")
        self.extras = {"awake": Listed("awake", present.shape[1], present.astype(float), constant=False)}
        return replace(table, values=np.where(present, table.values, np.nanmax(table.values, axis=1, keepdims=True)))

    def with_extras(self, **extras: Any) -> Self:
        if self.missing and "awake" in map(str.lower, extras):
            raise InputError('awake: missing = "asleep" already says which arms sleep; give one or the other')
        return super().with_extras(**extras)

    def _hold(self, table: Columns, losses: Array) -> None:
        table.require(np.isfinite(losses), "a finite loss", losses)
        self.table, self.losses, self.notes = table, losses, table.notes
        self.rounds, self.arms = losses.shape
        self.loss_range = float(losses.min()), float(losses.max())

    def started(self, generators: Sequence[np.random.Generator], horizon: int) -> Self:
        twin = super().started(generators, horizon)
        twin._own = np.zeros(len(generators))
        return twin

    def draw(self, t: Array, horizon: int) -> Array:
        return self.losses[None, t - 1]

    def check(self, rounds: int, low: float, high: float) -> None:
        losses = self.losses[:rounds]
        self.table.require((losses >= low) & (losses <= high), f"a loss from {low:g} to {high:g}", losses, RESCALE)

    def best_mixture(self, rounds: int | None = None) -> Mixture:
        """The fixed weights with the least loss over the first `rounds`. They are as accurate as cvxpy's solver."""
        if "awake" in self.extras:
            raise UnsupportedError("no fixed mixture can be played where arms sleep")
        return self._best_mixture(integer(self.rounds if rounds is None else rounds, "rounds", 1, len(self.losses)))

    def _best_mixture(self, rounds: int) -> Mixture:
        """The best arm, since a mixture's loss is linear."""
        totals = self.losses[:rounds].sum(axis=0)
        return Mixture((np.arange(self.arms) == totals.argmin()).astype(float), float(totals.min()))

    def references(self, rounds: int) -> dict[str, float]:
        """The losses of some fixed ways to play. There are none where arms sleep, since none can then be played."""
        return {} if "awake" in self.extras else self._references(rounds)

    def _references(self, rounds: int) -> dict[str, float]:
        return {"loss of the best arm": float(self.losses[:rounds].sum(axis=0).min())}

    @property
    def labels(self) -> list[str]:
        return self.table.names

    @property
    def parameters(self) -> dict[str, Any]:
        digest = hashlib.sha256(self.table.values.tobytes() + self.losses.tobytes()).hexdigest()
        return super().parameters | {"rounds": self.rounds, "columns": self.labels, "sha256": digest}


class Forecasts(LossTable):
    """Experts' forecasts of the column `target`. Each expert's loss is `loss(forecast, target)`.

    `loss` is "square", "absolute", "percentage" (|f − y|/|y|), "pinball" at the level `quantile`, "log"
    (for forecast probabilities of a target of 0 or 1), or your own function of two arrays. The measure
    "forecast_loss" sums the loss of the mixed forecast p·f. With `missing="asleep"`, an expert with no forecast sleeps.
    The learner cannot be one that plays sets of arms.
    """

    name = "forecasts"
    reacts = True
    feedback = ("full", "bandit", "graph")

    def __init__(
        self,
        source: Any,
        target: Any,
        loss: str | Callable[[Array, Array], Any] = "square",
        quantile: float | None = None,
        columns: Any = None,
        ignore: Any = (),
        header: bool | None = None,
        missing: str | None = None,
        decimal: str | None = None,
    ) -> None:
        self.loss = loss if callable(loss) else choice(loss, LOSSES, "loss")
        if (quantile is None) == (self.loss == "pinball"):
            raise InputError("quantile: it goes with the loss 'pinball', and only with that")
        self.quantile = None if quantile is None else within(quantile, "quantile", 0, 1)
        if isinstance(target, str | int | np.integer):
            others = [column for column in listed(ignore) if column != target]
            truth = read_columns(source, [target], others, header, decimal)
            self.target, ignore = truth.names[0], [*others, target]
        else:
            truth = read_columns(numbers(target, "target", finite=False).reshape(-1, 1))
        table = self._read(missing, source=source, columns=columns, ignore=ignore, header=header, decimal=decimal)
        self.outcomes = truth.values
        if len(self.outcomes) != len(table.values):
            raise InputError(f"target: expected {len(table.values)} numbers, got {len(self.outcomes)}")
        if self.loss == "percentage":
            truth.require(self.outcomes != 0, "a target other than 0")
        if self.loss == "log":
            truth.require((self.outcomes == 0) | (self.outcomes == 1), "a target of 0 or 1")
            table.require((table.values >= 0) & (table.values <= 1), "a probability")
        self._hold(table, self._scored(table.values, self.outcomes))

    def _scored(self, f: Array, y: Array) -> Array:
        with np.errstate(all="ignore"):
            if callable(self.loss):
                losses = numbers(np.asarray(unmasked(self.loss(f, y), "loss"), dtype=float), "loss", finite=False)
                if losses.shape != f.shape:
                    raise InputError(f"loss: expected one for each forecast, shape {f.shape}, got {losses.shape}")
                return losses
            if self.quantile is not None:
                return np.maximum(self.quantile * (y - f), (1 - self.quantile) * (f - y))
            if self.loss == "log":
                return -np.log(np.where(y == 1, f, 1 - f))
            if self.loss == "square":
                return (f - y) ** 2
            return abs(f - y) if self.loss == "absolute" else abs(f - y) / abs(y)

    def react(self, t: int, p: Array, last_arms: Array | None, losses: Array) -> Array:
        mixed = (p * self.table.values[t - 1]).sum(axis=1, keepdims=True)
        self._own = self._own + self._scored(mixed, np.full(mixed.shape, self.outcomes[t - 1, 0]))[:, 0]
        return losses

    def measures(self, t: int) -> dict[str, Array]:
        return {"forecast_loss": self._own}

    def _best_mixture(self, rounds: int) -> Mixture:
        from cvxbandits.experiments.environments import mixtures  # loads cvxpy

        if callable(self.loss):
            raise UnsupportedError("the best mixture needs one of the named losses")
        f, y = self.table.values[:rounds], self.outcomes[:rounds]
        errors = f - y  # a mixture's error is the same mixture of these, since its weights add up to 1
        if self.loss == "log":
            weights = mixtures.least_log_loss(np.where(y == 1, f, 1 - f))
        elif self.loss == "square":
            weights = mixtures.least_square_loss(errors)
        else:
            errors = errors / abs(y) if self.loss == "percentage" else errors
            weights = mixtures.least_pinball_loss(errors, 0.5 if self.quantile is None else self.quantile)
        return Mixture(weights, float(self._scored(f @ weights[:, None], y).sum()))

    def _references(self, rounds: int) -> dict[str, float]:
        uniform = self._scored(self.table.values[:rounds].mean(axis=1, keepdims=True), self.outcomes[:rounds])
        figures = super()._references(rounds) | {"loss of the uniform mixture": float(uniform.sum())}
        if not callable(self.loss):
            figures["loss of the best fixed mixture"] = self.best_mixture(rounds).loss
        return figures


class Portfolio(LossTable):
    r"""Investing in assets. The table has one column of price relatives per asset, or with `prices` the prices.

    A price relative $x_i$ is the factor by which asset $i$ grew in a round. A portfolio $p$ has the loss $-\ln ⟨p, x⟩$,
    and the learner is shown its gradient $-x / ⟨p, x⟩$. So regret is the logarithm of the best asset's wealth over the
    learner's. The measure "wealth" starts from 1. Unless `prices` is given, numbers that may be prices are an error.
    The learner needs full information.
    """

    name = "portfolio"
    reacts = True
    oblivious = False
    feedback = ("full",)

    def __init__(
        self,
        source: Any,
        columns: Any = None,
        ignore: Any = (),
        header: bool | None = None,
        prices: bool | None = None,
        decimal: str | None = None,
    ) -> None:
        self.prices = prices is not None and flag(prices, "prices")
        table = read_columns(source, columns, ignore, header, decimal)
        table.require(table.values > 0, "a positive price" if prices else "a positive price relative, such as 1.02")
        if prices:
            integer(len(table.values), "rows of prices", 2)
            lines = None if table.lines is None else table.lines[1:]
            table = replace(table, values=table.values[1:] / table.values[:-1], lines=lines)
        x = table.values
        if prices is None:
            _require_relatives(table)
        self._hold(table, -np.log(x))
        spread = float((x.max(axis=1) / x.min(axis=1)).max()) * (1 + SUM_ROUNDING)  # as far as weights may miss 1
        self.loss_range = -spread, -1 / spread

    def check(self, rounds: int, low: float, high: float) -> None:
        Environment.check(self, rounds, low, high)

    def react(self, t: int, p: Array, last_arms: Array | None, losses: Array) -> Array:
        x = self.table.values[t - 1]
        growth = (p * x).sum(axis=1, keepdims=True)
        if growth.min() <= 0 or abs(p.sum(axis=1) - 1).max() > SUM_ROUNDING:
            raise InputError(f"round {t}: a portfolio's weights must add up to 1, and leave some wealth")
        self._own = self._own - np.log(growth[:, 0])
        return -x / growth

    def own_loss(self) -> Array:
        return self._own

    def measures(self, t: int) -> dict[str, Array]:
        return {"wealth": _wealth(self._own)}

    def _best_mixture(self, rounds: int) -> Mixture:
        from cvxbandits.experiments.environments.mixtures import least_log_loss  # loads cvxpy

        x = self.table.values[:rounds]
        weights = least_log_loss(x)
        return Mixture(weights, float(-np.log(x @ weights).sum()))

    def _references(self, rounds: int) -> dict[str, float]:
        losses = {
            "the best asset": self.losses[:rounds].sum(axis=0).min(),
            "uniform rebalancing": -np.log(self.table.values[:rounds].mean(axis=1)).sum(),
            "the best constant rebalancing": self.best_mixture(rounds).loss,
        }
        return {f"wealth of {name}": float(_wealth(loss)) for name, loss in losses.items()}


def _require_relatives(table: Columns) -> None:
    """Raise if the numbers look like prices: those lie far from 1, or stay much nearer to the row above than to 1."""
    logs = np.log(table.values)
    levels = np.median(logs, axis=0)
    moving = logs[:, np.ptp(logs, axis=0) > 0]  # a fixed rate of interest is a constant relative
    # Independent relatives differ from row to row by √2 times their distance from 1, and no asset keeps tripling.
    creeps = moving.size and abs(np.diff(moving, axis=0)).mean() < abs(moving).mean() / 3
    if creeps or abs(levels).max() > np.log(3):
        k = int(abs(levels).argmax())
        place = f"{table.source}: {table.places[k]}" if table.source else table.places[k]
        raise InputError(
            f"{place}: numbers around {np.exp(levels[k]):.4g} may be "
            "prices; give prices = true, or prices = false if they are price relatives"
        )


def as_environment(source: Any) -> Environment:
    """The source itself if it is an environment, and otherwise the table of losses that it holds."""
    return source if isinstance(source, Environment) else LossTable(source)


def _wealth(loss: Any) -> Array:
    with np.errstate(over="ignore"):
        return np.exp(-loss)
