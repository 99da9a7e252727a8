"""The derivative of a separable custom term, as atoms for the kernels' table."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from cvxbandits.balls import fractions
from cvxbandits.fast.atoms import CONSTANT, EXPONENTIAL, POWER, Atom, NoAtoms, entropy_slope
from cvxbandits.linear.forms import CONSTANT as OFFSET
from cvxbandits.linear.forms import Forms
from cvxbandits.problem.tape import atoms as functions
from cvxbandits.problem.tape.tape import Tape

Form = tuple[dict[int, Fraction], Fraction]  # the coefficients by slot, and the constant


def custom_atoms(tape: Tape) -> Iterator[tuple[int, Atom]]:
    """Each atom with its arm."""
    for margin in _listed(tape.margins):
        if margin[0]:
            arm, argument = _argument(margin, tape.size)
            yield arm, Atom(CONSTANT, 0, **argument)
    ((weights, _),) = _listed(tape.outputs)
    for arm in range(tape.size):
        if arm in weights:
            yield arm, Atom(CONSTANT, weights[arm], restricts=False)
    for layer in tape.layers:
        arguments = _listed(layer.arguments)
        for slot, places in zip(layer.slots.tolist(), layer.places.T.tolist(), strict=True):
            if slot in weights:
                yield from _applied(layer.atom, [arguments[place] for place in places], weights[slot], tape.size)


def _listed(forms: Forms) -> list[Form]:
    return [(row, row.pop(OFFSET, Fraction(0))) for row in forms.map(fractions).dicts()]


def _applied(function: functions.Atom, forms: list[Form], weight: Fraction, arms: int) -> Iterator[tuple[int, Atom]]:
    varying = [position for position, (coefficients, _) in enumerate(forms) if coefficients]
    if len(varying) > 1:
        raise NoAtoms
    for position in varying:
        arm, argument = _argument(forms[position], arms)
        _, other = forms[position - 1]  # the other argument, if there are two
        for atom in _derivative(function, position, other, **argument):
            yield arm, atom._replace(coefficient=atom.coefficient * weight * argument["scale"])


def _argument(form: Form, arms: int) -> tuple[int, dict[str, Any]]:
    coefficients, constant = form
    (slot, scale), *others = coefficients.items()
    if others or slot >= arms:
        raise NoAtoms
    return slot, {"scale": scale, "edge": -constant / scale}


def _derivative(function: functions.Atom, position: int, other: Fraction, scale: Fraction, edge: Any) -> list[Atom]:
    """With respect to the argument z at this position."""
    if isinstance(function, functions.Log):
        return [Atom(POWER, 1, -1, scale, edge)]
    if isinstance(function, functions.Entropy):
        return entropy_slope(-1, scale=scale, edge=edge)
    if isinstance(function, functions.Exp):
        return [Atom(EXPONENTIAL, 1, 0, scale, edge, restricts=False)]
    if isinstance(function, functions.Power):
        exponent = function.exponent
        return [Atom(POWER, exponent, exponent - 1, scale, edge, restricts=not function.even)]
    if isinstance(function, functions.RelativeEntropy) and other > 0:
        return [Atom(POWER, -other, -1, scale, edge)] if position else entropy_slope(1, scale=scale / other, edge=edge)
    if isinstance(function, functions.SquareOver) and position and other:
        return [Atom(POWER, -other * other, -2, scale, edge)]
    raise NoAtoms
