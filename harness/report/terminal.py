"""Results on one screen."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from harness.records import CAUSES
from harness.report import compare, words
from harness.report.compare import Group, Table
from harness.report.finding import finding
from harness.report.words import milliseconds, number, percent, size
from harness.store.folder import Summary


def console() -> Console:
    """Users' names and messages are shown as they are, never as markup."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)


def show(runs: Sequence[Summary]) -> None:
    out = console()
    if len(runs) == 1:
        _show_run(out, runs[0])
    else:
        for table in compare.tables(runs):
            _show_table(out, table)
        out.print("* No other is shown to beat it on staleness, errors, latency, database load and memory together.")
        for warning in compare.warnings(runs):
            out.print(f"Warning: {warning}", style="yellow")
    _show_errors(out, runs)


def _show_setting(out: Console, title: str, run: Summary) -> None:
    out.print(title, style="bold")
    out.print(words.traffic(run["settings"]), style="dim")
    out.print(f"Injected: {'; '.join(run['injected']) or 'nothing'}", style="dim")


def _show_run(out: Console, run: Summary) -> None:
    options = f" ({words.options(run)})" if words.options(run) else ""
    _show_setting(out, f"{run['strategy']}{options} on {run['workload']}", run)
    if run["valid"]:
        out.print()
        grid = Grid.grid(padding=(0, 2))
        grid.add_column(style="bold", no_wrap=True)
        for label, text in _figures(run):
            grid.add_row(label, text)
        for line in out.render_lines(grid, pad=False):
            out.print(Text("".join(part.text for part in line).rstrip()), soft_wrap=True)
    out.print()
    for note in run["notes"]:
        out.print(f"Note: {note}", style="yellow")
    for each in run["promises"] if run["valid"] else ():
        if each["status"] != "broken":
            why = f" ({each['why']})" if each["why"] else ""
            out.print(
                f"Promise {each['status']}{why}: {each['text']}", style="green" if each["status"] == "held" else ""
            )
    for each in run["thresholds"]:
        if each["held"]:
            out.print(f"Threshold held: {each['figure']} is {each['value']:.6g} ({each['rule']})", style="green")
    _show_verdicts(out, Group([run], run["strategy"]))


def _figures(run: Summary) -> list[tuple[str, str]]:
    stale, ops, sampled, memory, load = (run[name] for name in ("stale", "ops", "sampled", "memory", "load"))
    counted = f"{stale['reads']:,} of {ops['reads']:,} reads"
    rows = [("Stale reads", f"{percent(stale['rate'])}: {counted} (95% interval {words.interval(stale['rate_ci'])})")]
    if stale["reads"]:
        age = stale["age_ms"]
        ages = f"median {milliseconds(age['p50'])}, worst {milliseconds(age['max'])}"
        rows.append(("  how old", f"{ages} after the write returned ({stale['episodes']:,} episodes)"))
        causes = sorted(((count, name) for name, count in stale["causes"].items() if count), reverse=True)
        rows += [("  why", "\n".join(f"{percent(count / stale['reads'])} {CAUSES[name]}" for count, name in causes))]
    violations = run["violations"]
    rows += [
        ("Behind", f"{percent(run['behind']['rate'])} of reads were older than a commit, returned or not"),
        (
            "Live samples",
            f"{number(sampled['behind'])} of {sampled['samples']:,} found the cache behind the database; "
            f"{number(sampled['stuck'])} still were 1 s later",
        ),
        (
            "Sessions",
            f"{violations['read_your_writes']:,} reads missed the user's own write; "
            f"{violations['monotonic_reads']:,} went back in time",
        ),
        ("Wrong values", f"{violations['wrong_value']:,}"),
    ]
    for kind, latency in run["latency_ms"].items():
        spread = ", ".join(f"{name} {milliseconds(latency[name])}" for name in ("p50", "p99", "max"))
        rows.append((f"{kind.capitalize()} latency", spread))
    rows += [
        ("Throughput", f"{number(ops['per_second'])} ops/s, {ops['errors']:,} errors ({ops['timeouts']:,} timeouts)"),
        ("Hit ratio", percent(run["hit_ratio"])),
        (
            "Server load",
            f"{number(load['db_queries_per_second'])} database queries/s, "
            f"{number(load['cache_commands_per_second'])} Redis commands/s",
        ),
        ("Redis memory", f"{size(memory['cache_bytes'])}, of which {size(memory['overhead_bytes'])} is overhead"),
    ]
    beside = {
        f"{memory['pending_timers']:,} pending timers": memory["pending_timers"],
        f"{memory['table_rows']:,} queued rows": memory["table_rows"],
        f"{size(memory['retained_wal_bytes'])} of retained WAL": memory["retained_wal_bytes"],
        f"{number(memory['evictions'])} evictions": memory["evictions"],
    }
    if any(beside.values()):
        rows.append(("  beside it", ", ".join(text for text, amount in beside.items() if amount)))
    if feed := run["feed"]:
        lag = f"p50 {milliseconds(feed['lag_ms']['p50'])}, max {milliseconds(feed['lag_ms']['max'])}"
        rows.append(("Feed", f"commit to invalidation {lag}; backlog up to {feed['backlog_max']:,} events"))
    return rows + [("Fault", words.fault(review)) for review in run["faults"]]


