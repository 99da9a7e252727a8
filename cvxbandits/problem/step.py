"""A step of FTRL or mirror descent."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import cvxbandits
from cvxbandits.errors import InputError, located
from cvxbandits.limits import MAX_ARMS
from cvxbandits.problem.domains import Box, Domain, Simplex, domain_from_record
from cvxbandits.problem.terms import CustomRegularizer, Regularizer, Separable, Term, combined, regularizer_from_record
from cvxbandits.validation import Array, keys, numbers, require, shown

if TYPE_CHECKING:
    import cvxpy as cp

SIMPLEX = Simplex()
FORMAT = 1
# What a test vector, or a line that `solve` wrote, holds beside its step.
OTHER_KEYS = ["id", "p", "expected", "format", "kind", "flags", "tolerance"]
OTHER_KEYS += ["certified", "error_bound", "conic_p", "solver", "certificate", "domain_as_given"]


class Step:
    """argmin ⟨losses, p⟩ + R(p) over the domain, which is the simplex unless another is given.

    With `previous`, R(p) becomes the Bregman divergence D_R(p, previous): a mirror-descent step.
    `log_previous` gives that point by its logarithm instead, which survives underflow.
    Losses of shape (..., arms) make a batch of independent steps.

    >>> from cvxbandits import Tsallis
    >>> Step([0, 2, 5], 3 * Tsallis(q=0.5)).to_record()
    {'losses': [0.0, 2.0, 5.0], 'regularizer': [{'name': 'tsallis', 'q': 0.5, 'weight': 3.0}],
     'domain': {'name': 'simplex'}}
    """

    __slots__ = ("domain", "log_previous", "losses", "previous", "regularizer")

    def __init__(
        self,
        losses: Any,
        regularizer: Regularizer,
        domain: Domain | None = None,
        previous: Any = None,
        *,
        log_previous: Any = None,
    ) -> None:
        self.losses = numbers(losses, "losses")
        self.regularizer = regularizer
        self.domain = SIMPLEX if domain is None else domain
        self.previous = None if previous is None else numbers(previous, "previous")
        self.log_previous = None if log_previous is None else numbers(log_previous, "log_previous")
        self._check_shapes()
        self._check_meaning()

    @staticmethod
    def unchecked(
        losses: Array,
        regularizer: Regularizer,
        domain: Domain = SIMPLEX,
        previous: Array | None = None,
        log_previous: Array | None = None,
    ) -> Step:
        """A step from arrays of doubles, all of one shape, that the caller vouches for and will not modify."""
        step = object.__new__(Step)
        step.losses = losses
        step.regularizer = regularizer
        step.domain = domain
        step.previous = previous
        step.log_previous = log_previous
        return step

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
    def is_separable(self) -> bool:
        """Do the arms interact through nothing but their sum?"""
        terms = self.regularizer.terms
        return isinstance(self.domain, (Simplex, Box)) and all(isinstance(term, Separable) for term in terms)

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
        modelled = any(term.modelled for term in step.regularizer.terms)
        # Where the model is built is no part of its meaning, so the point comes through the public interface.
        return textbook_problem(step, cvxbandits.solve(step).p if modelled else None)

    def anchor(self, convert: Callable[[Array], Array]) -> Array:
        """The previous point of a mirror step, as the kind of number that `convert` makes."""
        if self.log_previous is not None:
            return np.exp(convert(self.log_previous))
        assert self.previous is not None
        return convert(self.previous)

    def linear_costs(self, convert: Callable[[Array], Array]) -> Array:
        """The c for which the objective is ⟨c, p⟩ + R(p) up to a constant: the losses, less ∇R(previous)."""
        costs = convert(self.losses)
        return costs - self.regularizer.gradient(self.anchor(convert)) if self.is_mirror else costs

    def row(self, index: int | tuple[int, ...] = ()) -> Step:
        """One step of the batch, without its terms of weight 0."""
        regularizer = self.regularizer.for_arms(self.arms)  # in case the step was made unchecked
        weighted_alike = all(type(term.weight) is float and term.weight for term in regularizer.terms)
        if weighted_alike and regularizer is self.regularizer and not self.batch:
            return self
        terms = [term.reweighted(self._row_weight(term, index)) for term in regularizer.terms]
        weighted = combined(term for term in terms if type(term.weight) is not float or term.weight)
        previous, log_previous = (None if p is None else p[index] for p in (self.previous, self.log_previous))
        return Step.unchecked(self.losses[index], weighted, self.domain, previous, log_previous)

    def rows(self) -> Iterator[Step]:
        """Every step of the batch, in row-major order."""
        return map(self.row, np.ndindex(self.batch) if self.batch else [()])

    def _row_weight(self, term: Term, index: int | tuple[int, ...]) -> Any:
        if np.ndim(term.weight) == 0:
            return float(term.weight)
        weight = np.broadcast_to(term.weight, self.losses.shape)[index]
        return float(weight[0]) if (weight == weight[0]).all() else weight

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> Step:
        """The step that a record describes; see docs/formats.md."""
        fields = keys(record, ["losses", "regularizer"], ["domain", "previous", "log_previous", *OTHER_KEYS])
        if fields.get("format", FORMAT) != FORMAT:
            raise InputError(f"format: this release reads version {FORMAT}, got {shown(fields['format'])}")
        losses = numbers(fields["losses"], "losses")
        if losses.ndim > 1:
            raise InputError(f"losses: expected a flat list of numbers, got shape {losses.shape}")
        regularizer = regularizer_from_record(fields["regularizer"])
        for position, term in enumerate(regularizer.terms):
            if np.shape(term.weight) == (1,) and losses.size > 1:
                raise InputError(f"regularizer[{position}]: weight: a list needs {losses.size} entries, got 1")
        domain = None if fields.get("domain") is None else domain_from_record(fields["domain"])
        return Step(losses, regularizer, domain, fields.get("previous"), log_previous=fields.get("log_previous"))

    def to_record(self) -> dict[str, Any]:
        """The step as a dict that `json.dumps` takes."""
        if self.batch:
            raise InputError(f"a record holds one step, and this is a batch of {self.batch}; use rows()")
        terms = [term.reweighted(self._row_weight(term, ())) for term in self.regularizer.terms]
        record = {
            "losses": self.losses.tolist(),
            "regularizer": [term.to_record() for term in terms],
            "domain": self.domain.to_record(),
        }
        return record | {field: point.tolist() for field, point in self._previous_by_field().items()}

    def _previous_by_field(self) -> dict[str, Array]:
        points = {"previous": self.previous, "log_previous": self.log_previous}
        return {field: point for field, point in points.items() if point is not None}

    def _check_shapes(self) -> None:
        shape = self.losses.shape
        if not shape or not self.losses.size:
            raise InputError(f"losses: expected a list with a number an arm, got {shown(self.losses.tolist())}")
        if self.arms > MAX_ARMS:
            raise InputError(f"losses: the limit is {MAX_ARMS:,} arms, got {self.arms:,}")
        if not isinstance(self.regularizer, Regularizer):
            raise InputError(f"regularizer: expected one such as cb.Shannon(), got {shown(self.regularizer)}")
        if not isinstance(self.domain, Domain):
            raise InputError(f"domain: expected one such as cb.Simplex(), got {shown(self.domain)}")
        if self.previous is not None and self.log_previous is not None:
            raise InputError("previous: give it or log_previous, not both")
        for field, point in self._previous_by_field().items():
            if point.shape not in (shape, shape[-1:]):
                raise InputError(f"{field}: expected the shape of the losses, {shape}, got {point.shape}")
            if point.shape != shape:
                setattr(self, field, np.broadcast_to(point, shape).copy())
        with located("domain"):
            self.domain.bounds(self.arms)

    def _check_meaning(self) -> None:
        lower, upper = self.domain.bounds(self.arms)
        zero = (lower == 0) & (upper == 0)
        any_zero, any_negative = zero.any(), lower.min() < 0
        covered: Any = False
        terms = list(self.regularizer.terms)
        for position, given in enumerate(terms):
            with located(f"regularizer[{position}]"):
                given.check(self.losses.shape)
                term = terms[position] = given.for_arms(self.arms)
            weighted = np.greater(term.weight, 0)
            covered = covered | weighted
            if any_negative and not term.signed(self.arms):
                require(~weighted | (lower >= 0), lower, "domain: lower", f"0 or more with a {term.name} term")
            if any_zero and (infinite := term.infinite(zero)).any():
                arm = np.argwhere(infinite)[0, -1]
                raise InputError(f"domain: it holds arm {arm} at 0, where the {term.name} term is infinite")
            if self.previous is not None:
                defined = ~term.undefined(self.previous) | (zero & (self.previous == 0))
                require(defined, self.previous, "previous", f"a point where {term.name} has a gradient")
        if not covered.all():
            arm = np.argwhere(~np.atleast_1d(covered))[0, -1]
            raise InputError(f"regularizer: every term has weight 0 on arm {arm}; one must be positive")
        if any(isinstance(term, CustomRegularizer) for term in terms):
            from cvxbandits.problem.region import check_region

            self.regularizer = combined(terms)
            check_region(self)

    def __repr__(self) -> str:
        points = "".join(f", {field}={point!r}" for field, point in self._previous_by_field().items())
        return f"Step({self.losses!r}, {self.regularizer!r}, {self.domain!r}{points})"

    def _repr_latex_(self) -> str:
        regularizer = self.regularizer.latex()
        if self.is_mirror:
            objective, where = r"D_R(p, p^{\mathrm{prev}})", rf",\quad R(p) = {regularizer}"
        else:
            objective, where = regularizer, ""
        if self.losses.size <= 8 and not self.batch:
            where += r",\quad \ell = (" + r",\ ".join(f"{loss:g}" for loss in self.losses) + ")"
        constraints = rf"\quad\text{{subject to}}\quad {self.domain.latex()}"
        return rf"$$\min_p\ \langle \ell, p \rangle + {objective} {constraints} {where}$$"
