"""Going through the calls on the wire in order, with the operations that were under way on each one's node."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple


class WireCall(NamedTuple):
    """A row of `records.WIRE_FIELDS`."""

    kind: int
    result: int
    source: int
    node: int
    command: bytes
    shape: int  # the same for calls that the same line of code makes
    redis_key: int
    hints: Sequence[int]
    write_id: int
    asked_ns: int
    sent_ns: int
    done_ns: int
    handed_ns: int


@dataclass(slots=True, eq=False)
class Op:
    row: int
    is_read: bool
    is_ok: bool
    node: int
    user: int
    page: int
    versions: dict[int, int]  # by subject: what it returned or committed, or NONE
    write_id: int
    start_ns: int
    commit_ns: int
    end_ns: int

    def has_committed_by(self, at_ns: int) -> bool:
        return 0 <= self.commit_ns <= at_ns


@dataclass(slots=True)
class Ops:
    """The reads or the writes that are under way on one node, oldest first."""

    every: dict[Op, None] = field(default_factory=dict)
    of: dict[int, dict[Op, None]] = field(default_factory=dict)  # by subject

    def add(self, op: Op) -> None:
        self.every[op] = None
        for subject in op.versions:
            self.of.setdefault(subject, {})[op] = None

    def remove(self, op: Op) -> None:
        del self.every[op]
        for subject in op.versions:
            del self.of[subject][op]
            if not self.of[subject]:
                del self.of[subject]


class UnderWay(NamedTuple):
    writes: Ops
    reads: Ops

    def has(self, subject: int) -> bool:
        return subject in self.reads.of or subject in self.writes.of


class Timeline:
    def __init__(self, ops: Sequence[Op], calls: Sequence[WireCall]) -> None:
        self._by_start, self._by_end = sorted(ops, key=attrgetter("start_ns")), sorted(ops, key=attrgetter("end_ns"))
        self.calls = sorted(calls, key=attrgetter("asked_ns"))

    def __iter__(self) -> Iterator[tuple[WireCall, UnderWay]]:
        nodes: defaultdict[int, UnderWay] = defaultdict(lambda: UnderWay(Ops(), Ops()))
        starts, ends, started, ended = self._by_start, self._by_end, 0, 0
        for call in self.calls:
            while started < len(starts) and (op := starts[started]).start_ns <= call.asked_ns:
                nodes[op.node][op.is_read].add(op)
                started += 1
            while ended < len(ends) and (op := ends[ended]).end_ns < call.asked_ns:
                nodes[op.node][op.is_read].remove(op)
                ended += 1
            yield call, nodes[call.node]
