"""What a service has been seen to do. The search begins again whenever it learns of something that adds steps."""

import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.races.habits import CannotExplore
from harness.races.services.clocks import Readings

UNREPEATABLE = "it does not replay the same way; does it depend on chance, the time, a count or the key?"


class LateCall(Exception):
    """A node that seemed to be at rest has made a call, or has answered."""

    def __init__(self, node: int, keys: Sequence[bytes] = ()) -> None:
        self.node, self.keys, self.noticed = node, keys, time.monotonic()


class Unrepeatable(CannotExplore):
    """The same steps had another outcome."""


class Disturbed(CannotExplore):
    """Real time has spoilt this schedule, and may spare the next attempt."""


class WaitedInVain(Disturbed):
    """A loop has been found to be endless, which took too long for the other nodes."""


class NoSuchStep(Exception):
    """It waits for a lock, so it can only be taken later."""


class Use(NamedTuple):
    item: int | None  # the row that a key belongs to; None if it serves several
    since: float


@dataclass
class Habits:
    remembers: bool = False  # what a node does depends on what it has served
    ages: list[float] = field(default_factory=list)  # in seconds: a read treats so old an entry differently
    readings: Readings = field(default_factory=Readings)
    patience: dict[int, float] = field(default_factory=dict)  # by kind of operation: how long to wait for its timers
    # By all that a node has been told: what it may then have under way, and how late each of those calls came.
    reactions: dict[Hashable, dict[Hashable, dict[Hashable, float]]] = field(default_factory=dict)
    doubts: set[str] = field(default_factory=set)  # what the present scenario's search has met and cannot explore
    endless: set[Hashable] = field(default_factory=set)  # loops that wait for as long as it takes
    keys: dict[bytes, Use] = field(default_factory=dict)  # that steps have touched
    last_news: float = field(default_factory=time.monotonic)  # when a node last did what none had done before

    def note_use(self, key: bytes, item: int) -> None:
        if (use := self.keys.setdefault(key, Use(item, time.monotonic()))).item != item:
            self.keys[key] = use._replace(item=None)

    def is_of_another_row(self, key: bytes, item: int) -> bool:
        return key in self.keys and self.keys[key].item not in (item, None)
