"""Pose a step as a well-scaled cvxpy problem, run a conic solver on it, and compare that with the proved point."""