def _show_table(out: Console, table: Table) -> None:
    _show_setting(out, table.title, table.groups[0].first)
    columns = {
        "strategy": lambda group: group.label + " *" * group.unbeaten,
        "runs": lambda group: str(len(group.valid_runs)),
        "stale": lambda group: percent(group.typical("stale.rate")),
        "95% interval": lambda group: words.interval(group.interval("stale.rate")),
        "oldest": lambda group: milliseconds(group.most("stale.age_ms.max")),
        "errors": lambda group: percent(group.typical("ops.error_rate")),
        "hits": lambda group: percent(group.typical("hit_ratio")),
        "ops/s": lambda group: number(group.typical("ops.per_second")),
        "read p50": lambda group: milliseconds(group.typical("latency_ms.read.p50")),
        "read p99": lambda group: milliseconds(group.typical("latency_ms.read.p99")),
        "write p50": lambda group: milliseconds(group.typical("latency_ms.write.p50")),
        "DB q/s": lambda group: number(group.typical("load.db_queries_per_second")),
        "memory": lambda group: size(group.typical("memory.cache_bytes")),
        "overhead": lambda group: size(group.typical("memory.overhead_bytes")),
    }
    cells = {name: [cell(group) for group in table.groups] for name, cell in columns.items()}
    for names in _fitting(cells, out.width):
        grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for name in names:
            grid.add_column(name, justify="left" if name == "strategy" else "right", overflow="fold")
        for row in zip(*(cells[name] for name in names), strict=True):
            grid.add_row(*row)
        out.print()
        out.print(grid)
    out.print()
    out.print(" ".join(finding(table)))
    for group in table.groups:
        for review in group.first["faults"]:
            out.print(f"{group.label}: {words.fault(review)}", style="dim")
        for note in group.first["notes"]:
            out.print(f"Note: {group.label}: {note}", style="yellow")
        _show_verdicts(out, group)
    out.print()


def _fitting(cells: dict[str, list[str]], width: int) -> list[list[str]]:
    """The columns in as many tables as the terminal needs; each table starts with the strategy."""
    widths = {name: max(map(len, [name, *column])) + 3 for name, column in cells.items()}
    first, *rest = cells
    parts = [[first]]
    for name in rest:
        if len(parts[-1]) > 1 and sum(widths[each] for each in [*parts[-1], name]) > width:
            parts.append([first])
        parts[-1].append(name)
    return parts


def _show_verdicts(out: Console, group: Group) -> None:
    for breach in group.breaches if group.valid_runs else ():
        out.print(f"FAILED: {group.label} {breach}", style="bold red", soft_wrap=True)
    for problem in group.problems:
        out.print(f"INVALID RUN of {group.label}: {problem}", style="bold red", soft_wrap=True)


def _show_errors(out: Console, runs: Sequence[Summary]) -> None:
    counts: dict[tuple[str, str], list] = {}
    for run in runs:
        for error in run["errors"]:
            if not error["injected"]:
                counts.setdefault((run["strategy"], error["traceback"] or error["message"]), [error, 0])[1] += error[
                    "count"
                ]
    for (strategy, _), (error, count) in counts.items():
        out.print(f"\n{strategy}: {count:,} errors in {error['during']}. Traceback of the first:", style="red")
        out.print(f"{error['traceback']}{error['message']}", soft_wrap=True)


def show_episodes(runs: Sequence[Summary], count: int) -> None:
    out = console()
    for run in runs:
        out.print(f"{run['strategy']} on {run['workload']}, seed {run['seed']}", style="bold")
        _show_verdicts(out, Group([run], run["strategy"]))
        if run["stale"]["reads"] == 0:
            out.print("No stale reads.")
        for episode in run["worst"][:count]:
            reads, age = f"{episode['reads']:,} stale reads", milliseconds(episode["age_ms"])
            out.print(f"\n{episode['key']}, v{episode['version']}: {reads}, up to {age} old")
            out.print(f"{episode['cause']}: {CAUSES[episode['cause']]}", style="yellow")
            width = max(len(event["who"]) for event in episode["events"])
            for event in episode["events"]:
                out.print(f"  {event['ms']:>+10.2f} ms  {event['who']:<{width}}  {event['what']}")
        out.print()
