"""Check certificates from `cvxbandits solve --certificate`, with nothing installed: python verify.py FILE

A record holds a step, minimise f(z) = ⟨losses, z⟩ + R(z) over a domain, with an answer `p` and a `certificate`.
It is verified if each entry of `p` is the double nearest to the minimiser. An entry that is halfway between two
doubles, to within 2⁻¹⁰⁰ of their gap, counts as a tie. The numbers that round to p form a box, and `by_bracket` or
`by_gap` shows that every minimiser lies in it. The certificate only supplies points and multipliers to try them on.
Constraints are checked in exact fractions, and slopes in intervals. docs/proofs.md describes the format.

The file has six parts: arithmetic, terms, reading, polytopes, proving and verdicts. Start at `verify`, in the last.
"""

import decimal
import json
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from decimal import MAX_EMAX, MIN_EMIN, Decimal
from fractions import Fraction
from typing import Any

TIE = Fraction(1, 2**100)
ROW_ROUNDING = Fraction(1, 2**47)  # 64 roundings of a row's own numbers
UNDERFLOW = Fraction(1, 2**1074)  # the least positive double
MOST_DIGITS = 5000
FREE_WORK = 2_000_000  # a unit of work takes about a microsecond
WORK_PER_CHARACTER = 400  # a longer record may take longer; a dense matrix of 300 small integers a row needs the most
UNUSED_KEYS = "id expected format kind flags tolerance certified error_bound conic_p solver"
TERM_KEYS = dict.fromkeys(["shannon", "log_barrier", "euclidean", "complement_shannon", "l1"], "")
TERM_KEYS |= {"tsallis": "q", "quadratic": "matrix", "clique_barrier": "cliques", "tsallis_shannon": "cliques alpha"}
DOMAIN_KEYS = {
    "box": "lower upper",
    "simplex": "lower upper total",
    "polytope": "a_eq b_eq a_ub b_ub",
    "ball": "radius",
}

Record = dict[str, Any]
Vector = dict[int, Any]  # by arm, without its zeros
Point = dict[int, "Interval"]
Along = tuple[Vector, "Interval"]  # a direction v, with a curvature along it or a limit on |v·d|


def require(condition: object, reason: str) -> None:
    if not condition:
        raise ValueError(reason)


# 1. Arithmetic. It counts its work, so that the time is bounded and the verdict is the same on every machine.

work_left: ContextVar[float] = ContextVar("work_left", default=math.inf)


def spend(work: float) -> None:
    """Count work against the record's limit. Each caller's formula estimates microseconds, and no proof rests on it."""
    work_left.set(left := work_left.get() - work)
    require(left >= 0, "it needs more work than is allowed for a record of its length")


def bits(value: Any) -> int:
    return value.numerator.bit_length() + value.denominator.bit_length() if type(value) is Fraction else 0


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """a b + c. Fractions can grow without limit here, and reducing one takes the product of two lengths."""
    length = bits(a) + bits(b)
    spend(5 + length * (length + bits(c)) / 1e6)
    return a * b + c


def dot(v: Vector, x: list[Fraction]) -> Fraction:
    total = Fraction(0)
    for j, a in v.items():
        total = multiply_add(a, x[j], total)
    return total


def add_multiple(v: Vector, factor: Any, w: Vector) -> Vector:
    spend(len(v) / 10)
    sums = v | {j: multiply_add(factor, a, v.get(j, 0)) for j, a in w.items()}
    return {j: a for j, a in sums.items() if a}


class Interval:
    """Holds an exact number. `decimal` rounds + × ÷ ln exp sqrt correctly, so one step outwards covers the rounding."""

    def __init__(self, low: Decimal, high: Decimal, log: "Interval | None" = None) -> None:
        spend(3 + decimal.getcontext().prec ** 2 / 40_000)
        self.low = low.next_minus()
        self.high = high.next_plus()
        self.log = log
        self.is_zero = False

    def __add__(self, other: Any) -> "Interval":
        other = interval(other)
        return Interval(self.low + other.low, self.high + other.high)

    def __mul__(self, other: Any) -> "Interval":
        other = interval(other)
        products = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return Interval(min(products), max(products))

    def __sub__(self, other: Any) -> "Interval":
        other = interval(other)
        return Interval(self.low - other.high, self.high - other.low)

    def __truediv__(self, other: Any) -> "Interval":
        other = interval(other)
        require(other.low > 0 or other.high < 0, "a divisor may be 0")
        return self * Interval(1 / other.high, 1 / other.low)

    def __pow__(self, exponent: Fraction) -> "Interval":
        if exponent > 0 and self.is_zero:
            return self
        if self.low > 0 and exponent.denominator <= 2 and 0 < abs(exponent) < 16:  # ln is slow at many digits
            base = self if exponent.denominator == 1 else self.sqrt()
            power = math.prod([base] * (abs(exponent.numerator) - 1), start=base)
            return power if exponent > 0 else interval(1) / power
        return (self.ln() * exponent).exp()

    def sqrt(self) -> "Interval":
        spend(decimal.getcontext().prec ** 2 / 2500)
        return Interval(max(self.low, Decimal(0)).sqrt(), self.high.sqrt())

    def ln(self) -> "Interval":
        if self.log is not None:
            return self.log
        require(self.low > 0, "a slope is needed at a point where there is none")
        excess = self - 1
        if max(excess.low**2, excess.high**2).adjusted() < -decimal.getcontext().prec:
            self.log = Interval((excess / self).low, excess.high)  # true of any z, and `decimal` is slow next to 1
        else:
            spend(2 * series_work())
            self.log = Interval(self.low.ln(), self.high.ln())
        return self.log

    def exp(self) -> "Interval":
        spend(series_work())
        return Interval(self.low.exp(), self.high.exp(), log=self)  # the logarithm survives underflow


