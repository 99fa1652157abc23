"""The operations of one schedule, and what the checker of load runs makes of them."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from harness.model.kinds import READ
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
        self.sessions: dict[int, dict[str, Any]] = {}
        self.floors: dict[str, int] = {}  # the version that each read must reach
        self._ticks = 0

    def tick(self) -> int:
        """The history's time. Only the order matters."""
        self._ticks += 1
        return self._ticks

    def open(self, role: Role, node: Node) -> Operation:
        session = self.sessions.setdefault(role.user, {})
        if role.op == READ:
            self.floors[role.name] = self.floor()
            self.operations[role.name] = Read(node, 0, role.user, session)
        else:
            self.operations[role.name] = Write(node, 0, role.user, role.user, session, role.op)
        return self.operations[role.name]

    def has_ended(self, name: str) -> bool:
        return name in self.operations and self.operations[name].over

    def writes(self) -> list[Write]:
        return [operation for operation in self.operations.values() if isinstance(operation, Write)]

    def floor(self) -> int:
        """The version that a read which began now would have to reach."""
        return max((write.versions[0] for write in self.writes() if write.over and write.has_committed), default=0)

    def accused(self) -> Accused:
        """A read that has not returned is left out. A write that has not returned ends later."""
        judged = {name: each for name, each in self.operations.items() if each.over or isinstance(each, Write)}
        records = [each.record() if each.over else each.record(end_ns=self._ticks + 1) for each in judged.values()]
        names = list(judged)
        return Accused(*([names[row] for row in rows] for rows in _judge(b"".join(records))))


@cache
def _judge(records: bytes) -> Accused:
    rows = np.frombuffer(records, OPERATION_ROW)
    history = History.from_columns(operation_columns(rows, categories=1) | {"measured": np.ones(len(rows), bool)})
    verdicts, reads = staleness.check(history), history.reads.row
    damaged = np.flatnonzero(history.outcome == DAMAGED)
    return Accused(
        never_stale=reads[verdicts.stale].tolist(),
        read_your_writes=reads[verdicts.breaks_read_your_writes].tolist(),
        wrong_value=[*reads[verdicts.uncommitted].tolist(), *damaged.tolist()],
    )
