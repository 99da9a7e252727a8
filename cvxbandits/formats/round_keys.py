"""What the keys of a trace's rounds mean. A table's columns are keys too."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.formats.jsonl import Record
from cvxbandits.text import some_names
from cvxbandits.validation import integer, shown

LISTS = {
    **dict.fromkeys(["p", "prob", "probs", "probability", "probabilities"], "p"),
    **dict.fromkeys(["l", "loss", "losses"], "losses"),
    **dict.fromkeys(["r", "reward", "rewards"], "rewards"),
    **dict.fromkeys(["arm", "action"], "arm"),
    **{key: key for key in ["awake", "hint", "advice", "eta"]},
}
_SINGLES = {
    **dict.fromkeys(["propensity", "propensity_score", "pscore", "prob", "probability"], "propensity"),
    **{key: key for key in ["loss", "reward", "round", "run", "delay", "gamma"]},
    "action": "arm",
    **dict.fromkeys(["run_id", "run_index", "replicate", "repetition"], "run"),
}
_PLAIN = {("p", "arm", "loss"), ("p", "losses"), ("p", "arm", "losses")}  # these keys need no work
_NUMBERED = re.compile(r"([a-z]+)[ _.\[(]*(\d+)[\])]?|(advice)[\W_]*(\d+)[\W_]+(\d+)\W*")
_COUNTING = "round|step|iter|iteration|it|trial|episode|epoch|tick|turn|period"
_COUNTER = re.compile(  # loggers put their own marks in front, as in _step and train/global_step
    rf"(.*/|_+)?((global|time|n|num)[ _.]?)?({_COUNTING})s?([ _.]?(id|idx|index|no|nr|num|number|count))?|t"
)
_ROW_NUMBERS = ("index", "idx", "__index_level_0__")  # as pandas numbers the rows, unless it was given another index
MOST_LAYOUTS = 100  # that are remembered, so that memory stays flat even if every record has other keys
UNIX_TIME = 1e9  # seconds; a number that rises steadily from more than this is a clock
FEEDBACK: dict[str, tuple[list[tuple[str, ...]], str]] = {  # the keys of which a round needs one each, with an example
    "full": ([("losses", "rewards")], "`losses` or `rewards`, as a list or as loss0, loss1, …"),
    "bandit": ([("arm",), ("loss", "reward")], "`arm`, and `loss` or `reward` as one number"),
    "graph": ([("arm",), ("losses", "rewards")], "`arm`, and a list of `losses` or `rewards`"),
}


def layout(names: Sequence[str], holds_list: Sequence[bool]) -> dict[str, Any]:
    """For each key of a round its position among the names, or the positions of its entries, such as p0, p1, …."""
    names = [name.strip().lower() for name in names]
    families = _families(names)
    if {"loss", "losses", "reward", "rewards"} & {*names, *families}:
        # Beside the losses, L and R are sums or regrets.
        families = {stem: entries for stem, entries in families.items() if stem not in ("l", "r")}
        names = ["" if name in ("l", "r") else name for name in names]
    found: dict[str, Any] = {}
    for k, name in enumerate(names):
        whole = (
            holds_list[k] or name in ("arm", "eta") or (name in LISTS.values() and name not in map(LISTS.get, families))
        )
        if key := (LISTS.get(name) if whole else None) or _SINGLES.get(name):
            if key in found and (names[found[key]] == name or key not in (name, names[found[key]])):
                raise InputError(f"{shown(name)} repeats {shown(names[found[key]])}")
            found[key] = k if key == name else found.get(key, k)
    for stem, entries in families.items():
        if isinstance(other := found.get(key := LISTS[stem]), list):
            raise InputError(f"{shown(names[entries[0][-1]])} repeats {shown(names[other[0]])}")
        for expected, (arm, _, k) in enumerate(entries, entries[0][0]):
            if arm != expected and key not in (*found, "advice"):
                cause = f"the column for arm {expected} is missing before it" if arm > expected else "it stands twice"
                raise InputError(f"{shown(names[k])}: {cause}")
        found.setdefault(key, [k for *_, k in entries])  # beside a list p, p50 and p95 mean something else
    return found


def _families(names: Sequence[str]) -> dict[str, list[tuple[int, int, int]]]:
    """Numbered names by their stem, in order: each one's number, its second number for advice, and its position."""
    families: dict[str, list[tuple[int, int, int]]] = {}
    for k, name in enumerate(names):
        if (match := _NUMBERED.fullmatch(name)) and (stem := match[1] or match[3]) in LISTS:
            families.setdefault(stem, []).append((int(match[2] or match[4]), int(match[5] or 0), k))
    return {stem: sorted(entries) for stem, entries in families.items() if len(entries) > 1 or entries[0][0] == 0}


