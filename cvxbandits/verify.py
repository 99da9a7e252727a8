"""Check certificates from `cvxbandits solve --json --certificate`, with nothing installed: python verify.py FILE

A record holds a step, minimise f(z) = ⟨losses, z⟩ + R(z) over a domain, with an answer `p` and a `certificate`.
It is verified if each entry of `p` is the double nearest to the minimiser. An entry that is halfway between two
doubles, to within 2⁻¹⁰⁰ of their gap, is a tie and may round either way.

The numbers that round to p form a box, and one of two arguments shows that every minimiser lies in it: `by_bracket`
or `by_gap`. The certificate only supplies the points and multipliers that they are applied to. Constraints are
checked in exact fractions, and slopes in interval arithmetic. docs/proofs.md describes the format.
"""

from __future__ import annotations

import decimal
import json
import math
import re
import sys
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any

TIE = Fraction(1, 2**100)
MOST_DIGITS = 5000
ROUNDING = Fraction(1, 10**11)  # in a sum of rows, what is this small beside its terms is their rounding
CLEAR = 10**9  # a conclusion from such a sum must stand this far above the rounding
TOTAL = -1  # a row is {variable: coefficient, TOTAL: right-hand side}
UNUSED_KEYS = "id expected format kind flags tolerance certified error_bound conic_p solver"

Row = dict[int, Fraction]
Record = dict[str, Any]


def require(condition: object, reason: str) -> None:
    if not condition:
        raise ValueError(reason)


class Interval:
    """Holds an exact number. `decimal` rounds + − × ÷ ln exp correctly, so one step outwards covers the rounding."""

    def __init__(self, low: Decimal, high: Decimal, log: Interval | None = None) -> None:
        self.low, self.high, self.log = low.next_minus(), high.next_plus(), log

    def __add__(self, other: Any) -> Interval:
        other = interval(other)
        return Interval(self.low + other.low, self.high + other.high)

    def __sub__(self, other: Any) -> Interval:
        other = interval(other)
        return Interval(self.low - other.high, self.high - other.low)

    def __mul__(self, other: Any) -> Interval:
        other = interval(other)
        products = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Interval(min(products), max(products))

    def __truediv__(self, other: Any) -> Interval:
        other = interval(other)
        require(other.low > 0 or other.high < 0, "a divisor may be 0")
        return self * Interval(1 / other.high, 1 / other.low)

    def __pow__(self, exponent: Fraction) -> Interval:
        return (self.ln() * exponent).exp()

    def ln(self) -> Interval:
        if self.log is None:
            require(self.low > 0, "a slope is needed at a point where there is none")
            self.log = Interval(self.low.ln(), self.high.ln())
        return self.log

    def exp(self) -> Interval:
        return Interval(self.low.exp(), self.high.exp(), log=self)  # the logarithm survives underflow

    def size(self) -> Interval:
        return interval(max(self.low.copy_abs(), self.high.copy_abs()))


def interval(value: Any) -> Interval:
    if isinstance(value, Interval):
        return value
    nearest = +value if isinstance(value, Decimal) else Decimal(value.numerator) / value.denominator
    return Interval(nearest, nearest)


def add(values: Iterable[Any]) -> Interval:
    return sum(values, interval(0))


# Reading a record


def fields(record: Record, required: str, optional: str = "") -> Record:
    """The record's fields. An unknown one might change the step, so it is refused."""
    found = {key.lower(): value for key, value in record.items() if value is not None}
    wrong = (found.keys() ^ set(required.split())) - set(optional.split())
    require(not wrong and len({key.lower() for key in record}) == len(record), f"missing or unknown: {sorted(wrong)}")
    return found


def double(value: Any) -> Fraction:
    require(type(value) in (int, float) and math.isfinite(value), f"expected a finite number, got {value!r:.40}")
    return Fraction(float(value))


def each(values: Any, count: int, read: Any = double) -> list[Fraction]:
    """A list of `count` numbers, or one number for them all."""
    values = values if isinstance(values, list) else [values] * count
    require(len(values) == count, f"expected {count} numbers, got {len(values)}")
    return [read(value) for value in values]


