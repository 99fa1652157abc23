"""When a run's phases and faults come."""

import asyncio
from dataclasses import dataclass

from harness.base.units import nanoseconds
from harness.load.clock import Clock
from harness.load.policy import ActiveFaults
from harness.workload.faults import FaultKind, Firing, Place
from harness.workload.schema import Fault, Workload


@dataclass(slots=True)
class Window:
    start_ns: int  # of the warm-up
    measured_ns: int
    end_ns: int


class Schedule:
    """As it stands, it fires only the faults that act on calls, which is all that a proxy can do."""

    def __init__(self, workload: Workload, clock: Clock, active: ActiveFaults) -> None:
        self.fired: list[Firing] = []
        self._workload, self._clock, self._active = workload, clock, active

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
        pass

    async def crash_node(self, turn: int, firing: Firing) -> None:
        pass

    async def _follow(self, place: int, fault: Fault, window: Window) -> None:
        for number, offset in enumerate(fault.starts(self._workload.duration)):
            start_ns = window.measured_ns + nanoseconds(offset)
            end_ns = window.end_ns if fault.lasts is None else min(window.end_ns, start_ns + nanoseconds(fault.lasts))
            await fault.behaviour.strike(Firing(place, number, start_ns, end_ns, fault.share or 0, {}), self)

    async def _begin(self, firing: Firing) -> None:
        await self._clock.until(firing.start_ns)
        self.fired.append(firing)
