"""Work backwards from the optimality conditions to the FTRL or mirror descent that played some rounds.

For the right ψ, ∇ψ(p_t) + η_t L_{t−1} is the same on all free arms under FTRL. Under mirror descent
∇ψ(p_{t+1}) − ∇ψ(p_t) + η_t ℓ_t is. Everything in those sums is in the trace, so no step is solved. With
∇ψ(p) = (p^(q−1) − 1)/(q − 1), one number q runs through the log-barrier, Tsallis and Shannon entropy and the square.
The other parts are numbers too. All are fitted at once, and then each is set to its plainest value if the fit allows.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.fitting import fit, sizes_of
from cvxbandits.check.samples import DOUBLES, FAR, FIRST_MOVES, Sample
from cvxbandits.formats.jsonl import Record
from cvxbandits.learners.estimators import Estimator, ReducedVariance
from cvxbandits.validation import Array

STARTS = 3  # of the plain accounts, so many of the nearest are fitted
WORSE = 2  # a plainer value may multiply the misfit by this
PLAIN: dict[str, tuple[float, ...]] = {  # in the order in which they are tried
    "mixing_power": (0,),
    "gamma_power": (0,),
    "shift": (0, 1, -1),
    "hint": (0, 1),
    "magnet": (0,),
    "share": (0,),
    "gamma": (0,),
    "baseline": (0, 1),
    "q": (1, 0.5, 0, 2),
    "mixing": (0,),
    "power": (0,),
}
REDUCED = np.geomspace(0.05, 12, 80)  # scales of the rate that are tried for the reduced-variance estimator
BATCH = 16_000  # hypotheses × rounds × arms that are worked out at once; so many stay in the processor's cache
LATE = ("mixing_power", "gamma_power", "shift")  # these refine another number, so they join the fit after it


class Parts(NamedTuple):
    """η_t ∝ (t + shift)^power; the exploration is mixing·t^mixing_power, and likewise the implicit one, gamma.

    `hint` weights the last losses as a guess, `share` is fixed-share's, and `magnet` weights a fixed copy of ψ.
    `reduced` is the scale of the rate in the reduced-variance estimator, if that is used.
    """

    mirror: bool
    q: float = 1
    power: float = 0
    baseline: float = 0
    shift: float = 0
    hint: float = 0
    mixing: float = 0
    mixing_power: float = 0
    gamma: float = 0
    gamma_power: float = 0
    share: float = 0
    magnet: float = 0
    reduced: float = 0


class Outcome(NamedTuple):
    """For each hypothesis: each entry's distance from the conditions, as a relative error in p; how far p moves, in
    the same measure; and the scale of the rate.
    """

    errors: Array
    movement: Array
    scale: Array

    @property
    def misfit(self) -> Array:
        return sizes_of(self.errors)

    @property
    def unexplained(self) -> Array:
        """The errors as a fraction of the movement. No number can lower this by making everything small."""
        return _finite(self.errors / (self.movement[:, None] + 1e-300))


class Conditions:
    """The optimality conditions along the first `last` rounds of a sample, whose points add up to `total`."""

    def __init__(self, sample: Sample, last: int, estimator: Estimator, total: float) -> None:
        rounds = sample.rounds[:last]
        self.sample, self.estimator, self.total = sample, estimator, total
        self.p, self.t = sample.p[:last], np.arange(1.0, len(rounds) + 1)[:, None]
        self.arms = np.array([each.arm for each in rounds])
        self.losses = np.nan_to_num(np.array([each.losses for each in rounds]))
        self.size = abs(self.p) + sample.blur[:last]
        self.free = (self.p > sample.noise * sample.blur[:last]) & ((self.p < 1 - 10 * sample.noise) | (total == 1))
        self.has_prior = bool(np.ptp(self.p[0]) > sample.explained * self.p[0].max())

    def unmixed(self, parts: Parts) -> tuple[Array, Array]:
        """The points before exploration, and the share of each round's play that they make up."""
        kept = np.maximum(1 - parts.mixing * self.t**parts.mixing_power, 1e-9)
        return (self.p - (1 - kept) * self.total / self.p.shape[1]) / kept, kept

    def outcome(self, *hypotheses: Parts) -> Outcome:
        """They must be alike in `mirror`, and in whether they use the reduced-variance estimator."""
        table, count = np.array(hypotheses, float)[..., None, None], max(BATCH // self.p.size, 1)
        outcomes = []
        for start in range(0, len(table), count):
            columns = table[start : start + count].swapaxes(0, 1)
            shared = (columns == columns[:, :1]).all(axis=(1, 2, 3))  # what all have in common is worked out once
            parts = Parts(*(column[:1] if same else column for column, same in zip(columns, shared, strict=True)))
            outcomes.append(self._outcome(parts._replace(mirror=hypotheses[0].mirror), columns.shape[1]))
        return Outcome(*map(np.concatenate, zip(*outcomes, strict=True)))

    def _outcome(self, parts: Any, count: int) -> Outcome:
        """Arrays have the axes (hypothesis, round, arm), and so have the numbers of `parts`."""
        q, (u, kept) = np.clip(parts.q, 0.0, 4.0), self.unmixed(parts)
        v = (u - parts.share / self.p.shape[1]) / (1 - parts.share)
        outside, v = np.maximum(-v, 0) / self.size * kept, np.maximum(v, 1e-30)
        exponent = np.where(q == 1, 1e-100, q - 1)  # the slope tends to ln p

        def slope(x: Array) -> Array:
            return np.expm1(exponent * np.log(x)) / exponent

        rates, after, estimates = np.maximum(self.t + parts.shift, 1) ** parts.power, slope(v), self._estimates(parts)
        noise = np.where(self.free, self.size / kept * v ** (q - 2), np.inf)  # what rounding in p does to a slope
        if parts.mirror:
            before = slope(np.maximum(u, 1e-30)) if parts.share.any() else after
            hints = np.diff(rates[:, 1:] * estimates[:, :-1], axis=1, prepend=0) if parts.hint.any() else 0
            costs = rates[:, :-1] * (estimates[:, :-1] + parts.magnet * after[:, 1:]) + parts.hint * hints
            slopes, weights = after[:, 1:] - before[:, :-1], 1 / (noise[:, 1:] + noise[:, :-1])
        else:
            costs = rates[:, 1:] * (estimates.cumsum(axis=1) + parts.hint * estimates)[:, :-1]
            slopes, weights = after[:, 1:] - after[:, :1] * self.has_prior, 1 / noise[:, 1:]
        squares = weights * weights
        whole = np.vecdot(weights, weights) + 1e-300

        def centred(x: Array) -> Array:  # the multiplier drops out
            return (weights * (x - (np.vecdot(squares, x) / whole)[..., None])).reshape(-1, self.p[1:].size)

        slopes, costs, outside = centred(slopes), centred(costs), outside[:, 1:].reshape(len(outside), -1)
        scale = -np.vecdot(slopes, costs) / (np.vecdot(costs, costs) + 1e-300)
        errors = _finite(outside * np.sign(slopes) + slopes + scale[:, None] * costs)
        return Outcome(*(x if len(x) == count else x.repeat(count, axis=0) for x in (errors, sizes_of(slopes), scale)))

    def _estimates(self, parts: Any) -> Array:
        estimator, losses, arms = self.estimator, self.losses - parts.baseline, self.arms
        p = self.p + parts.gamma * self.t**parts.gamma_power
        if parts.reduced.any():
            estimator = ReducedVariance(rates := parts.reduced * self.t**parts.power)
            p = p + 0 * rates
        if estimator.feedback == "bandit":  # one loss per round, which each hypothesis must have a row for
            losses, arms, p = losses[:, 0], *np.broadcast_arrays(arms[:, None], p + 0 * parts.baseline)
            arms = arms[..., 0]
        return estimator.estimate(losses, arms, p, 1)

    def misfit(self, parts: Parts) -> float:
        return float(self.outcome(parts).misfit[0])

    def fitted(self, parts: Parts, names: list[str]) -> Parts:
        def changed(x: Array) -> Parts:
            return parts._replace(**dict(zip(names, x.tolist(), strict=True)))

        if not names:
            return parts
        start = np.array([getattr(parts, name) for name in names], float)
        return changed(fit(lambda rows: self.outcome(*map(changed, rows)).unexplained, start, DOUBLES).x)

    def explanation(self, mirror: bool) -> Parts | None:
        """The plainest parts under which the conditions hold, if there are any."""
        kind = self.estimator.feedback
        names = ["q", "power", "hint", "mixing", "shift", "mixing_power"] + ["magnet"] * mirror
        names += ["share"] * (mirror and kind == "full") + ["gamma", "gamma_power"] * (kind == "bandit")
        names += ["baseline"] * (kind in ("bandit", "semi-bandit"))
        floor = 0.9 * self.p.min() * self.p.shape[1] / self.total
        explorations: list[dict[str, float]] = [{}, {"mixing": floor}, {"mixing": floor, "mixing_power": -0.5}]
        if flat := int(np.argmax(np.ptp(self.p, axis=1) > 0)):  # rounds of pure exploration, or of no loss
            explorations.append({"mixing": (flat + 0.5) ** 0.5, "mixing_power": -0.5})
        explorations += [{"gamma": 0.05}, {"gamma": 0.3, "gamma_power": -0.5}] * ("gamma" in names)
        plain = product(PLAIN["q"], (0, -0.5), range(1 + ("baseline" in names)), explorations)
        starts = sorted({Parts(mirror, q, power, baseline, **exploration) for q, power, baseline, exploration in plain})
        for parts in _best(starts, sizes_of(self.outcome(*starts).unexplained), STARTS):
            near = [name for name in ("mixing", "gamma") if getattr(parts, name)]
            for free in (near, [name for name in names if name not in LATE], names):
                if self.misfit(parts := self.fitted(parts, free)) < (
                    self.sample.explained if free != near else self.sample.noise / 2
                ):
                    return self._plainest(parts, free)
        return None

    def with_reduced_variance(self, early: Conditions) -> Parts | None:
        """Tsallis-INF's other estimator jumps where p passes η_t², so its rate is first looked for on a grid.

        That is done on the `early` rounds, which have few jumps.
        """
        grid = [Parts(False, 0.5, power, reduced=scale) for power in (-0.5, 0) for scale in REDUCED.tolist()]
        outcome = early.outcome(*grid)
        inconsistency = sizes_of(outcome.unexplained) + abs(np.log(abs(outcome.scale) / np.tile(REDUCED, 2)))
        best = _best(grid, _finite(inconsistency), 2 * STARTS)
        for conditions in (early, early, self, self):  # the rate that the conditions imply gives the next estimator
            outcome = conditions.outcome(*best)
            best = [parts._replace(reduced=abs(x)) for parts, x in zip(best, outcome.scale.tolist(), strict=True)]
        return best[outcome.misfit.argmin()] if outcome.misfit.min() < self.sample.explained else None

    def _plainest(self, parts: Parts, free: list[str]) -> Parts:
        allowed = WORSE * max(self.misfit(parts), self.sample.noise / 4)
        for name in (name for name in PLAIN if name in free):
            value, rest = getattr(parts, name), [other for other in free if other != name]
            nearest = round(value) if name == "shift" else min(PLAIN[name], key=lambda plain: abs(plain - value))
            for plain in dict.fromkeys([PLAIN[name][0], nearest]):
                trial = parts._replace(**{name: plain})  # type: ignore[arg-type]
                if self.misfit(trial) <= allowed or self.misfit(trial := self.fitted(trial, rest)) <= allowed:
                    parts, free = trial, rest
                    break
        return parts


def _finite(errors: Array) -> Array:
    return np.where(np.isfinite(errors), errors, FAR)


def _best(hypotheses: list[Parts], scores: Array, count: int) -> list[Parts]:
    return [hypotheses[index] for index in np.argsort(scores, kind="stable")[:count]]


def accounts(sample: Sample, last: int, estimator: Estimator, base: Record, rewards: bool) -> Iterator[list[Record]]:
    """First lines for FTRL and for mirror descent, where the conditions can be met. Each list is one algorithm.

    The sample holds the file's losses, or 1 − r if it has `rewards`. `base` has the keys that every first line needs.
    """
    conditions, found = Conditions(sample, last, estimator, base.get("domain", {}).get("total", 1)), []

    def header(parts: Parts) -> Record:
        prior = conditions.unmixed(parts)[0][0].tolist() if conditions.has_prior else None
        return _header(parts, float(conditions.outcome(parts).scale[0]), estimator.feedback, base, rewards, prior)

    for parts in filter(None, map(conditions.explanation, (False, True))):
        if parts.q <= 1 and not (parts.power or parts.share or parts.magnet):
            found = [[parts._replace(mirror=False), parts._replace(mirror=True)]]  # steep, and at a constant rate
            break
        found.append([parts])
    yield from (list(map(header, twins)) for twins in found)
    if estimator.feedback == "bandit" and (not found or any(twins[0].q == 0.5 for twins in found)):
        early = Conditions(sample, min(sample.after_moves(FIRST_MOVES), last), estimator, conditions.total)
        for flipped in (False, True)[: 2 - rewards]:
            if (reduced := conditions.with_reduced_variance(early)) is not None:
                fields = {"estimator": "reduced-variance", "eta": _schedule(reduced.reduced, reduced.power)}
                yield [{"learner": "tsallis-inf"} | base | fields | ({"rewards": True} if flipped else {})]
            conditions.losses, early.losses = 1 - conditions.losses, 1 - early.losses


def _header(parts: Parts, scale: float, kind: str, base: Record, rewards: bool, prior: Any) -> Record:
    """The learner with these parts, by its own name if it has one."""
    flipped = scale < 0  # what the file calls losses are rewards
    baseline = 1 - parts.baseline if flipped else parts.baseline
    term = {0: {"name": "log_barrier"}, 1: {"name": "shannon"}, 2: {"name": "euclidean"}}.get(parts.q)  # type: ignore[call-overload]
    term = term or {"name": "tsallis", "q": float(parts.q)}
    optional = {
        "eta": _schedule(abs(scale), parts.power, round(parts.shift)),
        "gamma": _schedule(parts.gamma, parts.gamma_power),
        "mixing": _schedule(parts.mixing, parts.mixing_power),
        "share": parts.share,
        "prior": prior,
        "hints": parts.hint > 0.5 and "last",
        "rewards": flipped,
    }
    header = base | {key: value for key, value in optional.items() if value}
    if not parts.magnet and "domain" not in base and (name := _name(parts, kind, baseline)):
        auer = {"gamma": header.get("mixing"), "mixing": None} if name == "exp3-auer" else {}
        return {"learner": name} | {key: value for key, value in (header | auer).items() if value is not None}
    estimator = {"bandit": "implicit-exploration" if parts.gamma else "importance-weighted", "semi-bandit": kind}.get(
        kind
    )
    optional = {
        "regularizer": parts.q != 1 and [term],
        "fixed": parts.magnet and [term | {"weight": parts.magnet * (-1 if flipped else 1)}],
        "estimator": estimator,
        "baseline": estimator and baseline - (flipped or rewards),  # these learners read a reward r as −r
    }
    return (
        {"learner": "omd" if parts.mirror else "ftrl"}
        | header
        | {key: value for key, value in optional.items() if value}
    )


def _name(parts: Parts, kind: str, baseline: float) -> str | None:
    if kind == "full":
        return None if parts.q != 1 else "fixed-share" if parts.share else None if parts.mirror else "hedge"
    if kind == "bandit" and baseline == 1 and parts.mixing and not (parts.mixing_power or parts.gamma or parts.mirror):
        return "exp3-auer" if parts.q == 1 else None
    named = {
        ("bandit", False, 1, False): "exp3",
        ("bandit", False, 1, True): "exp3-ix",
        ("bandit", False, 0.5, False): "tsallis-inf",
        ("bandit", True, 0, False): "log-barrier-omd",
        ("graph", False, 1, False): "exp3-set",
    }
    return None if baseline else named.get((kind, parts.mirror, parts.q, bool(parts.gamma)))  # type: ignore[arg-type]


def _schedule(scale: float, power: float, shift: int = 0) -> Any:
    if not (scale and power):
        return float(scale)
    return {"scale": float(scale), "power": float(power)} | ({"shift": shift} if shift else {})
