"""Workers' records: appended to files as they arrive, and turned into Parquet when the run is over."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.base.units import nanoseconds
from harness.model import versioned
from harness.model.kinds import NONE, READS
from harness.model.layout import subject_of
from harness.results import records
from harness.results.folder import CALLS, HISTORY
from harness.results.records import CODES, DAMAGED
from harness.workload.schema import Workload

_NUMPY_CODES = {"12s": "S12", "2i": "(2,)<i", "3i": "(3,)<i"}


def _row_type(fields: dict[str, str]) -> np.dtype:
    return np.dtype([(name, _NUMPY_CODES.get(code, f"<{code}")) for name, code in fields.items()])


OPERATION_ROW = _row_type(records.OPERATION_FIELDS)
CALL_ROW = _row_type(records.CALL_FIELDS)
WIRE_ROW = _row_type(records.WIRE_FIELDS)
_CHUNK_ROWS = 250_000
_NULLABLE = {*versioned.COLUMNS, "write_id", "start_ns", "commit_ns", "lag_ns", "loaded_ns"}


class Spool:
    def __init__(self, folder: Path, workload: Workload) -> None:
        self._folder, self._workload = folder, workload
        self.operations = self.calls = 0
        self.hits_are_seen = True

    def add(self, worker: int, batch: records.Batch) -> None:
        for kind, rows in zip(batch._fields, batch, strict=True):
            with self._path(kind, worker).open("ab") as file:
                file.write(rows)
        self.operations += len(batch.operations) // OPERATION_ROW.itemsize
        self.calls += len(batch.calls) // CALL_ROW.itemsize

    def gather(self, kind: str, row: np.dtype, shifts: Sequence[int]) -> np.ndarray:
        """All workers' rows of a kind, on the first worker's clock. Changes to them are kept."""
        with self._path(kind, 0).open("ab") as first:
            for rows, shift in self._chunks(kind, row, shifts, skips=1):
                moved = rows.copy()
                for name in filter(_is_moment, row.names or ()):
                    moved[name][moved[name] != NONE] += shifts[0] - shift
                first.write(moved.tobytes())
        for worker in range(1, len(shifts)):
            self._path(kind, worker).unlink(missing_ok=True)
        return (
            np.memmap(first.name, row, "r+").view(np.ndarray)
            if self._path(kind, 0).stat().st_size
            else np.empty(0, row)
        )

    def finish(self, shifts: Sequence[int], evictions: Sequence[tuple[int, bytes]], start_ns: int) -> None:
        """`shifts` is the start of the run on each worker's clock, and `start_ns` on the master's."""
        try:
            operations = self._chunks("operations", OPERATION_ROW, shifts)
            _write(self._folder / HISTORY, (self._operation_table(*chunk) for chunk in operations))
            calls = self._chunks("calls", CALL_ROW, shifts, (_eviction_rows(evictions), start_ns))
            _write(self._folder / CALLS, (pa.table(_arrays(_fields(rows), shift)) for rows, shift in calls))
        finally:
            for path in self._folder.glob("*.spool"):
                path.unlink()

    def _path(self, kind: str, worker: int) -> Path:
        return self._folder / f"{kind}-{worker}.spool"

    def _chunks(
        self,
        kind: str,
        row: np.dtype,
        shifts: Sequence[int],
        first: tuple[np.ndarray, int] | None = None,
        skips: int = 0,
    ) -> Iterator[tuple[np.ndarray, int]]:
        yield first or (np.empty(0, row), 0)  # an empty file has its columns too
        for worker, shift in list(enumerate(shifts))[skips:]:
            if (path := self._path(kind, worker)).exists():
                with path.open("rb") as file:
                    while chunk := file.read(_CHUNK_ROWS * row.itemsize):
                        yield np.frombuffer(chunk, row, len(chunk) // row.itemsize), shift

    def _operation_table(self, rows: np.ndarray, shift: int) -> pa.Table:
        ok = rows["outcome"] <= DAMAGED
        derived = {
            "ok": pa.array(ok),
            "measured": pa.array(is_measured(rows["due_ns"] - shift, self._workload)),
            "hit": pa.array(
                rows["source"] == records.NO_LOAD, mask=~(np.isin(rows["op"], READS) & ok & self.hits_are_seen)
            ),
        }
        return pa.table(_arrays(operation_columns(rows, self._workload.categories), shift) | derived)


def is_measured(due_ns: np.ndarray, workload: Workload) -> np.ndarray:
    return (due_ns >= nanoseconds(workload.warmup)) & (due_ns < nanoseconds(workload.warmup + workload.duration))


def operation_columns(rows: np.ndarray, categories: int) -> dict[str, np.ndarray]:
    plain = {name: column for name, column in _fields(rows).items() if name not in ("item", "versions")}
    return plain | versioned.columns_of(rows, categories)


def _fields(rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: np.ascontiguousarray(rows[name]) for name in rows.dtype.names or ()}


def _arrays(fields: dict[str, np.ndarray], shift: int) -> dict[str, pa.Array]:
    columns = {}
    for name, values in fields.items():
        if name in CODES:
            columns[name] = pa.array(CODES[name]).take(values)
        elif name == "command":
            columns[name] = pa.array(values, pa.binary()).cast(pa.string())
        else:
            nulls = values == NONE if name in _NULLABLE else None
            columns[name] = pa.array(values - shift if _is_moment(name) else values, mask=nulls)
    return columns


def _is_moment(name: str) -> bool:
    return name.endswith("_ns") and name != "lag_ns"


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
