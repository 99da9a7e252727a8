"""High-precision answers in mpmath, which share nothing with the package."""

import mpmath as mp


def newton_minimiser(objective, rows, totals, start):
    """The rounded minimiser subject to rows·p = totals, for one that is interior. Derivatives are numerical."""
    with mp.workdps(200):
        size, h = len(start), mp.mpf(10) ** -60
        rows = [[mp.mpf(float(entry)) for entry in row] for row in rows]

        def equations(*unknowns):
            p, multipliers = [mp.exp(u) for u in unknowns[:size]], unknowns[size:]

            def nudged(i, factor):
                return objective([x * factor if j == i else x for j, x in enumerate(p)])

            slopes = [(nudged(i, 1 + h) - nudged(i, 1 - h)) / (2 * h * p[i]) for i in range(size)]
            balance = [slope - mp.fdot(multipliers, [row[i] for row in rows]) for i, slope in enumerate(slopes)]
            return balance + [mp.fdot(row, p) - total for row, total in zip(rows, totals, strict=True)]

        unknowns = mp.matrix([mp.log(float(x)) for x in start] + [0] * len(rows))
        for _ in range(40):
            residual = mp.matrix(equations(*unknowns))
            columns = [
                (mp.matrix(equations(*(unknowns + mp.sqrt(h) * unit))) - residual) / mp.sqrt(h)
                for unit in map(mp.matrix, mp.eye(len(unknowns)).tolist())
            ]
            change = mp.lu_solve(mp.matrix([list(column) for column in columns]).T, residual)
            unknowns -= change
            assert mp.norm(change[:size]) < 50, "the reference diverges"
            if mp.norm(change) < 1e-40:
                return [float(mp.exp(u)) for u in unknowns[:size]]
    raise AssertionError("the reference did not converge")


def barrier_minimiser(derivatives, margins, rows, start):
    """The minimiser, to about 40 decimals, by the textbook barrier method from a strictly feasible start.

    `derivatives(p)` gives the objective's value, gradient and Hessian. `margins(p)` gives the same for each
    function that must stay positive. The independent `rows` keep the values that they have at the start.
    """
    with mp.workdps(130):
        size, p = len(start), mp.matrix([mp.mpf(x.numerator) / x.denominator for x in start])

        def barrier(p, mu):
            parts = margins(p)
            if min(z for z, _, _ in parts) <= 0:
                return mp.inf, None, None
            value, gradient, hessian = derivatives(p)
            for z, slope, bend in parts:
                value, gradient = value - mu * mp.log(z), gradient - slope * (mu / z)
                hessian = hessian + slope * slope.T * (mu / z**2) - bend * (mu / z)
            return value, gradient, hessian

        for mu in (mp.mpf(10) ** -k for k in range(-4, 47, 2)):
            for _ in range(300):
                value, gradient, hessian = barrier(p, mu)
                system = [[*hessian[i, :], *(row[i] for row in rows)] for i in range(size)]
                system += [[*row, *[0] * len(rows)] for row in rows]
                move = mp.lu_solve(system, [*(-gradient), *[0] * len(rows)])[:size, 0]
                decrement = -mp.fdot(gradient, move)
                if decrement < mu / 1000:
                    break
                length = next(
                    t for t in (0.7**k for k in range(999)) if barrier(p + move * t, mu)[0] < value - t * decrement / 9
                )
                p += move * length
            else:
                raise AssertionError("the reference did not converge")
        return [float(x) for x in p + move]


def entropy_minimiser(losses, rows, totals):
    """argmin ⟨losses, p⟩ + Σ p ln p subject to independent rows of fractions, by Newton's method on the dual."""
    with mp.workdps(80):
        A, b = (mp.matrix([[mp.mpf(a.numerator) / a.denominator for a in row] for row in m]) for m in (rows, [totals]))
        y = mp.matrix(len(rows), 1)

        def primal(y):
            return (A.T * y - mp.matrix(list(losses)) - 1).apply(mp.exp)

        for _ in range(500):
            p = primal(y)
            move = mp.lu_solve(A * mp.diag(p) * A.T, b.T - A * p)
            longest = mp.norm(A.T * move, mp.inf)
            y += move / max(longest, 1)
            if longest < 1e-40:
                return [float(x) for x in primal(y)]
    raise AssertionError("the reference did not converge")
