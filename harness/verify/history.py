"""A history as NumPy columns, with NONE for null and codes for text."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from harness.records import EXTERNAL_WRITE, NONE, OK, PAGE, READ, WRITE

Column = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Versioned:
    """Rows of a history, each with the subject (see layout.py) and the version that it is about."""

    row: Column
    subject: Column
    version: Column

    def __getitem__(self, chosen: Column) -> "Versioned":
        return Versioned(self.row[chosen], self.subject[chosen], self.version[chosen])


@dataclass(frozen=True)
class History:
    op: Column
    outcome: Column
    source: Column
    node: Column
    user: Column
    key: Column
    page: Column
    category: Column
    version: Column
    category_version: Column
    write_id: Column
    due_ns: Column
    start_ns: Column
    commit_ns: Column
    end_ns: Column
    lag_ns: Column
    measured: Column

    @classmethod
    def of(cls, rows: list[dict[str, int]]) -> Self:
        """From rows that name only the columns that matter to them."""
        defaults = {"outcome": OK, "measured": True, "source": 0, "user": 0, "key": 0, "category": 0}
        return cls(
            *(
                np.array([row.get(name, defaults.get(name, NONE)) for row in rows], bool if name == "measured" else int)
                for name in (field.name for field in fields(cls))
            )
        )

    @cached_property
    def is_read(self) -> Column:
        return (self.op == READ) | (self.op == PAGE)

    @cached_property
    def reads(self) -> Versioned:
        """Those that returned an intact value."""
        row = np.flatnonzero(self.is_read & (self.outcome == OK)).astype(np.int32)
        return Versioned(row, 2 * self.key[row] + (self.op[row] == PAGE), self.version[row])

    @cached_property
    def commits(self) -> Versioned:
        """Each committed write: once for its product, and once more if it raised its category's version."""
        is_write = (self.op == WRITE) | (self.op == EXTERNAL_WRITE)
        products = np.flatnonzero(is_write & (self.version != NONE))
        categories = products[self.category_version[products] != NONE]
        return Versioned(
            np.concatenate([products, categories]),
            np.concatenate([2 * self.key[products], 2 * self.category[categories] + 1]),
            np.concatenate([self.version[products], self.category_version[categories]]),
        )
