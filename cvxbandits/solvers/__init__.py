"""The solvers. None of them is trusted."""
