"""Timers that are neither early nor a millisecond late. The event loop's own are off by more than a cache hit takes."""

import asyncio
import ctypes
import heapq
import itertools
import os
import sys
from time import CLOCK_MONOTONIC, monotonic_ns, time_ns

_ABSOLUTE = 1  # TFD_TIMER_ABSTIME


class Clock:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._sleepers: list[tuple[int, int, asyncio.Future[None]]] = []
        self._order = itertools.count()
        self.epoch_ns = time_ns() - monotonic_ns()  # on a worker, the master sets it
        self._timer = None
        if sys.platform == "linux":
            self._libc = ctypes.PyDLL(None)
            self._setting = (ctypes.c_long * 4)()
            self._timer = self._libc.timerfd_create(CLOCK_MONOTONIC, os.O_NONBLOCK | os.O_CLOEXEC)
            self._loop.add_reader(self._timer, self._wake)

    def now(self) -> float:
        """The master's time of day, in seconds, so that nodes on different machines agree."""
        return (monotonic_ns() + self.epoch_ns) / 1e9

    def until(self, when_ns: int) -> asyncio.Future[None]:
        future = self._loop.create_future()
        heapq.heappush(self._sleepers, (when_ns, next(self._order), future))
        if self._sleepers[0][2] is future:
            self._arm(when_ns)
        return future

    def sleep(self, duration_ns: int) -> asyncio.Future[None]:
        return self.until(monotonic_ns() + duration_ns)

    def _wake(self) -> None:
        sleepers, now = self._sleepers, monotonic_ns()
        while sleepers and sleepers[0][0] <= now:
            if not (future := heapq.heappop(sleepers)[2]).done():
                future.set_result(None)
        self._arm(sleepers[0][0] if sleepers else 0)

    def _arm(self, when_ns: int) -> None:
        """Setting the timer also clears its last expiry; 0 turns it off."""
        if self._timer is not None:
            self._setting[2], self._setting[3] = divmod(when_ns, 10**9)
            self._libc.timerfd_settime(self._timer, _ABSOLUTE, self._setting, None)
        elif when_ns:
            self._loop.call_later((when_ns - monotonic_ns()) / 1e9, self._wake)
