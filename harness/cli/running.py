"""`stalebench run`, `worker` and `clean`."""

import asyncio
import sys
import time
from pathlib import Path

import typer

from harness.base import interrupts
from harness.base.errors import BadInput, Exit, Failure
from harness.catalog.plan import Plan
from harness.catalog.services import Service
from harness.cli import bench
from harness.results import folder as folders
from harness.servers.addresses import Addresses
from harness.servers.embedded import ServerChoice
from harness.servers.processes import ANOTHER_RUN, Supervisor, module_command


def run(plan: Plan, out: Path | None, choice: ServerChoice, listen: bench.Listen, confirmed: bool) -> Exit:
    bench.refuse_impossible(plan.runs, choice, listen)
    for service in {each.spec.name: each.spec for each in plan.runs if isinstance(each.spec, Service)}.values():
        if service.is_running:
            _announce_overwriting(service, confirmed)
    names = {each.spec.name for each in plan.runs}
    folder = folders.claim(out, names.pop() if len(names) == 1 else "comparison")
    for name, missing in plan.skipped.items():
        print(f"Skipped {name}: it {missing}")
    try:
        outcome = bench.carry_out([(each, folder) for each in plan.runs], choice, listen)
    finally:
        folders.release_if_unused(folder)

    from harness.cli.offline import present

    code = present(outcome.summaries[folder], folder)
    return outcome.code(code)


def _announce_overwriting(service: Service, confirmed: bool) -> None:
    keys, hosts = service.file.keys, ", ".join(service.hosts_elsewhere)
    listed = ", ".join(map(str, keys)) if len(keys) < 4 else f"{keys[0]}, {keys[1]} ... {keys[-1]}"
    print(
        f"This overwrites {len(keys):,} rows of {service.name} (keys {listed}) through {', '.join(service.urls)}, "
        "and puts their old values back at the end.",
        flush=True,
    )
    if hosts and not confirmed:
        if not sys.stdin.isatty():
            raise BadInput(f"{hosts} is not this machine; add --yes to overwrite rows there")
        if not typer.confirm(f"{hosts} is not this machine. Go on?"):
            raise BadInput("nothing was sent")


def work_for(master: str, port: int, postgres: str | None, redis: str | None) -> Exit:
    if not (postgres and redis):
        raise BadInput("a worker needs --postgres and --redis of its own, since no password travels from the master")
    environment = Addresses(postgres, redis).environment()
    interrupts.defer()
    print(f"Working for {master}:{port}", flush=True)
    with Supervisor() as supervisor:
        while True:
            child = supervisor.spawn(
                "the worker", module_command("harness.load.worker", master, str(port)), environment
            )
            while (code := child.poll()) is None:
                interrupts.check()
                time.sleep(0.05)
            if code == Exit.FINE:
                return Exit.FINE
            if code == Exit.INVALID:
                raise Failure(f"no master answers at {master}:{port}")
            if code != ANOTHER_RUN:
                child.check_alive()
            child.stop()


def clean(postgres: str | None, redis: str | None) -> None:
    from harness.servers import external

    if not (postgres or redis):
        raise BadInput("name the servers with --postgres and --redis; the embedded ones leave nothing behind")
    removed = asyncio.run(external.clean(ServerChoice(postgres, redis)))
    print("\n".join(f"Removed from {each}" for each in removed) or "Nothing to remove.")