def series_work() -> float:
    """The work of two exponentials, or of one logarithm, as measured for `decimal`."""
    digits = decimal.getcontext().prec
    return digits + digits**3 / 100_000


def interval(value: Any) -> Interval:
    if isinstance(value, Interval):
        return value
    spend(bits(value) ** 2 / 1e6)
    near = Decimal(value.numerator) / value.denominator if type(value) is Fraction else Decimal(value)
    result = Interval(near, near)
    result.is_zero = value == 0
    return result


# 2. Domains and terms. A term confines the domain to where it is finite, and shows that it is convex. It adds its
# slopes at a point z, and a floor under its curvature at all points from `bottom` to `top`.


@dataclass
class Row:
    """entries·z = total, or else entries·z ≤ total, where the difference is the row's slack."""

    name: str
    entries: Vector
    total: Fraction
    is_equality: bool

    def content(self, sign: int = 1) -> tuple[Any, ...]:
        return sign * self.total, *((j, sign * a) for j, a in self.entries.items())


@dataclass
class Domain:
    """The points between `lower` and `upper` that satisfy the `rows`. In a ball their norm is at most `radius`."""

    name: str
    lower: list[Any]  # fractions, or infinite
    upper: list[Any]
    rows: list[Row]
    radius: Fraction

    def keep_nonnegative(self, arms: Iterable[int], term: str) -> None:
        """Set the floor 0 where the domain has none, for a term that needs p ≥ 0. A negative floor is refused."""
        for j in arms:
            require(self.lower[j] >= 0 or self.lower[j] == -math.inf, f"{term} needs p ≥ 0")
            self.lower[j] = max(self.lower[j], Fraction(0))

    def hull(self) -> tuple[list[Any], list[Any]]:
        """The bounds, with those that follow from the radius, or from a row that has no negative term."""
        if self.name == "ball":
            return [max(low, -self.radius) for low in self.lower], [min(cap, self.radius) for cap in self.upper]
        upper = list(self.upper)
        for row in self.rows:
            if all(a > 0 and self.lower[j] >= 0 for j, a in row.entries.items()):
                for j, a in row.entries.items():
                    upper[j] = min(upper[j], row.total / a)
        return self.lower, upper


@dataclass
class Separable:
    """Σ w_j f(z_j): |z|, (1 − z) ln(1 − z), or f″ = z^(q − 2), which is the log-barrier at q = 0 and Shannon at 1."""

    name: str
    weights: Vector
    q: Fraction

    def confine(self, domain: Domain) -> None:
        require(all(w > 0 for w in self.weights.values()), "it is not convex")
        if self.name in ("log_barrier", "shannon", "tsallis"):
            domain.keep_nonnegative(self.weights, self.name)
        for j in self.weights:
            require(self.name != "log_barrier" or domain.upper[j] > 0, "log_barrier is infinite")
            if self.name == "complement_shannon":
                domain.upper[j] = min(domain.upper[j], Fraction(1))

    def slope(self, z: Interval) -> Any:
        match self.name:
            case "l1":  # at 0 it is taken as 0, and `kink` is added on each side
                return 0 if z.is_zero else -1 if z.high < 0 else 1
            case "euclidean":
                return z
            case "shannon":
                return z.ln() + 1
            case "complement_shannon":
                return interval(-1) - (interval(1) - z).ln()
        return z ** (self.q - 1) / (self.q - 1)

    def least_curvature(self, bottom: Interval, top: Interval) -> Any:
        """The least f″ from `bottom` to `top`. Each f″ is monotone, so that is at one end."""
        if self.name == "l1":
            return 0
        if self.name == "complement_shannon":
            return interval(1) / (interval(1) - bottom)
        if self.q == 2:
            return 1
        return (bottom if self.q > 2 else top) ** (self.q - 2)

    def add_slopes(self, z: Point, slopes: Point) -> None:
        for j in slopes.keys() & self.weights.keys():
            slopes[j] += self.slope(z[j]) * self.weights[j]

    def add_curvature(self, bottom: Point, top: Point, diagonal: Point, directions: list[Along]) -> None:
        for j in diagonal.keys() & self.weights.keys():
            diagonal[j] += self.least_curvature(bottom[j], top[j]) * self.weights[j]


