"""The requests of one schedule, as a history for the checker of load runs."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from harness.model.kinds import NONE, READ
from harness.model.layout import FIRST_VERSION, FIRST_WRITE_ID
from harness.races.ledger import Accused, judge
from harness.races.scenarios import Role
from harness.races.services.site import Row
from harness.results.records import DAMAGED, ERROR, NO_LOAD, NOT_SEEN, OK, pack_operation
from harness.service.rows import plain


@dataclass
class Request:
    role: Role
    start: int
    floor: int  # the version that it must reach, if it is a read
    value: str = ""  # that it stores, or has returned
    end: int = NONE
    commit: int = NONE
    outcome: int = OK
    task: asyncio.Task[Any] | None = None

    @property
    def is_over(self) -> bool:
        return self.end != NONE


class Requests:
    def __init__(self, row: Row) -> None:
        self.by_name: dict[str, Request] = {}
        self.committed = [str(row.values[0])]  # in their order
        self._values, self._ticks = [str(value) for value in row.values], 0

    def tick(self) -> int:
        self._ticks += 1
        return self._ticks

    def value_for(self, role: Role) -> str:
        """Of two writers, the one with the odd number stores the row's second value, and the other its third."""
        return "" if role.op == READ else self._values[2 - role.user % 2]

    def open(self, role: Role) -> Request:
        self.by_name[role.name] = Request(role, self.tick(), self.floor(), self.value_for(role))
        return self.by_name[role.name]

    def close(self, request: Request, outcome: int, returned: Any = None) -> None:
        request.end, request.outcome = self.tick(), outcome
        if request.role.op == READ and outcome == OK:
            request.value = plain(returned)
            request.outcome = OK if request.value in self._values else DAMAGED

    def note_truth(self, value: str) -> bool:
        """False if no write can have stored it just now."""
        if value == self.committed[-1]:
            return True
        for write in self.writes():
            if write.value == value and write.commit == NONE:
                write.commit = self.tick()
                self.committed.append(value)
                return True
        return False

    def writes(self) -> list[Request]:
        return [each for each in self.by_name.values() if each.role.op != READ]

    def has_lost_a_write(self) -> bool:
        return any(write.is_over and write.outcome == OK and write.commit == NONE for write in self.writes())

    def has_ended(self, name: str) -> bool:
        return name in self.by_name and self.by_name[name].is_over

    def under_way(self) -> frozenset[str]:
        return frozenset(name for name, request in self.by_name.items() if not request.is_over)

    def floor(self) -> int:
        """The version that a read which began now would have to reach."""
        return max([0, *(self.version(write.value) for write in self.writes() if write.is_over)])

    def version(self, value: str) -> int:
        return FIRST_VERSION + self.committed.index(value) if value in self.committed else NONE

    def standing(self, request: Request) -> Hashable:
        """As much of it as can change a verdict."""
        floor = request.floor if request.role.op == READ else 0
        return request.is_over, request.outcome, floor, self.version(request.value)

    def state(self) -> Hashable:
        return frozenset((name, self.standing(request)) for name, request in self.by_name.items())

    def accused(self) -> Accused:
        """A read that has not returned is left out. A write that has not returned ends later."""
        judged = {name: each for name, each in self.by_name.items() if each.is_over or each.role.op != READ}
        names = list(judged)
        return Accused(*([names[row] for row in rows] for rows in judge(b"".join(map(self._record, judged.values())))))

    def _record(self, request: Request) -> bytes:
        role, version, outcome = request.role, self.version(request.value), request.outcome
        write_id = FIRST_WRITE_ID + self._values.index(request.value) if request.value in self._values else NONE
        if version == NONE and outcome == OK:
            outcome = DAMAGED if role.op == READ else ERROR
        end = max(request.end, request.commit) if request.is_over else self._ticks + 1
        return pack_operation(
            role.op, outcome, NO_LOAD, 0, role.user, 0, version, NONE, write_id,
            NONE, request.start, request.commit, end, NONE, NOT_SEEN, 0,
        )  # fmt: skip
