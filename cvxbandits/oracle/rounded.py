"""What a route returns."""

from typing import NamedTuple

from cvxbandits.validation import Array

NORMAL = 1e-300  # below this, the logarithm of a rounded p may have lost digits


class Proof(NamedTuple):
    """The correctly rounded minimiser and its logarithm. `x` is p, followed by doubles near any other variables."""

    p: Array
    log_p: Array
    x: Array
