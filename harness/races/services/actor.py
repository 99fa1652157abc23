"""One node during one schedule: what it has been told, and waiting for all that it does in return."""

import asyncio
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from harness.model.kinds import READ
from harness.proxy.link import Flight
from harness.races.services import calls
from harness.races.services.clocks import Spell
from harness.races.services.gate import foremost
from harness.races.services.habits import Habits
from harness.races.services.requests import Request
from harness.races.services.site import Site

_SECONDS_FOR_A_SLEEPER = 1.5  # a request that makes no call for this long may be waiting for a message
_LEAST_DELAY = 0.004


class Origin(NamedTuple):
    """Of a held call."""

    voice: str  # the lane of the diagram
    delay: float = 0  # of the timer or the sleep before it
    outlasted_by: frozenset[str] = frozenset()  # the requests that were under way when that began


class Made(NamedTuple):
    shape: tuple[str, ...]
    touched: list[bytes]
    tick: int


class Actor:
    def __init__(self, name: str, number: int, site: Site, habits: Habits) -> None:
        self.name, self.number, self.voice = name, number, name
        self.request: Request | None = None  # the one that it has not answered yet
        self.kind = READ  # of its last request
        self.history: Hashable = 0  # the gist of what it has been told
        self.past: Hashable = 0  # the same exactly: each step, with the servers' states that it met
        self.made: list[Made] = []  # the calls of its last request
        self.spells: list[Spell] = []  # since its last request began
        self.origins: dict[Flight, Origin] = {}
        self.is_dead = False
        self._site, self._gate, self._habits = site, site.gate, habits

    @property
    def calls(self) -> list[Flight]:
        """Without one that came unexpectedly, which the next check reports."""
        return foremost((call for call in self._gate.calls if call in self.origins), self.number)

    @property
    def arrivals(self) -> list[Flight]:
        return foremost(self._gate.arrivals, self.number)

    @property
    def has_answered(self) -> bool:
        return not self.request or not self.request.task or self.request.task.done()

    def reaction(self) -> tuple[Hashable, bool]:
        return tuple(sorted(map(calls.shape, self._held()))), self.has_answered

    def lap_before(self, call: Flight) -> list[Made]:
        """If it seems to go round in a loop, its calls since it last made this one."""
        same = calls.shape(call), calls.touched(call)
        places = [place for place, each in enumerate(self.made) if (each.shape, each.touched) == same]
        return self.made[places[-1] :] if len(places) >= (1 if self.origins[call].delay else 2) else []

    async def react(self, under_way: frozenset[str]) -> bool:
        """Until it has made every call that it will make unprompted, timers' too. True if that is new."""
        await self._site.come_to_rest([self.number])
        rested_ns, was_prompt = time.monotonic_ns(), self._held()
        known = self._habits.reactions.setdefault(self.history, {})
        patience = self._habits.patience.get(self.kind, 0)
        if self._is_sleeping() and self.reaction() not in known:
            seconds = 0 if self.number in self._gate.listeners else self._site.timeout
            await self._wait(
                max(patience, seconds, _SECONDS_FOR_A_SLEEPER), lambda: self.has_answered or bool(self._held())
            )
        if patience and self.reaction() not in known:  # a timer that has come before is given longer
            await self._wait(patience + bool(known), lambda: self.reaction() in known)
        if is_new := self.reaction() not in known:
            late = [call for call in self._held() if call not in was_prompt and self.made]
            known[self.reaction()] = {calls.shape(call): _rounded((call.asked_ns - rested_ns) / 1e9) for call in late}
            self._habits.last_news = time.monotonic()
        self._note_origins(known[self.reaction()], under_way)
        return is_new

    def _note_origins(self, delays: dict[Hashable, float], under_way: frozenset[str]) -> None:
        held = self._held()
        for call in (call for call in held if call not in self.origins):
            delay = delays.get(calls.shape(call), 0)
            is_aside = delay and (self.has_answered or any(each.link is not call.link for each in held))
            voice = self.voice.removesuffix("'s timer") + "'s timer" if is_aside else self.voice
            self.origins[call] = Origin(voice, delay, under_way - {voice})
            self.past = hash((self.past, under_way)) if delay else self.past

    def _held(self) -> list[Flight]:
        return [call for call in self._gate.calls if call.link.node == self.number]

    def _is_sleeping(self) -> bool:
        """It owes an answer, and waits for nothing that is held or at a server."""
        awaited = [*self._gate.calls, *self._gate.at_a_server(), *(each for each in self.arrivals if each.request)]
        return not self.has_answered and not any(each.link.node == self.number for each in awaited)

    async def _wait(self, seconds: float, is_done: Callable[[], bool]) -> None:
        self._gate.attended, deadline = {self.number}, time.monotonic() + seconds
        while not is_done() and time.monotonic() < deadline and not self._gate.unexpected:
            await asyncio.sleep(0.001)
        await self._site.come_to_rest([self.number])


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.2g}") if seconds >= _LEAST_DELAY else 0
