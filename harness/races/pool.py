"""Shares the explorations out over processes."""

import os
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from harness.base import interrupts
from harness.catalog.specs import Spec
from harness.races.findings import Finding
from harness.races.scenarios import Scenario
from harness.servers.embedded import Servers
from harness.servers.processes import Process, Supervisor, module_command
from harness.workload.schema import Workload

MAX_PROCESSES = 8  # each may hold a replication slot, and PostgreSQL has ten
MAX_SECONDS = 180  # for one scenario; only code that blocks gets this far


def explore_all(
    supervisor: Supervisor,
    servers: Servers,
    work: Sequence[tuple[Spec, Workload, Scenario]],
    show: Callable[[str], None],
) -> list[Finding]:
    folder = supervisor.private / "races"
    folder.mkdir()
    # The largest scenarios first, so that the processes finish together.
    jobs = [folder / f"{9 - len(scenario.roles)}-{place:05}.job" for place, (_, _, scenario) in enumerate(work)]
    for job, content in zip(jobs, work, strict=True):
        job.write_bytes(pickle.dumps(content))

    def start(database: int) -> Process:
        command = module_command("harness.races.explorer", str(folder))
        addresses = replace(servers.addresses, redis=f"{servers.addresses.redis}/{database}")
        return supervisor.spawn("an explorer", command, addresses.environment())

    servers.wait()
    explorers = [start(place) for place in range(min(os.cpu_count() or 1, MAX_PROCESSES, len(work)))]
    while (done := len(list(folder.glob("*.done")))) < len(jobs):
        show(f"{done} of {len(jobs)} scenarios explored")
        time.sleep(0.05)
        interrupts.check()
        servers.check_alive()
        for place, explorer in enumerate(explorers):
            if explorer.poll():
                explorer.check_alive()
            if stalled := _stalled(folder, explorer):
                explorer.stop()
                spec, _, scenario = work[jobs.index(stalled.with_suffix(".job"))]
                limits = [f"it did not finish within the bound of {MAX_SECONDS} s"]
                stalled.with_suffix(".done").write_bytes(pickle.dumps(Finding(spec.name, scenario.name, limits=limits)))
                explorers[place] = start(place)
    return [pickle.loads(job.with_suffix(".done").read_bytes()) for job in jobs]


def _stalled(folder: Path, explorer: Process) -> Path | None:
    try:
        return next(
            (job for job in folder.glob(f"*.{explorer.pid}") if time.time() - job.stat().st_ctime > MAX_SECONDS), None
        )
    except FileNotFoundError:  # it finished just now
        return None
