"""The oracle: solve a cvxpy problem, refine and prove the answer, and hold the two against each other."""

from cvxbandits.oracle.problems import solve_problem
from cvxbandits.oracle.steps import enclose, solve

__all__ = ["enclose", "solve", "solve_problem"]
