"""`stalebench races`."""

import json
from collections.abc import Sequence
from pathlib import Path

from harness.base import interrupts
from harness.base.errors import BadInput, Exit, suggest
from harness.base.units import plain_name
from harness.catalog import plan
from harness.cli.offline import refuse_unwritable, write_text
from harness.races.scenarios import SCENARIOS
from harness.report.progress import Progress
from harness.servers.embedded import ServerChoice, Servers
from harness.servers.processes import Supervisor


def races(
    strategies: Sequence[str],
    scenario_names: Sequence[str],
    sets: Sequence[str],
    json_file: Path | None,
    mermaid_file: Path | None,
    bin_folders: Sequence[Path],
) -> Exit:
    scenario_names = [plain_name(name) for name in scenario_names]
    for name in set(scenario_names) - SCENARIOS.keys():
        raise BadInput(f"unknown scenario {name}; {suggest(name, SCENARIOS)}")
    for setting in sets:
        if not setting.startswith(("strategies.", "ttl=")):
            raise BadInput(f"--set {setting}: races have no traffic, so only ttl and strategies' options can be set")
    refuse_unwritable(json_file, mermaid_file)
    planned = plan.make(strategies, ["quiet"], sets)
    for name, missing in planned.skipped.items():
        print(f"Skipped {name}: it {missing}")
    scenarios = [SCENARIOS[name] for name in dict.fromkeys(scenario_names or SCENARIOS)]
    work = [(run.spec, run.workload, scenario) for run in planned.runs for scenario in scenarios]

    interrupts.defer()
    with Supervisor() as supervisor, Progress() as progress:
        progress.begin(0, "races")
        servers = Servers(supervisor, ServerChoice(bin_folders=bin_folders))
        from harness.races import diagrams, pool

        findings = pool.explore_all(supervisor, servers, work, progress.show)

    found = list(diagrams.distinct_races(findings))
    for finding, race in found:
        print(diagrams.for_terminal(finding, race), end="\n\n")
    print(diagrams.matrix(findings), diagrams.LEGEND, sep="\n\n")
    for line in dict.fromkeys(f"Not exhausted: {each.strategy}: {why}" for each in findings for why in each.limits):
        print(line)
    for finding in findings:
        for what in finding.broken:
            print(f"FAILED: in {finding.scenario}, {finding.strategy} breaks {what}")
    if json_file:
        write_text(json_file, json.dumps([diagrams.as_json(finding) for finding in findings], indent=1) + "\n")
    if mermaid_file:
        write_text(mermaid_file, "\n".join(diagrams.as_mermaid(*pair) for pair in found))
    if any(finding.broken for finding in findings):
        return Exit.BROKEN
    return Exit.INVALID if any(finding.raised for finding in findings) else Exit.FINE
