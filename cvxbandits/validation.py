"""Turn what users pass into numbers and arrays, or say what is wrong with it."""

import difflib
import inspect
import math
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from cvxbandits.errors import InputError

Array = NDArray[Any]
Kind = TypeVar("Kind")


def shown(value: object) -> str:
    """A short, one-line picture of a value, for messages."""
    return " ".join(reprlib.repr(value.tolist() if isinstance(value, np.generic) else value).split())


def number(value: object, field: str) -> float:
    """One finite number."""
    values = numbers(value, field)
    if values.ndim:
        raise InputError(f"{field}: expected one number, got {shown(value)}")
    return float(values)


def integer(value: object, field: str, least: int = 0, most: float = math.inf) -> int:
    """A whole number in [least, most]; 1e4 counts as whole."""
    value = value if type(value) is int else untensored(value)
    whole = isinstance(value, Integral) or (isinstance(value, float | np.floating) and value.is_integer())
    if isinstance(value, bool) or not whole:
        raise InputError(f"{field}: expected a whole number, got {shown(value)}")
    result = int(value)  # type: ignore[call-overload]
    if not least <= result <= most:
        wanted = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{field}: expected a whole number {wanted}, got {shown(result)}")
    return result


def numbers(values: Any, field: str, *, finite: bool = True) -> Array:
    """A fresh array of doubles. Text, booleans, None and masked entries are refused, where NumPy would convert them."""
    if not (type(values) is np.ndarray and values.dtype.kind in "fiu"):
        values = untensored(values)
        _refuse_non_numbers(values, field)
    try:
        result = np.array(values, dtype=float, order="C")
    except OverflowError:
        raise InputError(f"{field}: a number is too large for a double") from None
    if finite:
        require(np.isfinite(result), result, field, "a finite number")
    return result


def unmasked(values: Kind, field: str, depth: int = 3) -> Kind:
    """The values, unless a masked array hides one of them. NumPy drops the mask when it converts them.

    Masked arrays are also sought in lists, to the `depth` of the deepest input: advice by round, expert and arm.
    """
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        place = _indexed(field, int(np.argmax(values.mask)), values.shape)
        raise InputError(f"{place}: it is masked; say what it stands for, with the array's filled(value)")
    if depth and isinstance(values, list | tuple) and not set(map(type, values)) <= {float, int}:
        for k, entry in enumerate(values):
            unmasked(entry, f"{field}[{k}]", depth - 1)
    return values


def untensored(value: Any) -> Any:
    """Python numbers for the tensors of any library, also inside a list. `tolist` minds no gradient, device or type."""
    if type(value) in (list, tuple):
        return value if set(map(type, value)) <= {float, int} else list(map(untensored, value))
    ours = isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "V"  # bfloat16 is of that kind
    return value.tolist() if hasattr(value, "tolist") and not ours else value


def _refuse_non_numbers(values: Any, field: str) -> None:
    if set(map(type, values if type(values) is list else [values])) <= {float, int}:
        return
    if isinstance(unmasked(values, field), np.ndarray) and values.dtype.kind in "fiu":
        return
    try:
        entries = np.array(values, dtype=object)
    except ValueError:
        raise InputError(f"{field}: expected rows of equal length") from None
    if set(map(type, entries.ravel())) <= {float, int}:
        return
    for position, entry in enumerate(entries.ravel()):
        if isinstance(entry, bool) or not isinstance(entry, Real):
            place = _indexed(field, position, entries.shape)
            raise InputError(f"{place}: expected a number, got {shown(entry)}")


def require(holds: Array, values: Array, field: str, wanted: str) -> None:
    """Raise at the first entry of `values` where `holds` is false."""
    if not holds.all():
        position = int(np.argmin(holds))
        value = np.broadcast_to(values, holds.shape).flat[position]
        raise InputError(f"{_indexed(field, position, holds.shape)}: expected {wanted}, got {shown(value)}")


def _indexed(field: str, position: int, shape: tuple[int, ...]) -> str:
    return field + "".join(f"[{index}]" for index in np.unravel_index(position, shape))


def choice(value: object, options: Collection[str], what: str) -> str:
    """The option that `value` names, whatever its case; otherwise an error that suggests the nearest."""
    if isinstance(value, str) and value in options:
        return value
    by_lower_case = {option.lower(): option for option in options}
    if isinstance(value, str) and value.lower() in by_lower_case:
        return by_lower_case[value.lower()]
    near = difflib.get_close_matches(str(value)[:100].lower(), by_lower_case, n=1)
    hint = f"did you mean {by_lower_case[near[0]]!r}?" if near else f"expected one of {', '.join(options)}"
    raise InputError(f"unknown {what} {shown(value)}; {hint}")


def keys(record: object, required: Iterable[str], optional: Iterable[str] = ()) -> dict[str, Any]:
    """`record` as a dict that has all the required keys and no unknown ones."""
    if not isinstance(record, Mapping):
        raise InputError(f"expected an object with named fields, got {shown(record)}")
    required = list(required)
    known = {key.lower(): key for key in [*required, *optional]}
    fields = {known.get(key) or choice(key, list(known.values()), "key"): value for key, value in record.items()}
    if len(fields) < len(record):
        raise InputError(f"a key stands twice, in different cases: {shown(list(record))}")
    for key in required:
        if key not in fields:
            raise InputError(f"{key}: missing")
    return fields


def named(record: object, kinds: Mapping[str, Kind], what: str) -> tuple[Kind, dict[str, Any]]:
    """The entry of `kinds` that a record's `name` picks, and the record's other fields."""
    if not isinstance(record, Mapping) or "name" not in record:
        raise InputError(f"expected an object with a name, got {shown(record)}")
    fields = dict(record)
    return kinds[choice(fields.pop("name"), kinds, what)], fields


def register(kinds: MutableMapping[str, Any], kind: Any) -> None:
    """Let records name a class that sets a `name` of its own. The package's own names stay its own."""
    name = vars(kind).get("name")
    if name is not None and not getattr(kinds.get(name), "__module__", "").startswith("cvxbandits."):
        kinds[name] = kind


def positive(value: object, field: str) -> float:
    return within(value, field, 0, math.inf, above=True)


def within(value: object, field: str, low: float, high: float, above: bool = False) -> float:
    """One finite number from `low` to `high`; with `above`, `low` itself is refused."""
    result = number(value, field)
    if not low <= result <= high or (above and result == low):
        wanted = f"above {low:g}" if above else f"of at least {low:g}"
        wanted += f" and at most {high:g}" if high < math.inf else ""
        raise InputError(f"{field}: expected a number {wanted}, got {result!r}")
    return result


def flag(value: object, field: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{field}: expected true or false, got {shown(value)}")
    return bool(value)


@lru_cache(maxsize=256)
def arguments_of(function: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """The names of the parameters that a function needs, and of those that it may be given."""
    listed = [p for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD]
    return [p.name for p in listed if p.default is p.empty], [p.name for p in listed if p.default is not p.empty]


def all_nonzero(values: Array) -> bool:
    """`values.all()`, which on a short array takes four times as long."""
    return bool(np.count_nonzero(values) == values.size)
