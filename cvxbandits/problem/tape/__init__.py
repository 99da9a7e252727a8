"""cvxpy expressions as a tape of atoms, from which values and derivatives follow in any kind of number."""
