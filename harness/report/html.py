"""The HTML report."""

from collections.abc import Sequence
from html import escape

from harness.report import compare
from harness.store.folder import Summary


def render(runs: Sequence[Summary]) -> str:
    findings = [sentence for table in compare.tables(runs) for sentence in compare.finding(table)]
    return f"<!doctype html><meta charset=utf-8><title>stalebench</title><p>{escape(' '.join(findings))}"
