"""The proxies of one worker's nodes. They have a process of their own: on a worker's busy loop they would add races."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic_ns

from harness.load import loop_health
from harness.load.clock import Clock
from harness.load.policy import ActiveFaults, Counts, NodePolicy
from harness.load.schedule import Schedule, Window
from harness.load.tap import NodeTap
from harness.proxy.ports import Ports, Urls
from harness.proxy.redis_link import RedisLink
from harness.proxy.trace import Recogniser, Trace
from harness.results.facts import LoopHealth, WindowFacts
from harness.servers.addresses import Addresses
from harness.workload.faults import Firing
from harness.workload.schema import Workload

_DRAIN_NS = 5 * 10**9


@dataclass(frozen=True)
class WindowOnTheWire:
    health: LoopHealth
    commands: int
    queries: int

    def added_to(self, facts: WindowFacts) -> WindowFacts:
        """A proxy that falls behind spoils a run as a worker does."""
        worst = {name: max(value, getattr(facts, name)) for name, value in self.health}
        counts = {"commands": facts.commands + self.commands, "queries": facts.queries + self.queries}
        return facts.model_copy(update=worst | counts)


@dataclass(frozen=True)
class EndOnTheWire:
    drained: bool
    firings: list[Firing]
    stalled_ns: int
    used_cache: bool


class Proxies:
    """A worker calls these methods through `ProxyProcess`."""

    def __init__(self, workload: Workload, worker: int, make_recogniser: Callable[[], Recogniser]) -> None:
        self._workload, self._clock, self._counts = workload, Clock(), Counts()
        self._faults = ActiveFaults(f"{workload.seed}:faults on the wire:{worker}")
        self._trace, self._schedule = Trace(make_recogniser()), Schedule(workload, self._clock, self._faults)
        self._nodes: list[tuple[Ports, NodeTap]] = []

    async def open(self, addresses: Addresses) -> tuple[int, Urls]:
        """Ports for a node, and their number. Until it takes over, its calls pass untouched and untraced."""
        ports = self._new_ports()
        return ports.node, await ports.open(addresses)

    async def open_for_redis(self, url: str) -> tuple[int, str]:
        ports = self._new_ports()
        return ports.node, await ports.listen(RedisLink, url)

    async def take_over(self, ports: int, number: int, life: int) -> None:
        seed = f"{self._workload.seed}:wire:{number}:{life}"
        self._nodes[ports][1].policy = NodePolicy(self._workload, number, seed, self._clock, self._counts, self._faults)

    async def die(self, ports: int) -> None:
        """Its stalled calls never arrive."""
        if policy := self._nodes[ports][1].policy:
            policy.die()

    async def cut_off(self, ports: int) -> None:
        """For a node that has no process to take its connections with it."""
        await self.die(ports)
        self._nodes[ports][0].close()

    async def run_window(self, window: Window) -> WindowOnTheWire:
        measuring = asyncio.create_task(loop_health.measure(self._clock, window.measured_ns, window.end_ns))
        self._firing = asyncio.create_task(self._schedule.run(window, is_first_worker=False))
        await self._clock.until(window.measured_ns)
        commands, queries = self._counts.commands, self._counts.queries
        return WindowOnTheWire(await measuring, self._counts.commands - commands, self._counts.queries - queries)

    async def drain(self, quiet_ns: int) -> EndOnTheWire:
        """Timers cannot be seen, so wait until no node has changed Redis for a while."""
        began = monotonic_ns()

        def is_quiet() -> bool:
            return monotonic_ns() - max([began, *(tap.changed_ns for _, tap in self._nodes)]) > quiet_ns

        while not is_quiet() and monotonic_ns() - began < _DRAIN_NS:
            await asyncio.sleep(0.01)
        return EndOnTheWire(is_quiet(), self._schedule.fired, self._counts.stalled_ns, self._counts.commands > 0)

    async def take(self) -> bytes:
        """What has been traced since the last call."""
        rows = bytes(self._trace.rows)
        self._trace.rows.clear()
        return rows

    def _new_ports(self) -> Ports:
        tap = NodeTap(self._trace)
        self._nodes.append((ports := Ports(len(self._nodes), tap), tap))
        return ports