def fraction(text: str) -> Fraction:
    require(re.fullmatch("-?[0-9]+(/[0-9]+)?", text), f"expected a fraction, got {text!r:.40}")
    return Fraction(*(int(Decimal(part)) for part in text.split("/")))  # int(text) has a limit on digits


def as_meant(value: Any) -> Fraction:
    """The decimal of at most 12 digits, or the simple fraction, that rounds to a double; or else that double."""
    exact = double(value)
    if float(short := f"{float(exact):.12g}") == exact:
        return Fraction(short)
    simple = exact.limit_denominator(10**6)
    return simple if abs(simple.numerator) * simple.denominator <= 10**12 and float(simple) == exact else exact


class Domain:
    """{x : each row holds, lower ≤ x ≤ upper}. x has the arms, and then a slack variable for each inequality."""

    def __init__(self, record: Record, arms: int, reductions: list[Record]) -> None:
        self.name, self.arms = record["name"].lower(), arms
        keys = {"box": "lower upper", "simplex": "lower upper total", "polytope": "a_eq b_eq a_ub b_ub"}[self.name]
        given = fields(record, "name", keys)
        self.lower: list[Any] = each(given.get("lower", 0), arms)
        capped = "upper" in given or self.name == "box"
        self.upper: list[Any] = each(given.get("upper", 1), arms) if capped else [math.inf] * arms
        self.rows: dict[int, Row] = {}
        self.slack_rows: list[int] = []
        if self.name == "simplex":
            self.read_simplex(double(given.get("total", 1)), capped)
        if self.name == "polytope":
            self.read_polytope(given)
            for reduction in reductions:
                self.reduce(**fields(reduction, "weights", "leave_out"))

    def read_simplex(self, total: Fraction, capped: bool) -> None:
        """Floors or caps that were meant to add up to the total are the only point."""
        for sign, bounds in [(1, self.lower), (-1, self.upper)][: 1 + capped]:
            excess = sign * (sum(bounds) - total)
            if abs(excess) <= sum(map(abs, bounds)) / 2**51 and (
                excess >= 0 or sum(as_meant(float(bound)) for bound in bounds) == as_meant(float(total))
            ):
                require(all(a <= b for a, b in zip(self.lower, self.upper, strict=True)), "the domain is empty")
                self.lower = self.upper = bounds
                return
        self.rows[0] = dict.fromkeys(range(self.arms), Fraction(1)) | {TOTAL: total}

    def read_polytope(self, given: Record) -> None:
        for kind in ("eq", "ub"):
            for entries, total in zip(given.get(f"a_{kind}", []), given.get(f"b_{kind}", []), strict=True):
                row = {j: a for j, a in enumerate(each(entries, self.arms, as_meant)) if a}
                if kind == "ub":
                    row[len(self.lower)] = Fraction(1)
                    self.lower, self.upper = [*self.lower, Fraction(0)], [*self.upper, math.inf]
                    self.slack_rows.append(len(self.rows))
                self.rows[len(self.rows)] = row | {TOTAL: as_meant(total)}

    def reduce(self, weights: dict[str, str], leave_out: int | None = None) -> None:
        """A sum of rows that reads Σ c_j x_j = 0, with no c_j < 0, holds at 0 each x_j that has c_j > 0.

        If it reads 0 = 0, any one of its rows follows from the others. Coefficients that cancel down to
        their rounding count as 0.
        """
        terms: dict[int, list[Fraction]] = {}
        for i, weight in weights.items():
            for j, a in self.rows[int(i)].items():
                if j == TOTAL or self.upper[j] > 0:
                    terms.setdefault(j, []).append(fraction(weight) * a)
        left = {j: sum(t) for j, t in terms.items() if abs(sum(t)) > ROUNDING * sum(map(abs, t))}
        rounding = max((abs(sum(t)) for j, t in terms.items() if j not in left), default=0)
        require(TOTAL not in left and all(c > 0 for c in left.values()), "a sum of rows does not cancel as claimed")
        for j in (j for j, c in left.items() if c > CLEAR * rounding):
            self.upper[j] = Fraction(0)
        if leave_out is not None:
            size = abs(fraction(weights[str(leave_out)])) * max(map(abs, self.rows.pop(leave_out).values()))
            require(not left and size > CLEAR * rounding, f"row {leave_out} does not follow from the others")


