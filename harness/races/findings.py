"""What the search of one scenario has found."""

from dataclasses import dataclass, field
from typing import NamedTuple

from harness.races.habits import RAISED
from harness.races.steps import Step

SAFE, FOR_A_WHILE, STUCK, NOT_EXHAUSTED = "safe", "stale for a while", "stuck", "not exhausted"
OUT_OF_TIME = "its share of --max-time ran out"
OWN_CONNECTION = "the strategy does I/O that the seam cannot see"
PLAIN_HOOKS = "it has plain hooks, which run in threads"
NOT_FOR_SERVICES = "on the wire, a node has one request on one row, and time cannot be made to pass"


class Tally(NamedTuple):
    schedules: int = 0
    violations: int = 0
    stuck: int = 0

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


@dataclass
class Race:
    verdict: str
    setting: str  # who takes part, in words
    fault: str
    age: float | None  # of the cached entry at the start, in seconds; None if the cache is cold
    pause: float  # in seconds: the least that some operation must last for any race of this kind
    outlasted: str  # what it must outlast
    steps: list[Step]

    @property
    def effort(self) -> tuple[float, int]:
        return self.pause, len(self.steps)


@dataclass
class Finding:
    strategy: str
    scenario: str
    cold: Tally = field(default_factory=Tally)
    warm: Tally = field(default_factory=Tally)
    limits: list[str] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)

    @property
    def tally(self) -> Tally:
        return self.cold.plus(self.warm)

    @property
    def is_explored(self) -> bool:
        return NOT_FOR_SERVICES not in self.limits

    @property
    def raised(self) -> bool:
        return any(limit.startswith(RAISED) for limit in self.limits)

    @property
    def verdict(self) -> str:
        verdicts = {race.verdict for race in self.races}
        return STUCK if STUCK in verdicts else FOR_A_WHILE if verdicts else NOT_EXHAUSTED if self.limits else SAFE
