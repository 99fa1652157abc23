"""The interface of a change feed. The harness runs one consumer per run and reconnects it when it breaks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol

from harness.model import tables
from harness.model.layout import Group

if TYPE_CHECKING:
    import asyncpg

# A feed reports these columns of each updated row of this table. They are its first ones, and the last names the write.
TABLE, COLUMNS = tables.FEED_TABLE, tables.FEED_COLUMNS


@dataclass(slots=True)
class Event:
    """One committed write, as a feed reports it."""

    keys: Sequence[str]
    groups: Sequence[Group]
    write_id: int
    position: Any  # the feed's own bookmark


class Source(Protocol):
    """Where a feed connects. A feed outage ends the connections that are named `application`."""

    url: str
    options: dict[str, str]  # the same as `url`, under libpq's names
    schema: str  # also the name for a slot, a publication or a channel: the harness removes those
    application: str
    queries: int  # a feed that polls counts its statements here

    async def connect(self) -> asyncpg.Connection: ...
    async def pause(self, interval: timedelta) -> None: ...


# Called for each change with the value of each of COLUMNS, and then the feed's own position.
Emit = Callable[..., None]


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