# The terms. Each adds its slopes at a point, and a lower bound on its curvature everywhere below a point.

Point = dict[int, Interval]
Band = tuple[Row, Interval]  # (v, c): curvature c along the direction v


class Separable:
    """Σ w_j f(z_j) with f″ = z^(q − 2): the log-barrier at q = 0, Tsallis, Shannon at 1 and Euclidean at 2."""

    def __init__(self, record: Record, domain: Domain) -> None:
        name = record["name"].lower()
        given = fields(record, "name q" if name == "tsallis" else "name", "weight")
        self.q = double(given["q"]) if "q" in given else Fraction({"log_barrier": 0, "shannon": 1}.get(name, 2))
        self.weights = {j: w for j, w in enumerate(each(given.get("weight", 1), domain.arms)) if w}
        require(all(w > 0 for w in self.weights.values()) and ("q" not in given or 0 < self.q < 1), "not convex")
        require(self.q == 2 or all(domain.lower[j] >= 0 for j in self.weights), f"{name} needs p ≥ 0")
        require(self.q != 0 or all(domain.upper[j] > 0 for j in self.weights), f"{name} is infinite")

    def add_slopes(self, z: Point, slopes: Point) -> None:
        q = self.q
        for j in slopes.keys() & self.weights.keys():
            slopes[j] += (z[j] if q == 2 else z[j].ln() + 1 if q == 1 else z[j] ** (q - 1) / (q - 1)) * self.weights[j]

    def add_curvature(self, top: Point, diagonal: Point, bands: list[Band]) -> None:
        for j in diagonal.keys() & self.weights.keys():  # f″ never rises
            diagonal[j] += self.weights[j] if self.q == 2 else top[j] ** (self.q - 2) * self.weights[j]


class OnCliques:
    """With s a clique's mass and H the entropy of z/s: −w Σ ln s, or with `alpha` −w Σ √s (H + α)."""

    def __init__(self, record: Record, domain: Domain) -> None:
        barrier = record["name"].lower() == "clique_barrier"
        given = fields(record, "name cliques" if barrier else "name cliques alpha", "weight")
        self.weight, self.alpha = double(given.get("weight", 1)), None if barrier else double(given["alpha"])
        self.cliques: list[list[int]] = given["cliques"] if self.weight else []
        require(sorted(j for c in given["cliques"] for j in c) == list(range(domain.arms)), "cliques: no partition")
        require(not self.weight or (self.weight > 0 and min(domain.lower) >= 0), "a clique term needs w, p ≥ 0")
        require(not barrier or all(any(domain.upper[j] for j in c) for c in self.cliques), "the barrier is infinite")
        if self.alpha is not None and self.weight:  # docs/proofs.md shows that the Hessian is above μ w/(√s z_j)
            log_size = interval(max(map(len, self.cliques))).ln()
            self.mu = (interval(self.alpha - Fraction(4, 5)) - log_size * log_size / 4) / (log_size + self.alpha + 4)
            require(self.alpha >= 1 and self.mu.low > 0, "alpha is too small for convexity")

    def add_slopes(self, z: Point, slopes: Point) -> None:
        for clique in (clique for clique in self.cliques if slopes.keys() & clique):
            s = add(z[j] for j in clique if j in z)
            if self.alpha is None:
                own = dict.fromkeys(clique, interval(-self.weight) / s)
            else:
                logs, scale = {j: z[j].ln() - s.ln() for j in clique if j in z}, s ** Fraction(-1, 2) * self.weight
                shared = (add(z[j] * log for j, log in logs.items()) / s + self.alpha) / 2  # (α − H)/2
                own = {j: (log - shared) * scale for j, log in logs.items()}
            for j in slopes.keys() & clique:
                slopes[j] += own[j]

    def add_curvature(self, top: Point, diagonal: Point, bands: list[Band]) -> None:
        for clique in (clique for clique in self.cliques if diagonal.keys() & clique):
            s = add(top[j] for j in clique)
            if self.alpha is None:
                bands.append((dict.fromkeys(clique, Fraction(1)), interval(self.weight) / (s * s)))
            else:
                for j in diagonal.keys() & clique:
                    diagonal[j] += s ** Fraction(-1, 2) * self.mu * self.weight / top[j]


