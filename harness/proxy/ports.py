"""A node's own ports on loopback, so that every call has a known node."""

import asyncio
import weakref
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from harness.proxy.link import Link, Tap
from harness.proxy.postgres_link import PostgresLink, ReplicaLink
from harness.proxy.redis_link import RedisLink
from harness.servers.addresses import Addresses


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
        loop, parts = asyncio.get_running_loop(), urlsplit(url)

        async def connect(protocol: asyncio.Protocol) -> Any:
            return await loop.create_connection(lambda: protocol, parts.hostname or "", parts.port or 0)

        listener = await loop.create_server(partial(self._accept, kind, connect), "127.0.0.1", 0, backlog=1024)
        self._listeners.append(listener)
        user, at, _ = parts.netloc.rpartition("@")
        address = f"{user}{at}127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        return parts._replace(netloc=address, path=parts.path or "/0", query="").geturl()

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()
        for link in list(self.links):
            link.abort()

    def _accept(self, kind: type[Link], connect: Any) -> Link:
        self.connections[kind] = self.connections.get(kind, 0) + 1
        self.links.add(link := kind(self.node, self.tap, connect))
        return link
