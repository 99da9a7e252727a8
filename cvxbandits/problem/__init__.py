"""What a step means. Each term and each domain gives its own cvxpy."""
