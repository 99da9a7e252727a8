"""Pose a step as well-scaled cones, and run a conic solver on them."""
