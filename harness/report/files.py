"""The files that cover all runs of a result: summary.csv and report.html."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from harness.report import html
from harness.results import words
from harness.results.figures import FIGURES
from harness.results.summary import Summary


def write(folder: Path, runs: Sequence[Summary]) -> None:
    rows = [
        {
            "strategy": _as_text(run.strategy),
            "workload": _as_text(run.workload),
            "sweep": _as_text(" ".join(f"{key}={value}" for key, value in run.sweep.items())),
            "options": _as_text(words.options(run)),
            "repeat": run.repeat,
            "seed": run.seed,
            "valid": run.valid,
            "problems": _as_text("; ".join(run.problems)),
            **{path: run.figure(path) for path in FIGURES},
        }
        for run in runs
    ]
    pd.DataFrame(rows, dtype=object).to_csv(folder / "summary.csv", index=False)
    (folder / "report.html").write_text(html.render(runs), encoding="utf-8")


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell
