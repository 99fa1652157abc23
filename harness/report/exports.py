"""The gate's verdict for a terminal, a pull request, a test reporter and github-action-benchmark."""

import json
import re
from collections.abc import Sequence
from xml.etree import ElementTree

from harness.base.errors import Exit
from harness.compare import metrics, repeats
from harness.compare.gate import Check, Outcome, Verdict
from harness.results.summary import Summary

_HEADLINES = {Exit.FINE: "passed", Exit.BROKEN: "failed", Exit.INVALID: "failed: a run is invalid"}
_UNITS = {"stale": "fraction", "ops": "fraction", "latency_ms": "ms", "load": "queries/op", "memory": "bytes"}


def text(verdict: Verdict) -> str:
    held, unjudged, failed = _sorted(verdict)
    lines = [f"Warning: {warning}" for warning in verdict.warnings]
    lines += [f"Not judged: {check.subject}: {check.name}: {check.detail}" for check in unjudged]
    lines += [f"{check.outcome.value}: {check.subject}: {check.name}: {check.detail}" for check in failed]
    count = f"{len(held)} of {len(held) + len(failed)} checks hold"
    rest = f", and {len(unjudged)} more could not be judged" if unjudged else ""
    return "\n".join([*lines, f"The gate {_HEADLINES[verdict.code]} ({count}{rest})."])


def _sorted(verdict: Verdict) -> tuple[list[Check], list[Check], list[Check]]:
    """The checks that held, that were not judged, and that failed."""
    return (
        [check for check in verdict.checks if check.outcome is Outcome.HELD],
        [check for check in verdict.checks if check.outcome is Outcome.NOT_JUDGED],
        [check for check in verdict.checks if check.fails],
    )


def markdown(verdict: Verdict) -> str:
    def table(checks: list[Check]) -> list[str]:
        lines = [f"| {' | '.join(map(_escaped, (check.subject, check.name, check.detail)))} |" for check in checks]
        return ["| Run | Check | Result |", "|---|---|---|", *lines, ""] if checks else []

    held, unjudged, failed = _sorted(verdict)
    lines = [f"### stalebench {_HEADLINES[verdict.code]}", "", *table(failed)]
    lines += [f"> {_escaped(warning)}\n" for warning in verdict.warnings]
    if unjudged:
        lines += ["Not judged:", "", *table(unjudged)]
    return "\n".join([*lines, "<details><summary>Checks that hold</summary>", "", *table(held), "</details>", ""])


def _escaped(cell: str) -> str:
    """Character references are text to every Markdown renderer, also inside a table."""
    return re.sub(
        r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)", lambda m: f"&#{ord(m[0])};", " ".join(cell.split())
    )


def junit(verdict: Verdict) -> str:
    def legal(value: str) -> str:
        return "".join(char if char.isprintable() else " " for char in value)

    _, unjudged, failed = _sorted(verdict)
    counts = {"tests": len(verdict.checks), "failures": len(failed), "skipped": len(unjudged)}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {name: str(count) for name, count in counts.items()}, name="stalebench"
    )
    for check in verdict.checks:
        case = ElementTree.SubElement(suite, "testcase", classname=legal(check.subject), name=legal(check.name))
        if check.outcome is not Outcome.HELD:
            ElementTree.SubElement(case, "failure" if check.fails else "skipped", message=legal(check.detail))
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def benchmark_json(runs: Sequence[Summary]) -> str:
    """For the tool `customSmallerIsBetter`, so throughput is given as time per operation."""
    entries = []
    for table in repeats.tables(runs):
        for group in table.measured:
            for metric in metrics.METRICS:
                value, label, unit = group.typical(metric.path), metric.label, _UNITS[metric.path.partition(".")[0]]
                if metric is metrics.THROUGHPUT:
                    value, label, unit = 1e6 / value if value else None, "time per operation", "us"
                if value is not None:
                    entries.append({"name": f"{group.label} on {table.title}: {label}", "unit": unit, "value": value})
    return json.dumps(entries, indent=1) + "\n"