@dataclass
class Quadratic:
    """½ zᵀAz for a symmetric A. The certificate's shift σ is claimed to leave A − σI positive semidefinite."""

    matrix: dict[int, Vector]
    shift: Fraction

    def confine(self, domain: Domain) -> None:
        """Elimination writes A − σI as Σ c vvᵀ with every c > 0. It is exact if σ = 0, and then the v are of use."""
        number: Any = interval if self.shift else Fraction
        rest = {}  # the upper triangle
        for j, row in self.matrix.items():
            rest[j] = {k: number(a) for k, a in add_multiple(row, -self.shift, {j: 1}).items() if k >= j}
        self.squares: list[Along] = []
        for j in self.matrix:
            if row := rest.pop(j):
                c = row.get(j, 0)
                require(interval(c).low > 0, "the matrix is not shown to be positive semidefinite")
                v = add_multiple({}, number(1) / c, row)
                for i in v.keys() - {j}:
                    rest[i] = add_multiple(rest[i], v[i] * -1, {k: a for k, a in row.items() if k >= i})
                if not self.shift:
                    self.squares.append((v, interval(c)))

    def add_slopes(self, z: Point, slopes: Point) -> None:
        for j in slopes:
            slopes[j] = sum((z[k] * a for k, a in self.matrix[j].items() if k in z), slopes[j])

    def add_curvature(self, bottom: Point, top: Point, diagonal: Point, directions: list[Along]) -> None:
        for j in diagonal:
            diagonal[j] += self.shift
        directions += self.squares


@dataclass
class OnCliques:
    """With s a clique's mass and H the entropy of z/s: the barrier −w Σ ln s, or Tsallis–Shannon, −w Σ √s (H + α)."""

    name: str
    cliques: list[list[int]]
    weight: Fraction
    alpha: Fraction

    def confine(self, domain: Domain) -> None:
        require(self.weight >= 0, "it is not convex")
        for clique in self.cliques:
            domain.keep_nonnegative(clique, self.name)
            if self.name == "clique_barrier":
                require(any(domain.upper[j] for j in clique), "clique_barrier is infinite")
        if self.name == "tsallis_shannon":  # docs/proofs.md shows that the Hessian is above μ w/(√s z_j)
            log = interval(max(map(len, self.cliques), default=1)).ln()
            self.mu = (interval(self.alpha - Fraction(4, 5)) - log * log / 4) / (log + self.alpha + 4)
            require(self.alpha >= 1 and self.mu.low > 0, "alpha is too small for convexity")

    def add_slopes(self, z: Point, slopes: Point) -> None:
        for clique in self.cliques:
            if wanted := slopes.keys() & clique:
                for j, slope in self.slopes_in({j: z[j] for j in clique if j in z}).items():
                    if j in wanted:
                        slopes[j] += slope * self.weight

    def slopes_in(self, z: Point) -> Point:
        require(all(entry.high > 0 for entry in z.values()), f"{self.name} needs p ≥ 0")
        s = sum(z.values(), interval(0))
        if self.name == "clique_barrier":
            return dict.fromkeys(z, interval(-1) / s)
        logs = {j: z[j].ln() - s.ln() for j in z}  # ∂H/∂z_j = −(ln(z_j/s) + H)/s
        entropy = sum((z[j] * logs[j] for j in z), interval(0)) / s * -1
        scale = s ** Fraction(-1, 2)
        return {j: (logs[j] + (entropy - self.alpha) / 2) * scale for j in z}

    def add_curvature(self, bottom: Point, top: Point, diagonal: Point, directions: list[Along]) -> None:
        for clique in self.cliques:
            if wanted := diagonal.keys() & clique:
                s = sum((top[j] for j in clique), interval(0))
                if self.name == "clique_barrier":
                    directions.append((dict.fromkeys(clique, Fraction(1)), interval(self.weight) / (s * s)))
                else:
                    scale = s ** Fraction(-1, 2) * self.mu * self.weight
                    diagonal |= {j: diagonal[j] + scale / top[j] for j in wanted}


Term = Separable | Quadratic | OnCliques


def gradient(terms: list[Term], z: Point, arms: list[int]) -> Point:
    slopes = dict.fromkeys(arms, interval(0))
    for term in terms:
        term.add_slopes(z, slopes)
    return slopes


def kink(terms: list[Term], j: int, z: Fraction) -> Any:
    """The weight of l1 on arm j, if z is 0. The slopes on either side are the gradient plus and minus that."""
    if z != 0:
        return 0
    return sum(term.weights.get(j, 0) for term in terms if isinstance(term, Separable) and term.name == "l1")


# 3. Reading. A masked arm is held at 0, and takes no part in any term or row. The others are `live`.


@dataclass
class Step:
    losses: dict[int, Fraction]  # of the live arms
    domain: Domain
    regularizer: list[Term]
    fixed: list[Term]
    previous: dict[int, Fraction]  # empty unless it is a mirror step
    previous_is_log: bool


def fields(record: Record, required: str, optional: str = "") -> Record:
    """The record's fields. An unknown one might change the step, so it is refused."""
    found = {key.lower(): value for key, value in record.items()}
    wrong = (found.keys() ^ set(required.split())) - set(optional.split())
    require(not wrong, f"missing or unknown: {sorted(wrong)}")
    require(len(found) == len(record), "a key stands twice")
    return found


