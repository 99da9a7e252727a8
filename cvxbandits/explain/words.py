"""A first line in words, and the difference between two learners."""

from collections.abc import Iterator

from cvxbandits.errors import InputError
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.traces import learner_of
from cvxbandits.learners import LEARNERS, Learner
from cvxbandits.learners.traits import EXPLORATION, LETTERS, traits_of, value_in_words

NOUNS = ("rule", "regularizer", "domain", "rate", "estimate", "prior", EXPLORATION, *LETTERS.values())
PHRASES = {
    "rewards": "its losses read as rewards",
    "first_arm": "arms counted from 1",
    "hints": "the last losses as hints",
}


def in_words(header: Record, digits: int = 6) -> str:
    """A first line in words, such as `exp3-auer` with γ = 0.1."""
    details = [
        PHRASES.get(key) or (key if value is True else f"{LETTERS.get(key, key)} = {value_in_words(value, digits)}")
        for key, value in header.items()
        if key not in ("learner", "arms", "experts")
    ]
    name = f"`{header['learner']}`"
    return f"{name} with {listed(details)}" if details else name


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def differences(found: Learner, declared: Learner, *rewards: bool) -> dict[str, str]:
    """For each trait in which the two differ, a sentence. Learners with rules of their own differ only in those.

    `rewards` says of each whether it reads the log's numbers as rewards.
    """
    for digits in (6, 14):  # more only if the two look alike with few
        theirs, ours = traits_of(found, digits, rewards[0]), traits_of(declared, digits, rewards[1])
        if theirs != ours:
            break
    comparable = theirs["rule"] == ours["rule"] or ("regularizer" in theirs and "regularizer" in ours)
    return {
        trait: (f"Its {trait} is" if trait in NOUNS else f"It has {trait} =")
        + f" {theirs.get(trait, 'none')}, where {ours.get(trait, 'none')} was declared."
        for trait in (theirs | ours if comparable else ["rule"])
        if theirs.get(trait) != ours.get(trait)
    }


def oddities(header: Record, rewards: bool, rounds: int) -> list[str]:
    """What a reader would not expect of a program that matches under this first line."""
    found, notes = learner_of(header, engine="fast"), []
    if header.get("rewards"):
        notes.append("It seeks what the log calls losses. If those are no rewards, its sign is wrong.")
    if "regularizer" in found.parameters:
        theirs = traits_of(found, 6, rewards or "rewards" in header)
        if odd := min(_differences_from_relatives(found, theirs, rounds), key=len, default=[]):
            notes.append(f"It is no usual learner: {listed(odd)}.")
    elif unmet := [text for text, met in found.guarantee(rounds).assumptions.items() if not met]:
        notes.append(f"The guarantee of `{found.name}` assumes {listed(unmet)}, and so does not cover it.")
    return notes


def _differences_from_relatives(found: Learner, theirs: dict[str, str], rounds: int) -> Iterator[list[str]]:
    """For each learner with a name of its own and the same step, how `theirs` differs from its traits."""
    for kind in LEARNERS.values():
        try:
            other = learner_of({"learner": kind.name, "arms": found.arms, "horizon": rounds}, engine="fast")
            ours = traits_of(other, 6, False)
        except InputError:
            continue
        alike = "regularizer" not in other.parameters and other.feedback == found.feedback
        if alike and ours.get("regularizer") == theirs.get("regularizer"):
            odd = [key for key in theirs | ours if key != "rate" and theirs.get(key) != ours.get(key)]
            yield [
                f"its {key} is {theirs.get(key, 'none')}, where `{kind.name}` has {ours.get(key, 'none')}"
                for key in odd
            ]
