"""Refine any program by a feasible interior-point method at a rising precision. It is slow, and the last resort."""
