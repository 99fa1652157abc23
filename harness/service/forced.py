"""The two classic races, forced on a service. A load run may be too short to show that a change has opened one."""

import asyncio
from collections.abc import Iterator

from harness.service.rows import plain
from harness.service.watched import SECONDS_TO_SETTLE, WatchedNode

_SECONDS_FOR_THE_OTHER = 0.5  # which may be waiting for the held one's lock


class ForcedRaces:
    """Each answers 1 if a stale value is still served once the write's timers have run, and None if it cannot tell."""

    def __init__(
        self, writer: WatchedNode, reader: WatchedNode, values: Iterator[int], delay_seconds: float, ttl_seconds: float
    ) -> None:
        self._writer, self._reader, self._values = writer, reader, values
        self._delay_seconds, self._ttl_seconds = delay_seconds, ttl_seconds

    async def late_fill_sticks(self, item: int) -> int | None:
        """A load's answer comes only after a whole write, and before its delayed work."""
        watcher = self._reader.watcher
        watcher.holds_answer = watcher.loads.are_in
        if not (load := await watcher.next_held(read := self._reader.read(item))):
            watcher.release()
            await read
            return None
        write = self._writer.write(item, value := next(self._values))
        await asyncio.wait([write], timeout=_SECONDS_FOR_THE_OTHER)
        await asyncio.sleep(SECONDS_TO_SETTLE / 2)
        load.hand_over()
        watcher.release()
        await asyncio.gather(read, write)
        return await self._sticks(item, value)

    async def early_refill_sticks(self, item: int) -> int | None:
        """Any of a write's statements may be the one that commits, so a whole read comes before each."""
        watcher, reads = self._writer.watcher, list[asyncio.Future[object]]()
        watcher.holds_call = lambda flight: not (flight.is_free or flight.commands)
        write = self._writer.write(item, value := next(self._values))
        while statement := await watcher.next_held(write):
            if all(read.done() for read in reads):
                reads.append(self._reader.read(item))
                await asyncio.wait(reads, timeout=_SECONDS_FOR_THE_OTHER)
                await asyncio.sleep(SECONDS_TO_SETTLE / 4)
            statement.send()
        watcher.release()
        await asyncio.gather(write, *reads)
        return await self._sticks(item, value) if reads else None

    async def _sticks(self, item: int, value: int) -> int | None:
        await asyncio.sleep(SECONDS_TO_SETTLE + 1.2 * self._delay_seconds)
        is_stale = plain(await self._reader.read(item)) != str(value)
        may_have_expired = self._ttl_seconds < 2 * self._delay_seconds + 0.2
        return 1 if is_stale else None if may_have_expired else 0
