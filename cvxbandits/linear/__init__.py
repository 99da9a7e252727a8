"""Linear equations and inequalities, kept sparse and exact. All of it is trusted, except for `presolve`."""
