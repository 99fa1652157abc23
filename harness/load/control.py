"""The master's own work on the servers, on an event loop in a thread: set-up, watching, and removal."""

import asyncio
import contextlib
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import uvloop

from harness.base.errors import Failure
from harness.catalog.plan import Run
from harness.load.master import Master
from harness.load.messages import Request
from harness.model.layout import Layout
from harness.probes import memory
from harness.proxy.missing import Accidents
from harness.results.facts import MemoryFacts, Observed, SampleFacts
from harness.results.spool import Spool
from harness.servers.addresses import Addresses
from harness.servers.talking import talking_to
from harness.workload.faults import Damage
from harness.workload.schema import Workload

Result = TypeVar("Result")


class Control(ABC):
    stage = "starting"
    seconds_to_start_nodes: float | None = 60

    def __init__(self, master: Master, run: Run, layout: Layout) -> None:
        self._master, self._run, self.workload, self._layout = master, run, run.workload, layout
        self._name = f"{layout.name}_control"  # while these connections live, `stalebench clean` spares the run
        self._loop = uvloop.new_event_loop()
        self._alarm: Failure | None = None
        self._reported = ""
        self._thread = threading.Thread(target=self._keep_running, daemon=True)
        self._thread.start()
        self._redis: Any = None
        self._watchers: list[Future[Any]] = []
        self.memory_series: list[tuple[float, int]] = []
        self.evictions: list[tuple[int, bytes]] = []

    @abstractmethod
    def create(self, addresses: Addresses) -> dict[str, str]:
        """Make the run's data, and return the servers' versions. That may change `workload`."""

    @abstractmethod
    def job(self, index: int, epoch_ns: int) -> Request[None]: ...

    def start_watching(self, window_ns: int, end_ns: int) -> None:
        pass

    @abstractmethod
    def measure_memory(self) -> MemoryFacts: ...

    def sampled_so_far(self) -> tuple[int, int]:
        return 0, 0

    def finish_sampling(self) -> SampleFacts:
        return SampleFacts(samples=0, cached=0, behind=0, stuck=0, error=None)

    @abstractmethod
    def count_commits(self) -> int: ...

    def complete(self, observed: Observed, spool: Spool, shifts: Sequence[int]) -> list[str]:
        """Add what the workers could not know to a whole history, and return what is wrong with it."""
        return []

    def limit_memory(self) -> None:
        if self.workload.maxmemory:
            self._do(self._limit_memory(self.workload.maxmemory), 30, "setting maxmemory")

    def check(self) -> None:
        if self._alarm:
            self._reported = str(self._alarm)
            raise self._alarm
        for watcher in self._watchers:
            if watcher.done():
                with talking_to("a server stopped answering the verifier"):
                    watcher.result()

    def close(self) -> list[str]:
        """Remove all that the run made, and return what went wrong with that, or with a user's Redis meanwhile."""
        with contextlib.suppress(Exception):
            self._start(self._disconnect()).result(2)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(1)
        if not self._thread.is_alive():
            self._loop.close()
        # On a new loop and new connections: a strategy's peek may have blocked the old ones.
        return asyncio.run(self._remove())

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
        await self._redis.config_set("maxmemory-policy", self.workload.eviction)
        await self._redis.config_set("maxmemory", await memory.settled_usage(self._redis) + headroom)

    async def _lift_memory_limit(self) -> int | None:
        """Returns how many keys it has evicted."""
        if not self.workload.maxmemory:
            return None
        await self._redis.config_set("maxmemory", 0)
        return len(self.evictions)

    async def _disconnect(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        if self._redis:
            await self._redis.aclose()

    @abstractmethod
    async def _remove(self) -> list[str]: ...


def accidents_in(observed: Observed, workload: Workload, start_ns: int) -> Accidents:
    firings = [firing for worker in observed.workers for firing in worker.firings if firing.hit]
    breaking = [each for each in firings if workload.faults[each.fault].behaviour.damage is Damage.FAILED_COMMANDS]
    return Accidents(
        crashes=[(firing.node, firing.start_ns + start_ns) for firing in firings if firing.node is not None],
        outages=[(firing.start_ns + start_ns, firing.end_ns + start_ns) for firing in breaking],
    )


def versions_of(database: Any, redis_info: dict[str, Any]) -> dict[str, str]:
    name = "Valkey" if "valkey_version" in redis_info else "Redis"
    postgres = f"PostgreSQL {database.get_settings().server_version}"
    return {"postgres": postgres, "redis": f"{name} {redis_info[f'{name.lower()}_version']}"}
