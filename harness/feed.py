"""The interface of a change feed. The harness runs one consumer per run and reconnects it when it breaks."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from harness.strategy import Group

if TYPE_CHECKING:
    import asyncpg


@dataclass(slots=True)
class Event:
    """One committed write, as a feed reports it."""

    keys: Sequence[str]
    groups: Sequence[Group]
    write_id: int
    position: Any  # the feed's own bookmark


class Source:
    """Where a feed connects. A feed outage ends the connections that are named `application`."""

    def __init__(self, url: str, schema: str) -> None:
        from harness.servers import postgres_url

        self.schema = schema  # also the name for a slot, a publication or a channel: the harness removes those
        self.application = f"{schema}_feed"
        self.options = postgres_url.for_feed(url, self.application)  # the same as `url`, under libpq's names
        self.url = postgres_url.as_url(self.options)
        self._given_url = url
        self.queries = 0  # a feed that polls counts its statements here

    async def connect(self) -> asyncpg.Connection:
        from harness.servers.postgres import connect

        return await connect(self._given_url, self.schema, self.application)

    async def pause(self, interval: timedelta) -> None:
        await asyncio.sleep(interval.total_seconds())


# Called for each change with the product id, its version, its category's version, the write id and a position.
Emit = Callable[[int, int, int, int, Any], None]


class Feed(ABC):
    logical = False  # needs wal_level=logical and the REPLICATION privilege
    connections = 1  # the most that it has open to PostgreSQL at a time
    sees_external_writes = True
    explorable = True  # delivers quickly enough for the race explorer to wait for each event
    quiet = timedelta(milliseconds=100)  # this long without an event means that none is under way

    source: Source

    def __init__(self, lag: timedelta) -> None:
        self.lag = lag

    async def install(self, connection: asyncpg.Connection) -> None:
        """Once per run, before load starts: triggers, publications, slots."""

    @abstractmethod
    async def stream(self, emit: Emit, connected: Callable[[], None]) -> None:
        """Connect, say so, and emit changes until the connection breaks or the task is cancelled."""

    def acknowledge(self, events: Sequence[Event]) -> None:
        """These events have been handled and need not come again."""
