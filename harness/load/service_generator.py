"""A worker's share of a service's run."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator

from harness.base.units import nanoseconds
from harness.load.generator import Generator
from harness.load.messages import TakeServiceJob
from harness.load.proxies import EndOnTheWire, Proxies
from harness.load.schedule import Window
from harness.load.service_fleet import BorrowedFleet, ServiceFleet
from harness.results.facts import EndFacts, LoopHealth, WindowFacts
from harness.results.records import Batch
from harness.servers.addresses import Addresses
from harness.service.deployment import Prepared

_QUIET_NS = 100_000_000


class ServiceGenerator(Generator):
    def __init__(self, job: TakeServiceJob, addresses: Addresses, send_records: Callable[[Batch], None]) -> None:
        super().__init__(job.run_name, job.workload, job.index, send_records)
        self._fleet: ServiceFleet | None = None
        self._unanswered: set[int] = set()
        if isinstance(job.target, Prepared):
            self._fleet = ServiceFleet(job, job.target, addresses, self._recorder, self._active_faults)
            self._timers_ns = round(1.2e9 * job.target.trial.delay_seconds)
            self._serve(self._fleet, self._fleet)
        else:
            self._serve(borrowed := BorrowedFleet(job, job.target, self._recorder, self._active_faults), None)
            self._unanswered = borrowed.turns.in_doubt

    async def _start_nodes(self) -> None:
        if self._fleet:
            await self._fleet.start()

    async def _watch(self, window: Window, measuring: Awaitable[LoopHealth]) -> WindowFacts:
        if not self._fleet:
            return WindowFacts(**dict(await measuring), commands=0, queries=0, pending_timers=0)
        health, wire = await asyncio.gather(measuring, self._fleet.proxies.call(Proxies.run_window, window))
        return wire.added_to(WindowFacts(**dict(health), commands=0, queries=0, pending_timers=0))

    def _problems(self) -> Iterator[str]:
        return self._fleet.problems() if self._fleet else iter(())

    async def _drain(self) -> EndFacts:
        wire = EndOnTheWire(drained=True, firings=[], stalled_ns=0, used_cache=False)
        if self._fleet:
            delays = self._workload.delays
            quiet_ns = _QUIET_NS + self._timers_ns + nanoseconds(max(delays.cache.max, delays.db.max))
            wire = await self._fleet.proxies.call(Proxies.drain, quiet_ns)
            await self._fleet.stop()
        await self._hand_in()
        return EndFacts(
            drained=wire.drained,
            feed_heard_all=True,
            errors=list(self._recorder.errors.values()),
            firings=[*self._faults.fired, *wire.firings],
            own_connection=False,
            stalled_ns=wire.stalled_ns,
            used_cache=wire.used_cache,
            code_files={},
            foreign_files=[],
            unanswered=sorted(self._unanswered),
        )

    async def _hand_in(self) -> None:
        if self._fleet:
            rows = await self._fleet.proxies.call(Proxies.take)
            self._recorder.wire += rows
        await super()._hand_in()
