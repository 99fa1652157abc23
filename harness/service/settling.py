"""Giving a service's history its versions. Workers know only which write's number each operation had."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from harness.model.kinds import NONE, READS
from harness.model.layout import FIRST_VERSION, FIRST_WRITE_ID
from harness.results.records import DAMAGED, ERROR, FAULT, NEVER_STARTED, OK, UNSETTLED, WireKind
from harness.service.database import Entry
from harness.service.rows import Rows, is_doomed

_NEVER_COMMITTED = 2**30  # a version above all others


class Settled(NamedTuple):
    commits: int  # in the ledger, whoever made them
    answered_early: int  # writes whose answer came before their commit
    lost_writes: int  # that were answered with success and never committed
    stray: str  # the first change of the column that no write explains


def by_the_ledger(operations: np.ndarray, wire: np.ndarray, ledger: Sequence[Entry], rows: Rows) -> Settled:
    """A value's rank among its key's entries is its version. A failed write that is among them has committed."""
    writes, items = _writes(operations), {key: item for item, key in enumerate(rows.keys)}
    item_of, counts, versions, stray = operations["item"], Counter[int](), {}, ""
    for key, value in ledger:
        item = items.get(key)
        write_id = None if item is None else rows.write_in(item, value)
        if item is None or write_id not in writes or write_id in versions or item_of[writes[write_id]] != item:
            stray = stray or f"{value} for key {key}"
            continue
        counts[item] += 1
        versions[write_id] = FIRST_VERSION + counts[item]
    seen = wire[wire["kind"] == WireKind.COMMIT]
    confirmed_ns = dict(zip(seen["write_id"].tolist(), seen["done_ns"].tolist(), strict=True))
    last_ns, early, lost = int(operations["end_ns"].max(initial=0)), 0, 0
    for write_id, row in writes.items():
        write = operations[row]
        if write_id not in versions:
            if write["outcome"] == OK:  # GraphQL, for one, answers a failure with 200
                write["outcome"] = FAULT if is_doomed(write_id) else ERROR
                lost += not is_doomed(write_id)
        elif write["outcome"] == OK:
            # From its answer on, its user may rely on it, whether or not it has committed by then.
            early += confirmed_ns.get(write_id, 0) > write["end_ns"]
            write["commit_ns"] = min(write["end_ns"], confirmed_ns.get(write_id, write["end_ns"]))
        else:
            write["commit_ns"] = confirmed_ns.get(write_id, last_ns)
            write["end_ns"] = max(write["end_ns"], write["commit_ns"])
        write["versions"][0] = versions.get(write_id, NONE)
    _give_reads_versions(operations, writes, versions)
    return Settled(len(ledger), int(early), int(lost), stray)


def by_their_order(operations: np.ndarray) -> Settled:
    """For writes that were made one at a time for each key. One that failed may have committed, and accuses nobody."""
    writes, counts, versions = _writes(operations), Counter[int](), {}
    for write_id, row in sorted(writes.items(), key=lambda each: operations["end_ns"][each[1]]):
        write = operations[row]
        counts[write["item"]] += 1
        versions[write_id] = FIRST_VERSION + counts[write["item"]]
        if write["outcome"] == OK:
            write["versions"][0], write["commit_ns"] = versions[write_id], write["end_ns"]
        else:
            write["outcome"] = UNSETTLED
    _give_reads_versions(operations, writes, versions)
    return Settled(int((operations["commit_ns"] != NONE).sum()), 0, 0, "")


def _writes(operations: np.ndarray) -> dict[int, int]:
    """The row of each, by its id."""
    rows = np.flatnonzero(~np.isin(operations["op"], READS) & (operations["outcome"] != NEVER_STARTED))
    return dict(zip(operations["write_id"][rows].tolist(), rows.tolist(), strict=True))


def _give_reads_versions(operations: np.ndarray, writes: dict[int, int], versions: dict[int, int]) -> None:
    """A number that no write of this key was given is another key's, or nobody's."""
    reads = np.flatnonzero(np.isin(operations["op"], READS) & (operations["outcome"] == OK))
    write_ids, items = operations["write_id"][reads].tolist(), operations["item"]
    rows = np.array([writes.get(write_id, NONE) for write_id in write_ids], np.int64)
    is_first = np.array(write_ids, np.int64) == FIRST_WRITE_ID
    is_its_own = is_first | ((rows != NONE) & (items[rows] == items[reads]))
    found = np.where(is_first, FIRST_VERSION, [versions.get(write_id, _NEVER_COMMITTED) for write_id in write_ids])
    operations["versions"][reads, 0] = np.where(is_its_own, found, NONE)
    operations["outcome"][reads[~is_its_own]] = DAMAGED