def unique(pairs: list[tuple[str, Any]]) -> Record:
    require(len(dict(pairs)) == len(pairs), "a key stands twice")
    return dict(pairs)


def double(value: Any) -> Fraction:
    require(type(value) in (int, float) and math.isfinite(value), f"expected a finite number, got {value!r:.40}")
    return Fraction(float(value))


def fraction(text: str) -> Fraction:
    require(re.fullmatch("-?[0-9]+(/[0-9]+)?", text), f"expected a fraction, got {text!r:.40}")
    spend(len(text) ** 2 / 40_000)
    return Fraction(*(int(Decimal(part)) for part in text.split("/")))  # int(text) has a limit on its digits


def as_meant(value: Any) -> Fraction:
    """The decimal of at most 12 digits, or the simple fraction, that rounds to a double; or else that double."""
    exact = double(value)
    if float(short := f"{float(exact):.12g}") == exact:
        return Fraction(short)
    simple = exact.limit_denominator(10**6)
    is_short = abs(simple.numerator) * simple.denominator <= 10**12
    return simple if is_short and float(simple) == exact else exact


def each(values: Any, count: int, read: Callable[[Any], Any] = double) -> list[Any]:
    """A list of `count` numbers, from such a list or from one number for them all."""
    spend(10 * count)
    if not isinstance(values, list):
        return [read(values)] * count
    require(len(values) == count, f"expected {count} numbers in a list")
    return list(map(read, values))


def sparse(values: list[Fraction], live: Iterable[int]) -> Vector:
    return {j: values[j] for j in live if values[j]}


def read_step(given: Record, shifts: Iterator[Fraction]) -> Step:
    arms = len(given["losses"])
    masks = ("inf", "infinity")  # as a number, or in quotes for strict JSON
    live = {j: double(loss) for j, loss in enumerate(given["losses"]) if str(loss).lower().lstrip("+") not in masks}
    require(live, "every arm is masked")
    domain = read_domain(given.get("domain", {"name": "simplex"}), arms, live)
    regularizer = [read_term(term, arms, live, shifts) for term in given["regularizer"]]
    fixed = [read_term(term, arms, live, shifts) for term in given.get("fixed") or []]
    keys = given.keys() & {"previous", "log_previous"}
    require(len(keys) < 2, "previous and log_previous are both given")
    previous = {}
    if keys:
        values = each(given[min(keys)], arms, lambda z: z)  # that of a masked arm need not be finite
        previous = {j: double(values[j]) for j in live}
    return Step(live, domain, regularizer, fixed, previous, "log_previous" in keys)


def read_domain(record: Record, arms: int, live: Vector) -> Domain:
    name = record["name"].lower()
    given = fields(record, "name", DOMAIN_KEYS[name])

    def bounds(key: str, default: int | None, absent: float) -> list[Any]:
        may_be_null = name == "box" or key not in given
        read = each(given.get(key, default), arms, lambda b: absent if b is None and may_be_null else double(b))
        return [bound if j in live else Fraction(0) for j, bound in enumerate(read)]

    lower = bounds("lower", None if name == "ball" else 0, -math.inf)
    upper = bounds("upper", 1 if name == "box" else None, math.inf)
    require(all(low <= cap for low, cap in zip(lower, upper, strict=True)), "the domain is empty")
    radius = double(given.get("radius", 1))
    require(radius > 0, "the radius is not positive")
    rows = []
    for kind in ("eq", "ub"):
        for i, (entries, total) in enumerate(zip(given.get(f"a_{kind}", []), given.get(f"b_{kind}", []), strict=True)):
            entries = sparse(each(entries, arms, as_meant), live)
            rows.append(Row(f"A_{kind}[{i}]", entries, as_meant(total), kind == "eq"))
    if name == "simplex":
        total = given.get("total", 1)
        if meant_to_add_up(lower, total, 1):
            upper = list(lower)
        elif "upper" in given and meant_to_add_up(upper, total, -1):
            lower = list(upper)
        else:
            rows.append(Row("the total", dict.fromkeys(live, Fraction(1)), double(total), True))
    return Domain(name, lower, upper, rows, radius)


def meant_to_add_up(bounds: list[Fraction], total: float, sign: int) -> bool:
    """Are these floors (sign 1) or caps (−1) a simplex's only point, up to four roundings of each?"""
    excess = sign * (sum(bounds) - double(total))
    if abs(excess) > sum(map(abs, bounds)) / 2**51:
        return False
    return excess >= 0 or sum(as_meant(float(bound)) for bound in bounds) == as_meant(total)


