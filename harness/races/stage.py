"""The real servers as one strategy's exploration uses them: a product or two, reset before each schedule."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Hashable
from dataclasses import replace
from typing import Any

import asyncpg

from harness.catalog.specs import Spec
from harness.feed import Feed
from harness.model import tables
from harness.model.layout import Layout, new_run_name
from harness.races.events import Events
from harness.races.habits import Blocked, CannotExplore
from harness.races.imports import Snapshot
from harness.races.real_redis import RealRedis
from harness.races.redis_answers import Answers
from harness.races.scenarios import Scenario
from harness.seam.node import Connections, Job, Node
from harness.seam.wire import Wire
from harness.servers import postgres
from harness.servers.addresses import Addresses
from harness.workload.schema import Workload

_SEQUENCES = "SELECT format('%I', sequencename), last_value FROM pg_sequences WHERE schemaname = current_schema()"
_WAITS_FOR_A_HELD_LOCK = """
    SELECT EXISTS (
        SELECT FROM pg_stat_activity waiter
        JOIN pg_stat_activity holder ON holder.pid = ANY(pg_blocking_pids(waiter.pid))
        WHERE waiter.application_name = current_setting('application_name') AND holder.state = 'idle in transaction'
    )"""


class _SetUpNode(Node):
    def __init__(self, stage: "Stage") -> None:
        self.statements: list[str] = []
        super().__init__(stage.spec, stage.workload, stage.layout, stage.connections, "set-up")

    def call_db(self, step: str, run: Job, *args: object) -> object:  # type: ignore[override]
        self.statements.append(step)
        return run(*args)


class Stage:
    def __init__(self, spec: Spec, workload: Workload, addresses: Addresses, scenario: Scenario) -> None:
        assert addresses.private, "exploring empties the Redis database"
        self.spec, self.workload = spec, workload.model_copy(update={"keys": len(scenario.products)})
        self.layout = Layout(new_run_name(), self.workload)
        # A replica's answers are the primary's earlier ones.
        replica = addresses.postgres if scenario.condition == "replica" else ""
        self.connections = Connections(replace(addresses, replica=replica), self.layout.name, 6)
        self.wire = self.connections.wire
        self._redis = RealRedis(self.wire, lambda: Wire(addresses.redis, self.layout.name))
        self.answers = Answers(self._redis)
        self.imported: dict[str, Snapshot] = {}  # by node, for as long as they remember nothing
        self.scripts: dict[str, str] = {}  # by digest
        self.prints: dict[Hashable, int] = {}  # a number for each fingerprint of a node, and by its past
        self.pasts: dict[Hashable, int] = {}  # a number for each past of a node, by the one before and what it saw
        self.in_vain: set[Hashable] = set()  # situations in which waiting on is known to change nothing
        self.updates: dict[Hashable, tuple[tuple[int, int], bytes]] = {}  # what the last of these commits returned
        self.first_values: dict[int, bytes] = {}
        self.feed: Feed | None = None
        self.events: Events | None = None
        self.polls = self.wrote_tables = self.wrote_product = False
        self.set_up_statements: list[str] = []
        self._addresses = addresses

    @contextlib.asynccontextmanager
    async def set_up(self) -> AsyncIterator[None]:
        connection = self._connection = await postgres.connect(self._addresses.postgres, self.layout.name)
        try:
            await postgres.create_schema(connection, self.layout)
            await self.connections.open()
            await self.wire.send([("FLUSHDB",)])
            node = _SetUpNode(self)
            with node.entered():
                await node.strategy.setup()
                self.feed, self.polls = node.strategy.feed(), node.strategy.poll_interval is not None
            self.set_up_statements = node.statements
            if self.feed and not self.feed.explorable:
                raise CannotExplore("its feed runs in a process that the seam cannot hold")
            if self.feed:
                self.events = Events(self.feed, self._addresses.postgres, self.layout)
                await self.events.start(connection)
            await self.answers.start()
            await self._remember_postgres(connection)
            yield
        finally:
            if self.events:
                await self.events.stop()
            await asyncio.gather(self.connections.close(), self._redis.close())
            await postgres.remove_run(connection, self.layout.name)
            connection.terminate()

    @contextlib.asynccontextmanager
    async def with_products(self, count: int) -> AsyncIterator[None]:
        """The search has only its scenario's rows, since a strategy that goes through all would take too many steps."""
        own = self.layout.products
        await self._connection.execute(tables.COPY_FIRST_PRODUCT, own, count)
        try:
            await self._remember_values(count)
            yield
        finally:
            await self._connection.execute(tables.REMOVE_COPIES, own)
            self.first_values = {item: self.first_values[item] for item in range(own)}

    async def unless_blocked(self, statement: Awaitable[Any]) -> Any:
        """Whoever holds a lock is held by the explorer, so a statement that waits for one would wait for ever."""
        task = asyncio.ensure_future(statement)
        while not (await asyncio.wait([task], timeout=0.005))[0]:
            if await self._connection.fetchval(_WAITS_FOR_A_HELD_LOCK):
                task.cancel()
                await asyncio.wait([task])
                raise Blocked("a statement waits for a lock in PostgreSQL that is never released")
        return task.result()

    def forget_prints(self) -> None:
        """For when the same past leaves a node in another state, as it does once answers arrive in steps."""
        self.prints.clear()
        self.in_vain.clear()

    async def reset(self) -> None:
        if self.wrote_product:
            await self.connections.primary.run("fetch", tables.UNDO_ALL_WRITES)
        if self.wrote_tables and self._restore_tables:
            await self.connections.primary.run("execute", self._restore_tables)
        self.wrote_tables = self.wrote_product = False

    async def _remember_values(self, products: int) -> None:
        for item in range(len(self.first_values), products):
            row = await self._connection.fetchrow(*tables.load(self.layout, item))
            self.first_values[item] = tables.loaded(self.layout, item, row)[1]

    async def _remember_postgres(self, connection: asyncpg.Connection) -> None:
        await self._remember_values(self.layout.products)
        statements = []
        for place, table in enumerate(await postgres.strategy_tables(connection, self.layout.name)):
            statements.append(f"DELETE FROM {table}")
            if await connection.fetchval(f"SELECT count(*) FROM {table}"):
                await connection.execute(f"CREATE TABLE first_rows_{place} AS SELECT * FROM {table}")
                statements.append(f"INSERT INTO {table} OVERRIDING SYSTEM VALUE SELECT * FROM first_rows_{place}")
        for name, last in [] if self.feed else await connection.fetch(_SEQUENCES):  # a feed keeps its place
            statements.append(f"SELECT setval('{name}', {last or 1}, {last is not None})")
        self._restore_tables = ";".join(statements)
