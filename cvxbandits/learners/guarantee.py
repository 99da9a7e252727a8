"""What a learner promises."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Guarantee:
    """What a learner's theorem promises about its regret. It prints as a sentence.

    statement, source  the bound in words, and where it comes from
    bound              its value after the given rounds, or None if the source gives no constants
    segments           the value bounds the expected regret against a comparator with this many segments
    assumptions        the assumptions of the proof, each with whether the learner's parameters meet it
    applies, unmet     whether all of them are met, and those that are not
    """

    statement: str
    source: str
    assumptions: Mapping[str, bool] = field(default_factory=dict)
    bound: float | None = None
    largest_regret: float | None = None
    segments: int = 1

    @property
    def unmet(self) -> list[str]:
        return [assumption for assumption, met in self.assumptions.items() if not met]

    @property
    def applies(self) -> bool:
        return not self.unmet

    @property
    def vacuous(self) -> bool:
        """Is the bound at or above the largest regret that any player could have?"""
        return self.bound is not None and self.largest_regret is not None and self.bound >= self.largest_regret

    def __str__(self) -> str:
        text = f"{self.statement} ({self.source})."
        if not self.applies:
            return f"{text} It does not apply: it needs {', and '.join(self.unmet)}."
        if self.bound is None:
            return f"{text} It applies."
        vacuous = f", which is vacuous, since regret cannot exceed {self.largest_regret:g}" if self.vacuous else ""
        return f"{text} It applies, and is {self.bound:.6g} here{vacuous}."
