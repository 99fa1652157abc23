"""A node's connections to PostgreSQL. asyncpg's own pool resets a connection on every release, which costs a third
of the throughput."""

import asyncio
from collections import deque
from typing import Any

import asyncpg

from harness.servers import postgres


class Pool:
    def __init__(self, url: str, schema: str, size: int) -> None:
        self._url, self._schema, self._size = url, schema, size
        self._unopened = size
        self._waiting: deque[asyncio.Future[asyncpg.Connection | None]] = deque()
        self._idle: list[asyncpg.Connection] = []
        self._open: set[asyncpg.Connection] = set()

    async def fill(self) -> None:
        for connection in await asyncio.gather(*(self.acquire() for _ in range(self._size))):
            self.release(connection)

    async def acquire(self) -> asyncpg.Connection:
        if self._idle:
            return self._idle.pop()
        if self._unopened:
            self._unopened -= 1
        else:
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
            try:
                if (handed := await turn) is not None:
                    return handed
            except asyncio.CancelledError:
                if turn.done() and not turn.cancelled():
                    self.release(turn.result())
                raise
        try:
            connection = await postgres.connect(self._url, self._schema)
        except BaseException:
            self.release(None)
            raise
        self._open.add(connection)
        return connection

    def release(self, connection: asyncpg.Connection | None) -> None:
        """To whoever has waited longest. None is the right to open a new one."""
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_result(connection)
                return
        if connection is None:
            self._unopened += 1
        else:
            self._idle.append(connection)

    def discard(self, connection: asyncpg.Connection) -> None:
        """For a connection in an unknown state. The server rolls back what was open on it."""
        connection.terminate()
        self._open.discard(connection)
        self.release(None)

    def release_after(self, error: BaseException, connection: asyncpg.Connection) -> None:
        """A failed statement leaves its connection fit for use, and a new one would cost the next caller time."""
        if postgres.aborted(error) and not connection.is_closed() and not connection.is_in_transaction():
            self.release(connection)
        else:
            self.discard(connection)

    async def run(self, method: str, sql: str, *args: Any) -> Any:
        connection = self._idle.pop() if self._idle else await self.acquire()
        try:
            result = await getattr(connection, method)(sql, *args)
        except BaseException as error:
            self.release_after(error, connection)
            raise
        self.release(connection)
        return result

    def close(self) -> None:
        for connection in self._open:
            connection.terminate()
