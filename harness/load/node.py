"""A node under load: its calls are delayed, failed, counted and traced."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Sequence
from datetime import timedelta
from random import Random
from time import monotonic_ns
from typing import TYPE_CHECKING, Any

from harness.config import Delay
from harness.layout import subject_of
from harness.load.recorder import Recorder
from harness.records import LOAD, LOST_TIMER, NONE
from harness.seam.causes import Cause, cause
from harness.seam.commands import CHANGE_NOTHING
from harness.seam.node import CacheFault, Connections, Job, Node
from harness.seam.operations import Write
from harness.seam.wire import Command
from harness.units import nanoseconds

if TYPE_CHECKING:
    from harness.load.generator import Generator

OUTSIDER, CONSUMER = -2, -3  # in the place of a node's number


class NodeDead(asyncio.CancelledError):
    """Ends whatever a dead node's code still tries, such as a `finally` block."""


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


class LoadNode(Node):
    def __init__(self, generator: Generator, number: int, life: int = 0, connections: int | None = None) -> None:
        workload, layout = generator.workload, generator.layout
        self.number, self.dead = number, False
        self._clock, self._recorder, self._faults = generator.clock, generator.recorder, generator.faults
        seed = f"{workload.seed}:node:{number}:{life}"
        self._db_stalls = _Stalls(workload.delays.db, Random(f"{seed}:db"), self._recorder)
        self._cache_stalls = _Stalls(workload.delays.cache, Random(f"{seed}:cache"), self._recorder)
        self._undisturbed = not workload.delays.cache.share and not workload.faults
        size, multiplexed = connections or workload.db_connections, workload.cache_client == "multiplexed"
        links = Connections(generator.addresses, layout.name, size, multiplexed)
        super().__init__(generator.spec, workload, layout, links, seed, generator.fresh_modules())
        self.tasks.on_lost = self._note_lost

    async def start(self) -> None:
        await self.connections.open()
        with self.entered():
            await self.strategy.start()

    def keep_polling(self) -> None:
        if interval := self.strategy.poll_interval:
            with self.entered():
                self.spawn(self._poll, [interval])

    async def die(self) -> None:
        self.dead, self._undisturbed = True, False
        self.tasks.end()
        await asyncio.sleep(0)  # the cancellations land before the connections go
        await self.connections.close()

    def call_cache(self, commands: Sequence[Command], connection: Any = None) -> Awaitable[list[Any]]:
        self._recorder.commands += len(commands)
        if self._undisturbed and commands[0][0] in CHANGE_NOTHING and len(commands) == 1:
            return self.wire.send(commands, connection)
        return self._call_cache(commands, connection)

    async def _call_cache(self, commands: Sequence[Command], connection: Any) -> list[Any]:
        there, back = self._cache_stalls.draw() if self._cache_stalls.share else (0, 0)
        replies, sent_ns = None, 0
        try:
            if there:
                await self._clock.sleep(there)
            if self.dead:
                raise NodeDead
            fails_before, fails_after = self._faults.cache_failure()
            if fails_before:
                raise CacheFault("injected: Redis could not be reached")
            sent_ns = monotonic_ns()
            try:
                replies = await self.wire.send(commands, connection)
            except asyncio.CancelledError:
                replies = [b"?"] * len(commands)  # on its way, so Redis runs it
                raise
        finally:
            self._recorder.cache_call(cause.get(), self.number, commands, replies, sent_ns or monotonic_ns())
        if back:
            await self._clock.sleep(back)
        if fails_after:
            raise CacheFault("injected: the reply from Redis was lost")
        return replies

    def call_db(self, step: str, run: Job, *args: Any) -> Awaitable[Any]:
        if self.dead:
            raise NodeDead
        self._recorder.queries += 1
        there, back = self._db_stalls.draw() if self._db_stalls.share else (0, 0)
        return self._stalled(there, back, run, args) if there or back else run(*args)

    async def _stalled(self, there: int, back: int, run: Job, args: Sequence[Any]) -> Any:
        if there:
            await self._clock.sleep(there)
        if self.dead:
            raise NodeDead
        result = await run(*args)
        if back:
            await self._clock.sleep(back)
        return result

    def loaded(self, item: int, version: int, reader: Cause) -> None:
        subject, page = self.layout.subject(item)
        self._recorder.call(LOAD, reader, self.number, subject, reader.loaded_ns, page, version)

    def rolls_back(self) -> bool:
        return self._faults.rolls_back()

    def now(self) -> float:
        return self._clock.now()

    async def sleep(self, delay: timedelta) -> None:
        await self._clock.sleep(nanoseconds(delay))

    def leave_seam(self) -> str:
        self._recorder.left_seam |= self.number != OUTSIDER  # that one only sets up
        return super().leave_seam()

    def _note_lost(self, reason: Cause) -> None:
        if self.dead and isinstance(reason, Write):
            for group in reason.groups:
                self._recorder.call(LOST_TIMER, reason, self.number, subject_of(group.key), monotonic_ns(), NONE)

    def background_failed(self, error: BaseException) -> None:
        self._recorder.error("background work", error)

    async def _poll(self, interval: timedelta) -> None:
        await self.sleep(interval * self.random.random())  # nodes do not start in step
        while True:
            await self.attempt(self.strategy.poll)
            await self.sleep(interval)
