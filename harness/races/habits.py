"""What a strategy has been seen to depend on. Each habit costs steps, so the search starts without, and begins again
whenever it finds one. What it can notice but not explore is a limit."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field

from harness.seam.node import Injected
from harness.servers.addresses import redact

RAISED = "it raised"


class CannotExplore(Exception):
    """The search must stop here; the message says why."""


class Blocked(CannotExplore):
    """The step cannot be taken now, and the schedule cannot go on after the attempt."""


class NewHabit(Exception):
    """The search must begin again."""


def stems_from(error: BaseException, *kinds: type) -> bool:
    """Also through a group, or an error that was raised from it."""
    if isinstance(error, BaseExceptionGroup):
        return all(stems_from(each, *kinds) for each in error.exceptions)
    is_wrapped = error.__cause__ and not isinstance(error, TimeoutError) and stems_from(error.__cause__, *kinds)
    return isinstance(error, kinds) or bool(is_wrapped)


@dataclass
class Habits:
    remembers: bool = False  # a node carries something from one operation to another
    reads_clock: bool = False
    shares_time: bool = False  # what it reads off the clock reaches a server or a node's memory
    reads_ttls: bool = False
    reads_ages: bool = False  # a read looks at the clock, so an entry's age may matter
    draws_unwatched: bool = False  # random bytes, or a number that was not seen to be compared with anything
    defies_forecasts: bool = False  # a step did not lead where the same step had led before
    clock_after: set[str] = field(default_factory=set)  # the calls after whose answer it reads the clock
    thresholds: dict[Hashable, set[float]] = field(default_factory=dict)  # that each random draw is compared with
    first_memory: dict[str, Hashable] = field(default_factory=dict)  # of each node, once it had started
    limits: set[str] = field(default_factory=set)  # why the search is not exhausted
    fatal: str = ""  # why it cannot go on
    is_new: bool = False

    def learn(self, habit: str) -> None:
        if not getattr(self, habit):
            setattr(self, habit, True)
            self.is_new = True

    def add(self, known: set, entry: object) -> None:
        if entry not in known:
            known.add(entry)
            self.is_new = True

    def note_error(self, error: BaseException) -> None:
        if not stems_from(error, Injected, asyncio.CancelledError):
            self.limits.add(redact(f"{RAISED} {type(error).__name__}: {error}")[:200])

    def check(self) -> None:
        if self.fatal:
            raise CannotExplore(self.fatal)
        if self.is_new:
            self.is_new = False
            raise NewHabit
