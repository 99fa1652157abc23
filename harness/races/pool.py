"""Shares the explorations out over processes, within one bound on the time."""

import os
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness.base import interrupts
from harness.catalog.plan import Run
from harness.catalog.services import Service
from harness.catalog.specs import Spec
from harness.races.findings import OUT_OF_TIME, Finding
from harness.races.scenarios import Scenario
from harness.servers.embedded import Servers
from harness.servers.processes import Process, Supervisor, module_command
from harness.workload.schema import Workload

MAX_PROCESSES = 8  # each may hold a replication slot, and PostgreSQL has ten
_GRACE_SECONDS = 3  # past its share of the time; only code that blocks gets this far

Job = tuple[Spec, Workload, Scenario]


def explore_all(
    supervisor: Supervisor, servers: Servers, runs: Sequence[Run], scenarios: Sequence[Scenario], seconds: float,
    show: Callable[[str], None],
) -> Iterator[Finding]:  # fmt: skip
    """One finding for each run and scenario, as they come. Services go last, one at a time, with the time left."""
    work = [(run.spec, run.workload, each) for run in runs if isinstance(run.spec, Spec) for each in scenarios]
    services = [(run.spec, run.workload, scenarios) for run in runs if isinstance(run.spec, Service)]
    servers.wait()
    began = time.monotonic()
    if work:
        yield from _in_processes(supervisor, servers, work, seconds * (1 - len(services) / len(runs)), show)
    share = max(0, seconds - (time.monotonic() - began)) / max(1, len(services))
    for service, workload, wanted in services:
        from harness.races.services import hosting  # strategies need not wait for these imports

        yield from hosting.explore(service, workload, wanted, servers, supervisor.private, share, show)


def _in_processes(
    supervisor: Supervisor, servers: Servers, work: Sequence[Job], seconds: float, show: Callable[[str], None]
) -> Iterator[Finding]:
    folder = supervisor.private / "races"
    folder.mkdir()
    # The small scenarios go first, and leave their spare time to the large ones.
    waiting = {folder / f"{len(job[2].roles)}-{place:05}": job for place, job in enumerate(work)}
    for name, job in waiting.items():
        name.with_suffix(".job").write_bytes(pickle.dumps(job))
    count, deadline = min(os.cpu_count() or 1, MAX_PROCESSES, len(work)), time.time() + seconds

    def start() -> Process:
        command = module_command("harness.races.explorer", str(folder), str(deadline), str(count))
        return supervisor.spawn("an explorer", command, servers.with_another_redis().environment())

    explorers = [start() for _ in range(count)]
    while waiting and time.time() < deadline + _GRACE_SECONDS:
        show(f"{len(work) - len(waiting)} of {len(work)} scenarios explored")
        time.sleep(0.03)
        interrupts.check()
        servers.check_alive()
        for place, explorer in enumerate(explorers):
            if explorer.poll():
                explorer.check_alive()
            if overdue := _overdue(folder, explorer):
                explorer.stop()
                yield _out_of_time(waiting.pop(overdue.with_suffix("")))
                explorers[place] = start()
        for name in sorted(waiting):
            if name.with_suffix(".done").exists():
                del waiting[name]
                yield pickle.loads(name.with_suffix(".done").read_bytes())
    yield from map(_out_of_time, waiting.values())


def _out_of_time(job: Job) -> Finding:
    spec, _, scenario = job
    return Finding(spec.name, scenario.name, limits=[OUT_OF_TIME])


def _overdue(folder: Path, explorer: Process) -> Path | None:
    limit = time.time() - _GRACE_SECONDS
    try:
        return next((job for job in folder.glob(f"*.{explorer.pid}") if job.stat().st_mtime < limit), None)
    except FileNotFoundError:  # it finished just now
        return None
