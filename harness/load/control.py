"""The master's own work on the servers, on an event loop in a thread: set-up, watching, and removal."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

import uvloop

from harness.base.errors import Failure
from harness.catalog.plan import Run
from harness.load.master import Master
from harness.model import tables
from harness.model.layout import Layout
from harness.probes import memory
from harness.probes.sampler import PeekingNode, Sampler
from harness.results.facts import MemoryFacts, SampleFacts
from harness.servers import guest_redis, keyspace, postgres, slot_warden
from harness.servers.addresses import Addresses, redact
from harness.servers.redis_watch import RedisWatch
from harness.servers.talking import talking_to

Result = TypeVar("Result")


class Control:
    def __init__(self, master: Master, run: Run, layout: Layout) -> None:
        self._master, self._run, self._workload, self._layout = master, run, run.workload, layout
        self._name = f"{layout.name}_control"  # while these connections live, `stalebench clean` spares the run
        self._loop = uvloop.new_event_loop()
        self._alarm: Failure | None = None
        self._reported = ""
        self._thread = threading.Thread(target=self._keep_running, daemon=True)
        self._thread.start()
        self._addresses: Addresses | None = None
        self._database: Any = None
        self._redis: Any = None
        self._redis_watch: RedisWatch | None = None
        self._peeker: PeekingNode | None = None
        self._sampler: Sampler | None = None
        self._watchers: list[Future[Any]] = []
        self.memory_series: list[tuple[float, int]] = []
        self.evictions: list[tuple[int, bytes]] = []

    def create(self, addresses: Addresses) -> dict[str, str]:
        """Make the run's schema, and return the servers' versions."""
        self._addresses, self._keys = addresses, addresses.keys_of_run(self._layout.name)
        return self._do(self._create(addresses), None, "filling the database")

    def limit_memory(self) -> None:
        if self._workload.maxmemory:
            self._do(self._limit_memory(self._workload.maxmemory), 30, "setting maxmemory")

    def start_watching(self, window_ns: int) -> None:
        assert self._sampler
        end_ns = window_ns + int(self._workload.duration.total_seconds() * 1e9)
        series = memory.follow(self._redis, self._keys, window_ns, end_ns, self.memory_series)
        self._wal = self._start(memory.retained_wal(self._database, self._layout.name, window_ns, end_ns))
        self._watchers = [self._wal, self._start(self._sampler.run(window_ns, end_ns)), self._start(series)]

    def check(self) -> None:
        if self._alarm:
            self._reported = str(self._alarm)
            raise self._alarm
        for watcher in self._watchers:
            if watcher.done():
                with talking_to("a server stopped answering the verifier"):
                    watcher.result()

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

    def close(self) -> list[str]:
        """Remove all that the run made, and return what went wrong with that, or with a user's Redis meanwhile."""
        with contextlib.suppress(Exception):
            self._start(self._disconnect()).result(2)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(1)
        if not self._thread.is_alive():
            self._loop.close()
        # On a new loop and new connections: a strategy's peek may have blocked the old ones.
        return asyncio.run(self._remove(self._addresses)) if self._addresses else []

    def _keep_running(self) -> None:
        while True:
            try:
                return self._loop.run_forever()
            except (SystemExit, KeyboardInterrupt) as error:  # asyncio lets these two out of a strategy's task
                self._alarm = Failure(f"{self._run.spec.name} raised {error!r} in the sampler's object")

    def _start(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _do(self, work: Coroutine[Any, Any, Result], seconds: float | None, what: str) -> Result:
        future = self._start(work)
        self._master.wait(future.done, seconds, what)
        with talking_to(what):
            return future.result()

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
            self._peeker = PeekingNode(self._run.spec, self._workload, self._layout, addresses)
        except Failure:
            raise
        except BaseException as error:  # no signal reaches this thread, so even SystemExit is the strategy's
            raise Failure(f"{self._run.spec.name} could not be created: {type(error).__name__}: {error}") from None
        if addresses.borrowed and self._peeker.strategy.feed():
            await slot_warden.post(addresses.postgres, self._layout.name)
        await self._peeker.connect()
        self._sampler = Sampler(self._peeker, self._workload)
        redis = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info['redis_version']}"
        return {"postgres": f"PostgreSQL {self._database.get_settings().server_version}", "redis": redis}

    async def _watch_redis(self, watch: RedisWatch) -> None:
        try:
            await watch.keep_looking(self._redis)
        except Failure as failure:
            self._alarm = failure

    async def _limit_memory(self, headroom: int) -> None:
        listener = self._redis.pubsub(ignore_subscribe_messages=True)
        await listener.subscribe("__keyevent@0__:evicted")

        async def note_evictions() -> None:
            async with listener:
                while True:
                    if message := await listener.get_message(timeout=1):
                        self.evictions.append((time.monotonic_ns(), message["data"]))

        self._listening = asyncio.create_task(note_evictions())
        await self._redis.config_set("notify-keyspace-events", "Ee")
        await self._redis.config_set("maxmemory-policy", self._workload.eviction)
        await self._redis.config_set("maxmemory", await memory.settled_usage(self._redis) + headroom)

    async def _measure_memory(self) -> MemoryFacts:
        assert self._peeker
        wal = await asyncio.wrap_future(self._wal)  # first, as it uses the same connection
        in_redis, rows = await asyncio.gather(
            memory.in_redis(self._redis, self._keys, self._peeker),
            asyncio.wait_for(memory.table_rows(self._database, self._layout.name), 15),
        )
        if self._workload.maxmemory:
            await self._redis.config_set("maxmemory", 0)
        evictions = len(self.evictions) if self._workload.maxmemory else None
        return MemoryFacts(**in_redis.model_dump(), table_rows=rows, retained_wal_bytes=wal, evictions=evictions)

    async def _disconnect(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        if self._database:
            self._database.terminate()
            await self._redis.aclose()
        if self._peeker:
            await self._peeker.connections.close()

    async def _remove(self, addresses: Addresses) -> list[str]:
        problems = []

        async def from_postgres() -> None:
            patience = 30 if addresses.borrowed and self._database else 0  # a restart ends the slot warden too
            connection = await postgres.connect_when_back(addresses.postgres, "pg_catalog", self._name, patience)
            await postgres.remove_run(connection, self._layout.name)
            await connection.close()

        async def from_redis() -> None:
            async with keyspace.client(addresses.redis, self._name) as redis:
                if addresses.private:
                    if self._workload.maxmemory:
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
