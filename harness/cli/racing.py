"""`stalebench races`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.base import interrupts
from harness.base.errors import BadInput, Exit, suggest
from harness.base.units import parse_duration, plain_name
from harness.catalog import plan
from harness.catalog.services import Service
from harness.cli.offline import refuse_unwritable, write_text
from harness.promise import Promise
from harness.races.scenarios import SCENARIOS, Scenario
from harness.report.progress import Progress
from harness.servers.embedded import ServerChoice, Servers
from harness.servers.processes import Supervisor

_SECONDS_FOR_EACH_STRATEGY, _MOST_SECONDS = 60, 290


@dataclass(frozen=True)
class Request:
    strategies: Sequence[str]
    scenarios: Sequence[str]
    sets: Sequence[str]
    max_time: str | None


def races(request: Request, json_file: Path | None, mermaid_file: Path | None, bin_folders: Sequence[Path]) -> Exit:
    scenarios = _scenarios(request.scenarios)
    for setting in request.sets:
        if not setting.startswith(("strategies.", "ttl=", "timeout=")):
            raise BadInput(
                f"--set {setting}: races have no traffic, so only ttl, timeout and strategies' options apply"
            )
    refuse_unwritable(json_file, mermaid_file)
    planned = plan.make(request.strategies, ["quiet"], request.sets)
    seconds = _seconds(request.max_time, len(planned.runs))
    for name, missing in planned.skipped.items():
        print(f"Skipped {name}: it {missing}")
    for run in planned.runs:
        if isinstance(run.spec, Service) and run.spec.is_running:
            raise BadInput(
                f"{run.spec.name} is already running, and races must hold its calls to Redis and PostgreSQL; "
                "give it setup, start and truth in place of urls"
            )
    promises = {run.spec.name: run.promises for run in planned.runs}

    interrupts.defer()
    with Supervisor() as supervisor, Progress() as progress:
        progress.begin(0, "races")
        servers = Servers(supervisor, ServerChoice(bin_folders=bin_folders))
        from harness.races import diagrams, pool

        by_name, count = {}, len(planned.runs) * len(scenarios)
        for finding in pool.explore_all(supervisor, servers, planned.runs, scenarios, seconds, progress.show):
            by_name[finding.strategy, finding.scenario] = finding
            if finding.is_explored:
                progress.say(f"[{len(by_name)}/{count}] {diagrams.verdict_line(finding)}")
    findings = [by_name[run.spec.name, scenario.name] for run in planned.runs for scenario in scenarios]

    found = list(diagrams.distinct_races(findings))
    for finding, race in found:
        print("", diagrams.for_terminal(finding, race), sep="\n")
    print("", diagrams.matrix(findings), "", diagrams.LEGEND, *diagrams.limits(findings), sep="\n")
    unchecked = [
        f"NOT CHECKED: in {finding.scenario}, {finding.strategy} may or may not keep its promise: {promise}"
        for finding in findings
        if finding.limits and not finding.broken and (finding.is_explored or request.scenarios)
        for promise in _promises_of_freshness(promises[finding.strategy], SCENARIOS[finding.scenario])
    ]
    failed = [f"FAILED: in {each.scenario}, {each.strategy} breaks {what}" for each in findings for what in each.broken]
    for line in unchecked + failed:
        print(line)
    if json_file:
        write_text(json_file, json.dumps([diagrams.as_json(finding) for finding in findings], indent=1) + "\n")
    if mermaid_file:
        write_text(mermaid_file, "\n".join(diagrams.as_mermaid(*pair) for pair in found))
    if failed:
        return Exit.BROKEN
    return Exit.INVALID if unchecked or any(finding.raised for finding in findings) else Exit.FINE


def _scenarios(names: Sequence[str]) -> list[Scenario]:
    names = [plain_name(name) for name in names]
    for name in set(names) - SCENARIOS.keys():
        raise BadInput(f"unknown scenario {name}; {suggest(name, SCENARIOS)}")
    return [SCENARIOS[name] for name in dict.fromkeys(names or SCENARIOS)]


def _seconds(max_time: str | None, strategies: int) -> float:
    if max_time is None:
        return min(strategies * _SECONDS_FOR_EACH_STRATEGY, _MOST_SECONDS)
    try:
        seconds = parse_duration(max_time).total_seconds()
    except ValueError as error:
        raise BadInput(f"--max-time: {error}") from None
    if not seconds:
        raise BadInput("--max-time must be more than 0s")
    return seconds


def _promises_of_freshness(promises: Sequence[Promise], scenario: Scenario) -> list[Promise]:
    """Those that only an exhausted search of this scenario can uphold."""
    guarantees = {"never_stale", scenario.guarantee}
    return [each for each in promises if each.guarantee in guarantees and each.covers(scenario.conditions)]