TERMS: Record = dict.fromkeys(["shannon", "tsallis", "log_barrier", "euclidean"], Separable)
TERMS |= dict.fromkeys(["clique_barrier", "tsallis_shannon"], OnCliques)


class Claim:
    """A step, and the box from `low` to `high` that is claimed to hold its minimisers."""

    def __init__(self, given: Record, reductions: list[Record]) -> None:
        self.arms = arms = len(given["losses"])
        self.domain = domain = Domain(given.get("domain", {"name": "simplex"}), arms, reductions)
        self.terms = [TERMS[term["name"].lower()](term, domain) for term in given["regularizer"]]
        self.free = [j for j in range(arms) if domain.lower[j] < domain.upper[j]]
        self.costs = {j: interval(loss) for j, loss in enumerate(each(given["losses"], arms))}
        require(not {"previous", "log_previous"} <= given.keys(), "previous and log_previous are both given")
        if "previous" in given:  # a mirror step is an FTRL step whose losses are less ∇R(previous)
            previous = self.point(each(given["previous"], arms))
        elif "log_previous" in given:
            previous = {j: interval(log).exp() for j, log in enumerate(each(given["log_previous"], arms))}
        if {"previous", "log_previous"} & given.keys():
            self.costs = {j: self.costs[j] - slope for j, slope in self.gradient(previous, self.free).items()}
        self.rounding, self.low, self.high = [], [], []
        for j, p in enumerate(each(given["p"], arms)):
            below, above = ((Fraction(math.nextafter(p, side)) - p) / 2 for side in (-math.inf, math.inf))
            self.rounding.append((p + below, p + above))
            self.low.append(max(p + below * (1 + TIE), domain.lower[j]))
            self.high.append(min(p + above * (1 + TIE), domain.upper[j]))

    def point(self, values: list[Fraction]) -> Point:
        """An arm that is held at 0 takes no part in any term."""
        return {
            j: interval(values[j])
            for j in range(self.arms)
            if values[j] or self.domain.upper[j] != self.domain.lower[j]
        }

    def gradient(self, z: Point, arms: list[int]) -> Point:
        slopes = dict.fromkeys(arms, interval(0))
        for term in self.terms:
            term.add_slopes(z, slopes)
        return slopes

    def slopes(self, z: list[Fraction], arms: list[int]) -> Point:
        return {j: slope + self.costs[j] for j, slope in self.gradient(self.point(z), arms).items()}

    def witness(self, texts: list[str]) -> list[Fraction]:
        x = each(texts, self.arms, fraction)
        for j, (start, end) in enumerate(self.rounding):
            require(self.domain.lower[j] <= x[j] <= self.domain.upper[j], f"the witness breaks a bound of arm {j}")
            require(start <= x[j] <= end, f"p[{j}] is not the double nearest to the witness")
        return x