def record_layout(record: Record) -> dict[str, Any]:
    """As `layout`, with the record's own keys in place of positions."""
    names = list(record)
    found = layout(list(map(str, names)), [isinstance(value, list | tuple | np.ndarray) for value in record.values()])
    return {key: [names[k] for k in at] if isinstance(at, list) else names[at] for key, at in found.items()}


def missing_p(names: Collection[Any]) -> str:
    needed = "`p` as a list or as p0, p1, …, or the drawn arm's `propensity`"
    return f"p: missing; it needs {needed}, and found {some_names(names)}"


class RoundKeys:
    """Gives each record the documented keys, and follows the runs and the numbers of the rounds."""

    def __init__(self, feedback: str, takes_gamma: bool, unit: str) -> None:
        self.feedback, self.takes_gamma, self.unit = feedback, takes_gamma, unit
        self.counted: dict[int, tuple[str, int]] = {}  # by the offset of a run: a counter that starts late, and where
        self.run: Any = None
        self.offsets: dict[Any, int] = {}  # for each run, the number of rounds before it
        self._rounds = 0
        self._seed: Any = None
        self._seed_held = 0
        self.doubt: tuple[int, str] | None = None  # the round from which the file may not be one run in order, and why
        self._number: int | None = None
        self._layouts: dict[tuple[str, ...], dict[str, Any]] = {}
        self._ignored: dict[str, None] = {}
        self._counters: dict[str, _Counter] = {}

    @property
    def round_in_run(self) -> int:
        return self._rounds - self.offsets[self.run]

    def read(self, line: int, given: Record) -> Record:
        if self._rounds and self.run is None and not self._counters and tuple(given) in _PLAIN:
            self._rounds += 1
            return given
        found = self._layouts.get(tuple(given)) or self._learn_layout(given)
        record = {key: [given[k] for k in at] if type(at) is list else given[at] for key, at in found.items()}
        if (run := record.pop("run", None)) != self.run or not self._rounds:
            self._start(run)
        self._rounds += 1
        if (given_number := record.pop("round", None)) is not None:
            number = integer(given_number, "round")
            if self._number is not None and number != self._number + 1:
                raise InputError(f"round: {_gap(self._number, number)}")
            if self._number is None and number > 1:
                self.counted[self._rounds - 1] = "round", number
            self._number = number
        for name, counter in self._counters.items():
            counter.add(line, self._rounds, given.get(name))
        if "seed" in given and "run" not in found:
            self._follow_seed(given["seed"])
        return record

    def _learn_layout(self, given: Record) -> dict[str, Any]:
        found = record_layout(given)
        if "p" not in found and "propensity" not in found:
            raise InputError(missing_p(given))
        groups, wanted = FEEDBACK.get(self.feedback, FEEDBACK["graph"])
        if not self._rounds and not all(found.keys() & group for group in groups):
            raise InputError(f"the feedback is missing: it needs {wanted}, and found {some_names(given)}")
        single, every = {"loss", "reward"}, {"losses", "rewards"}
        taken, other = (single, every) if self.feedback == "bandit" else (every, single)
        unused = set(other) if taken & found.keys() else set()
        if "p" in found:
            unused.add("propensity")
        if not self.takes_gamma:
            unused.add("gamma")
        found = {key: at for key, at in found.items() if key not in unused}
        used = {name for at in found.values() for name in (at if isinstance(at, list) else [at])}
        for name in (name for name in given if name not in used):
            self._ignored[name] = None
            if "round" not in found and _is_whole(given[name]):
                self._counters.setdefault(name, _Counter(name))
        if len(self._layouts) < MOST_LAYOUTS:
            self._layouts[tuple(given)] = found
        return found

    def _follow_seed(self, seed: Any) -> None:
        """A seed that is new in every round says nothing. One that holds for a while and then changes starts a run."""
        if self._seed_held > 1 and seed != self._seed:
            raise InputError("seed: it changes here, as if another run began; if so, rename it to run, or else drop it")
        self._seed, self._seed_held = seed, self._seed_held + 1 if seed == self._seed else 1

    def _start(self, run: Any) -> None:
        if not isinstance(run, str | int | float | np.integer | None) or run != run:
            raise InputError(f"run: expected text or a number, got {shown(run)}")
        if self.offsets and None in (run, self.run):
            raise InputError("run: only some rounds have it; give it in all or in none")
        if run in self.offsets:
            raise InputError(f"run: {shown(run)} comes again after another; sort the rounds by run")
        self.run, self._number, self.offsets[run] = run, None, self._rounds
        for counter in self._counters.values():
            counter.new_run = True

    def finish(self) -> list[str]:
        """Refuse rounds whose counter shows that some are missing, and return notes on what was ignored.

        A key is surely a counter if it has the name of one. Any other may count something else, so its gap only casts
        `doubt` on a mismatch.
        """
        counters = sorted((each for each in self._counters.values() if each.counts), key=lambda each: not each.named)
        complete = [each for each in counters if each.gap is None]
        if not (complete and complete[0].named):  # a sure counter with no gap overrules the others
            for counter in counters:
                self._note_gap(counter)
        if complete:
            self.counted = {offset: (complete[0].name, number) for offset, number in complete[0].starts.items()}
        understood = [each.name for each in counters if each.gap is None or each.name in _ROW_NUMBERS]
        ignored = [name for name in self._ignored if name not in understood]
        return [f"These keys or columns were ignored: {some_names(ignored)}."] if ignored else []

    def _note_gap(self, counter: _Counter) -> None:
        if counter.gap is None:
            return
        line, position, gap = counter.gap
        if counter.named:
            raise InputError(f"{self.unit} {line}: {counter.name}: {gap}; if it does not count rounds, rename it")
        what = "the rows' index" if counter.name in _ROW_NUMBERS else f"the counter {shown(counter.name)}"
        # In a file that runs backwards or starts late, no round is surely in place.
        start = position if counter.rises and not counter.starts else 1
        doubt = start, f"In {self.unit} {line} {what} breaks: {gap}."
        self.doubt = min(doubt, self.doubt or doubt)


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | float | np.integer) and not isinstance(value, bool) and value % 1 == 0


