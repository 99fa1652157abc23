"""Threads of activity, and the calls and timers at which the explorer holds them."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from harness.races.chance import Chance
from harness.seam.commands import BLOCKING, keys_of
from harness.seam.wire import Command

_PING = "PING", ()


def _as_bytes(word: Any) -> bytes:
    return bytes(word) if isinstance(word, bytes | bytearray | memoryview) else str(word).encode()


@dataclass(eq=False)
class Call:
    answer: asyncio.Future[Any]
    run: Callable[[], Awaitable[Any]]
    commands: Sequence[Command] = ()  # to Redis, or else
    step: str = ""  # to PostgreSQL, or something that happens to the node
    blocked: bool = False  # until something changes

    def over(self) -> bool:
        return self.answer.done()

    def is_deaf_to(self, keys: frozenset[bytes]) -> bool:
        return self.blocked and self.commands[0][0] in BLOCKING and keys.isdisjoint(map(_as_bytes, self.commands[0]))

    @property
    def name(self) -> str:
        """A script is sent whole only the first time, which may have been in another schedule."""
        return self.step or " ".join(command[0] for command in self.commands).replace("EVALSHA", "EVAL")

    @property
    def shape(self) -> Hashable:
        """The same for calls that differ only in their tokens and times."""
        return self.name, tuple(key for command in self.commands for key in keys_of(command))


@dataclass(eq=False)
class Lap:
    """What an actor does between waking from a sleep and coming back to it."""

    place: Hashable
    frames: Hashable  # before it woke
    readings: int  # of the clock, before it woke
    calls: list[Hashable] = field(default_factory=list)
    disturbed: bool = False  # something changed meanwhile
    did_work: bool = False  # and it was this actor's doing


@dataclass(eq=False)
class Timer:
    handle: asyncio.TimerHandle
    place: Hashable  # in the code
    seconds: float
    due_us: int
    under_way: frozenset[str]  # the other operations that had begun when it was set
    outlives: frozenset[tuple[bytes, int]]  # the TTLs that end before it does
    idle_lap: Lap | None = None  # a lap that found nothing to do, and nothing has changed since
    is_endless: bool = False  # and all further laps would be the same

    def over(self) -> bool:
        return self.handle.cancelled()

    def is_deaf_to(self, keys: frozenset[bytes]) -> bool:
        return self.idle_lap is not None and all(call == _PING for call in self.idle_lap.calls)


class Surroundings(Protocol):
    """What an actor's code finds when it looks beyond its node."""

    chance: Chance

    def read_clock(self, actor: "Actor", is_redis: bool = False) -> int: ...
    def glance_at_clock(self) -> int: ...
    def set_timer(self, actor: "Actor", handle: asyncio.TimerHandle, seconds: float, place: Hashable) -> None: ...
    def cannot_explore(self, why: str) -> None: ...


@dataclass(eq=False)
class Actor:
    """One thread of activity, with the tasks that it starts: an operation, a timer, a delivery or a poll."""

    name: str
    node: str
    surroundings: Surroundings
    operation: str = ""  # the one that it is, or that started it
    generation: int = 0  # how many timers or tasks lie between that and it
    task: asyncio.Task[Any] | None = None
    held: list[Call | Timer] = field(default_factory=list)
    last_call: str = ""  # whose answer it is working on
    lap: Lap | None = None
    busy_laps: int = 0
    last_commands: Sequence[Command] = ()  # that Redis has answered
    spins_at: Hashable = None  # its node's fingerprint when it last came back to them, if nothing has changed since

    def waiting_on(self) -> list[Call | Timer]:
        self.held = [each for each in self.held if not each.over()]
        return self.held

    def details(self, readings: int) -> Hashable:
        laps = [self.lap, *(held.idle_lap for held in self.waiting_on() if isinstance(held, Timer))]
        described = [lap and (lap.place, lap.frames, lap.readings == readings, *lap.calls) for lap in laps]
        return (
            self.name,
            self.operation,
            self.generation,
            self.busy_laps,
            self.last_call,
            repr(self.last_commands) if self.held else "",
            *described,
        )

    def disturb(self, by: "Actor | None", keys: frozenset[bytes] | None) -> None:
        """A blocking command waits on, unless one of its `keys` has changed, or that is not known."""
        self.spins_at = None
        if self.lap:
            self.lap.disturbed = True
            self.lap.did_work |= self is by
        for held in self.held:
            if isinstance(held, Timer):
                held.idle_lap, held.is_endless = None, False
            elif keys is None or not held.is_deaf_to(keys):
                held.blocked = False


acting: ContextVar[Actor | None] = ContextVar("acting", default=None)
