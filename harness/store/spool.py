"""Workers' records: appended to files as they arrive, and turned into Parquet when the run is over."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import records
from harness.config import Workload
from harness.layout import subject_of
from harness.records import CODES, DAMAGED, NONE, PAGE, READ
from harness.store.folder import CALLS, HISTORY
from harness.units import nanoseconds


def _row_type(fields: dict[str, str]) -> np.dtype:
    return np.dtype([(name, "S12" if code == "12s" else f"<{code}") for name, code in fields.items()])


OPERATION_ROW = _row_type(records.OPERATION_FIELDS)
CALL_ROW = _row_type(records.CALL_FIELDS)
_CHUNK_ROWS = 250_000
_NULLABLE = {"page", "version", "category_version", "write_id", "start_ns", "commit_ns", "lag_ns", "loaded_ns"}


class Spool:
    def __init__(self, folder: Path, workload: Workload) -> None:
        self._folder, self._workload = folder, workload
        self.operations = 0

    def add(self, worker: int, batch: dict[str, bytes]) -> None:
        for kind in ("operations", "calls"):
            with self._path(kind, worker).open("ab") as file:
                file.write(batch[kind])
        self.operations += len(batch["operations"]) // OPERATION_ROW.itemsize

    def finish(self, shifts: Sequence[int], evictions: Sequence[tuple[int, bytes]], start_ns: int) -> None:
        """`shifts` is the start of the run on each worker's clock, and `start_ns` on the master's."""
        try:
            operations = self._chunks("operations", OPERATION_ROW, shifts)
            _write(self._folder / HISTORY, (self._operation_table(*chunk) for chunk in operations))
            calls = self._chunks("calls", CALL_ROW, shifts, (_eviction_rows(evictions), start_ns))
            _write(self._folder / CALLS, (pa.table(_columns(*chunk)) for chunk in calls))
        finally:
            for path in self._folder.glob("*.spool"):
                path.unlink()

    def _path(self, kind: str, worker: int) -> Path:
        return self._folder / f"{kind}-{worker}.spool"

    def _chunks(
        self, kind: str, row: np.dtype, shifts: Sequence[int], first: tuple[np.ndarray, int] | None = None
    ) -> Iterator[tuple[np.ndarray, int]]:
        yield first or (np.empty(0, row), 0)  # an empty file has its columns too
        for worker, shift in enumerate(shifts):
            if (path := self._path(kind, worker)).exists():
                with path.open("rb") as file:
                    while chunk := file.read(_CHUNK_ROWS * row.itemsize):
                        yield np.frombuffer(chunk, row, len(chunk) // row.itemsize), shift

    def _operation_table(self, rows: np.ndarray, shift: int) -> pa.Table:
        workload, ok = self._workload, rows["outcome"] <= DAMAGED
        since_window = rows["due_ns"] - shift - nanoseconds(workload.warmup)
        is_read = (rows["op"] == READ) | (rows["op"] == PAGE)
        category = np.where(rows["op"] == PAGE, rows["key"], rows["key"] % workload.categories)
        derived = {
            "category": pa.array(category),
            "ok": pa.array(ok),
            "measured": pa.array((since_window >= 0) & (since_window < nanoseconds(workload.duration))),
            "hit": pa.array(rows["source"] == records.NO_LOAD, mask=~(is_read & ok)),
        }
        return pa.table(_columns(rows, shift) | derived)


def _columns(rows: np.ndarray, shift: int) -> dict[str, pa.Array]:
    columns = {}
    for name in rows.dtype.names or ():
        values = np.ascontiguousarray(rows[name])
        if name in CODES:
            columns[name] = pa.array(CODES[name]).take(values)
        elif name == "command":
            columns[name] = pa.array(values, pa.binary()).cast(pa.string())
        else:
            is_moment = name.endswith("_ns") and name != "lag_ns"
            nulls = values == NONE if name in _NULLABLE else None
            columns[name] = pa.array(values - shift if is_moment else values, mask=nulls)
    return columns


def _eviction_rows(evictions: Sequence[tuple[int, bytes]]) -> np.ndarray:
    packed = b"".join(
        records.pack_call(
            records.EVICT, records.REDIS, records.APPLIED, records.NO_LOAD, NONE, NONE, NONE, b"", crc32(key),
            subject_of(key), NONE, NONE, NONE, when, when,
        )
        for when, key in evictions
    )  # fmt: skip
    return np.frombuffer(packed, CALL_ROW)


def _write(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    text = [field.name for field in first.schema if field.type == pa.string()]
    with pq.ParquetWriter(path, first.schema, compression="zstd", use_dictionary=text) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
