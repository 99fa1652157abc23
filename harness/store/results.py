"""Reading stored runs, and verifying them from their histories."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness.errors import BadInput
from harness.records import CALL_FIELDS, CODES, NONE
from harness.results.summary import Summary
from harness.store.folder import CALLS, CONFIG, HISTORY, SUMMARY, read_facts, read_summary
from harness.units import nanoseconds
from harness.verify import summary
from harness.verify.history import Column, History


def verify(folder: Path) -> Summary:
    """The run's summary, worked out afresh. A run that was stored without its history gives its stored one."""
    if not (folder / HISTORY).exists() and (folder / SUMMARY).exists():
        return read_summary(folder)
    facts = read_facts(folder)
    if not facts.observed:
        return summary.unverified(facts)
    history = History(**_read(folder / HISTORY, [field.name for field in fields(History)]))
    calls = pd.DataFrame(_read(folder / CALLS, list(CALL_FIELDS)), copy=False)
    since_window = history.due_ns - nanoseconds(facts.config.warmup)
    if (history.measured != ((since_window >= 0) & (since_window < nanoseconds(facts.config.duration)))).any():
        raise BadInput(f"{folder}: the history does not fit the warm-up and duration in {CONFIG}")
    del since_window
    return summary.summarise(facts, history, calls)


def _read(path: Path, names: Sequence[str]) -> dict[str, Column]:
    """A column at a time, to keep the peak of memory low."""
    try:
        with pq.ParquetFile(path, read_dictionary=[*(name for name in names if name in (*CODES, "command"))]) as file:
            return {name: _column(name, file.read([name])[name]) for name in names}
    except (OSError, KeyError, pa.ArrowException) as error:
        raise BadInput(f"{path} cannot be read: {error}") from None
    finally:
        pa.default_memory_pool().release_unused()


def _column(name: str, column: pa.ChunkedArray) -> Column:
    if name == "command":
        return column.to_pandas().array
    if name in CODES:
        known = pa.array(CODES[name])
        codes = [pc.index_in(chunk.dictionary, known).cast(pa.int8()).take(chunk.indices) for chunk in column.chunks]
        column = pa.chunked_array(codes, pa.int8())
    parts = [(chunk.fill_null(NONE) if chunk.null_count else chunk).to_numpy(False) for chunk in column.chunks]
    return np.concatenate(parts) if parts else column.to_numpy()
