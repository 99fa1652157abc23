"""From what the proxies traced to a history's calls, and to where each read found its value."""

import gc
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.model.kinds import NONE, READS
from harness.model.layout import Layout, subject_of
from harness.proxy.loaders import Load, find_loads
from harness.proxy.missing import Accidents
from harness.proxy.owners import Commits, Owners
from harness.proxy.subjects import Subjects
from harness.proxy.under_way import Op, Timeline, WireCall
from harness.results import records
from harness.results.records import APPLIED, NEVER_STARTED, NO_LOAD, OK, READER, WireKind, pack_call
from harness.verify.arrays import NEVER

_SHARED = -1  # in the place of a subject


class Matched(NamedTuple):
    calls: bytes
    unclear_loads: int  # that may have been some read's


def match(operations: np.ndarray, wire: np.ndarray, layout: Layout, accidents: Accidents) -> Matched:
    """It fills in the `source`, `found_in` and `redis_key` of the reads among `operations`."""
    gc.disable()  # it would walk the millions of small objects again and again
    try:
        return _match(operations, wire, layout, accidents)
    finally:
        gc.enable()


def _match(operations: np.ndarray, wire: np.ndarray, layout: Layout, accidents: Accidents) -> Matched:
    ops = ops_of(operations, layout)
    began_ns = pd.Series(operations["start_ns"], operations["write_id"])[~np.isin(operations["op"], READS)]
    began_ns = began_ns[began_ns.index > 0].reindex(wire["write_id"], fill_value=NEVER).to_numpy()
    wire["write_id"][began_ns > wire["done_ns"]] = NONE  # bytes that only look like a write's number
    timeline, commits = timeline_of(ops, wire), Commits(ops)
    subjects, (loads, unclear) = Subjects(timeline), find_loads(timeline, commits.version_at)
    for load in loads:
        if load.by and load.by.is_read:
            operations["source"][load.by.row] = load.source
    find_places(operations, ops, timeline, subjects, loads)
    return Matched(
        b"".join(map(_row_of, loads)) + Owners(timeline, subjects, commits, loads, accidents).calls(), unclear
    )


def timeline_of(ops: Sequence[Op], wire: np.ndarray) -> Timeline:
    columns = (wire[name].tolist() for name in WireCall._fields)
    return Timeline(ops, list(map(WireCall, *columns)))


def ops_of(operations: np.ndarray, layout: Layout) -> list[Op]:
    names = "op", "outcome", "node", "user", "item", "versions", "write_id", "start_ns", "commit_ns", "end_ns"
    ops = []
    for row, fields in enumerate(zip(*(operations[name].tolist() for name in names), strict=True)):
        kind, outcome, node, user, item, versions, *rest = fields
        if outcome != NEVER_STARTED:
            subject, page = layout.subject(item)
            is_wide = kind not in READS and layout.pages
            about = [subject_of(group.key) for group in layout.outdated(item)[1]] if is_wide else [subject]
            by_subject = dict(zip(about, versions, strict=False))
            ops.append(Op(row, kind in READS, outcome == OK, node, user, page, by_subject, *rest))
    return ops


def _row_of(load: Load) -> bytes:
    user, page = (load.by.user, load.by.page) if load.by else (NONE, NONE)
    return pack_call(
        records.LOAD, READER, APPLIED, load.source, load.node, user, NONE, b"", 0, load.subject, page, load.version,
        load.sent_ns, load.sent_ns, load.done_ns,
    )  # fmt: skip


class _Spans:
    """Calls on one node about one subject, in the order in which they began."""

    def __init__(self) -> None:
        self.starts: list[int] = []
        self.ends: list[int] = []
        self.keys: list[int] = []

    def add(self, start_ns: int, end_ns: int, key: int) -> None:
        self.starts.append(start_ns)
        self.ends.append(max(end_ns, self.ends[-1]) if self.ends else end_ns)
        self.keys.append(key)

    def keys_during(self, read: Op) -> set[int]:
        first = bisect_left(self.starts, read.start_ns)
        return set(self.keys[first : min(first + 20, bisect_right(self.starts, read.end_ns))])

    def overlap(self, read: Op) -> bool:
        last = bisect_right(self.starts, read.end_ns)
        return last > 0 and self.ends[last - 1] >= read.start_ns


def find_places(
    operations: np.ndarray, ops: Sequence[Op], timeline: Timeline, subjects: Subjects, loads: Sequence[Load]
) -> None:
    """A read is put down to its node's memory only if no answer of Redis can have had its value."""
    answers, loading = defaultdict[tuple[int, int], _Spans](_Spans), defaultdict[tuple[int, int], _Spans](_Spans)
    for call, now in timeline:
        is_a_script = call.kind == WireKind.CHANGE and call.command.startswith((b"EVAL", b"FCALL"))
        if call.result == APPLIED and (call.kind == WireKind.LOOK or is_a_script):
            key = 0 if call.command.startswith(b"H") else call.redis_key  # a field's is not the one that a DEL names
            for subject in subjects.of(call, now) or [_SHARED]:
                answers[call.node, subject].add(call.asked_ns, call.handed_ns, key)
    for load in sorted(loads, key=lambda load: load.sent_ns):
        loading[load.node, load.subject].add(load.sent_ns, load.by.end_ns if load.by else load.handed_ns, 0)
    is_open = ((operations["source"] == NO_LOAD) & (operations["found_in"] != records.IN_REDIS)).tolist()
    found_in, redis_key = operations["found_in"], operations["redis_key"]
    for read in (op for op in ops if op.is_read and op.is_ok and is_open[op.row]):
        (subject,) = read.versions
        own, shared = answers[read.node, subject], answers[read.node, _SHARED]
        if keys := own.keys_during(read):
            is_the_one = len(keys) == 1 and not shared.overlap(read)
            found_in[read.row], redis_key[read.row] = records.IN_REDIS, keys.pop() if is_the_one else 0
        elif own.overlap(read) or shared.overlap(read):
            found_in[read.row] = records.NOT_SEEN
        else:
            found_in[read.row] = (
                records.IN_SHARED_LOAD if loading[read.node, subject].overlap(read) else records.IN_NODE
            )
