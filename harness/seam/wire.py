"""A node's connections to Redis.

All commands of one event-loop turn go out together on one connection, as with ioredis or Lettuce.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Sequence
from time import monotonic_ns
from typing import Any

import hiredis
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import DefaultParser, Encoder
from redis.exceptions import ConnectionError, ResponseError

from harness.servers import keyspace

Command = tuple[Any, ...]
INCOMPLETE = object()
_WARM_POOL = 50
_encode = Encoder("utf-8", "strict", False).encode


def new_reader() -> hiredis.Reader:
    return hiredis.Reader(replyError=DefaultParser.parse_error, notEnoughData=INCOMPLETE)


async def take_over(pool: ConnectionPool, protocol: asyncio.Protocol) -> tuple[Any, Any]:
    """A new connection and its transport. redis-py does the handshake (TLS, password, database), and no more."""
    connection: Any = pool.make_connection()
    await connection.connect()
    connection._writer.transport.set_protocol(protocol)
    return connection, connection._writer.transport


class Line:
    """A connection for one caller alone, as WATCH and blocking commands need. It is taken at the first command."""

    def __init__(self, pool: ConnectionPool, spare: list[Any]) -> None:
        self.watching = False
        self._pool, self._spare = pool, spare
        self._connection: Any = None

    def note(self, commands: Sequence[Command]) -> None:
        for name in (command[0] for command in commands if command[0] in ("WATCH", "EXEC", "UNWATCH")):
            self.watching = name == "WATCH"

    async def exchange(self, commands: Sequence[Command]) -> list[Any]:
        self.note(commands)
        if self._connection:
            return await _exchange(self._connection, commands)
        self._connection = self._spare.pop() if self._spare else await self._pool.get_connection()
        return (await _exchange(self._connection, [("UNWATCH",), *commands]))[1:]

    def release(self) -> None:
        """Without a call of its own: the connection's next user sends the UNWATCH."""
        if self._connection:
            self._spare.append(self._connection)
        self._connection, self.watching = None, False


class Wire(asyncio.Protocol):
    def __init__(self, url: str, name: str, multiplexed: bool = True) -> None:
        self.pool = keyspace.connection_pool(url, name)
        self._multiplexed = multiplexed
        self._loop = asyncio.get_running_loop()
        self._opening = asyncio.Lock()
        self._transport: Any = None
        self._spare: list[Any] = []
        self._outgoing: list[bytes] = []
        self._waiting: deque[tuple[asyncio.Future[list[Any]], int]] = deque()
        self._replies: list[Any] = []
        self.dropped = False  # a connection broke while commands were under way
        self.answered_ns = 0

    def send(self, commands: Sequence[Command], line: Line | None = None) -> Awaitable[list[Any]]:
        """One reply for each command; an error reply is an exception object in its place."""
        if line is not None:
            return line.exchange(commands)
        if self._transport is None:
            return self._open_and_send(commands) if self._multiplexed else self._send_pooled(commands)
        count = len(commands)
        try:
            packed = hiredis.pack_command(commands[0]) if count == 1 else b"".join(map(hiredis.pack_command, commands))
        except TypeError:
            packed = b"".join(map(_pack, commands))
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        self._outgoing.append(packed)
        future = self._loop.create_future()
        self._waiting.append((future, count))
        return future

    def line(self) -> Line:
        return Line(self.pool, self._spare)

    def multiplex(self) -> None:
        """From now on. Redis tracks keys by the connection that read them."""
        self._multiplexed = True

    async def open(self) -> None:
        if not self._multiplexed:
            # A cold pool meets the first burst with a storm of handshakes, and the races of that outlive the warm-up.
            for connection in [await self.pool.get_connection() for _ in range(_WARM_POOL)]:
                await self.pool.release(connection)
            return
        async with self._opening:
            if self._transport is None:
                self._reader = new_reader()
                self._connection, self._transport = await take_over(self.pool, self)

    async def close(self) -> None:
        if self._transport is not None:
            self._flush()
            await self._connection.disconnect(nowait=True)
        await self.pool.disconnect()

    def data_received(self, data: bytes) -> None:
        self.answered_ns = monotonic_ns()
        self._reader.feed(data)
        next_reply, waiting, replies = self._reader.gets, self._waiting, self._replies
        while (reply := next_reply()) is not INCOMPLETE:
            replies.append(reply)
            if len(replies) == waiting[0][1]:
                future = waiting.popleft()[0]
                if not future.done():
                    future.set_result(replies)
                replies = []
        self._replies = replies

    def connection_lost(self, error: Exception | None) -> None:
        self._transport, self._outgoing, self._replies = None, [], []
        while self._waiting:
            if not (future := self._waiting.popleft()[0]).done():
                self.dropped = True
                future.set_exception(ConnectionError("the connection to Redis was lost"))

    def _flush(self) -> None:
        if self._outgoing and not self._transport.is_closing():
            self._transport.write(b"".join(self._outgoing))
        self._outgoing.clear()

    async def _open_and_send(self, commands: Sequence[Command]) -> list[Any]:
        await self.open()
        return await self.send(commands)

    async def _send_pooled(self, commands: Sequence[Command]) -> list[Any]:
        connection = await self.pool.get_connection()
        try:
            return await _exchange(connection, commands)
        except ConnectionError:
            self.dropped = True
            raise
        finally:
            await self.pool.release(connection)


def _pack(command: Command) -> bytes:
    try:
        return hiredis.pack_command(command)
    except TypeError:  # redis-py takes a few more types, and refuses the rest with a DataError
        command = tuple(bytes(_encode(word)) for word in command)
        return hiredis.pack_command(command)


async def _exchange(connection: Any, commands: Sequence[Command]) -> list[Any]:
    await connection.send_packed_command([_pack(command) for command in commands])
    replies = []
    for _ in commands:
        try:
            replies.append(await connection.read_response())
        except ResponseError as error:
            replies.append(error)
    return replies
