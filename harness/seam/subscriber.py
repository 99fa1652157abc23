"""A connection on which Redis speaks unasked."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

import hiredis
from redis.asyncio import ConnectionPool
from redis.exceptions import ConnectionError

from harness.seam.wire import INCOMPLETE, Command, new_reader, take_over

_CAUGHT_UP = b"stalebench: caught up"


class Subscriber(asyncio.Protocol):
    def __init__(self, pool: ConnectionPool) -> None:
        self.on_reply: Callable[[Any], None] = lambda _: None  # a lost connection comes as an exception
        self.dropped = False
        self._pool = pool
        self._transport: Any = None
        self._opening = asyncio.Lock()
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def send(self, *commands: Command) -> None:
        """It returns when Redis has run them, and all that Redis sent until then has been passed on."""
        async with self._opening:
            if self._transport is None:
                self._reader = new_reader()
                self._connection, self._transport = await take_over(self._pool, self)
        self._waiting.append(caught_up := asyncio.get_running_loop().create_future())
        self._transport.write(b"".join(map(hiredis.pack_command, [*commands, ("PING", _CAUGHT_UP)])))
        await caught_up

    async def catch_up(self) -> None:
        if self._transport is not None:
            await self.send()

    async def close(self) -> None:
        if self._transport is not None:
            self._transport = None
            await self._connection.disconnect(nowait=True)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        while (reply := self._reader.gets()) is not INCOMPLETE:
            if reply not in (_CAUGHT_UP, [b"pong", _CAUGHT_UP]):
                self.on_reply(reply)
            elif not (caught_up := self._waiting.popleft()).done():
                caught_up.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        lost = ConnectionError("the connection to Redis was lost")
        if self._transport is not None:
            self._transport, self.dropped = None, True
            self.on_reply(lost)
        while self._waiting:
            if not (caught_up := self._waiting.popleft()).done():
                caught_up.set_exception(lost)
