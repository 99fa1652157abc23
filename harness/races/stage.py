"""The real servers as one strategy's exploration uses them: one product, reset before each schedule."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import timedelta
from typing import Any

from harness.catalog.specs import Spec
from harness.feed import Event, Feed
from harness.model import tables
from harness.model.layout import FIRST_WRITE_ID, Layout, new_run_name
from harness.races.imports import Imports
from harness.seam.commands import CHANGE_NOTHING
from harness.seam.feeds import PostgresSource, event_for
from harness.seam.node import Connections, Injected, Node
from harness.seam.wire import Command
from harness.servers import postgres
from harness.servers.addresses import Addresses, redact
from harness.workload.schema import Workload

PATIENCE_SECONDS = 5
RAISED = "it raised"

# Puts off every real expiry, since keys expire only when the explorer says so, and returns all that Redis holds.
_FREEZE = """
local keys, contents = redis.call('KEYS', '*'), {}
table.sort(keys)
for place, key in ipairs(keys) do
    local expires = redis.call('PTTL', key) >= 0
    if expires then redis.call('PEXPIRE', key, 86400000) end
    contents[place] = {key, expires and 1 or 0, redis.call('DUMP', key)}
end
return contents
"""


class CannotExplore(Exception):
    """The search must stop here; the message says why."""


class HasMemory(Exception):
    """The search must start again, with nodes really shared."""


class _OnDemand(PostgresSource):
    """A feed that polls does so only when the explorer expects something, so it never really sleeps."""

    def __init__(self, url: str, schema: str) -> None:
        super().__init__(url, schema)
        self.polls = False
        self._idle, self._wanted = asyncio.Event(), asyncio.Event()

    async def pause(self, interval: timedelta) -> None:
        self.polls = True
        self._idle.set()
        await self._wanted.wait()
        self._wanted.clear()

    async def poll_once(self) -> None:
        if self.polls:
            await self._idle.wait()
            self._idle.clear()
            self._wanted.set()
            await self._idle.wait()


class Stage:
    def __init__(self, spec: Spec, workload: Workload, addresses: Addresses) -> None:
        assert addresses.private, "exploring empties the Redis database"
        self.spec, self.workload = spec, workload.model_copy(update={"keys": 1})
        self.layout = Layout(new_run_name(), self.workload)
        self.connections = Connections(addresses, self.layout.name, 4)
        self.imports = Imports(spec)
        self.feed: Feed | None = None
        self.polls = False
        self.shares_nodes = False  # it multiplies the states, and matters only if the strategy has a memory
        self.limits: set[str] = set()  # why the current scenario is not exhausted
        self.contents: tuple[tuple[bytes, int, bytes], ...] = ()  # key, whether it expires, value
        self.wrote_tables = self.wrote_product = False
        self._url = addresses.postgres
        self._source = _OnDemand(addresses.postgres, self.layout.name)
        self._events: asyncio.Queue[Event] = asyncio.Queue()

    @contextlib.asynccontextmanager
    async def set_up(self) -> AsyncIterator[None]:
        connection = await postgres.connect(self._url, self.layout.name)
        streaming = None
        try:
            await postgres.create_schema(connection, self.layout)
            await self.connections.open()
            self._freeze, _ = await self.connections.wire.send([("SCRIPT", "LOAD", _FREEZE), ("FLUSHDB",)])
            node = Node(self.spec, self.workload, self.layout, self.connections, "set-up")
            await node.strategy.setup()
            await self.send([("PING",)], look=True)
            self._first_contents = self.contents
            own = await postgres.strategy_tables(connection, self.layout.name)
            self._tables = [table for table in own if not await connection.fetchval(f"SELECT count(*) FROM {table}")]
            self.feed, self.polls = node.strategy.feed(), node.strategy.poll_interval is not None
            if self.feed:
                if not self.feed.explorable:
                    raise CannotExplore("its feed runs in a process that the seam cannot hold")
                self.feed.source, connected = self._source, asyncio.Event()
                await self.feed.install(connection)
                streaming = asyncio.create_task(self.feed.stream(self._receive, connected.set))
                await asyncio.wait_for(connected.wait(), 30)
                await asyncio.sleep(0.05)  # a polling feed shows itself by pausing
            yield
        finally:
            if streaming:
                streaming.cancel()
                await asyncio.wait([streaming])
            await self.connections.close()
            await postgres.remove_run(connection, self.layout.name)
            connection.terminate()

    def note_error(self, error: BaseException) -> None:
        if not isinstance(error, Injected | asyncio.CancelledError):
            self.limits.add(redact(f"{RAISED} {type(error).__name__}: {error}")[:200])

    async def reset(self) -> None:
        restores = [("RESTORE", key, 86400000 * expires, value) for key, expires, value in self._first_contents]
        emptied = self.connections.wire.send([("FLUSHDB",), *restores])
        if self.wrote_product:
            await self.connections.primary.run("fetch", tables.UNDO_ALL_WRITES)
        if self.wrote_tables and self._tables:
            await self.connections.primary.run("execute", ";".join(f"DELETE FROM {table}" for table in self._tables))
        await emptied
        self.contents, self.wrote_tables, self.wrote_product = self._first_contents, False, False

    async def send(self, commands: Sequence[Command], connection: Any = None, look: bool = False) -> list[Any]:
        wire = self.connections.wire
        if not look and all(command[0] in CHANGE_NOTHING for command in commands):
            return await wire.send(commands, connection)
        *replies, contents = await wire.send([*commands, ("EVALSHA", self._freeze, 0)], connection)
        self.contents = tuple(map(tuple, contents))
        return replies

    async def event_of(self, write_id: int) -> Event:
        """Wait until the real feed has reported this commit. The explorer decides when it is delivered."""
        assert self.feed
        await self._source.poll_once()
        event = await self._events.get()
        if event.write_id != write_id:
            raise CannotExplore("the feed reported a change that was not expected")
        self.feed.acknowledge([event])
        await self._source.poll_once()
        return event

    def _receive(self, *row_and_position: Any) -> None:
        event = event_for(self.layout, row_and_position[:-1], row_and_position[-1])
        if event.write_id != FIRST_WRITE_ID:  # those are resets
            self._events.put_nowait(event)
