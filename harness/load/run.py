"""One run from an empty schema to a stored history."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from harness import limits
from harness.errors import Failure, Interrupted
from harness.layout import Layout, new_run_name
from harness.load import same_servers
from harness.load.control import Control
from harness.load.master import Master, Offset
from harness.load.web import WebView
from harness.plan import Run
from harness.servers.addresses import Addresses, redact
from harness.servers.embedded import Servers
from harness.servers.processes import Process, Supervisor, module_command
from harness.store.spool import Spool
from harness.units import nanoseconds

_HEAD_START_NS = 50_000_000
_HEAD_START_NS_PER_USER = 30_000  # to wake and draw its first operation, which takes about a third of this


@dataclass
class Rig:
    """What the runs of one command share."""

    supervisor: Supervisor
    servers: Servers
    master: Master
    remote: bool
    web: WebView | None
    show: Callable[[str], None]
    while_workers_start: Callable[[], None]


class Execution:
    def __init__(self, rig: Rig, run: Run, folder: Path, facts: dict[str, Any]) -> None:
        self._rig, self._master, self._run, self._workload = rig, rig.master, run, run.workload
        self._layout = Layout(new_run_name(), run.workload)
        self._spool = Spool(folder, run.workload)
        self._processes: list[Process] = []
        self._offsets = [Offset()] * run.workload.workers
        self._start_ns = 0
        self._stage = "starting"
        self.interrupted = False
        self.facts = facts

    def execute(self, more_runs: bool) -> None:
        """Failures end up in `facts`: whatever was recorded is saved, as an invalid run."""
        self._master.on_wait, self._master.on_records = self._on_wait, self._on_records
        self._control = Control(self._master, self._run, self._layout)
        with contextlib.ExitStack() as cleanup:
            try:
                self._prepare(cleanup)
                self._apply_load()
                self.facts["complete"] = True
            except Failure as failure:
                self._salvage(failure)
            finally:
                self._clean_up(more_runs)
        shifts = [self._start_ns + offset.middle for offset in self._offsets]
        for worker, shift in zip(self.facts["workers"], shifts, strict=False):
            for firing in worker.get("firings", ()):
                firing["start_ns"] -= shift
                firing["end_ns"] -= shift
        doubts = sorted((offset.high - offset.low + 1) // 2 for offset in self._offsets)
        self.facts["clock_doubt_ns"] = sum(doubts[-2:]) if len(doubts) > 1 else 0
        self.facts["operations"] = self._spool.operations
        self._spool.finish(shifts, self._control.evictions, self._start_ns)

    def _prepare(self, cleanup: contextlib.ExitStack) -> None:
        rig, master, workload = self._rig, self._master, self._workload
        addresses = rig.servers.addresses
        if not workload.replica:
            self._start_workers(addresses)
        rig.servers.wait()
        rig.while_workers_start()
        self.facts["versions"] |= self._control.create(addresses)
        if workload.replica:
            self._start_workers(cleanup.enter_context(rig.servers.replica(workload.replica.delay)))
        self._stage = f"waiting for {workload.workers} workers on port {master.port}" if rig.remote else "starting"
        master.enlist(workload.workers, rig.remote)
        self._stage = "starting"
        if rig.remote:
            self._check_same_servers(addresses)
            self._offsets = master.offsets()
        job = {"name": self._layout.name, "workload": workload.model_dump(mode="json"), "spec": asdict(self._run.spec)}
        epochs = [time.time_ns() - time.monotonic_ns() - offset.middle for offset in self._offsets]
        master.call("take_job", each=[[job | {"index": index, "epoch_ns": ns}] for index, ns in enumerate(epochs)])
        master.call("set_up", each=[[]], seconds=60)
        master.call("start_nodes", seconds=60)
        master.spawn_users(workload.users)
        self._control.limit_memory()

    def _check_same_servers(self, addresses: Addresses) -> None:
        name = self._layout.name
        marks = [f"{self._layout.prefix}mark-for-worker-{index}" for index in range(self._workload.workers)]
        asyncio.run(same_servers.leave_marks(addresses, name, marks))
        self._master.call("take_mark", each=[[name, mark] for mark in marks], seconds=60)
        asyncio.run(same_servers.check_taken(addresses, name, marks))

    def _apply_load(self) -> None:
        master, workload, facts = self._master, self._workload, self.facts
        head_start_ns = _HEAD_START_NS * (10 if self._rig.remote else 1) + _HEAD_START_NS_PER_USER * workload.users
        self._start_ns = time.monotonic_ns() + head_start_ns
        self._stage = "running"
        self._control.start_watching(self._start_ns + nanoseconds(workload.warmup))
        length = head_start_ns / 1e9 + (workload.warmup + workload.duration).total_seconds()
        starts = [[self._start_ns + offset.middle] for offset in self._offsets]
        facts["workers"] = master.call("run_window", each=starts, seconds=length + 30)
        self._stage = "draining"
        facts["memory"] = self._control.measure_memory()
        for problems in master.call("finish_operations", seconds=2 * workload.timeout.total_seconds() + 30):
            if problems:
                raise Failure("; ".join(problems))
        for worker, rest in zip(facts["workers"], master.call("drain"), strict=True):
            worker |= rest
            for error in worker["errors"]:
                if limit := limits.named_in(error["message"]):
                    raise Failure(limit)
        master.check_users(workload.users)
        facts |= self._control.conclude()
        if self._rig.remote:
            self._offsets = [old.widened(new) for old, new in zip(self._offsets, master.offsets(), strict=True)]
        (facts["serial"],) = master.call("replay_serially", each=[[]], seconds=30)

    def _salvage(self, failure: Failure) -> None:
        self.interrupted = isinstance(failure, Interrupted)
        if not self.interrupted:
            try:
                time.sleep(0.1)
                self._check_processes()  # a death explains more than the errors that follow from it
            except Failure as death:
                failure = death
        self.facts["problems"].append(limits.named_in(str(failure)) or redact(str(failure)))
        self.facts["workers"] = []
        if self._start_ns:
            with contextlib.suppress(Failure):
                self._master.call("hand_in", seconds=1, heed=False)

    def _clean_up(self, more_runs: bool) -> None:
        try:
            self._rig.show("cleaning up")
            self._master.dismiss(more_runs and not self.interrupted)
            for process in self._processes:
                process.stop()
            if not self._rig.remote:
                self._master.forget_waiting()
        finally:  # whatever else fails, no replication slot may stay
            self.facts["problems"] += self._control.close()

    def _start_workers(self, addresses: Addresses) -> None:
        command = module_command("harness.load.worker", "127.0.0.1", str(self._master.port))
        for index in range(0 if self._rig.remote else self._workload.workers):
            self._processes.append(self._rig.supervisor.spawn(f"worker {index + 1}", command, addresses.environment()))

    def _check_processes(self) -> None:
        self._rig.servers.check_alive()
        for process in self._processes:
            process.check_alive()

    def _on_records(self, worker: int, batch: dict[str, bytes]) -> None:
        self._spool.add(worker, batch)
        if self._rig.web:
            self._rig.web.add_operations(batch["operations"])

    def _on_wait(self) -> None:
        self._check_processes()
        self._control.check()
        samples, behind = self._control.sampled_so_far()
        if self._rig.web:
            self._rig.web.show_samples(samples, behind)
        status = self._stage
        if status == "running":
            elapsed = (time.monotonic_ns() - self._start_ns) / 1e9 - self._workload.warmup.total_seconds()
            status = "warming up" if elapsed < 0 else f"{elapsed:.0f}/{self._workload.duration.total_seconds():.0f} s"
            status += f", {self._spool.operations:,} operations, {behind} of {samples:,} samples behind"
        self._rig.show(status)
