"""Results on one screen."""

import sys
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from harness.compare import repeats
from harness.compare.pooling import Repeats
from harness.compare.repeats import Table
from harness.report.finding import finding
from harness.results import words
from harness.results.facts import ErrorKind
from harness.results.figures import Figures
from harness.results.records import CAUSES
from harness.results.summary import Summary
from harness.results.words import milliseconds, number, percent, size


def console() -> Console:
    """Users' names and messages are shown as they are, never as markup."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)


def show(runs: Sequence[Summary]) -> None:
    out = console()
    if len(runs) == 1:
        _show_run(out, runs[0])
    else:
        for table in repeats.tables(runs):
            _show_table(out, table)
        out.print("* No other is shown to beat it on staleness, errors, latency, database load and memory together.")
        for warning in repeats.warnings(runs):
            out.print(f"Warning: {warning}", style="yellow")
    _show_errors(out, runs)


def _show_setting(out: Console, title: str, run: Summary) -> None:
    out.print(title, style="bold")
    out.print(words.traffic(run.settings), style="dim")
    out.print(f"Injected: {'; '.join(run.injected) or 'nothing'}", style="dim")


def _show_run(out: Console, run: Summary) -> None:
    options = f" ({words.options(run)})" if words.options(run) else ""
    _show_setting(out, f"{run.strategy}{options} on {run.workload}", run)
    if run.valid and run.figures:
        out.print()
        grid = Grid.grid(padding=(0, 2))
        grid.add_column(style="bold", no_wrap=True)
        for label, text in [*_staleness_rows(run.figures), *_cost_rows(run.figures)]:
            grid.add_row(label, text)
        for review in run.faults:
            grid.add_row("Fault", words.fault(review))
        for line in out.render_lines(grid, pad=False):
            out.print(Text("".join(part.text for part in line).rstrip()), soft_wrap=True)
    out.print()
    for note in run.notes:
        out.print(f"Note: {note}", style="yellow")
    for each in run.promises if run.valid else ():
        if each.status != "broken":
            why = f" ({each.why})" if each.why else ""
            out.print(f"Promise {each.status}{why}: {each.text}", style="green" if each.status == "held" else "")
    for limit in run.thresholds if run.valid else ():
        if limit.held:
            out.print(f"Threshold held: {limit.figure} is {words.threshold_value(limit)} ({limit.rule})", style="green")
    _show_verdicts(out, Repeats([run], run.strategy))


def _staleness_rows(found: Figures) -> Iterator[tuple[str, str]]:
    stale, sampled, violations = found.stale, found.sampled, found.violations
    counted = f"{stale.reads:,} of {found.ops.reads:,} reads"
    yield "Stale reads", f"{percent(stale.rate)}: {counted} (95% interval {words.interval(stale.rate_ci)})"
    if stale.reads:
        ages = f"median {milliseconds(stale.age_ms.p50)}, worst {words.age(stale.age_ms.max, stale.age_cut_short)}"
        yield "  how old", f"{ages} after the write returned ({words.counted(stale.episodes, 'episode')})"
        causes = sorted(((count, name) for name in CAUSES if (count := getattr(stale.causes, name))), reverse=True)
        yield "  why", "\n".join(f"{percent(count / stale.reads)} {CAUSES[name]}" for count, name in causes)
    yield "Behind", f"{percent(found.behind.rate)} of reads were older than a commit, returned or not"
    behind = f"{number(sampled.behind)} of {sampled.samples:,} found the cache behind the database"
    if sampled.samples:
        yield "Live samples", f"{behind}; {number(sampled.stuck)} still were 1 s later"
    missed = f"{violations.read_your_writes:,} reads missed the user's own write"
    yield "Sessions", f"{missed}; {violations.monotonic_reads:,} went back in time"
    yield "Wrong values", f"{violations.wrong_value:,}"


def _cost_rows(found: Figures) -> Iterator[tuple[str, str]]:
    ops, memory, load = found.ops, found.memory, found.load
    for kind, times in (("Read", found.latency_ms.read), ("Write", found.latency_ms.write)):
        spread = f"p50 {milliseconds(times.p50)}, p99 {milliseconds(times.p99)}, max {milliseconds(times.max)}"
        yield f"{kind} latency", spread
    yield "Throughput", f"{number(ops.per_second)} ops/s, {ops.errors:,} errors ({ops.timeouts:,} timeouts)"
    yield "Hit ratio", percent(found.hit_ratio)
    queries, commands = number(load.db_queries_per_second), number(load.cache_commands_per_second)
    yield "Server load", f"{queries} database queries/s, {commands} Redis commands/s"
    overhead = "" if memory.overhead_bytes is None else f", of which {size(memory.overhead_bytes)} is overhead"
    yield "Redis memory", f"{size(memory.cache_bytes)}{overhead}"
    beside = {
        f"{number(memory.pending_timers)} pending timers": memory.pending_timers,
        f"{number(memory.table_rows)} queued rows": memory.table_rows,
        f"{size(memory.retained_wal_bytes)} of retained WAL": memory.retained_wal_bytes,
        f"{number(memory.evictions)} evictions": memory.evictions,
    }
    if any(beside.values()):
        yield "  beside it", ", ".join(text for text, amount in beside.items() if amount)
    if feed := found.feed:
        p50, longest = (words.age(lag, bool(feed.waiting)) for lag in (feed.lag_ms.p50, feed.lag_ms.max))
        unhandled = {"still waited at the end": feed.waiting, "were lost": feed.lost}
        rest = "".join(f"; {count:,} {what}" for what, count in unhandled.items() if count)
        backlog = f"backlog up to {feed.backlog_max:,} events{rest}"
        yield "Feed", f"commit until on_changes returned: p50 {p50}, max {longest}; {backlog}"


def _show_table(out: Console, table: Table) -> None:
    _show_setting(out, table.title, table.groups[0].first)
    columns = {
        "strategy": lambda group: f"{group.label} *" if group.unbeaten else group.label,
        "runs": lambda group: str(len(group.valid_runs)),
        "stale": lambda group: percent(group.typical("stale.rate")),
        "95% interval": lambda group: words.interval(group.interval("stale.rate")),
        "oldest": lambda group: group.oldest,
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
        for review in group.first.faults:
            out.print(f"{group.label}: {words.fault(review)}", style="dim")
        for note in group.first.notes:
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


def _show_verdicts(out: Console, group: Repeats) -> None:
    for breach in group.breaches if group.valid_runs else ():
        out.print(f"FAILED: {group.label} {breach}", style="bold red", soft_wrap=True)
    for problem in group.problems:
        out.print(f"INVALID RUN of {group.label}: {problem}", style="bold red", soft_wrap=True)


def _show_errors(out: Console, runs: Sequence[Summary]) -> None:
    alike: dict[tuple[str, str], list[ErrorKind]] = {}
    for run in runs:
        for error in run.errors:
            if not error.injected:
                alike.setdefault((run.strategy, error.traceback or error.message), []).append(error)
    for (strategy, _), errors in alike.items():
        first, count = errors[0], sum(error.count for error in errors)
        shown = "Traceback of the first" if first.traceback else "The first"
        out.print(f"\n{strategy}: {count:,} errors in {first.during}. {shown}:", style="red")
        out.print(f"{first.traceback}{first.message}", soft_wrap=True)


def show_episodes(runs: Sequence[Summary], count: int) -> None:
    out = console()
    for run in runs:
        out.print(f"{run.strategy} on {run.workload}, seed {run.seed}", style="bold")
        _show_verdicts(out, Repeats([run], run.strategy))
        if run.figure("stale.reads") == 0:
            out.print("No stale reads.")
        for episode in run.worst[:count]:
            reads, age = words.counted(episode.reads, "stale read"), milliseconds(episode.age_ms)
            bound = "at least" if episode.cut_short else "up to"
            out.print(f"\n{episode.key}, v{episode.version}: {reads}, {bound} {age} old")
            out.print(f"{episode.cause}: {CAUSES[episode.cause]}", style="yellow")
            width = max(len(event.who) for event in episode.events)
            for event in episode.events:
                out.print(f"  {event.ms:>+10.2f} ms  {event.who:<{width}}  {event.what}")
        out.print()
