"""From a history's columns to what the checker sees: this operation observed, or committed, this version."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from harness.model import layout
from harness.model.kinds import NONE, PAGE, READS

Column = np.ndarray[Any, Any]

# The columns of history.parquet that say what an operation was about.
COLUMNS = ("key", "page", "category", "version", "category_version")


@dataclass(frozen=True)
class Versioned:
    """Versions of subjects, each with its operation's row in the history. An operation may have several."""

    row: Column
    subject: Column
    version: Column
    write_id: Column  # of the write that made this version; for a read, as the value claims
    page: Column  # which of the subject's entries; NONE if it has only one, or if all are meant

    def __getitem__(self, chosen: Column) -> "Versioned":
        return Versioned(*(getattr(self, field.name)[chosen] for field in fields(self)))


def columns_of(records: Column, categories: int) -> dict[str, Column]:
    """COLUMNS, from records that have `item` and `versions`."""
    item, versions = records["item"], records["versions"]
    is_page, (category, page) = layout.is_page(item), layout.place(item, categories)
    return {
        "key": np.where(is_page, category, item),
        "page": np.where(is_page, page, NONE),
        "category": np.where(is_page, category, layout.category_of(item, categories)),
        "version": np.ascontiguousarray(versions[:, 0]),
        "category_version": np.ascontiguousarray(versions[:, 1]),
    }


def observed(columns: Mapping[str, Column], intact: Column) -> Versioned:
    """What the reads returned. `intact` marks the operations whose value can be believed."""
    row = np.flatnonzero(np.isin(columns["op"], READS) & intact).astype(np.int32)
    subject = layout.subject(columns["key"][row], columns["op"][row] == PAGE)
    return Versioned(row, subject, columns["version"][row], columns["write_id"][row], columns["page"][row])


def committed(columns: Mapping[str, Column]) -> Versioned:
    """Each committed write: once for its product, and once more if it raised its category's version."""
    products = np.flatnonzero(~np.isin(columns["op"], READS) & (columns["version"] != NONE))
    categories = products[columns["category_version"][products] != NONE]
    row = np.concatenate([products, categories])
    subjects = layout.subject(columns["key"][products], False), layout.subject(columns["category"][categories], True)
    versions = columns["version"][products], columns["category_version"][categories]
    return Versioned(
        row, np.concatenate(subjects), np.concatenate(versions), columns["write_id"][row], np.full(len(row), NONE)
    )
