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
from harness.races.findings import OUT_OF_TIME, OWN_CONNECTION, PLAIN_HOOKS, Finding
from harness.races.scenarios import SCENARIOS, Scenario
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
    by_name = {run.spec.name: run for run in runs}
    on_the_wire = {run.spec.name: list(scenarios) for run in runs if isinstance(run.spec, Service)}
    servers.wait()
    deadline, share = time.monotonic() + seconds, seconds * (1 - len(on_the_wire) / len(runs))
    for finding in _in_processes(supervisor, servers, work, share, show):
        if {OWN_CONNECTION, PLAIN_HOOKS}.intersection(finding.limits) and _can_be_hosted(by_name[finding.strategy]):
            on_the_wire.setdefault(finding.strategy, []).append(SCENARIOS[finding.scenario])
        else:
            yield finding
    share = max(0, deadline - time.monotonic()) / max(1, len(on_the_wire))
    for name, wanted in on_the_wire.items():
        from harness.races.services import hosting  # other strategies need not wait for its imports

        run = by_name[name]
        yield from hosting.explore(run.spec, run.workload, wanted, servers, supervisor.private, share, show)


def _can_be_hosted(run: Run) -> bool:
    """A feed's consumer and `poll` belong to no request."""
    return isinstance(run.spec, Spec) and not run.feed and run.spec.describe(run.workload).poll_interval is None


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