def by_bracket(claim: Claim, over: list[str], under: list[str]) -> None:
    """For separable terms on the simplex or the box, where each arm's slope rises with that arm alone.

    Let z, `over`, be in the box and add up to at least the total. If a minimiser had arm j above the box, some arm k
    would be below z_k. If the slope at the top of j's interval exceeds that at every z_k which is off its floor,
    moving mass from j to k lowers f, which is absurd. Without a total, j can fall alone. `under` is the mirror image.
    """
    domain = claim.domain
    require(domain.name != "polytope" and all(isinstance(t, Separable) for t in claim.terms), "it is not separable")
    sides = (1, over, claim.high, domain.upper, domain.lower), (-1, under, claim.low, domain.lower, domain.upper)
    for sign, texts, faces, limits, others in sides:
        z, multiplier = claim.witness(texts), Decimal(0)
        if domain.rows:
            require(sign * (sum(z) - domain.rows[0][TOTAL]) >= 0, "a witness is on the wrong side of the total")
            slopes = claim.slopes(z, [k for k in claim.free if z[k] != others[k]])
            multiplier = max(((slope * sign).high for slope in slopes.values()), default=Decimal("-inf"))
        for j, slope in claim.slopes(faces, [j for j in claim.free if faces[j] != limits[j]]).items():
            require((slope * sign).low > multiplier, f"arm {j} is not shown to round to p[{j}]")


def by_gap(claim: Claim, point: list[str], multipliers: list[str]) -> None:
    """For any step. Let x be feasible and in the box, y any multipliers, and g = ∇f(x) − Aᵀy.

    With curvature m_j along each variable and c along each direction v, a feasible x + d in the box has
        f(x + d) − f(x) ≥ Σ (g_j d_j + ¼ m_j d_j²) + Σ ¼ m_j d_j² + Σ ½ c (v·d)².
    Each term of the first sum is at least −gap_j. So where f is no higher than at x, no term exceeds gap = Σ gap_j.
    If that keeps x + d off each face of the box that is not a bound, convexity puts every minimiser inside.
    """
    domain, x, low, high = claim.domain, claim.witness(point), claim.low[:], claim.high[:]
    for i in domain.slack_rows:  # a slack variable gets the range that the box leaves it, so its faces never bind
        row = domain.rows.get(i, {TOTAL: 0})
        arms = [(j, a) for j, a in row.items() if 0 <= j < claim.arms]
        slack, spread = row[TOTAL] - sum(a * x[j] for j, a in arms), sum(abs(a) * (high[j] - low[j]) for j, a in arms)
        require(0 <= slack <= domain.upper[len(x)], f"the witness breaks row {i}")
        low, high, x = [*low, max(slack - spread, 0)], [*high, min(slack + spread, domain.upper[len(x)])], [*x, slack]
    g = claim.slopes(x, claim.free) | {j: interval(0) for j in range(claim.arms, len(x)) if low[j] < high[j]}
    m, bands = dict.fromkeys(g, interval(0)), list[Band]()
    for term in claim.terms:
        term.add_curvature({j: interval(high[j]) for j in range(claim.arms)}, m, bands)
    for i, row in domain.rows.items():
        require(sum(a * x[j] for j, a in row.items() if j != TOTAL) == row[TOTAL], f"the witness breaks row {i}")
        y = fraction(multipliers[i])
        for j in g.keys() & row.keys():
            g[j] -= y * row[j]

    gap = interval(0)
    for j in g:
        least = max((g[j] * (x[j] - low[j])).high, (g[j] * (x[j] - high[j])).high, Decimal(0))
        gap += min(least, (g[j].size() * g[j].size() / m[j].low).high) if m[j].low > 0 else least
    gap = interval(gap.high) + Decimal("1e-99999")  # positive, so that it has a square root

    def clear(j: int, sign: int, reach: Decimal) -> bool:
        face, bound = (high[j], domain.upper[j]) if sign > 0 else (low[j], domain.lower[j])
        return face == bound or reach < interval(abs(face - x[j])).low

    radii = {}  # bounds on |d_j|, for the variables that are clear of both their faces
    for j in g:
        curved = ((gap * 4 / m[j].low) ** Fraction(1, 2)).high if m[j].low > 0 else Decimal("inf")
        up = min(curved, (gap / g[j].low).high if g[j].low > 0 else curved, interval(high[j] - x[j]).high)
        down = min(curved, (gap / g[j].high * -1).high if g[j].high < 0 else curved, interval(x[j] - low[j]).high)
        if clear(j, 1, up) and clear(j, -1, down):
            radii[j] = interval(max(up, down))
    if flat := [j for j in claim.free if j not in radii]:
        limits = [(row, interval(0)) for row in domain.rows.values()]
        limits += [(v, (gap * 2 / c.low) ** Fraction(1, 2)) for v, c in bands]
        found = eliminate(limits, radii, g.keys() - radii.keys())
        for j in flat:
            require(j in found and clear(j, 1, found[j]) and clear(j, -1, found[j]), f"p[{j}] is not shown to be right")


