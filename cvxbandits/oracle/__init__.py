"""The oracle: solve a cvxpy problem, refine the answer to a witness, have `proof` accept it, and compare the two."""
