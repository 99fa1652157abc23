"""Reading a run's Parquet files into NumPy columns, with NONE for null and codes for text."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness.base.errors import BadInput
from harness.model.kinds import NONE
from harness.model.versioned import Column
from harness.results import upgrade
from harness.results.records import CODES


def read(path: Path, names: Sequence[str], stored_format: int) -> dict[str, Column]:
    """A column at a time, to keep the peak of memory low."""
    stored = [name for name in names if upgrade.has_column(stored_format, path.stem, name)]
    try:
        with pq.ParquetFile(path, read_dictionary=[name for name in stored if name in (*CODES, "command")]) as file:
            columns = {name: _column(name, file.read([name])[name]) for name in stored}
            return columns | {name: np.full(file.metadata.num_rows, NONE) for name in names if name not in stored}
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
    if pa.types.is_floating(column.type):  # as pandas saves whole numbers beside nulls
        column = column.cast(pa.int64())
    parts = [(chunk.fill_null(NONE) if chunk.null_count else chunk).to_numpy(False) for chunk in column.chunks]
    return np.concatenate(parts) if parts else column.to_numpy()