def read_term(record: Record, arms: int, live: Vector, shifts: Iterator[Fraction]) -> Term:
    name = record["name"].lower()
    given: Record = {"weight": 1} | fields(record, f"name {TERM_KEYS[name]}", "weight")
    if name == "quadratic":
        a = each(list(given["matrix"]), arms, lambda row: each(list(row), arms))
        w = double(given["weight"])
        symmetric = {j: sparse([w * (a[j][k] + a[k][j]) / 2 for k in range(arms)], live) for j in live}
        return Quadratic(symmetric, w * next(shifts, Fraction(0)))
    if "cliques" in given:
        require(sorted(j for clique in given["cliques"] for j in clique) == list(range(arms)), "it is no partition")
        w = double(given["weight"])
        cliques = [[j for j in clique if j in live and w] for clique in given["cliques"]]
        return OnCliques(name, list(filter(None, cliques)), w, double(given.get("alpha", 0)))
    exponents = {"log_barrier": 0, "shannon": 1, "complement_shannon": 1, "euclidean": 2, "l1": 1}
    q = double(given["q"] if name == "tsallis" else exponents[name])
    require(name != "tsallis" or 0 < q != 1, "it is not convex")
    return Separable(name, sparse(each(given["weight"], arms), live), q)


# 4. Polytopes. The proof is about the rows of `domain`. This part shows that they allow every point that was given.


def allowance(row: Row, p: list[Fraction]) -> Fraction:
    """How far the rounded point p may miss a row."""
    terms = sum(abs(a * p[j]) for j, a in row.entries.items()) + abs(row.total)
    return ROW_ROUNDING * terms + UNDERFLOW * sum(map(abs, row.entries.values()))


def settle_rows(rows: list[Row], given: list[Row], p: list[Fraction]) -> str:
    """Check that p meets the given rows, and that `rows` follow from them. Say which were left out or loosened."""
    unused = defaultdict(list)  # by the arms that they hold
    for row in given:
        excess = dot(row.entries, p) - row.total
        miss = abs(excess) if row.is_equality else excess
        require(miss <= allowance(row, p), f"p misses {row.name} by more than its rounding")
        unused[tuple(row.entries)].append(row)
    loosened, added = [], []
    for row in rows:
        candidates = unused[tuple(row.entries)]
        source = next((candidate for candidate in candidates if follows(row, candidate)), None)
        if source is None:
            added.append(row)
            continue
        candidates.remove(source)
        if source.content() != row.content():
            loosened.append(source.name)
    implied = implied_equalities(given, added) if added else set()
    for row in added:
        advice = "write the certificate again with `cvxbandits solve --certificate`"
        require(row.is_equality and row.content() in implied, f"{row.name} of domain is not a given row; {advice}")
    restated = {row.content() for row in added}
    missing = {row.name for candidates in unused.values() for row in candidates if row.content() not in restated}
    notes = {"left out": [row.name for row in given if row.name in missing], "loosened": loosened}
    return "; ".join(f"{what} {', '.join(which)}" for what, which in notes.items() if which)


def follows(row: Row, given: Row) -> bool:
    """Is it the given row, or a looser inequality in the same arms? No arm is negative."""
    spend(len(row.entries) + 1)
    if row.is_equality or given.is_equality:
        return row.is_equality == given.is_equality and row.content() == given.content()
    return row.total >= given.total and all(a <= given.entries[j] for j, a in row.entries.items())


def implied_equalities(given: list[Row], wanted: list[Row]) -> set[Any]:
    """The contents of the equalities that follow from the given rows, for the certificates of version 0.1.0.

    It also wrote tight inequalities as equalities, and a row that adds up the arms that must be 0.
    An inequality is tight if its opposite is given, or if a single row holds its slack at 0.
    """
    opposites = {row.content(-1) for row in given}
    rows = [replace(row, is_equality=row.is_equality or row.content() in opposites) for row in given]
    held: set[int] = set()
    count = -1
    while count < len(held):
        count = len(held)
        for row in rows:
            for sign in (1, -1):
                hold_at_zero([(row, Fraction(sign))], held)
    on_held = [row for row in wanted if row.total == 0 and row.entries.keys() <= held]
    return {row.content() for row in rows + on_held if row.is_equality}


def hold_at_zero(weighted: list[tuple[Row, Fraction]], held: set[int]) -> bool:
    """If a weighted sum of rows reads Σ c_j z_j = 0 with no c_j < 0, each z_j that has c_j > 0 must be 0.

    The z_j are the slacks, and the arms that are not yet `held`. All are at least 0. False if the sum is not so.
    """
    sums: Vector = {}
    total = Fraction(0)
    for row, weight in weighted:
        sums = add_multiple(sums, weight, row.entries)
        total = multiply_add(weight, row.total, total)
    arms_fit = all(c > 0 or j in held for j, c in sums.items())
    slacks_fit = all(weight >= 0 or row.is_equality for row, weight in weighted)
    if not (total == 0 and arms_fit and slacks_fit):
        return False
    held.update(sums)
    for row, weight in weighted:
        row.is_equality |= weight > 0
    return True


def apply_zeros(domain: Domain, zeros: list[Record]) -> None:
    """Check the certificate's weighted sums of rows, and fix at 0 each arm that they hold there."""
    numbered = {str(i): row for i, row in enumerate(domain.rows)}
    held: set[int] = set()
    for weights in zeros:
        weighted = [(numbered[i], fraction(weight)) for i, weight in weights.items()]
        require(hold_at_zero(weighted, held), "a sum of rows does not hold variables at 0")
    for j in held:
        domain.upper[j] = Fraction(0)


# 5. Proving.


