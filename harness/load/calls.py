"""A workload's policy, applied to the calls of a strategy in Python."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic_ns
from typing import Any

from harness.load.clock import Clock
from harness.load.policy import ActiveFaults, NodePolicy
from harness.load.recorder import Recorder
from harness.seam.commands import CHANGE_NOTHING
from harness.seam.node import CacheFault, Job
from harness.seam.origin import origin
from harness.seam.wire import Command, Line
from harness.workload.faults import CacheFailure
from harness.workload.schema import Workload

Send = Callable[[Sequence[Command], Line | None], Awaitable[list[Any]]]
_UNREACHABLE, _REPLY_LOST = "injected: Redis could not be reached", "injected: the reply from Redis was lost"


class NodeDead(asyncio.CancelledError):
    """Ends whatever a dead node's code still tries, such as a `finally` block."""


class CallPolicy(NodePolicy):
    def __init__(
        self, workload: Workload, node: int, seed: str, clock: Clock, recorder: Recorder, faults: ActiveFaults
    ) -> None:
        super().__init__(workload, node, seed, clock, recorder, faults)
        self.recorder = recorder
        self.answered_ns = 0  # when a caller last got replies that had passed through here

    def to_cache(self, send: Send, commands: Sequence[Command], line: Line | None) -> Awaitable[list[Any]]:
        if self.is_undisturbed and commands[0][0] in CHANGE_NOTHING and len(commands) == 1:
            self.recorder.commands += 1
            answer = send(commands, line)
            if not isinstance(answer, asyncio.Future):
                return self._awaited(commands, answer)
            if (exchanges := origin.get().exchanges) is not None:
                exchanges.append((commands, answer))
            return answer
        return self._to_cache(send, commands, line, *self.stalls_for_cache(len(commands)))

    async def aside(self, run: Job) -> Any:
        """A command for a subscription or for tracking. It changes no key, so it is not traced."""
        return await self._stalled(*self.stalls_for_cache(1), self._unless_it_fails, [run])

    def to_database(self, run: Job, args: Sequence[Any]) -> Awaitable[Any]:
        if self.dead:
            raise NodeDead
        there, back = self.stalls_for_database(1)
        return self._stalled(there, back, run, args) if there or back else run(*args)

    async def _to_cache(
        self, send: Send, commands: Sequence[Command], line: Line | None, there: int, back: int
    ) -> list[Any]:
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