def eliminate(limits: list[Band], known: Point, unknown: set[int]) -> dict[int, Decimal]:
    """From limits |v·d| ≤ width and known bounds on |d_j|, bounds on the unknown |d_j|, by Gauss–Jordan elimination."""

    def without(j: int, v: Row, width: Interval) -> Band:
        (pivot, own), factor = solved[j], v[j]
        rest = {k: v.get(k, 0) - factor * pivot.get(k, 0) for k in v.keys() | pivot.keys()}
        return {k: a for k, a in rest.items() if a}, width + own * abs(factor)

    solved: dict[int, Band] = {}
    for v, width in sorted(limits, key=lambda limit: len(limit[0])):
        width += add(known[j] * abs(a) for j, a in v.items() if j in known)
        v = {j: a for j, a in v.items() if j in unknown}
        for j in v.keys() & solved.keys():
            v, width = without(j, v, width)
        if v:
            j = max(v)
            solved[j] = {k: a / v[j] for k, a in v.items()}, width / abs(v[j])
            solved |= {k: without(j, *band) for k, band in solved.items() if k != j and j in band[0]}
    return {j: width.high for j, (v, width) in solved.items() if len(v) == 1}


def rejection(record: Record) -> str | None:
    """Why the record is not verified, or None if it is."""
    try:
        given = fields(record, "losses regularizer p certificate", f"domain previous log_previous {UNUSED_KEYS}")
        require(given.get("format", 1) == 1, "unknown format")
        witness = fields(given["certificate"], "argument digits", "reductions over under point multipliers")
        digits, argument = witness.pop("digits"), {"bracket": by_bracket, "gap": by_gap}[witness.pop("argument")]
        require(1 <= digits <= MOST_DIGITS, f"digits: expected at most {MOST_DIGITS}")
        traps = [decimal.InvalidOperation, decimal.DivisionByZero]
        with decimal.localcontext(
            decimal.Context(digits, "ROUND_HALF_EVEN", decimal.MIN_EMIN, decimal.MAX_EMAX, traps=traps)
        ):
            argument(Claim(given, witness.pop("reductions", [])), **witness)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        return str(error) if type(error) is ValueError else f"it is malformed: {error!r:.200}"
    return None


def report(records: Iterable[tuple[int, Any]]) -> int:
    """Print a line for each numbered record, and return the exit status."""
    reasons = []
    for line, record in records:
        reasons.append(reason := rejection(record))
        name = f"line {line}" + (
            f" ({record['id']!a})" if isinstance(record, dict) and record.get("id") is not None else ""
        )
        print(f"verified {name}" if reason is None else f"rejected {name}: {ascii(reason)[1:-1]}", flush=True)
    if not reasons:
        print("there are no records", file=sys.stderr)
    return 0 if reasons and set(reasons) == {None} else 1


def parsed(line: str) -> Any:
    try:
        return json.loads(line, object_pairs_hook=lambda pairs: dict(pairs) if len(dict(pairs)) == len(pairs) else [])
    except (ValueError, RecursionError):
        return []


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python verify.py FILE, or - for standard input")
    with open(0 if sys.argv[1] == "-" else sys.argv[1], encoding="utf-8-sig", errors="replace") as file:
        sys.exit(report((number, parsed(line)) for number, line in enumerate(file, 1) if line.strip()))
