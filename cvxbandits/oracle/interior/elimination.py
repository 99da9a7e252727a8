"""Solve the linear system of a quadratic model with equality constraints, in ball arithmetic.

Balls have no limit on their exponent, so coordinates such as 1 and e^(−10⁹) need no scaling. The
system is kept sparse, which makes the work linear in the arms for all the built-in terms.
"""

from collections.abc import Iterable, Mapping

from flint import arb

from cvxbandits.balls import ZERO
from cvxbandits.problem.terms.base import Outer

Row = Mapping[int, arb]
FEW_LINKS = 8  # with no more than these for each unknown, the work is linear


class Elimination:
    """The symmetric factorisation of [[Q, Aᵀ], [A, 0]], where Q = diag + Σ outers and A has the given rows.

    Each matrix of rank one gets an unknown of its own. No pivoting is needed while the diagonal is
    positive, Q is positive definite and the rows are independent.
    """

    def __init__(self, diagonal: Row, outers: Iterable[Outer], rows: Iterable[Row]) -> None:
        pivots = dict(diagonal)
        links: dict[int, dict[int, arb]] = {index: {} for index in diagonal}  # to later unknowns only
        extras = [(-1 / c, zip(indices, entries, strict=True)) for c, indices, entries in outers if c != 0]
        extras.sort(key=lambda extra: extra[0] > 0)  # adding before subtracting keeps Q definite throughout
        first = max(diagonal, default=0) + 1
        for node, (pivot, entries) in enumerate([*extras, *((ZERO, row.items()) for row in rows)], first):
            pivots[node], links[node] = pivot, {}
            for index, entry in entries:
                if index in diagonal:
                    links[index][node] = entry
        self._variables = list(diagonal)
        self._factors, self.fill = [], 0  # the operations on entries that the system did not have
        for node, linked in links.items():
            ordered = sorted(linked.items())
            self.fill += len(ordered) ** 2 // 2 if len(ordered) > FEW_LINKS else 0
            ratios = [(other, entry / pivots[node]) for other, entry in ordered]
            for position, (other, ratio) in enumerate(ratios):
                pivots[other] -= ratio * ordered[position][1]
                row = links[other]
                for later, entry in ordered[position + 1 :]:
                    row[later] = row.get(later, ZERO) - ratio * entry
            self._factors.append((node, pivots[node], ratios))

    def solve(self, right: Row) -> dict[int, arb]:
        """The d with A d = 0 that minimises ½ dᵀQd − ⟨right, d⟩."""
        values = {node: right.get(node, ZERO) for node, _, _ in self._factors}
        for node, _, ratios in self._factors:
            value = values[node]
            for other, ratio in ratios:
                values[other] -= ratio * value
        for node, pivot, ratios in reversed(self._factors):
            value = values[node] / pivot
            for other, ratio in ratios:
                value -= ratio * values[other]
            values[node] = value
        return {index: values[index] for index in self._variables}
