"""The operations of one schedule, and what the checker of load runs makes of them."""

from collections.abc import Hashable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from harness.model.kinds import READ
from harness.model.layout import FIRST_VERSION, FIRST_WRITE_ID
from harness.races.scenarios import Role
from harness.results.records import DAMAGED
from harness.results.spool import OPERATION_ROW, operation_columns
from harness.seam.node import Node
from harness.seam.operations import Operation, Read, Write
from harness.verify import staleness
from harness.verify.history import History


class Accused(NamedTuple):
    """The reads that went wrong in each way."""

    never_stale: list[Any]
    read_your_writes: list[Any]
    wrong_value: list[Any]


class Ledger:
    def __init__(self) -> None:
        self.operations: dict[str, Operation] = {}  # by actor
        self.writes: list[Write] = []
        self.sessions: dict[int, dict[str, Any]] = {}
        self._floors: dict[str, int] = {}  # the version that each read must reach
        self._ticks = 0

    def tick(self) -> int:
        """The history's time. Only the order matters."""
        self._ticks += 1
        return self._ticks

    def open(self, role: Role, node: Node) -> Operation:
        session = self.sessions.setdefault(role.user, {})
        if role.op == READ:
            self._floors[role.name] = self.floor(role.product)
            self.operations[role.name] = Read(node, role.product, role.user, session)
        else:
            self.writes.append(Write(node, role.product, role.user, role.user, session, role.op))
            self.operations[role.name] = self.writes[-1]
        return self.operations[role.name]

    def has_ended(self, name: str) -> bool:
        return name in self.operations and self.operations[name].over

    def under_way(self) -> frozenset[str]:
        return frozenset(name for name, operation in self.operations.items() if not operation.over)

    def floor(self, product: int) -> int:
        """The version that a read which began now would have to reach."""
        ended = [write for write in self.writes if write.over and write.has_committed and write.item == product]
        return max((write.versions[0] for write in ended), default=0)

    def state(self) -> Hashable:
        """As much of each operation as can still change a verdict."""
        return frozenset((name, self._standing(name, operation)) for name, operation in self.operations.items())

    def accused(self) -> Accused:
        """A read that has not returned is left out. A write that has not returned ends later."""
        judged = {name: each for name, each in self.operations.items() if each.over or isinstance(each, Write)}
        records = [each.record() if each.over else each.record(end_ns=self._ticks + 1) for each in judged.values()]
        names = list(judged)
        return Accused(*([names[row] for row in rows] for rows in judge(b"".join(records))))

    def _standing(self, name: str, operation: Operation) -> Hashable:
        if isinstance(operation, Write):
            return operation.over, operation.recorded
        if not operation.over:
            return self._floors[name]
        version, _, write_id = operation.recorded
        made = [(each.versions[0], each.write_id) for each in self.writes if each.has_committed]
        is_right = version >= self._floors[name] and (version, write_id) in [(FIRST_VERSION, FIRST_WRITE_ID), *made]
        return "right" if is_right else (operation.outcome, operation.recorded, self._floors[name])


@cache
def judge(records: bytes) -> Accused:
    rows = np.frombuffer(records, OPERATION_ROW)
    history = History.from_columns(operation_columns(rows, categories=1) | {"measured": np.ones(len(rows), bool)})
    verdicts, reads = staleness.check(history), history.reads.row
    damaged = np.flatnonzero(history.outcome == DAMAGED)
    return Accused(
        never_stale=reads[verdicts.stale].tolist(),
        read_your_writes=reads[verdicts.breaks_read_your_writes].tolist(),
        wrong_value=[*reads[verdicts.uncommitted].tolist(), *damaged.tolist()],
    )
