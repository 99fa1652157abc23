"""A node's own ports on loopback, so that every call has a known node."""

import asyncio
import secrets
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit, urlunsplit

from harness.proxy.link import Connect, Link, Tap
from harness.proxy.locked_link import LockedLink
from harness.proxy.postgres_link import PostgresLink, ReplicaLink
from harness.proxy.redis_link import RedisLink
from harness.servers import keyspace
from harness.servers.addresses import Addresses

_USED_UP = ("ssl_", "db", "username", "password")  # the options of a URL that say how to reach Redis


@dataclass(frozen=True, repr=False)
class Urls:
    """What a node is given in place of the servers' own."""

    redis: str
    postgres: str
    replica: str


@dataclass
class Ports:
    node: int
    tap: Tap
    links: weakref.WeakSet[Link] = field(default_factory=weakref.WeakSet)
    connections: dict[type[Link], int] = field(default_factory=dict)  # how many there have been of each kind
    _listeners: list[asyncio.Server] = field(default_factory=list)

    async def open(self, addresses: Addresses) -> Urls:
        redis = await self.listen(RedisLink, addresses.redis)
        primary = await self.listen(PostgresLink, addresses.postgres)
        return Urls(redis, primary, await self.listen(ReplicaLink, addresses.replica) if addresses.replica else primary)

    async def listen(self, kind: type[Link], url: str) -> str:
        """The same URL with the proxy's address. The server checks the password, as it would without a proxy."""
        if issubclass(kind, RedisLink):
            return await self._listen_for_redis(kind, url)
        parts = urlsplit(url)
        address = await self._serve(kind, kind, partial(_connect, host=parts.hostname, port=parts.port or 5432))
        user, at, _ = parts.netloc.rpartition("@")
        return parts._replace(netloc=f"{user}{at}{address}", query="").geturl()

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()
        for link in list(self.links):
            link.abort()

    async def _listen_for_redis(self, kind: type[Link], url: str) -> str:
        """The proxy speaks plain TCP to its clients, also if it reaches Redis by TLS or a Unix socket."""
        server: Any = keyspace.connection_pool(url, "").make_connection()  # redis-py reads the URL; this never connects
        if path := getattr(server, "path", None):
            connect = partial(_connect, path=path)
        else:
            tls = server.ssl_context.get() if hasattr(server, "ssl_context") else None
            connect = partial(_connect, host=server.host, port=server.port, ssl=tls)
        make: Callable[..., Link] = kind
        if not (password := server.password):
            password = secrets.token_hex(16)
            make = partial(LockedLink, password=password, has_user=bool(server.username))
        address = await self._serve(kind, make, connect)
        options = urlencode([each for each in parse_qsl(urlsplit(url).query) if not each[0].startswith(_USED_UP)])
        login = f"{quote(server.username or '', safe='')}:{quote(password, safe='')}"
        return urlunsplit(("redis", f"{login}@{address}", f"/{server.db}", options, ""))

    async def _serve(self, kind: type[Link], make: Callable[..., Link], connect: Connect) -> str:
        def accept() -> Link:
            self.connections[kind] = self.connections.get(kind, 0) + 1
            self.links.add(link := make(self.node, self.tap, connect))
            return link

        self._listeners.append(await asyncio.get_running_loop().create_server(accept, "127.0.0.1", 0, backlog=1024))
        return f"127.0.0.1:{self._listeners[-1].sockets[0].getsockname()[1]}"


async def _connect(protocol: asyncio.Protocol, **address: Any) -> Any:
    loop = asyncio.get_running_loop()
    connect: Any = loop.create_unix_connection if "path" in address else loop.create_connection
    return await connect(lambda: protocol, **address)
