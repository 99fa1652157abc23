"""A history as NumPy columns, with NONE for null and codes for text."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from harness.model import versioned
from harness.model.kinds import NONE, READS
from harness.model.versioned import Column, Versioned
from harness.results.records import OK


@dataclass(frozen=True)
class History:
    reads: Versioned  # those that returned an intact value
    commits: Versioned

    # One entry for each operation.
    op: Column
    outcome: Column
    source: Column
    node: Column
    user: Column
    write_id: Column
    due_ns: Column
    start_ns: Column
    commit_ns: Column
    end_ns: Column
    lag_ns: Column
    measured: Column
    found_in: Column
    redis_key: Column

    @classmethod
    def from_columns(cls, columns: Mapping[str, Column]) -> Self:
        reads, commits = versioned.observed(columns, columns["outcome"] == OK), versioned.committed(columns)
        return cls(reads, commits, *(columns[name] for name in _OWN_COLUMNS))

    @classmethod
    def of(cls, rows: list[dict[str, int]]) -> Self:
        """From rows that name only the columns that matter to them."""
        defaults = {"outcome": OK, "measured": True, "source": 0, "user": 0, "key": 0, "category": 0}
        columns = {name: np.array([row.get(name, defaults.get(name, NONE)) for row in rows], int) for name in COLUMNS}
        return cls.from_columns(columns | {"measured": columns["measured"].astype(bool)})

    @cached_property
    def is_read(self) -> Column:
        return np.isin(self.op, READS)


_OWN_COLUMNS = [field.name for field in fields(History) if field.type is not Versioned]
COLUMNS = (*_OWN_COLUMNS, *versioned.COLUMNS)