class Claim:
    """A convex f(z) = ⟨costs, z⟩ + terms, and the box from `low` to `high` that is claimed to hold its minimisers."""

    def __init__(self, step: Step, p: list[Fraction]) -> None:
        self.domain = domain = step.domain
        self.terms = step.regularizer + step.fixed
        self.p = p
        for term in self.terms:
            term.confine(domain)
        if domain.name == "simplex" and domain.rows and sum(domain.upper) == domain.rows[0].total:
            domain.lower, domain.rows = list(map(max, domain.lower, domain.upper)), []  # the terms leave one point
        self.free = [j for j in step.losses if domain.lower[j] < domain.upper[j]]
        if any(isinstance(term, Quadratic) and term.shift < 0 for term in self.terms):  # others must make up for it
            everywhere, _ = self.curvature(*domain.hull())
            require(all(m.low > 0 for m in everywhere.values()), "it is not convex")
        self.costs = {j: interval(loss) for j, loss in step.losses.items()}
        for j, slope in self.previous_slopes(step).items():  # a mirror step has the losses less ∇R(previous)
            self.costs[j] -= slope
        self.low = [max(self.halfway(j, -1, TIE), floor) for j, floor in enumerate(domain.lower)]
        self.high = [min(self.halfway(j, 1, TIE), cap) for j, cap in enumerate(domain.upper)]

    def previous_slopes(self, step: Step) -> Point:
        """∇R(previous). R must have a slope in every arm, unless the domain fixes that arm just where it was."""
        if step.previous_is_log:
            z = {j: interval(log).exp() for j, log in step.previous.items()}
            return gradient(step.regularizer, z, list(z))
        arms = [j for j, z in step.previous.items() if not self.is_fixed(j, z)]
        require(not any(kink(step.regularizer, j, step.previous[j]) for j in arms), "l1 has no slope at 0")
        return gradient(step.regularizer, self.point(step.previous), arms)

    def halfway(self, j: int, side: int, beyond: Fraction | int = 0) -> Fraction:
        """The midpoint of p_j and the next double on one side, moved outwards by the share `beyond`."""
        neighbour = math.nextafter(self.p[j], side * math.inf)
        spacing = Fraction(math.ulp(min(abs(float(self.p[j])), abs(neighbour))))
        return self.p[j] + side * spacing / 2 * (1 + beyond)

    def is_fixed(self, j: int, z: Fraction) -> bool:
        return self.domain.lower[j] == self.domain.upper[j] == z

    def point(self, values: dict[int, Fraction]) -> Point:
        """The values as intervals, without the arms that are fixed at 0, which take no part in any term."""
        return {j: interval(z) for j, z in values.items() if z or not self.is_fixed(j, z)}

    def slopes(self, z: list[Fraction], arms: list[int]) -> Point:
        return {j: self.costs[j] + g for j, g in gradient(self.terms, self.point(dict(enumerate(z))), arms).items()}

    def curvature(self, low: list[Any], high: list[Any]) -> tuple[Point, list[Along]]:
        """m and pairs (v, c), such that the Hessian is at least diag(m) + Σ c vvᵀ from `low` to `high`."""
        bottom, top = (dict(enumerate(map(interval, ends))) for ends in (low, high))
        m, directions = dict.fromkeys(self.free, interval(0)), list[Along]()
        for term in self.terms:
            term.add_curvature(bottom, top, m, directions)
        return m, directions

    def witness(self, texts: list[str]) -> list[Fraction]:
        """A point of the certificate, which must be within the bounds and round to p."""
        x = each(texts, len(self.p), fraction)
        for j, z in enumerate(x):
            require(self.domain.lower[j] <= z <= self.domain.upper[j], f"the witness breaks a bound of arm {j}")
            require(self.halfway(j, -1) <= z <= self.halfway(j, 1), f"the witness does not round to p[{j}]")
        return x


def by_bracket(claim: Claim, over: list[str], under: list[str]) -> None:
    """Prove the claim for separable terms on a simplex or a box, where each arm's slope rises with that arm alone.

    Let z, `over`, be in the box and add up to at least the total. If a minimiser had arm j above the box, some arm k
    would be below z_k. If the slope at the top of j's interval exceeds that at every z_k which is off its floor,
    moving mass from j to k lowers f, which is absurd. Without a total, j can fall alone. `under` is the mirror image.
    A ball that holds the whole box makes no difference.
    """
    domain = claim.domain
    require(domain.name != "polytope" and all(isinstance(t, Separable) for t in claim.terms), "it is not separable")
    if domain.name == "ball":
        farthest = sum(max(low**2, high**2) for low, high in zip(claim.low, claim.high, strict=True))
        require(farthest <= domain.radius**2, "the box is not inside the ball")
    # Each side has its witness, its faces of the box, the bounds beyond those faces, and the bounds behind them.
    sides = (1, over, claim.high, domain.upper, domain.lower), (-1, under, claim.low, domain.lower, domain.upper)
    for sign, texts, faces, beyond, behind in sides:
        z = claim.witness(texts)
        steepest = Decimal(0)
        for row in domain.rows:  # the total, if there is one
            require(sign * (dot(row.entries, z) - row.total) >= 0, "a witness is on the wrong side of the total")
            slopes = claim.slopes(z, [k for k in claim.free if z[k] != behind[k]])
            inward = [slope * sign - kink(claim.terms, k, z[k]) for k, slope in slopes.items()]
            # If every z_k is on its floor, no arm can be below it, and there is nothing left to show.
            steepest = max((slope.high for slope in inward), default=Decimal("-inf"))
        for j, slope in claim.slopes(faces, [j for j in claim.free if faces[j] != beyond[j]]).items():
            require((slope * sign).low > steepest, f"p[{j}] is not shown to be right")


def by_gap(claim: Claim, point: list[str], multipliers: list[str]) -> None:
    """Prove the claim for any step, from a duality gap.

    Let x be feasible and in the box, and g = ∇f(x) + Aᵀy, with y_i ≥ 0 for an inequality.
    With curvature m_j along each arm, c along each direction v, and slacks s, a feasible x + d in the box has
        f(x + d) − f(x) ≥ Σ (g_j d_j + ¼ m_j d_j²) + Σ y_i (s_i(x + d) − s_i(x)) + Σ ¼ m_j d_j² + Σ ½ c (v·d)².
    No term can be far below 0; let `gap` add up how far. Then wherever f is no higher than at x, no term exceeds the
    gap. If that keeps x + d off each face of the box that is not a bound, convexity puts every minimiser inside.
    A ball is an inequality with the slack (r² − ‖x‖²)/2, so its multiplier adds to the curvature too.
    """
    domain, x = claim.domain, claim.witness(point)

    # Step 1. x is feasible, and no inequality has a negative multiplier.
    rows = []
    for i, row in enumerate(domain.rows):
        y, slack = fraction(multipliers[i]), row.total - dot(row.entries, x)
        fits = slack == 0 if row.is_equality else slack >= 0 and y >= 0
        require(fits, f"the witness or its multiplier breaks row {i}")
        rows.append((row, y, slack))
    ball_y = ball_slack = Fraction(0)
    if domain.name == "ball":
        ball_y, ball_slack = fraction(multipliers[0]), (domain.radius**2 - dot(dict(enumerate(x)), x)) / 2
        require(ball_slack >= 0 and ball_y >= 0, "the witness or its multiplier breaks the ball")

    # Step 2. The slopes and curvatures of the inequality above.
    g = claim.slopes(x, claim.free)
    m, directions = claim.curvature(claim.low, claim.high)
    for row, y, _ in rows:
        for j in g.keys() & row.entries.keys():
            g[j] += y * row.entries[j]
    if ball_y:
        for j in g:
            g[j] += ball_y * x[j]
            m[j] += ball_y
    moves = defaultdict(list)  # each arm can move down and up
    for j in claim.free:
        corner = kink(claim.terms, j, x[j])
        moves[j].append(Move(g[j] * -1 + corner, m[j].low, x[j] - claim.low[j], claim.low[j] == domain.lower[j]))
        moves[j].append(Move(g[j] + corner, m[j].low, claim.high[j] - x[j], claim.high[j] == domain.upper[j]))

    # Step 3. The gap.
    gap = interval(ball_y * ball_slack)
    for _, y, slack in rows:
        gap += y * slack
    for down, up in moves.values():
        gap += max(down.gain(), up.gain())

    # Step 4. Limits on |d_j|: from the arm's own term, or else through the rows and the directions.
    known = {}
    for j, (down, up) in moves.items():
        fall, rise = down.limit(gap), up.limit(gap)
        if down.stays_inside(fall) and up.stays_inside(rise):
            known[j] = max(fall, rise)
    flat = moves.keys() - known.keys()
    if not flat:
        return
    limits = [(v, (gap * 2 / c.low).sqrt()) for v, c in directions]  # ½ c (v·d)² ≤ gap
    for row, y, slack in rows:
        if row.is_equality:
            limits.append((row.entries, interval(0)))
        elif y:
            limits.append((row.entries, gap / y + slack))  # the new slack is at most gap/y
    found = eliminate(limits, known, flat)

    # Step 5. The limits are inside the box. For the known arms, step 4 has checked that.
    for j in flat:
        inside = j in found and all(move.stays_inside(found[j]) for move in moves[j])
        require(inside, f"p[{j}] is not shown to be right")


@dataclass
class Move:
    """An arm moves one way by t, from 0 to `room`. Its terms in `by_gap` are (slope t + ¼ m t²) and ¼ m t²."""

    slope: Interval
    m: Decimal
    room: Fraction  # up to the face of the box
    ends_at_bound: bool

    def gain(self) -> Decimal:
        """How far the first term can be below 0."""
        descent = interval(max(self.slope.low.copy_negate(), Decimal(0)))
        by_room = descent * self.room
        if self.m <= 0:
            return by_room.high
        by_curvature = descent * descent / self.m
        return min(by_room.high, by_curvature.high)

    def limit(self, gap: Interval) -> Decimal:
        """The largest t at which neither term exceeds the gap."""
        limits = [interval(self.room)]
        if self.m > 0:
            limits.append((gap * 4 / self.m).sqrt())  # ¼ m t² ≤ gap
        if self.slope.low > 0:
            limits.append(gap / self.slope.low)  # slope t ≤ gap
        return min(limit.high for limit in limits)

    def stays_inside(self, limit: Decimal) -> bool:
        return self.ends_at_bound or limit < interval(self.room).low


