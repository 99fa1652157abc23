"""What a service has been seen to do. The search begins again whenever it learns of something that adds steps."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from harness.races.habits import CannotExplore

UNREPEATABLE = "it does not replay the same way; does it depend on chance, the time, a count or the key?"


class LateCall(Exception):
    """A node that seemed to be at rest has made a call, or has answered."""

    def __init__(self, node: int) -> None:
        self.node = node


class Unrepeatable(CannotExplore):
    """The same steps had another outcome."""


class Disturbed(CannotExplore):
    """Real time has spoilt this schedule, and may spare the next attempt."""


class NoSuchStep(Exception):
    """It waits for a lock, so it can only be taken later."""


@dataclass
class Habits:
    remembers: bool = False  # what a node does depends on what it has served
    shares_time: bool = False  # a write tells Redis the time, so it matters when each node reads its clock
    patience: dict[int, float] = field(default_factory=dict)  # by kind of operation: how long to wait for its timers
    # By all that a node has been told: what it may then have under way, and how late each of those calls came.
    reactions: dict[Hashable, dict[Hashable, dict[Hashable, float]]] = field(default_factory=dict)
    endless: set[Hashable] = field(default_factory=set)  # loops that wait for as long as it takes
    keys: set[bytes] = field(default_factory=set)  # that steps have touched
    last_news: float = field(default_factory=time.monotonic)  # when a node last did what none had done before
