"""What a workload does to one node's calls: it delays, fails, counts and traces them, whoever makes them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from random import Random
from time import monotonic_ns
from typing import Any

from harness.base.units import nanoseconds
from harness.load.clock import Clock
from harness.load.recorder import Recorder
from harness.seam.commands import CHANGE_NOTHING
from harness.seam.node import CacheFault, Job
from harness.seam.origin import origin
from harness.seam.wire import Command, Line
from harness.workload.faults import KINDS, CacheFailure, FaultKind, Firing
from harness.workload.schema import Delay, Workload

Send = Callable[[Sequence[Command], Line | None], Awaitable[list[Any]]]
_UNREACHABLE, _REPLY_LOST = "injected: Redis could not be reached", "injected: the reply from Redis was lost"


class NodeDead(asyncio.CancelledError):
    """Ends whatever a dead node's code still tries, such as a `finally` block."""


class ActiveFaults:
    """The faults that act on a worker's calls just now."""

    def __init__(self, seed: str) -> None:
        self._firings: list[tuple[FaultKind, Firing]] = []
        self._chance = Random(seed).random

    def begin(self, kind: FaultKind, firing: Firing) -> None:
        self._firings.append((kind, firing))
        self._firings.sort(key=lambda each: list(KINDS).index(each[0].name))

    def end(self, kind: FaultKind, firing: Firing) -> None:
        self._firings.remove((kind, firing))

    def cache_failure(self) -> CacheFailure | None:
        for kind, firing in self._firings:
            if failure := kind.cache_failure(firing, self._chance):
                return failure
        return None

    def loses_message(self) -> bool:
        return any(kind.loses_message(firing, self._chance) for kind, firing in self._firings)

    def rolls_back(self) -> bool:
        return bool(self._firings) and any(kind.rolls_back(firing, self._chance) for kind, firing in self._firings)


class _Stalls:
    def __init__(self, delay: Delay, random: Random, recorder: Recorder) -> None:
        self.share, self._random, self._recorder = delay.share, random, recorder
        self._range = nanoseconds(delay.min), nanoseconds(delay.max)

    def draw(self) -> tuple[int, int]:
        """Nanoseconds on the way there and on the way back."""
        chance = self._random.random()
        if chance >= self.share:
            return 0, 0
        stall = self._random.randint(*self._range)
        self._recorder.stalled_ns += stall
        return (stall, 0) if chance < self.share / 2 else (0, stall)

    def draw_one_way(self) -> int:
        """No operation waits for this one, so it is not added up."""
        return self._random.randint(*self._range) if self._random.random() < self.share else 0


class CallPolicy:
    def __init__(
        self, workload: Workload, node: int, seed: str, clock: Clock, recorder: Recorder, faults: ActiveFaults
    ) -> None:
        self.node, self.clock, self.recorder, self.faults = node, clock, recorder, faults
        self.dead = False
        self.answered_ns = 0  # when a caller last got replies that had passed through here
        self._db_stalls = _Stalls(workload.delays.db, Random(f"{seed}:db"), recorder)
        self._cache_stalls = _Stalls(workload.delays.cache, Random(f"{seed}:cache"), recorder)
        self.stall_of_message_ns = _Stalls(workload.delays.cache, Random(f"{seed}:messages"), recorder).draw_one_way
        self._undisturbed = not workload.delays.cache.share and not workload.faults

    def die(self) -> None:
        self.dead, self._undisturbed = True, False

    def to_cache(self, send: Send, commands: Sequence[Command], line: Line | None) -> Awaitable[list[Any]]:
        self.recorder.commands += len(commands)
        if self._undisturbed and commands[0][0] in CHANGE_NOTHING and len(commands) == 1:
            answer = send(commands, line)
            if not isinstance(answer, asyncio.Future):
                return self._awaited(commands, answer)
            if (exchanges := origin.get().exchanges) is not None:
                exchanges.append((commands, answer))
            return answer
        return self._to_cache(send, commands, line)

    async def aside(self, run: Job) -> Any:
        """A command for a subscription or for tracking. It changes no key, so it is not traced."""
        self.recorder.commands += 1
        there, back = self._cache_stalls.draw() if self._cache_stalls.share else (0, 0)
        return await self._stalled(there, back, self._unless_it_fails, [run])

    def to_database(self, run: Job, args: Sequence[Any]) -> Awaitable[Any]:
        if self.dead:
            raise NodeDead
        self.recorder.queries += 1
        there, back = self._db_stalls.draw() if self._db_stalls.share else (0, 0)
        return self._stalled(there, back, run, args) if there or back else run(*args)

    async def _to_cache(self, send: Send, commands: Sequence[Command], line: Line | None) -> list[Any]:
        there, back = self._cache_stalls.draw() if self._cache_stalls.share else (0, 0)
        replies, sent_ns = None, 0
        try:
            if there:
                await self.clock.sleep(there)
            if self.dead:
                raise NodeDead
            failure = self.faults.cache_failure()
            if failure is CacheFailure.BEFORE_REDIS:
                raise CacheFault(_UNREACHABLE)
            sent_ns = monotonic_ns()
            try:
                replies = await send(commands, line)
            except asyncio.CancelledError:
                replies = [b"?"] * len(commands)  # on its way, so Redis runs it
                raise
        finally:
            self.recorder.cache_call(origin.get(), self.node, commands, replies, sent_ns or monotonic_ns())
        if back:
            await self.clock.sleep(back)
        if failure is CacheFailure.AFTER_REDIS:
            raise CacheFault(_REPLY_LOST)
        return self._handed_over(commands, replies)

    async def _awaited(self, commands: Sequence[Command], answer: Awaitable[list[Any]]) -> list[Any]:
        return self._handed_over(commands, await answer)

    def _handed_over(self, commands: Sequence[Command], replies: list[Any]) -> list[Any]:
        self.answered_ns = monotonic_ns()
        if (exchanges := origin.get().exchanges) is not None:
            exchanges.append((commands, replies))
        return replies

    async def _unless_it_fails(self, run: Job) -> Any:
        failure = self.faults.cache_failure()
        if failure is CacheFailure.BEFORE_REDIS:
            raise CacheFault(_UNREACHABLE)
        result = await run()
        if failure is CacheFailure.AFTER_REDIS:
            raise CacheFault(_REPLY_LOST)
        return result

    async def _stalled(self, there: int, back: int, run: Job, args: Sequence[Any]) -> Any:
        if there:
            await self.clock.sleep(there)
        if self.dead:
            raise NodeDead
        result = await run(*args)
        if back:
            await self.clock.sleep(back)
        return result
