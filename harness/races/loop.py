"""An event loop whose timers wait for the explorer. Only this module uses asyncio's private parts for that."""

import asyncio
import sys
from collections import deque
from collections.abc import Hashable
from types import FrameType
from typing import Any

from harness.catalog.modules import is_a_nodes
from harness.races.actors import acting
from harness.races.clock import monotonic_us
from harness.races.heap import address_of

_MAX_TURNS = 1000


def place_in_code() -> Hashable:
    """Where the strategy's own code stands, with all of its callers."""
    frame: FrameType | None = sys._getframe(1)
    places = []
    while frame:
        if is_a_nodes(frame):
            places.append((address_of(frame.f_code), frame.f_lasti))
        frame = frame.f_back
    return tuple(dict.fromkeys(places))  # a function that calls itself to try again is at the same place


class _Ready(deque[asyncio.Handle]):
    """The loop's present turn has counted its callbacks, and `settle` may have run them since."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._nothing = asyncio.Handle(int, (), loop)

    def popleft(self) -> asyncio.Handle:
        return super().popleft() if self else self._nothing


class VirtualLoop(asyncio.SelectorEventLoop):
    """Makes a step of every timer that strategy code sets, also through `asyncio.sleep` or `asyncio.timeout`."""

    def __init__(self) -> None:
        super().__init__()
        self._ready = _Ready(self)

    def time(self) -> float:
        if (actor := acting.get()) is None:
            return super().time()
        is_for_a_timer = sys._getframe(1).f_globals["__name__"].startswith(("asyncio", __name__))
        now_us = actor.surroundings.glance_at_clock() if is_for_a_timer else actor.surroundings.read_clock(actor)
        return monotonic_us(now_us, actor.node) / 1e6

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        if (actor := acting.get()) is None:
            return super().call_at(when, callback, *args, context=context)
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        actor.surroundings.set_timer(actor, handle, max(0, round(when - self.time(), 4)), place_in_code())
        return handle

    def run_in_executor(self, *args: Any) -> Any:  # type: ignore[override]
        if actor := acting.get():
            actor.surroundings.cannot_explore("it runs code in a thread, which the seam cannot see")
        return super().run_in_executor(*args)

    def fire(self, handle: asyncio.TimerHandle) -> None:
        handle._run()

    def settle(self) -> bool:
        """Let all code run until it waits. False if some never does.

        It runs from within the explorer's task. A turn of the loop would poll the sockets, and pass through every
        level of the search, which costs more than the code itself."""
        if not (ready := self._ready):
            return True
        explorer: Any = asyncio.current_task()
        asyncio.tasks._leave_task(self, explorer)
        try:
            for _ in range(_MAX_TURNS):
                for _ in range(len(ready)):
                    if not (handle := deque.popleft(ready)).cancelled():
                        handle._run()
                if not ready:
                    return True
            return False
        finally:
            asyncio.tasks._enter_task(self, explorer)
