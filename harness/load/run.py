"""One run from an empty schema to a stored history."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from harness.base import limits
from harness.base.errors import BadInput, Failure, Interrupted
from harness.base.units import nanoseconds
from harness.catalog.plan import Run
from harness.catalog.specs import Spec
from harness.load import same_servers
from harness.load.control import Control
from harness.load.master import Master, Offset
from harness.load.messages import (
    Drain,
    FinishOperations,
    HandIn,
    ReplaySerially,
    RunWindow,
    SetUp,
    StartNodes,
    TakeMark,
)
from harness.load.service_control import BorrowingControl, ServiceControl
from harness.load.strategy_control import StrategyControl
from harness.load.web import WebView
from harness.model.layout import Layout, new_run_name
from harness.results.facts import EndFacts, Facts, Observed, WindowFacts, WorkerFacts
from harness.results.records import Batch
from harness.results.spool import Spool
from harness.servers.addresses import Addresses, redact
from harness.servers.embedded import Servers
from harness.servers.processes import Process, Supervisor, module_command

_HEAD_START_NS = 50_000_000
_HEAD_START_NS_PER_USER = 30_000  # to wake and draw its first operation, which takes about a third of this


@dataclass
class Shared:
    """What the runs of one command share."""

    supervisor: Supervisor
    servers: Servers
    master: Master
    remote: bool
    web: WebView | None
    show: Callable[[str], None]
    while_workers_start: Callable[[], None]


class Execution:
    def __init__(self, shared: Shared, run: Run, folder: Path, facts: Facts) -> None:
        self._shared, self._master, self._run, self._workload = shared, shared.master, run, run.workload
        self._layout = Layout(new_run_name(), run.workload)
        self._spool = Spool(folder, run.workload)
        self._processes: list[Process] = []
        self._offsets = [Offset()] * run.workload.workers
        self._start_ns = 0
        self._stage = "starting"
        self.interrupted = self.was_refused = False
        self._folder = folder
        self._facts = facts

    def execute(self, more_runs: bool) -> None:
        """It fills in the facts. After a failure, whatever was recorded is saved, as an invalid run."""
        self._master.on_wait, self._master.on_records = self._on_wait, self._on_records
        self._control = self._new_control()
        with contextlib.ExitStack() as cleanup:
            try:
                self._prepare(cleanup)
                observed = self._apply_load()
                self._shared.show("matching calls to operations")
                self._facts.problems += self._control.complete(observed, self._spool, self._starts())
                self._facts.observed = observed
            except Failure as failure:
                self._salvage(failure)
            finally:
                self._clean_up(more_runs)
        self._spool.finish(self._starts(), self._control.evictions, self._start_ns)

    def _new_control(self) -> Control:
        spec, common = self._run.spec, (self._master, self._run, self._layout)
        if isinstance(spec, Spec):
            return StrategyControl(*common, spec)
        if spec.is_running:
            return BorrowingControl(*common, spec, self._folder, self._shared.show)
        return ServiceControl(*common, spec, self._folder, self._shared.supervisor.private)

    def _starts(self) -> list[int]:
        """The start of the run on each worker's clock."""
        return [self._start_ns + offset.middle for offset in self._offsets]

    def _prepare(self, cleanup: contextlib.ExitStack) -> None:
        shared, master, workload = self._shared, self._master, self._workload
        addresses = shared.servers.addresses
        if not workload.replica:
            self._start_workers(addresses)
        shared.servers.wait()
        shared.while_workers_start()
        self._facts.versions |= self._control.create(addresses)
        self._facts.config = self._control.workload
        if workload.replica:
            self._start_workers(cleanup.enter_context(shared.servers.replica(workload.replica.delay)))
        self._stage = f"waiting for {workload.workers} workers on port {master.port}" if shared.remote else "starting"
        master.enlist(workload.workers, shared.remote)
        self._stage = "starting"
        if shared.remote:
            self._check_same_servers(addresses)
            self._offsets = master.offsets()
        epochs = [time.time_ns() - time.monotonic_ns() - offset.middle for offset in self._offsets]
        master.ask_each([self._control.job(*each) for each in enumerate(epochs)])
        master.ask_each([SetUp()], seconds=60)
        master.ask_all(StartNodes(), self._control.seconds_to_start_nodes)
        master.spawn_users(workload.users)
        self._control.limit_memory()

    def _check_same_servers(self, addresses: Addresses) -> None:
        name = self._layout.name
        marks = [f"{self._layout.prefix}mark-for-worker-{index}" for index in range(self._workload.workers)]
        asyncio.run(same_servers.leave_marks(addresses, name, marks))
        self._master.ask_each([TakeMark(name, mark) for mark in marks], seconds=60)
        asyncio.run(same_servers.check_taken(addresses, name, marks))

    def _apply_load(self) -> Observed:
        master, workload = self._master, self._workload
        head_start_ns = _HEAD_START_NS * (10 if self._shared.remote else 1) + _HEAD_START_NS_PER_USER * workload.users
        self._start_ns = time.monotonic_ns() + head_start_ns
        self._stage = "running"
        measured_ns = self._start_ns + nanoseconds(workload.warmup)
        self._control.start_watching(measured_ns, measured_ns + nanoseconds(workload.duration))
        length = head_start_ns / 1e9 + (workload.warmup + workload.duration).total_seconds()
        windows = master.ask_each([RunWindow(start_ns) for start_ns in self._starts()], seconds=length + 30)
        self._stage = "draining"
        memory = self._control.measure_memory()
        for problems in master.ask_all(FinishOperations(), seconds=2 * workload.timeout.total_seconds() + 30):
            if problems:
                raise Failure("; ".join(problems))
        ends = master.ask_all(Drain())
        for error in (error for end in ends for error in end.errors):
            if limit := limits.named_in(error.message):
                raise Failure(limit)
        master.check_users(workload.users)
        sampled, commits = self._control.finish_sampling(), self._control.count_commits()
        if self._shared.remote:
            self._offsets = [old.widened(new) for old, new in zip(self._offsets, master.offsets(), strict=True)]
        (serial,) = master.ask_each([ReplaySerially()], seconds=30)
        doubts = sorted((offset.high - offset.low + 1) // 2 for offset in self._offsets)
        return Observed(
            workers=list(map(_worker_facts, windows, ends, self._starts())),
            memory=memory,
            sampled=sampled,
            commits=commits,
            memory_series=self._control.memory_series,
            serial=serial,
            clock_doubt_ns=sum(doubts[-2:]) if len(doubts) > 1 else 0,
            operations=self._spool.operations,
            calls=self._spool.calls,
        )

    def _salvage(self, failure: Failure) -> None:
        self.interrupted, self.was_refused = isinstance(failure, Interrupted), isinstance(failure, BadInput)
        if not (self.interrupted or self.was_refused):
            try:
                time.sleep(0.1)
                self._check_processes()  # a death explains more than the errors that follow from it
            except Failure as death:
                failure = death
        problem = redact(str(failure)).removeprefix(f"{self._run.spec.name}: ")
        self._facts.problems.append(limits.named_in(problem) or problem)
        if self._start_ns:
            with contextlib.suppress(Failure):
                self._master.ask_all(HandIn(), seconds=1, watch_for_failure=False)

    def _clean_up(self, more_runs: bool) -> None:
        try:
            self._shared.show("cleaning up")
            self._master.dismiss(more_runs and not self.interrupted)
            for process in self._processes:
                process.stop()
            if not self._shared.remote:
                self._master.forget_waiting()
        finally:  # whatever else fails, no replication slot may stay
            self._facts.problems += self._control.close()

    def _start_workers(self, addresses: Addresses) -> None:
        command = module_command("harness.load.worker", "127.0.0.1", str(self._master.port))
        for index in range(0 if self._shared.remote else self._workload.workers):
            self._processes.append(
                self._shared.supervisor.spawn(f"worker {index + 1}", command, addresses.environment())
            )

    def _check_processes(self) -> None:
        self._shared.servers.check_alive()
        for process in self._processes:
            process.check_alive()

    def _on_records(self, worker: int, batch: Batch) -> None:
        self._spool.add(worker, batch)
        if self._shared.web:
            self._shared.web.add_operations(batch.operations)

    def _on_wait(self) -> None:
        self._check_processes()
        self._control.check()
        samples, behind = self._control.sampled_so_far()
        if self._shared.web:
            self._shared.web.show_samples(samples, behind)
        status = self._control.stage if self._stage == "starting" else self._stage
        if status == "running":
            elapsed = (time.monotonic_ns() - self._start_ns) / 1e9 - self._workload.warmup.total_seconds()
            status = "warming up" if elapsed < 0 else f"{elapsed:.0f}/{self._workload.duration.total_seconds():.0f} s"
            status += f", {self._spool.operations:,} operations"
            status += f", {behind} of {samples:,} samples behind" if samples else ""
        self._shared.show(status)


def _worker_facts(window: WindowFacts, end: EndFacts, start_ns: int) -> WorkerFacts:
    """With its times counted from the start of the run."""
    firings = [replace(each, start_ns=each.start_ns - start_ns, end_ns=each.end_ns - start_ns) for each in end.firings]
    return WorkerFacts(**dict(window) | dict(end) | {"firings": firings})
