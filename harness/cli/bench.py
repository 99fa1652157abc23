"""Carries out a list of runs on one set of servers, and saves each as it finishes."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from harness.base import interrupts
from harness.base.errors import BadInput, Exit, Failure, Interrupted
from harness.catalog.environment import keeping_apart
from harness.catalog.plan import Run
from harness.catalog.services import Service
from harness.report.progress import Progress
from harness.results import code, machine
from harness.results import folder as folders
from harness.results.facts import FORMAT, Facts
from harness.results.summary import Summary
from harness.servers.embedded import ServerChoice, Servers
from harness.servers.processes import Supervisor

if TYPE_CHECKING:
    from harness.load.run import Shared


@dataclass(frozen=True)
class Listen:
    """Where Locust's master waits for workers, and serves its web UI."""

    remote: bool = False
    host: str = "127.0.0.1"
    port: int = 0
    web_port: int | None = None


@dataclass
class Outcome:
    summaries: dict[Path, list[Summary]] = field(default_factory=dict)  # by result folder
    interrupted: bool = False
    was_refused: bool = False  # some service's file or commands have a mistake

    def code(self, of_the_runs: Exit) -> Exit:
        return Exit.INTERRUPTED if self.interrupted else Exit.BAD_INPUT if self.was_refused else of_the_runs


def refuse_impossible(runs: Sequence[Run], choice: ServerChoice, listen: Listen) -> None:
    if listen.remote and not (choice.postgres and choice.redis):
        raise BadInput("--expect-workers needs --postgres and --redis, at addresses that the workers can reach")
    for run in runs:
        if isinstance(run.spec, Service) and listen.remote:
            raise BadInput(f"{run.spec.name}: a service is driven from this machine; leave out --expect-workers")
        if isinstance(run.spec, Service) and not run.spec.is_running and (choice.postgres or choice.redis):
            raise BadInput(
                f"{run.spec.name}: a service gets private servers, since nothing keeps it away from other data; "
                "leave out --postgres and --redis, and their environment variables"
            )
        if choice.redis and run.workload.maxmemory:
            raise BadInput(f"{run.workload_name}: maxmemory would reconfigure your Redis; run it without --redis")
        if choice.postgres and run.workload.replica:
            raise BadInput(f"{run.workload_name}: replica would copy your PostgreSQL; run it without --postgres")


def carry_out(work: Sequence[tuple[Run, Path]], choice: ServerChoice, listen: Listen) -> Outcome:
    """Each run is saved in a new folder under its path."""
    interrupts.defer()
    outcome, runs = Outcome(), [run for run, _ in work]
    planned = _plan_folders(work)
    with Supervisor() as supervisor:
        servers = Servers(supervisor, choice)
        # These take a while to import, and the servers are starting meanwhile.
        from harness.load.master import Master
        from harness.load.run import Shared
        from harness.load.web import WebView
        from harness.servers.external import check_fitness

        asyncio.run(check_fitness(choice, runs))
        master = Master(listen.host, listen.port)
        web = None if listen.web_port is None else WebView(master.environment, listen.web_port)
        with Progress([(run.workload.warmup + run.workload.duration).total_seconds() for run in runs]) as progress:
            if web:
                progress.say(f"Locust's web UI: http://127.0.0.1:{web.port}")
            shared = Shared(supervisor, servers, master, listen.remote, web, progress.show, _import_analysis)
            for place, (run, parent) in enumerate(work):
                progress.begin(place, run.title)
                summary, was_refused = _one_run(shared, run, planned[place], more_runs=place + 1 < len(work))
                outcome.was_refused |= was_refused
                outcome.summaries.setdefault(parent, []).append(summary)
                try:
                    interrupts.check()
                    shared.servers.check_alive()
                except Interrupted:
                    outcome.interrupted = True
                    break
                except Failure:
                    if place + 1 < len(work):
                        shared.servers.stop()
                        shared.servers = Servers(supervisor, choice)
    return outcome


def _import_analysis() -> None:
    pass


def _plan_folders(work: Sequence[tuple[Run, Path]]) -> list[Path]:
    planned: dict[Path, None] = {}
    for run, parent in work:
        names = (f"{run.folder_name}.{number}" if number > 1 else run.folder_name for number in itertools.count(1))
        planned[next(parent / name for name in names if parent / name not in planned)] = None
    for parent in {folder.parent for folder in planned}:
        with _writing_in(parent):
            folders.write_plan(parent, [folder.name for folder in planned if folder.parent == parent])
    return list(planned)


@contextlib.contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    """Whatever has been written stays."""
    try:
        yield
    except OSError as error:
        raise Failure(f"cannot write the result in {folder}: {error.strerror or error}") from None


def _one_run(shared: Shared, run: Run, folder: Path, more_runs: bool) -> tuple[Summary, bool]:
    from harness.load.run import Execution

    facts = _identity(run)
    with _writing_in(folder), keeping_apart({}):  # the sampler imports the strategy into this process
        folder.mkdir()
        folders.write_config(folder, run.workload)
        folders.write_json(
            folder / folders.FACTS, facts.model_dump(mode="json")
        )  # so that a killed run is known as one
        execution = Execution(shared, run, folder, facts)
        execution.execute(more_runs)
        folders.write_config(folder, facts.config)  # a service's table decides how many keys there are
        folders.write_json(folder / folders.FACTS, facts.model_dump(mode="json"))
        shared.show("verifying")
        from harness.cli.verifying import verify

        summary = verify(folder)
        folders.write_json(folder / folders.SUMMARY, summary.model_dump(mode="json"))
    return summary, execution.was_refused


def _identity(run: Run) -> Facts:
    feed = run.feed
    return Facts(
        history_format=FORMAT,
        format=FORMAT,
        strategy=run.spec.name,
        code=code.fingerprint(run.spec.digests),
        code_files=run.spec.digests,
        workload=run.workload_name,
        sweep=run.sweep,
        repeat=run.repeat,
        command=run.command,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        machine=machine.describe(),
        versions=machine.versions(),
        promises=[(promise.guarantee, sorted(promise.despite)) for promise in run.promises],
        has_feed=feed is not None,
        feed_sees_external_writes=feed.sees_external_writes if feed else None,
        config=run.workload,
        problems=[],
        observed=None,
    )
