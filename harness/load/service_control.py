"""The master's own work for a service: preparing it, and giving its history versions and calls afterwards."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.catalog.plan import Run
from harness.catalog.services import Service
from harness.load.control import Control, accidents_in, versions_of
from harness.load.master import Master
from harness.load.messages import TakeServiceJob
from harness.model.layout import Layout
from harness.probes import memory
from harness.proxy.matching import match
from harness.results.facts import ErrorKind, MemoryFacts, Observed, ServiceFacts
from harness.results.records import REPLICA, Batch
from harness.results.spool import OPERATION_ROW, WIRE_ROW, Spool
from harness.servers.addresses import Addresses, redact
from harness.service import cache, settling
from harness.service.borrowed import Borrowed
from harness.service.deployment import Deployment
from harness.service.rows import Rows
from harness.workload.faults import Rollback
from harness.workload.schema import Workload

OUTPUT = "output"  # the folder of a service's logs, in its run's folder
_KEPT_BYTES = 2 * 10**6  # of each end of a log
_FASTEST_RATE = 50_000  # that a worker could reach
_MOST_UNCLEAR = 0.01  # loads for each read
_NO_MEMORY = {"overhead_bytes": 0, "entries_seen": 0, "table_rows": 0, "retained_wal_bytes": None}


class ServiceControl(Control):
    seconds_to_start_nodes = None  # each has a limit of its own

    def __init__(self, master: Master, run: Run, layout: Layout, service: Service, folder: Path, scratch: Path) -> None:
        super().__init__(master, run, layout)
        self._service, self._folder, self._logs = service, folder, scratch / layout.name
        self._deployment: Deployment | None = None

    @property
    def stage(self) -> str:  # type: ignore[override]
        return self._deployment.stage if self._deployment else "starting"

    def create(self, addresses: Addresses) -> dict[str, str]:
        self._deployment = Deployment(self._service, self.workload, addresses, self._layout.name, self._logs)
        self._database = self._deployment.database
        return self._do(self._create(self._deployment), None, f"setting {self._service.name} up")

    def job(self, index: int, epoch_ns: int) -> TakeServiceJob:
        return TakeServiceJob(self._layout.name, self.workload, self._service, index, self._prepared)

    def start_watching(self, window_ns: int, end_ns: int) -> None:
        self._watchers = [self._start(memory.follow(self._redis, "*", window_ns, end_ns, self.memory_series))]

    def measure_memory(self) -> MemoryFacts:
        return self._do(self._measure_memory(), 300, "measuring memory")

    def count_commits(self) -> int:
        self._ledger = self._do(self._database.ledger(), 300, "reading the ledger")
        return len(self._ledger)

    def complete(self, observed: Observed, spool: Spool, shifts: Sequence[int]) -> list[str]:
        rows, trial, table = self._prepared.rows, self._prepared.trial, self._prepared.table
        operations, wire = spool.gather("operations", OPERATION_ROW, shifts), spool.gather("wire", WIRE_ROW, shifts)
        settled = settling.by_the_ledger(operations, wire, self._ledger, rows)
        matched = match(operations, wire, self._layout, accidents_in(observed, self.workload, shifts[0]))
        spool.add(0, Batch(b"", matched.calls, b""))
        spool.hits_are_seen = trial.loads_are_seen and matched.unclear_loads <= _MOST_UNCLEAR * len(operations)
        uses_redis = trial.uses_redis or any(worker.used_cache for worker in observed.workers)
        observed.calls, observed.serial = spool.calls, trial.serial
        observed.service = _facts(rows, settled, spool, has_a_cache=uses_redis or not self._service.file.redis)
        if settled.lost_writes:
            observed.workers[0].errors.append(_lost_writes(settled.lost_writes))
        problems = {
            f"{table.name}.{table.column_name} was set to {settled.stray} beside the writes, or twice by one, so the "
            "order of its values is not known": settled.stray,
            "no load went to REPLICA_URL, so the replica's lag did not reach the service": (
                self.workload.replica and not (wire["source"] == REPLICA).any()
            ),
        }
        return [problem for problem, applies in problems.items() if applies]

    async def _create(self, deployment: Deployment) -> dict[str, str]:
        self._prepared = await deployment.prepare(_most_writes(self.workload))
        self.workload = self.workload.model_copy(update={"keys": len(self._prepared.rows.keys)})
        if Rollback.name in self.workload.conditions:
            await self._database.refuse_odd_values(self._prepared.rows)
        deployment.stage, self._redis = "starting its nodes", cache.client(self._database.addresses)
        return versions_of(self._database.connection, await self._redis.info())

    async def _measure_memory(self) -> MemoryFacts:
        keys = size = 0
        for number in await cache.databases_in_use(self._redis):
            async with cache.client(self._database.addresses, number) as redis:
                found = await memory.in_redis(redis, "*", None)
            keys, size = keys + found.keys, size + found.cache_bytes
            if number:
                self.memory_series.clear()  # it followed only the first database
        evictions = await self._lift_memory_limit()
        return MemoryFacts.model_validate(_NO_MEMORY | {"keys": keys, "cache_bytes": size, "evictions": evictions})

    async def _disconnect(self) -> None:
        await super()._disconnect()
        with contextlib.suppress(AttributeError):  # it may not have got that far
            self._database.connection.terminate()

    async def _remove(self) -> list[str]:
        if not self._deployment:
            return []
        try:
            await asyncio.wait_for(self._deployment.remove(), 60)
        except Exception as error:
            return [redact(f"its database or its keys could not be removed ({error!r})")]
        finally:
            for log in self._logs.glob("*.log"):
                _keep(log, self._folder / OUTPUT)
        return []


class BorrowingControl(Control):
    stage = "reading the old values, and trying a write"

    def __init__(
        self, master: Master, run: Run, layout: Layout, service: Service, folder: Path, show: Callable[[str], None]
    ) -> None:
        super().__init__(master, run, layout)
        self._service, self._show, self._borrowed = service, show, Borrowed(service, run.workload, folder)

    def create(self, addresses: Addresses) -> dict[str, str]:
        self._rows = self._do(self._borrowed.take(), None, self._service.name)
        self.stage = "starting"
        return {}

    def job(self, index: int, epoch_ns: int) -> TakeServiceJob:
        return TakeServiceJob(self._layout.name, self.workload, self._service, index, self._rows)

    def start_watching(self, window_ns: int, end_ns: int) -> None:
        self._borrowed.before_the_load()

    def measure_memory(self) -> MemoryFacts:
        return MemoryFacts.model_validate(_NO_MEMORY | {"keys": 0, "cache_bytes": 0, "evictions": None})

    def count_commits(self) -> int:
        return 0  # there is no ledger, and `complete` counts the writes that were answered

    def complete(self, observed: Observed, spool: Spool, shifts: Sequence[int]) -> list[str]:
        operations, spool.hits_are_seen = spool.gather("operations", OPERATION_ROW, shifts), False
        unanswered = {item for worker in observed.workers for item in worker.unanswered}
        settled = settling.by_their_order(operations)
        observed.commits, observed.service = settled.commits, _facts(self._rows, settled, spool, is_running=True)
        self._borrowed.after_the_load(unanswered)
        for error in (error for worker in observed.workers for error in worker.errors if error.during == "write"):
            error.timeout = False  # the history has those writes as unsettled, and they must not pass unnoticed
        return []

    async def _remove(self) -> list[str]:
        self._show("putting the old values back")
        return await self._borrowed.give_back()


def _most_writes(workload: Workload) -> int:
    mix, rate = workload.mix, _FASTEST_RATE * workload.workers if workload.rate == "max" else workload.rate
    share = (mix.write + mix.external_write) / (mix.read + mix.write + mix.external_write)
    return round(1.2 * share * rate * (workload.warmup + workload.duration).total_seconds()) + 100 * workload.workers


def _facts(
    rows: Rows, settled: settling.Settled, spool: Spool, has_a_cache: bool = True, is_running: bool = False
) -> ServiceFacts:
    first = int(rows.keys[0]) if rows.are_numbers else 0
    are_consecutive = all(key == str(first + place) for place, key in enumerate(rows.keys))
    return ServiceFacts(
        is_running=is_running,
        hits_are_seen=spool.hits_are_seen,
        has_a_cache=has_a_cache,
        answered_early=settled.answered_early,
        first_key=first,
        keys=[] if are_consecutive else rows.keys,
    )


def _lost_writes(count: int) -> ErrorKind:
    message = "LostWrite: it was answered with success, and its value never reached the column"
    return ErrorKind(during="write", message=message, traceback="", injected=False, timeout=False, count=count)


def _keep(log: Path, folder: Path) -> None:
    """Whole lines of its beginning and its end, without passwords."""
    with log.open("rb") as file:
        kept = file.read(_KEPT_BYTES) + file.readline(_KEPT_BYTES)
        if (skipped := log.stat().st_size - file.tell() - _KEPT_BYTES) > 0:
            file.seek(skipped, 1)
            kept += b"[%d bytes are left out]\n" % (skipped + len(file.readline(_KEPT_BYTES)))
        kept += file.read(_KEPT_BYTES)
    folder.mkdir(exist_ok=True)
    (folder / log.name).write_text(redact(kept.decode(errors="replace")), encoding="utf-8")
