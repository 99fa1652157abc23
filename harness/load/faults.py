"""The faults that act on a worker's nodes and on its feed."""

import asyncio
from collections.abc import Sequence
from time import monotonic_ns
from typing import Any, Protocol

from harness.load.clock import Clock
from harness.load.consumer import Consumer
from harness.load.policy import ActiveFaults
from harness.load.schedule import Schedule
from harness.load.users import Users
from harness.workload.faults import Firing
from harness.workload.schema import Workload

_SUCCESSORS_LEAD_NS = 200_000_000


class Mortals(Protocol):
    """Nodes that can crash."""

    @property
    def nodes(self) -> Sequence[Any]: ...

    async def stand_by(self, number: int, life: int) -> Any:
        """A node that is ready to take this one's place."""

    def replace(self, successor: Any, firing: Firing) -> Any:
        """Returns the node that had its number."""

    async def bury(self, victim: Any) -> None: ...


class Faults(Schedule):
    def __init__(
        self, workload: Workload, clock: Clock, active: ActiveFaults, fleet: Mortals | None, users: Users,
        consumer: Consumer | None,
    ) -> None:  # fmt: skip
        super().__init__(workload, clock, active)
        self._fleet, self._users, self._consumer = fleet, users, consumer
        self._crashes = 0

    async def cut_off_feed(self, firing: Firing) -> None:
        await self._begin(firing)
        if self._consumer:
            firing.count("connections", await self._consumer.cut_off(firing.end_ns))

    async def crash_node(self, turn: int, firing: Firing) -> None:
        assert self._fleet
        if (number := turn % self._workload.nodes) not in [node.number for node in self._fleet.nodes]:
            return  # another worker's node
        self._crashes += 1
        await self._clock.until(firing.start_ns - _SUCCESSORS_LEAD_NS)
        successor = await self._fleet.stand_by(number, self._crashes)  # beforehand, so that no operation waits for it
        await self._begin(firing)
        firing.node, firing.start_ns = number, monotonic_ns()
        firing.count("nodes")
        victim = self._fleet.replace(successor, firing)
        firing.count("operations", self._users.crash(victim))
        await self._fleet.bury(victim)
        await asyncio.gather(*self._users.settling)
        firing.end_ns = monotonic_ns()
