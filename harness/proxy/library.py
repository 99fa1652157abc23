"""Matching the commands of a strategy's library to operations. Here the keys, the values and the loads are known."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from harness.model.kinds import NONE
from harness.model.layout import FIRST_WRITE_ID, Layout
from harness.proxy.loaders import Load
from harness.proxy.matching import find_places, ops_of, timeline_of
from harness.proxy.missing import Accidents
from harness.proxy.owners import Commits, Owners
from harness.proxy.subjects import Subjects
from harness.proxy.under_way import Op, UnderWay, WireCall
from harness.results.records import IN_NODE, IN_SHARED_LOAD, LOAD, LOST_TIMER


class _NamedSubjects(Subjects):
    def of(self, call: WireCall, now: UnderWay) -> list[int]:
        return [subject for subject in call.hints if subject != NONE] or super().of(call, now)


def match(
    operations: np.ndarray, calls: np.ndarray, wire: np.ndarray, layout: Layout, accidents: Accidents
) -> np.ndarray:
    """The rows to add to `calls`. It also corrects where the reads among `operations` found their values."""
    ops = ops_of(operations, layout)
    timeline, loads = timeline_of(ops, wire), _loads(calls, ops)
    subjects, by_the_seam = _NamedSubjects(timeline), operations["found_in"].copy()
    find_places(operations, ops, timeline, subjects, loads)
    not_by_the_library = np.isin(operations["found_in"], [IN_NODE, IN_SHARED_LOAD])
    operations["found_in"][not_by_the_library] = by_the_seam[not_by_the_library]
    rows = np.frombuffer(Owners(timeline, subjects, Commits(ops), loads, accidents).calls(), calls.dtype)
    return rows[rows["call"] != LOST_TIMER]  # the seam has recorded those


def _loads(calls: np.ndarray, ops: Sequence[Op]) -> list[Load]:
    reads_of, write_ids = defaultdict[int, list[Op]](list), {}
    for op in sorted(ops, key=attrgetter("start_ns")):
        if op.is_read:
            reads_of[op.user].append(op)
        else:
            write_ids.update(dict.fromkeys(op.versions.items(), op.write_id))
    loads, names = [], ["user", "node", "subject", "version", "source", "sent_ns", "done_ns"]
    for user, node, subject, version, source, sent_ns, done_ns in calls[calls["call"] == LOAD][names].tolist():
        begun = bisect_right(reads_of[user], sent_ns, key=attrgetter("start_ns"))
        # A refresh in the background may load when its user has gone on.
        recent = reversed(reads_of[user][max(0, begun - 20) : begun])
        reader = next((op for op in recent if op.node == node and subject in op.versions), None)
        write_id = write_ids.get((subject, version), FIRST_WRITE_ID)
        loads.append(Load(reader, node, subject, version, write_id, source, sent_ns, done_ns, done_ns))
    return loads