@dataclass
class _Counter:
    """Follows a key of whole numbers, which may count the rounds."""

    name: str
    last: Any = None
    new_run: bool = True
    whole: bool = True
    lead: int = 0  # how many more of its changes are rises, or falls by 1, than are not
    steady: int = 0  # and how many more are as large as its first than are not
    by_one: bool = False  # has it ever risen by 1?
    stays: bool = False  # has it ever not changed?
    rises: bool = False
    stride: Any = None  # its first change
    gap: tuple[int, int, str] | None = None  # the first, with its line and its round
    starts: dict[int, int] = field(default_factory=dict)  # by the offset of each run in which it starts late

    @property
    def named(self) -> bool:
        return bool(_COUNTER.fullmatch(str(self.name).lower()))

    @property
    def counts(self) -> bool:
        """With the name of a counter it need only mostly rise. Otherwise it must look like no total and no time."""
        regular = not self.stays and (self.by_one or (self.steady > 0 and self.last < UNIX_TIME))
        return self.whole and self.lead > 0 and (self.named or self.name in _ROW_NUMBERS or regular)

    def add(self, line: int, position: int, value: Any) -> None:
        self.whole = self.whole and _is_whole(value)
        if not self.whole:
            return
        change = None if self.last is None else value - self.last
        if change is None or self.new_run:
            if value > 1 and (change != 1 or self.named):  # the rows' numbers just go on through the file
                self.starts[position - 1] = int(value)
        else:
            self.stride, self.by_one = self.stride or change, self.by_one or change == 1
            self.lead += 1 if change > 0 or change == -1 else -1
            self.steady += 1 if change == self.stride else -1
            self.rises, self.stays = self.rises or change > 0, self.stays or change == 0
            if change != 1 and not self.gap:
                self.gap = line, position, _gap(int(self.last), int(value))
        self.last, self.new_run = value, False


def _gap(last: int, number: int) -> str:
    cause = "a trace needs every round" if number > last else "rounds must be in order, and several runs need a key run"
    return f"expected {last + 1}, got {number}; {cause}"
