"""Verifying a stored run from its history."""

from pathlib import Path

import pandas as pd

from harness.base.errors import BadInput
from harness.results import columns
from harness.results.folder import CALLS, CONFIG, HISTORY, SUMMARY, read_facts, read_summary
from harness.results.records import CALL_FIELDS, EVICT
from harness.results.spool import is_measured
from harness.results.summary import Summary
from harness.verify import history, summary


def verify(folder: Path) -> Summary:
    """The run's summary, worked out afresh. A run that was stored without its history gives its stored one."""
    if not (folder / HISTORY).exists() and (folder / SUMMARY).exists():
        return read_summary(folder)
    facts = read_facts(folder)
    if not facts.observed:
        return summary.unverified(facts)
    operations = history.History.from_columns(columns.read(folder / HISTORY, history.COLUMNS, facts.history_format))
    if (operations.measured != is_measured(operations.due_ns, facts.config)).any():
        raise BadInput(f"{folder}: the history does not fit the warm-up and duration in {CONFIG}")
    calls = pd.DataFrame(columns.read(folder / CALLS, list(CALL_FIELDS), facts.history_format), copy=False)
    if facts.observed.calls not in (None, made := int((calls.call != EVICT).sum())):
        raise BadInput(f"{folder / CALLS} is damaged: it has {made:,} calls, and the run made {facts.observed.calls:,}")
    return summary.summarise(facts, operations, calls)
