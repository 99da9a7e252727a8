"""A step of FTRL or mirror descent."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import cvxbandits
from cvxbandits.errors import InputError, located
from cvxbandits.limits import MAX_ARMS
from cvxbandits.problem.domains import Domain, Simplex, domain_from_record
from cvxbandits.problem.terms import (
    Coordinatewise,
    Regularizer,
    Separable,
    Term,
    combined,
    regularizer_from_record,
)
from cvxbandits.validation import Array, keys, numbers, require, shown

if TYPE_CHECKING:
    import cvxpy as cp

SIMPLEX = Simplex()
FORMAT = 1
# What a test vector, or a line that `solve` wrote, holds beside its step.
OTHER_KEYS = ["id", "p", "expected", "format", "kind", "flags", "tolerance"]
OTHER_KEYS += ["certified", "error_bound", "conic_p", "solver", "certificate", "domain_as_given"]


class Step:
    r"""One step of a learner: minimise $⟨\text{losses}, p⟩ + R(p)$ over a domain, where $R$ is the `regularizer`.

    A learning rate $η$ is a weight of $1/η$ on the regularizer. Losses of shape (..., arms) make a batch of independent
    steps. An arm with a loss of +∞ is masked: it gets 0, and the step is over the other arms.

    domain        by default the simplex
    previous      makes it a mirror-descent step: $R(p)$ becomes the Bregman divergence from this point
    log_previous  that point by its logarithms, for entries that are too small for a double
    fixed         terms that are added as they stand, also in a mirror step

    >>> from cvxbandits import Tsallis
    >>> Step([0, 2, 5], 3 * Tsallis(q=0.5)).to_record()
    {'losses': [0.0, 2.0, 5.0], 'regularizer': [{'name': 'tsallis', 'q': 0.5, 'weight': 3.0}],
     'domain': {'name': 'simplex'}}
    """

    __slots__ = ("domain", "fixed", "log_previous", "losses", "previous", "regularizer")

    def __init__(
        self,
        losses: Any,
        regularizer: Regularizer,
        domain: Domain | None = None,
        previous: Any = None,
        *,
        log_previous: Any = None,
        fixed: Regularizer | None = None,
    ) -> None:
        self.losses = numbers(losses, "losses", finite=False)
        require(self.losses > -np.inf, self.losses, "losses", "a finite number, or Infinity to mask the arm")
        self.fixed = fixed
        self.regularizer = regularizer
        self.domain = SIMPLEX if domain is None else domain
        self.previous = None if previous is None else numbers(previous, "previous")
        self.log_previous = None if log_previous is None else numbers(log_previous, "log_previous", finite=False)
        self._check_losses()
        self._check_types()
        self._check_previous_shape()
        with located("domain"):
            self.domain.bounds(self.arms)
        self._check_terms()
        if self.losses.max() == np.inf:
            self._check_masks()
        else:
            self._check_meaning()

    @staticmethod
    def unchecked(
        losses: Array,
        regularizer: Regularizer,
        domain: Domain = SIMPLEX,
        previous: Array | None = None,
        log_previous: Array | None = None,
        fixed: Regularizer | None = None,
    ) -> Step:
        """A step from arrays of doubles, all of one shape, that the caller vouches for and will not modify."""
        step = object.__new__(Step)
        step.losses = losses
        step.regularizer = regularizer
        step.domain = domain
        step.previous = previous
        step.log_previous = log_previous
        step.fixed = fixed
        return step

    def replaced(self, **fields: Any) -> Step:
        """The step with other values for some fields, which the caller vouches for."""
        return Step.unchecked(**{field: getattr(self, field) for field in self.__slots__} | fields)

    @property
    def arms(self) -> int:
        return self.losses.shape[-1]

    @property
    def batch(self) -> tuple[int, ...]:
        return self.losses.shape[:-1]

    @property
    def is_mirror(self) -> bool:
        return self.previous is not None or self.log_previous is not None

    @property
    def penalty(self) -> Regularizer:
        """The regularizer and the fixed terms. The objective is this plus a linear function."""
        return self.regularizer if self.fixed is None else self.regularizer + self.fixed

    @property
    def is_coordinatewise(self) -> bool:
        """Do the arms interact through nothing but their sum or their norm?"""
        terms = self.penalty.terms
        return self.domain.coordinatewise and all(isinstance(term, Coordinatewise) for term in terms)

    @property
    def is_separable(self) -> bool:
        """Is it coordinatewise on the simplex or a box, with every f″ a power of p that never rises?"""
        powers = all(isinstance(term, Separable) and term.q <= 2 for term in self.penalty.terms)
        return powers and self.domain.is_simplex_or_box

    def problem(self) -> cp.Problem:
        """The step as a textbook writes it: a new cvxpy problem in one variable, "p".

        It has the step's own optimal value, and its first constraint is the domain's equality, if there is one.
        A Tsallis–Shannon term has no form in cvxpy, so the step is solved and the term modelled at the minimiser.

        >>> from cvxbandits import Shannon
        >>> problem = Step([0, 0], Shannon()).problem()
        >>> print(f"{problem.solve():.4f}", problem.var_dict["p"].value.round(3))
        -0.6931 [0.5 0.5]
        """
        from cvxbandits.problem.textbook import textbook_problem  # loads cvxpy

        if self.batch:
            raise InputError(f"a problem is one step, and this is a batch of {self.batch}; use rows()")
        step = self.row()
        modelled = any(term.modelled for term in step.penalty.terms)
        # Where the model is built is no part of its meaning, so the point comes through the public interface.
        return textbook_problem(step, cvxbandits.solve(step).p if modelled else None)

    def bounds(self) -> tuple[Array, Array]:
        """Each arm's floor and cap in every row: the domain's, cut down to where the terms are finite."""
        lower, upper = self.domain.bounds(self.arms)
        open_below = not self.domain.is_simplex and lower.min() < 0  # a simplex with such a floor is refused
        for term in self.penalty.terms:
            if term.cap < np.inf:
                upper = np.where(self._weighted(term), np.minimum(upper, term.cap), upper)
            if open_below and not term.signed(self.arms):
                lower = np.where(self._weighted(term), np.maximum(lower, 0.0), lower)
        return lower, upper

    def _weighted(self, term: Term) -> Any:
        """The arms on which the term has a positive weight in every row."""
        return np.all(term.weight > 0, axis=tuple(range(np.ndim(term.weight) - 1)))

    def kinks(self, convert: Callable[[Any], Array]) -> Array:
        """The weight of |p_i| in a single step. At 0 that arm's slopes are those of the gradient, ± this."""
        weights = (convert(term.weight) for term in self.penalty.terms if term.kinked)
        return sum(weights, np.full(self.arms, convert(0.0)))

    def anchor(self, convert: Callable[[Array], Array]) -> Array:
        """The previous point of a mirror step, as the kind of number that `convert` makes."""
        if self.log_previous is not None:
            return np.exp(convert(self.log_previous))
        assert self.previous is not None
        return convert(self.previous)

    def linear_costs(self, convert: Callable[[Array], Array]) -> Array:
        """The c for which the objective is ⟨c, p⟩ + penalty up to a constant: the losses, less ∇R(previous)."""
        costs = convert(self.losses)
        return costs - self.regularizer.gradient(self.anchor(convert)) if self.is_mirror else costs

    def row(self, index: int | tuple[int, ...] = ()) -> Step:
        """One step of the batch, without its terms of weight 0. It has `fixed` terms only if it is a mirror step."""
        regularizer, fixed = self._row_terms(self.regularizer, index), self._row_terms(self.fixed, index)
        if self.fixed is None and not self.batch and tuple(regularizer) == self.regularizer.terms:
            return self
        if not (regularizer and self.is_mirror):
            return Step.unchecked(self.losses[index], combined(regularizer + fixed), self.domain)
        previous, log_previous = (None if p is None else p[index] for p in (self.previous, self.log_previous))
        added = combined(fixed) if fixed else None
        return Step.unchecked(self.losses[index], combined(regularizer), self.domain, previous, log_previous, added)

    def _row_terms(self, part: Regularizer | None, index: int | tuple[int, ...]) -> list[Term]:
        given = () if part is None else part.for_arms(self.arms).terms  # in case the step was made unchecked
        terms = (term.row(self.losses.shape, index) for term in given)
        return [term for term in terms if type(term.weight) is not float or term.weight]

    def of_arms(self, kept: Array) -> Step:
        """A single step without the arms that are not marked in `kept`, as if they had never been there."""
        regularizer, fixed = (
            part and combined(term.row(self.losses.shape, ()).of_arms(kept) for term in part.terms)
            for part in (self.regularizer, self.fixed)
        )
        previous, log_previous = (None if p is None else p[kept] for p in (self.previous, self.log_previous))
        assert regularizer is not None
        return Step.unchecked(self.losses[kept], regularizer, self.domain.of_arms(kept), previous, log_previous, fixed)

    def unmasked(self) -> tuple[Step, Any]:
        """A single step without its masked arms, and an index that picks the others."""
        if self.losses.max() < np.inf:
            return self, ...
        kept = self.losses < np.inf
        if not kept.any():
            raise InputError("every arm is masked by a loss of Infinity; one must be finite")
        return self.of_arms(kept).row(), kept

    def rows(self) -> Iterator[Step]:
        """Every step of the batch, in row-major order."""
        return map(self.row, np.ndindex(self.batch) if self.batch else [()])

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> Step:
        """The step that a record describes; see docs/formats.md."""
        fields = keys(record, ["losses", "regularizer"], ["domain", "previous", "log_previous", "fixed", *OTHER_KEYS])
        if fields.get("format", FORMAT) != FORMAT:
            raise InputError(f"format: this release reads version {FORMAT}, got {shown(fields['format'])}")
        losses = numbers(_with_masks(fields["losses"]), "losses", finite=False)
        if losses.ndim > 1:
            raise InputError(f"losses: expected a flat list of numbers, got shape {losses.shape}")
        given = ["regularizer"] if fields.get("fixed") in (None, []) else ["regularizer", "fixed"]
        parts = {field: regularizer_from_record(fields[field], field) for field in given}
        for field, part in parts.items():
            for position, term in enumerate(part.terms):
                if np.shape(term.weight) == (1,) and losses.size > 1:
                    raise InputError(f"{field}[{position}]: weight: a list needs {losses.size} entries, got 1")
        written = fields.get("domain_as_given", fields.get("domain"))  # a certificate's `domain` may lack some rows
        domain = None if written is None else domain_from_record(written)
        points = {field: fields.get(field) for field in ("previous", "log_previous")}
        return Step(losses, parts["regularizer"], domain, **points, fixed=parts.get("fixed"))

    def to_record(self) -> dict[str, Any]:
        """The step as a dict that `json.dumps` takes."""
        if self.batch:
            raise InputError(f"a record holds one step, and this is a batch of {self.batch}; use rows()")
        record: dict[str, Any] = {"losses": self.losses.tolist()}
        for field, part in self._terms_by_field().items():
            record[field] = [term.row(self.losses.shape, ()).to_record() for term in part.terms]
        record["domain"] = self.domain.to_record()
        return record | {field: point.tolist() for field, point in self._previous_by_field().items()}

    def _terms_by_field(self) -> dict[str, Regularizer]:
        return {"regularizer": self.regularizer} | ({} if self.fixed is None else {"fixed": self.fixed})

    def _previous_by_field(self) -> dict[str, Array]:
        points = {"previous": self.previous, "log_previous": self.log_previous}
        return {field: point for field, point in points.items() if point is not None}

    def _check_losses(self) -> None:
        if not self.losses.ndim or not self.losses.size:
            raise InputError(f"losses: expected a list with one number per arm, got {shown(self.losses.tolist())}")
        if self.arms > MAX_ARMS:
            raise InputError(f"losses: the limit is {MAX_ARMS:,} arms, got {self.arms:,}")

    def _check_types(self) -> None:
        """Raise unless each part is of its class. A list of fixed terms becomes their sum."""
        if isinstance(self.fixed, list | tuple) and all(isinstance(part, Regularizer) for part in self.fixed):
            self.fixed = sum(self.fixed) or None
        for field, part in self._terms_by_field().items():
            if not isinstance(part, Regularizer):
                raise InputError(f"{field}: expected one such as cb.Shannon(), got {shown(part)}")
        if not isinstance(self.domain, Domain):
            raise InputError(f"domain: expected one such as cb.Simplex(), got {shown(self.domain)}")

    def _check_previous_shape(self) -> None:
        """Raise unless the previous point fits the losses. One that all rows share is repeated for each."""
        shape = self.losses.shape
        if self.previous is not None and self.log_previous is not None:
            raise InputError("previous: give it or log_previous, not both")
        for field, point in self._previous_by_field().items():
            if point.shape not in (shape, shape[-1:]):
                raise InputError(f"{field}: expected the shape of the losses, {shape}, got {point.shape}")
            if point.shape != shape:
                setattr(self, field, np.broadcast_to(point, shape).copy())
        if (logs := self.log_previous) is not None:
            masked_zero = (self.losses == np.inf) & (logs == -np.inf)
            require(np.isfinite(logs) | masked_zero, logs, "log_previous", "a finite number")

    def _check_terms(self) -> None:
        """Raise unless each term fits the losses, and each arm that is not masked has one with a positive weight."""
        covered = self.losses == np.inf
        for field, part in self._terms_by_field().items():
            terms = list(part.terms)
            for position, term in enumerate(terms):
                with located(f"{field}[{position}]"):
                    term.check(self.losses.shape)
                    terms[position] = term.for_arms(self.arms)
                covered = covered | (term.weight > 0)
            if tuple(terms) != part.terms:
                setattr(self, field, combined(terms))
        if not covered.all():
            arm = np.argwhere(~covered)[0, -1]
            raise InputError(f"regularizer: every term has weight 0 on arm {arm}; one must be positive")

    def _check_masks(self) -> None:
        for index in np.ndindex(self.batch):
            with located("losses" + "".join(f"[{i}]" for i in index)):
                rest = self.row(index).unmasked()[0]
                with located("among the arms that are not masked, counted from 0"):
                    rest._check_meaning()

    def _check_meaning(self) -> None:
        """Raise unless the domain has a point at which the objective is finite."""
        with located("domain"):
            self.domain.require_point(self.arms)
        lower, upper = self.domain.bounds(self.arms)
        self._check_bounds(lower, upper)
        self._check_previous_gradient(lower, upper)
        if any(term.by_tape or term.cap < np.inf for term in self.penalty.terms):
            from cvxbandits.problem.step_region import check_region

            check_region(self)

    def _check_bounds(self, lower: Array, upper: Array) -> None:
        """Raise if an arm's bounds conflict with where a term is finite."""
        zero = (lower == 0) & (upper == 0)
        any_zero, any_negative = zero.any(), lower.min() < 0
        for term in self.penalty.terms:
            unweighted = term.weight == 0
            if any_negative and not term.signed(self.arms):  # where the domain has no floor, the term's own applies
                wanted = f"0 or more with a {term.name} term"
                require(unweighted | (lower >= 0) | (lower == -np.inf), lower, "domain: lower", wanted)
                require(unweighted | (upper > 0) | zero, upper, "domain: upper", f"more than 0 with a {term.name} term")
            if term.cap < np.inf:
                wanted = f"at most {term.cap:g} with a {term.name} term"
                require(unweighted | (lower <= term.cap), lower, "domain: lower", wanted)
            if any_zero and (infinite := term.infinite(zero)).any():
                arm = np.argwhere(infinite)[0, -1]
                raise InputError(f"domain: it holds arm {arm} at 0, where the {term.name} term is infinite")

    def _check_previous_gradient(self, lower: Array, upper: Array) -> None:
        """Raise unless the regularizer has a gradient at the previous point. An arm that cannot move needs none."""
        for field, point in self._previous_by_field().items():
            for term in self.regularizer.terms:
                if field == "previous":
                    defined = ~term.undefined(point)
                    defined = defined if defined.all() else defined | ((lower == upper) & (point == lower))
                else:
                    defined = np.equal(term.weight, 0) | (point < np.log(term.cap))
                hint = " (a term among the `fixed` ones needs none)" if term.kinked else ""
                require(defined, point, field, f"a point where {term.name} has a gradient{hint}")

    def __repr__(self) -> str:
        points = "".join(f", {field}={point!r}" for field, point in self._previous_by_field().items())
        fixed = "" if self.fixed is None else f", fixed={self.fixed!r}"
        return f"Step({self.losses!r}, {self.regularizer!r}, {self.domain!r}{points}{fixed})"

    def _repr_latex_(self) -> str:
        regularizer = self.regularizer.latex()
        if self.is_mirror:
            objective, where = r"D_R(p, p^{\mathrm{prev}})", rf",\quad R(p) = {regularizer}"
        else:
            objective, where = regularizer, ""
        if self.fixed is not None:
            objective += " + " + self.fixed.latex()
        if self.losses.size <= 8 and not self.batch:
            losses = r",\ ".join(f"{loss:g}" for loss in self.losses).replace("inf", r"\infty")
            where += rf",\quad \ell = ({losses})"
        constraints = rf"\quad\text{{subject to}}\quad {self.domain.latex()}"
        return rf"$$\min_p\ \langle \ell, p \rangle + {objective} {constraints} {where}$$"


def _with_masks(losses: Any) -> Any:
    """Strict JSON has no Infinity, so a masked arm's loss may be that word in quotes."""
    if not isinstance(losses, list) or str not in map(type, losses):
        return losses
    return [np.inf if str(loss).lower().lstrip("+") in ("inf", "infinity") else loss for loss in losses]
