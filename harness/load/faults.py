"""Fires a workload's faults on schedule, and gives them the means to act on this worker."""

import asyncio
from time import monotonic_ns

from harness.base.units import nanoseconds
from harness.load.clock import Clock
from harness.load.consumer import Consumer
from harness.load.fleet import Fleet
from harness.load.policy import ActiveFaults
from harness.load.users import Users, Window
from harness.workload.faults import FaultKind, Firing, Place
from harness.workload.schema import Fault, Workload

_SUCCESSORS_LEAD_NS = 200_000_000


class Faults:
    def __init__(
        self, workload: Workload, clock: Clock, active: ActiveFaults, fleet: Fleet, users: Users,
        consumer: Consumer | None,
    ) -> None:  # fmt: skip
        self.fired: list[Firing] = []
        self._workload, self._clock, self._active = workload, clock, active
        self._fleet, self._users, self._consumer = fleet, users, consumer
        self._crashes = 0

    async def run(self, window: Window, is_first_worker: bool) -> None:
        await asyncio.gather(
            *(
                self._follow(place, fault, window)
                for place, fault in enumerate(self._workload.faults)
                if is_first_worker or fault.behaviour.acts_on is Place.NODE
            )
        )

    async def watch_calls(self, kind: FaultKind, firing: Firing) -> None:
        await self._begin(firing)
        self._active.begin(kind, firing)
        await self._clock.until(firing.end_ns)
        self._active.end(kind, firing)

    async def cut_off_feed(self, firing: Firing) -> None:
        await self._begin(firing)
        if self._consumer:
            firing.count("connections", await self._consumer.cut_off(firing.end_ns))

    async def crash_node(self, turn: int, firing: Firing) -> None:
        if not self._fleet.has(number := turn % self._workload.nodes):
            return  # another worker's node
        self._crashes += 1
        await self._clock.until(firing.start_ns - _SUCCESSORS_LEAD_NS)
        successor = self._fleet.build(number, life=self._crashes)
        successor.on_standby = True
        await successor.start()  # beforehand, so that the other operations never wait for it
        await self._begin(firing)
        victim, firing.start_ns = self._fleet.replace(successor), monotonic_ns()
        firing.node = number
        firing.count("nodes")
        firing.count("timers", len(victim.tasks.pending))
        firing.count("operations", self._users.crash(victim))
        await victim.die()
        successor.keep_polling()
        await asyncio.gather(*self._users.settling)
        firing.end_ns = monotonic_ns()

    async def _follow(self, place: int, fault: Fault, window: Window) -> None:
        for number, offset in enumerate(fault.starts(self._workload.duration)):
            start_ns = window.measured_ns + nanoseconds(offset)
            end_ns = window.end_ns if fault.lasts is None else min(window.end_ns, start_ns + nanoseconds(fault.lasts))
            await fault.behaviour.strike(Firing(place, number, start_ns, end_ns, fault.share or 0, {}), self)

    async def _begin(self, firing: Firing) -> None:
        await self._clock.until(firing.start_ns)
        self.fired.append(firing)
