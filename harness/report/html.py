"""The HTML report: one file, with no script and nothing to fetch."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jinja2

from harness.compare import metrics, repeats
from harness.compare.pooling import Repeats
from harness.compare.repeats import Table
from harness.report import charts, columns, sweeps
from harness.report.finding import finding
from harness.results import words
from harness.results.records import CAUSES
from harness.results.summary import Summary

# Charts cost time and bytes, and a wide sweep makes hundreds of tables. The later ones keep all their figures.
CHARTED_TABLES = 10
CHARTED_SWEEPS = 8


def render(runs: Sequence[Summary]) -> str:
    tables, pens, serial = repeats.tables(runs), charts.Pens(), itertools.count()
    found = sweeps.find(tables)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["drawable"] = charts.drawable
    environment.globals.update(
        words=words,
        compare=repeats,
        finding=finding,
        charts=charts,
        pens=pens,
        CAUSES=CAUSES,
        MAIN=columns.MAIN,
        MORE=columns.MORE,
        svg=lambda canvas: canvas.svg(f"chart{next(serial)}"),
        ranked=_ranked,
        causes=_causes,
        episodes=_episodes,
        promises=_promises,
    )
    return environment.get_template("report.html").render(
        runs=runs,
        tables=tables,
        sweeps=found,
        charted_tables=CHARTED_TABLES,
        charted_sweeps=CHARTED_SWEEPS,
        invalid=_remarks(tables, lambda group: group.problems),
        broken=_remarks(tables, lambda group: Repeats(group.valid_runs).breaches),
        notes=_remarks(tables, _notes),
        setups=repeats.split(runs, lambda run: (run.machine, run.versions)),
    )


def _ranked(table: Table) -> list[Repeats]:
    """Freshest first; last, those whose stale rate is unknown or means nothing."""

    def rank(group: Repeats) -> tuple[bool, float]:
        rate = group.typical(metrics.STALENESS.path)
        return rate is None or not charts.drawable(group), rate or 0

    return sorted(table.groups, key=rank)


def _remarks(tables: Sequence[Table], about: Callable[[Repeats], Iterable[str]]) -> dict[str, list[str]]:
    """Each remark once, with the groups that it concerns."""
    found: dict[str, list[str]] = {}
    for table in tables:
        for group in table.groups:
            name = f"{group.label} on {table.title}" if len(tables) > 1 else group.label
            for remark in dict.fromkeys(about(group)):
                found.setdefault(remark, []).append(name)
    return found


def _notes(group: Repeats) -> list[str]:
    errors = [error for run in group.runs for error in run.errors if not error.injected]
    return [
        *(note for run in group.valid_runs for note in run.notes),
        *(f"an error in {error.during} that was not injected: {error.message}" for error in errors),
    ]


def _promises(group: Repeats) -> list[tuple[str, str]]:
    """Each promise and threshold, with its worst outcome over the valid repeats."""
    thresholds = {name: all(each.held for each in verdicts) for name, verdicts in group.thresholds.items()}
    return [
        *((text, promise.status) for text, promise in group.promises.items()),
        *((name, "held" if held else "broken") for name, held in thresholds.items()),
    ]


def _causes(group: Repeats) -> list[tuple[float, str]]:
    """Each cause's share of the stale reads, greatest first."""
    stale = group.total("stale.reads")
    counts = {name: group.total(f"stale.causes.{name}") for name in CAUSES}
    return sorted(((count / stale, name) for name, count in counts.items() if count and stale), reverse=True)


def _episodes(table: Table) -> list[tuple[Repeats, Summary]]:
    """For each group, the run that holds its longest episode; the longest of all first."""

    def age(run: Summary) -> float:
        return run.worst[0].age_ms if run.worst else -1

    found = [(group, max(group.valid_runs, key=age)) for group in table.measured]
    return sorted((pair for pair in found if pair[1].worst), key=lambda pair: -age(pair[1]))