def eliminate(limits: list[Along], known: dict[int, Decimal], unknown: set[int]) -> dict[int, Decimal]:
    """From limits on |v·d| and on some |d_j|, limits on the `unknown` |d_j|, by Gauss–Jordan elimination."""
    solved: dict[int, Along] = {}  # for arm j, a limit with v_j = 1 and with no other solved arm in v

    def without(j: int, v: Vector, limit: Interval) -> Along:
        w, its_limit = solved[j]
        return add_multiple(v, -v[j], w), limit + its_limit * abs(v[j])

    for v, limit in sorted(limits, key=lambda along: along[1].high):  # the tightest first
        for j in v.keys() & known.keys():
            limit += interval(known[j]) * abs(v[j])
        v = {j: a for j, a in v.items() if j in unknown}  # the rest are fixed
        for j in v.keys() & solved.keys():
            v, limit = without(j, v, limit)
        if v:
            j = max(v)
            spend(len(solved) / 10)
            others = {k: along for k, along in solved.items() if j in along[0]}
            solved[j] = add_multiple({}, 1 / v[j], v), limit / abs(v[j])
            solved |= {k: without(j, *along) for k, along in others.items()}
    return {j: limit.high for j, (v, limit) in solved.items() if len(v) == 1}


# 6. Verdicts.


def verify(record: Record) -> str:
    """Raise an error unless the record is right. Return what there is to say about a polytope's rows."""
    optional = f"domain domain_as_given fixed previous log_previous {UNUSED_KEYS}"
    given = fields(record, "losses regularizer p certificate", optional)
    require(given.get("format", 1) == 1, "format: expected 1")
    witness = fields(given["certificate"], "argument digits", "zeros shifts over under point multipliers")
    argument: Any = {"bracket": by_bracket, "gap": by_gap}[witness.pop("argument")]
    digits, wanted = witness.pop("digits"), f"a whole number from 1 to {MOST_DIGITS}, without quotes"
    require(digits in range(1, MOST_DIGITS + 1), f"digits: expected {wanted}, got {digits!r:.40}")
    zeros = witness.pop("zeros", [])
    step = read_step(given, map(fraction, witness.pop("shifts", [])))
    p = each(given["p"], len(given["losses"]))
    as_given = step.domain
    if "domain_as_given" in given:
        as_given = read_domain(given["domain_as_given"], len(p), step.losses)

    note = ""
    if step.domain.name == as_given.name == "polytope":
        note = settle_rows(step.domain.rows, as_given.rows, p)
        apply_zeros(step.domain, zeros)  # only in a polytope is every variable at least 0
    else:
        require(as_given is step.domain, "domain_as_given is only for a polytope")

    traps = [decimal.InvalidOperation, decimal.DivisionByZero]
    with decimal.localcontext(decimal.Context(int(digits), "ROUND_HALF_EVEN", MIN_EMIN, MAX_EMAX, traps=traps)):
        argument(Claim(step, p), **witness)
    return note


def verdict(record: Record | str) -> tuple[bool, str]:
    """Whether a record, or a line of JSON that holds one, is verified; with a note if it is, and a reason if not."""
    try:
        read = json.loads(record, object_pairs_hook=unique) if isinstance(record, str) else record
        work_left.set(FREE_WORK + WORK_PER_CHARACTER * len(str(read)))
        return True, verify(read)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        if type(error) is ValueError:
            return False, str(error)
        return False, f"it is malformed: {type(error).__name__} {error!s:.200}"
    finally:
        work_left.set(math.inf)


def rejection(record: Record | str) -> str | None:
    """Why a record, or a line of JSON that holds one, is not verified; or None if it is."""
    verified, reason = verdict(record)
    return None if verified else reason


def report(numbered: Iterable[tuple[int, Record | str]]) -> int:
    """Print a line for each numbered record. The exit status is 0 only if there are some, and all are verified."""
    verdicts = set()
    for line, record in numbered:
        verified, text = verdict(record)
        verdicts.add(verified)
        word = "verified" if verified else "rejected"
        print(f"{word} line {line}" + (f": {ascii(text)[1:-1]}" if text else ""), flush=True)
    return int(verdicts != {True})


if __name__ == "__main__":
    import os

    file = None
    try:
        require(len(sys.argv) == 2, "usage: python verify.py FILE, or - for standard input")
        with open(0 if sys.argv[1] == "-" else sys.argv[1], encoding="utf-8-sig") as file:
            require(sys.stdout, "standard output is closed")
            sys.exit(report((number, line) for number, line in enumerate(file, 1) if line.strip()))
    except Exception as error:  # Python's own status would be 1, which means rejected
        try:
            os.write(2, f"verify.py: {str(error) or type(error).__name__}\n".encode())
        finally:
            os._exit(2 if file is None or isinstance(error, UnicodeError) else 4)  # bad input, or a crash
