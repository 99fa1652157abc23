"""The gate's verdict for a terminal, a pull request, a test reporter and github-action-benchmark."""

import json
import re
from collections.abc import Sequence
from xml.etree import ElementTree

from harness.errors import Exit
from harness.report import compare
from harness.report.gate import Verdict
from harness.store.folder import Summary

_HEADLINES = {Exit.FINE: "passed", Exit.BROKEN: "failed", Exit.INVALID: "failed: a run is invalid"}
_UNITS = {"stale": "fraction", "ops": "fraction", "latency_ms": "ms", "load": "queries/op", "memory": "bytes"}


def text(verdict: Verdict) -> str:
    failed = [check for check in verdict.checks if not check.passed]
    lines = [f"Warning: {warning}" for warning in verdict.warnings]
    lines += [f"{'INVALID' if c.code == Exit.INVALID else 'FAILED'}: {c.subject}: {c.name}: {c.detail}" for c in failed]
    count = f"{len(verdict.checks) - len(failed)} of {len(verdict.checks)} checks hold"
    return "\n".join([*lines, f"The gate {_HEADLINES[verdict.code]} ({count})."])


def markdown(verdict: Verdict) -> str:
    def table(passed: bool) -> list[str]:
        rows = [(c.subject, c.name, c.detail) for c in verdict.checks if c.passed == passed]
        lines = [f"| {' | '.join(map(_escaped, row))} |" for row in rows]
        return ["| Run | Check | Result |", "|---|---|---|", *lines, ""] if rows else []

    lines = [f"### stalebench {_HEADLINES[verdict.code]}", "", *table(passed=False)]
    lines += [f"> {_escaped(warning)}\n" for warning in verdict.warnings]
    return "\n".join(
        [*lines, "<details><summary>Checks that hold</summary>", "", *table(passed=True), "</details>", ""]
    )


def _escaped(cell: str) -> str:
    """Character references are text to every Markdown renderer, also inside a table."""
    return re.sub(
        r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)", lambda m: f"&#{ord(m[0])};", " ".join(cell.split())
    )


def junit(verdict: Verdict) -> str:
    def legal(value: str) -> str:
        return "".join(char if char.isprintable() else " " for char in value)

    failures = sum(not check.passed for check in verdict.checks)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", name="stalebench", tests=str(len(verdict.checks)), failures=str(failures)
    )
    for check in verdict.checks:
        case = ElementTree.SubElement(suite, "testcase", classname=legal(check.subject), name=legal(check.name))
        if not check.passed:
            ElementTree.SubElement(case, "failure", message=legal(check.detail))
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def benchmark_json(runs: Sequence[Summary]) -> str:
    """For the tool `customSmallerIsBetter`, so throughput is given as time per operation."""
    entries = []
    for table in compare.tables(runs):
        for group in table.measured:
            for metric in compare.METRICS:
                value, label, unit = group.typical(metric.path), metric.label, _UNITS[metric.path.partition(".")[0]]
                if metric is compare.THROUGHPUT:
                    value, label, unit = 1e6 / value if value else None, "time per operation", "us"
                if value is not None:
                    entries.append({"name": f"{group.label} on {table.title}: {label}", "unit": unit, "value": value})
    return json.dumps(entries, indent=1) + "\n"
