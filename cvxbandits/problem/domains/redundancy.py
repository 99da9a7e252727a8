"""Find rows that repeat others up to rounding.

In an MDP, "each layer adds up to 1" follows from the flow rows only if the transition probabilities add up
to 1, and as doubles they rarely do. Taken exactly, such a row would cut away most of the polytope.
"""

import numpy as np

from cvxbandits.validation import Array

ROUNDING = 1e-13


def implied_rows(equalities: Array, inequalities: Array) -> tuple[list[int], list[int]]:
    """The rows [a | b] of each kind that are, entry by entry, a combination of earlier equalities."""
    kept, basis = equalities[:0], equalities[:0]
    implied: tuple[list[int], list[int]] = ([], [])
    for kind, rows in enumerate((equalities, inequalities)):
        for index, row in enumerate(rows):
            unit = rest = row / (np.abs(row).max() or 1)
            for _ in range(2):  # the second pass removes the first one's rounding
                rest = rest - (basis @ rest) @ basis
            if np.abs(rest).max() > 1e-9:
                if kind == 0:
                    kept, basis = np.vstack([kept, unit]), np.vstack([basis, rest / np.linalg.norm(rest)])
                continue
            factors = np.linalg.lstsq(kept.T, unit)[0]
            factors[np.abs(factors) < ROUNDING] = 0
            if (np.abs(unit - factors @ kept) <= ROUNDING * (np.abs(factors) @ np.abs(kept))).all():
                implied[kind].append(index)
    return implied
