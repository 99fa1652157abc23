"""What a strategy declares about itself. Runs and the race explorer hold it to that."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from harness.base.errors import suggest
from harness.base.units import plain_name
from harness.workload.faults import KINDS

ANYTHING = frozenset({*KINDS, "external_write", "eviction", "replica"})
WORDING = {
    "never_stale": "never stale",
    "read_your_writes": "read-your-writes",
    "age_within_ttl": "age within the TTL",
}


@dataclass(frozen=True, init=False)
class Promise:
    """A guarantee for the application's own writes with nothing failing, and `despite` these conditions too."""

    guarantee: str
    despite: Set[str]

    def __init__(self, guarantee: str, despite: Iterable[str] = ()) -> None:
        conditions = [despite] if isinstance(despite, str) else despite
        object.__setattr__(self, "guarantee", plain_name(guarantee))
        object.__setattr__(self, "despite", frozenset(map(plain_name, conditions)))
        if self.guarantee not in WORDING:
            raise ValueError(f"unknown guarantee {self.guarantee!r}; {suggest(self.guarantee, WORDING)}")
        for condition in self.despite - ANYTHING:
            raise ValueError(f"unknown condition {condition!r}; {suggest(condition, ANYTHING)}")

    def covers(self, conditions: Set[str]) -> bool:
        return conditions <= self.despite

    def __str__(self) -> str:
        wording, excepted = WORDING[self.guarantee], ANYTHING - self.despite
        if not excepted:
            return f"{wording}, whatever fails"
        if len(excepted) <= len(self.despite):
            return f"{wording}, except with {', '.join(sorted(excepted))}"
        return f"{wording}, with no faults" + (f" but {', '.join(sorted(self.despite))}" if self.despite else "")


# What any cache with a TTL gives. A lagging replica adds its lag to the age.
WITHIN_TTL = Promise("age_within_ttl", despite=ANYTHING - {"replica"})
