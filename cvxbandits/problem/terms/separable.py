"""The terms whose curvature is a power of p."""

import numpy as np

from cvxbandits.errors import UnsupportedError
from cvxbandits.problem.terms.base import Curvature
from cvxbandits.problem.terms.coordinatewise import Coordinatewise
from cvxbandits.validation import Array


class Separable(Coordinatewise):
    """Σ w_i f(p_i) with f″(p) = p^(q−2).

    The log-barrier has q = 0, Shannon entropy q = 1, the square q = 2, and Tsallis entropy any other q > 0.
    """

    q: float

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "derivatives" in vars(cls) and Separable not in cls.__bases__:  # proofs and bounds would still go by its q
            raise UnsupportedError(f"{cls.__name__} changes a built-in term's derivatives; subclass Coordinatewise")

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        return self.hessian(upper if self.q <= 2 else lower)  # f″ is monotone

    def steep(self, arms: int) -> Array:
        return np.zeros(arms, dtype=bool) | ((self.q <= 1) & (self.weight > 0))
