"""An HTTP/1.1 client that does as little as a load test needs. General ones take three to ten times the CPU."""

import asyncio
import re
import ssl
from functools import cached_property
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

_IDLE_SECONDS = 1  # less than any server's, so that none closes a connection just as we write to it
_MOST_BYTES = 64 * 2**20
_HAS_A_LENGTH = re.compile(rb"\n(content-length|transfer-encoding):", re.IGNORECASE)


class Response(NamedTuple):
    status: int
    head: bytes  # the headers, and perhaps the start of the body
    body: bytes

    def headers(self, name: str) -> list[str]:
        lines = self.head.partition(b"\r\n\r\n")[0].decode("latin-1")
        return re.findall(rf"\n{name}:[ \t]*([^\r\n]*)", lines, re.IGNORECASE)


class Client:
    """For one server. Each request under way has a connection to itself."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._idle: list[_Connection] = []
        self._loop = asyncio.get_running_loop()

    async def send(self, request: bytes) -> Response:
        """It raises OSError if there is no answer, and never sends a request twice."""
        idle = self._idle
        while idle and not idle[-1].is_usable():
            idle.pop().transport.close()
        connection = idle.pop() if idle else await self._connect()
        connection.response = response = self._loop.create_future()
        connection.transport.write(request)
        try:
            return await response
        finally:
            if connection.free_since:
                idle.append(connection)
                connection.response = None
            else:
                connection.transport.abort()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()

    @cached_property
    def _address(self) -> dict[str, Any]:
        parts = urlsplit(self.url)
        is_secure = parts.scheme == "https"
        tls = {"ssl": ssl.create_default_context()} if is_secure else {}
        return {"host": parts.hostname, "port": parts.port or (443 if is_secure else 80), **tls}

    async def _connect(self) -> "_Connection":
        return (await self._loop.create_connection(_Connection, **self._address))[1]


class _Connection(asyncio.Protocol):
    transport: Any
    response: asyncio.Future[Response] | None = None

    def __init__(self) -> None:
        self.free_since = 0.0  # 0 while it cannot take another request
        self._parser = HttpResponseParser(self)
        self._head, self._has_head, self._size = b"", False, 0
        self._body: list[bytes] = []

    def is_usable(self) -> bool:
        """Asking takes it."""
        is_usable, self.free_since = monotonic() - self.free_since < _IDLE_SECONDS, 0
        return is_usable

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        if not self._has_head:
            self._head += data
        self._size += len(data)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._fail(f"the answer is not HTTP: {data[:60]!r}")
        if self._size > _MOST_BYTES:
            self._fail(f"the answer is larger than the limit of {_MOST_BYTES:,} bytes")

    def on_headers_complete(self) -> None:
        self._has_head = True

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        status, response = self._parser.get_status_code(), self.response
        if status < 200:  # the real answer follows
            self._head, self._has_head = self._head.partition(b"\r\n\r\n")[2], False
            return
        is_awaited = response is not None and not response.done()
        self.free_since = monotonic() if is_awaited and self._parser.should_keep_alive() else 0
        if response and is_awaited:
            response.set_result(Response(status, self._head, b"".join(self._body)))
        self._head, self._has_head, self._size, self._body = b"", False, 0, []

    def connection_lost(self, error: Exception | None) -> None:
        if self._has_head and not error and not _HAS_A_LENGTH.search(self._head.partition(b"\r\n\r\n")[0]):
            self.on_message_complete()
        self._fail("the connection closed before the answer was whole")

    def _fail(self, why: str) -> None:
        self.free_since = 0
        self.transport.abort()
        if self.response and not self.response.done():
            self.response.set_exception(ConnectionError(why))
