"""The master's own work for a strategy: the run's schema, the sampler, the memory figures, and removal."""

import asyncio
from collections.abc import Sequence
from typing import Any

from harness.base.errors import Failure
from harness.catalog.plan import Run
from harness.catalog.specs import Spec
from harness.load.control import Control, accidents_in, versions_of
from harness.load.master import Master
from harness.load.messages import TakeJob
from harness.model import tables
from harness.model.layout import Layout
from harness.probes import memory
from harness.probes.sampler import PeekingNode, Sampler
from harness.proxy import library
from harness.results.facts import MemoryFacts, Observed, SampleFacts
from harness.results.records import Batch
from harness.results.spool import CALL_ROW, OPERATION_ROW, WIRE_ROW, Spool
from harness.servers import guest_redis, keyspace, postgres, slot_warden
from harness.servers.addresses import Addresses, redact
from harness.servers.redis_watch import RedisWatch
from harness.workload.schema import Workload


class StrategyControl(Control):
    def __init__(self, master: Master, run: Run, layout: Layout, spec: Spec) -> None:
        super().__init__(master, run, layout)
        self._spec = spec
        self._addresses: Addresses | None = None
        self._database: Any = None
        self._redis_watch: RedisWatch | None = None
        self._peeker: PeekingNode | None = None
        self._sampler: Sampler | None = None

    def create(self, addresses: Addresses) -> dict[str, str]:
        self._addresses, self._keys = addresses, addresses.keys_of_run(self._layout.name)
        return self._do(self._create(addresses), None, "filling the database")

    def job(self, index: int, epoch_ns: int) -> TakeJob:
        return TakeJob(self._layout.name, self.workload, self._spec, index, epoch_ns)

    def start_watching(self, window_ns: int, end_ns: int) -> None:
        assert self._sampler
        series = memory.follow(self._redis, self._keys, window_ns, end_ns, self.memory_series)
        self._wal = self._start(memory.retained_wal(self._database, self._layout.name, window_ns, end_ns))
        self._watchers = [self._wal, self._start(self._sampler.run(window_ns, end_ns)), self._start(series)]

    def sampled_so_far(self) -> tuple[int, int]:
        return (self._sampler.samples, self._sampler.behind) if self._sampler else (0, 0)

    def measure_memory(self) -> MemoryFacts:
        return self._do(self._measure_memory(), 300, "measuring memory")

    def finish_sampling(self) -> SampleFacts:
        assert self._sampler
        self._master.wait(lambda: all(watcher.done() for watcher in self._watchers), 30, "the sampler")
        self.check()
        return self._sampler.result()

    def count_commits(self) -> int:
        return self._do(self._database.fetchval(tables.COUNT_COMMITS), 60, "counting the commits")

    def complete(self, observed: Observed, spool: Spool, shifts: Sequence[int]) -> list[str]:
        add_library_calls(observed, spool, shifts, self._layout, self.workload)
        return []

    async def _create(self, addresses: Addresses) -> dict[str, str]:
        self._database = await postgres.connect(addresses.postgres, self._layout.name, self._name)
        self._redis = keyspace.client(addresses.redis, self._name)
        info = await self._redis.info()
        if not addresses.private:
            guest_redis.check_settings(info)  # again, since they may have changed after the first run
            await guest_redis.mark(self._redis, self._layout.name)
            self._redis_watch = RedisWatch(self._layout.name, info)
            self._watching = asyncio.create_task(self._watch_redis(self._redis_watch))
        await postgres.create_schema(self._database, self._layout)
        try:
            self._peeker = PeekingNode(self._spec, self.workload, self._layout, addresses)
        except Failure:
            raise
        except BaseException as error:  # no signal reaches this thread, so even SystemExit is the strategy's
            raise Failure(f"{self._spec.name} could not be created: {type(error).__name__}: {error}") from None
        if addresses.borrowed and self._peeker.strategy.feed():
            await slot_warden.post(addresses.postgres, self._layout.name)
        await self._peeker.connect()
        self._sampler = Sampler(self._peeker, self.workload)
        return versions_of(self._database, info)

    async def _watch_redis(self, watch: RedisWatch) -> None:
        try:
            await watch.keep_looking(self._redis)
        except Failure as failure:
            self._alarm = failure

    async def _measure_memory(self) -> MemoryFacts:
        assert self._peeker
        wal = await asyncio.wrap_future(self._wal)  # first, as it uses the same connection
        in_redis, rows = await asyncio.gather(
            memory.in_redis(self._redis, self._keys, self._peeker),
            asyncio.wait_for(memory.table_rows(self._database, self._layout.name), 15),
        )
        evictions = await self._lift_memory_limit()
        return MemoryFacts(**in_redis.model_dump(), table_rows=rows, retained_wal_bytes=wal, evictions=evictions)

    async def _disconnect(self) -> None:
        await super()._disconnect()
        if self._database:
            self._database.terminate()
        if self._peeker:
            await self._peeker.connections.close()

    async def _remove(self) -> list[str]:
        if not (addresses := self._addresses):
            return []
        problems = []

        async def from_postgres() -> None:
            patience = 30 if addresses.borrowed and self._database else 0  # a restart ends the slot warden too
            connection = await postgres.connect_when_back(addresses.postgres, "pg_catalog", self._name, patience)
            await postgres.remove_run(connection, self._layout.name)
            await connection.close()

        async def from_redis() -> None:
            async with keyspace.client(addresses.redis, self._name) as redis:
                if addresses.private:
                    if self.workload.maxmemory:
                        await redis.config_set("maxmemory", 0)
                    await keyspace.remove(redis, self._keys)
                elif self._redis_watch:
                    problems.extend(await self._last_look(self._redis_watch, redis))
                    await guest_redis.remove_run(redis, self._layout.name)

        removals = [asyncio.wait_for(removal(), 60) for removal in (from_postgres, from_redis)]
        outcomes = await asyncio.gather(*removals, return_exceptions=True)
        return problems + [
            redact(f"{self._layout.name} could not be removed from {server} ({error!r}); see `stalebench clean`")
            for server, error in zip(("PostgreSQL", "Redis"), outcomes, strict=True)
            if error
        ]

    async def _last_look(self, watch: RedisWatch, redis: Any) -> list[str]:
        try:
            await watch.look(redis)
        except Failure as failure:
            return [] if str(failure) == self._reported else [redact(str(failure))]
        return []


def add_library_calls(
    observed: Observed, spool: Spool, shifts: Sequence[int], layout: Layout, workload: Workload
) -> None:
    if observed.used_proxy:
        operations, calls = spool.gather("operations", OPERATION_ROW, shifts), spool.gather("calls", CALL_ROW, shifts)
        wire = spool.gather("wire", WIRE_ROW, shifts)
        matched = library.match(operations, calls, wire, layout, accidents_in(observed, workload, shifts[0]))
        spool.add(0, Batch(b"", matched.tobytes(), b""))
        observed.calls = spool.calls
