"""What `p`, `arm` and `propensity` mean in any log."""

from __future__ import annotations

from typing import Any, NamedTuple

from cvxbandits.errors import InputError
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.values import NUMBERS, entries
from cvxbandits.text import some_names
from cvxbandits.validation import shown

MOST_NAMES = 200  # arms that the sampling test follows by name; a catalogue that keeps growing must not fill the memory


class Draw(NamedTuple):
    """The `chances` of the arms in these `columns` of the sampling test, and the columns that were `drawn`."""

    columns: list[int] | slice
    chances: list[float]
    drawn: list[int]


class Draws:
    """Gives each arm of a log its column. Those beyond `MOST_NAMES` share columns, and the test stays valid."""

    def __init__(self, first_arm: int) -> None:
        self.first_arm, self.of_sets, self.width = first_arm, False, 0
        self._columns: dict[str, int] = {}

    @property
    def names(self) -> list[str]:
        if not self._columns:
            return [str(self.first_arm + k) for k in range(self.width)]
        return [*map(repr, self._columns), *["others"] * (self.width - len(self._columns))]

    def with_propensity(self, row: Record, values: Record) -> Record:
        """The rule's values, and the `propensity` that follows from its p."""
        if "propensity" not in row or "propensity" in values or (places := self._places(values.get("p"), row)) is None:
            return values
        chances = [entries(values["p"])[place] for place in places]
        return values | {"propensity": chances if type(row["arm"]) is list else chances[0]}

    def of(self, row: Record, values: Record) -> Draw | None:
        """The draw is from the log's p if it has one. A probability printed as 0 is taken to be the rule's."""
        p: Any = values.get("p") if row.get("p") is None else row["p"]
        if row.get("arm") is None or type(p) not in (list, dict):
            return None
        if (places := self._places(p, row)) is None:
            last = len(p) - 1 + self.first_arm
            wanted = f"a key of p: {some_names(p)}" if type(p) is dict else f"an index of p, {self.first_arm} to {last}"
            raise InputError(f"arm: expected {wanted}, got {shown(row['arm'])}")
        chances, truth = entries(p), entries(values.get("p"))
        if 0 in chances and len(truth) == len(chances):
            chances = [given or true for given, true in zip(chances, truth, strict=True)]
        if len(chances) != len(p) or not set(map(type, chances)) <= NUMBERS or not 0 <= min(chances) < sum(chances):
            return None
        self.of_sets |= type(row["arm"]) is list
        if type(p) is list:
            self.width = max(self.width, len(p))
            return Draw(slice(len(p)), chances, places)
        columns = [self._column(key, k) for k, key in enumerate(sorted(map(str, p)))]
        self.width = max(self.width, max(columns) + 1)
        return Draw(columns, chances, [columns[place] for place in places])

    def _column(self, key: str, place: int) -> int:
        if len(self._columns) < MOST_NAMES:
            self._columns.setdefault(key, len(self._columns))
        return self._columns.get(key, MOST_NAMES + place)

    def _places(self, p: Any, row: Record) -> list[int] | None:
        """Where the row's arm, or each of a list of arms, stands among the entries of p."""
        arms = [int(arm) if type(arm) is float and arm.is_integer() else arm for arm in entries(row.get("arm"))]
        if type(p) is dict:
            keys = sorted(map(str, p))
            places = [keys.index(str(arm)) if str(arm) in keys else -1 for arm in arms]
        elif type(p) is list:
            places = [arm - self.first_arm if isinstance(arm, int) else -1 for arm in arms]
        else:
            return None
        return places if all(0 <= place < len(p) for place in places) else None
