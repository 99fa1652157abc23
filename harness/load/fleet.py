"""A worker's nodes: building them, and having successors ready for those that will crash."""

import asyncio
from functools import cached_property
from time import monotonic_ns

from harness.catalog.modules import Modules
from harness.catalog.sources import Sources
from harness.load.clock import Clock
from harness.load.messages import TakeJob
from harness.load.node import OUTSIDER, LoadNode
from harness.load.policy import ActiveFaults, CallPolicy
from harness.load.recorder import Recorder
from harness.seam.node import Connections
from harness.servers.addresses import Addresses
from harness.workload.faults import Damage

_SECONDS_FOR_SPARES = 20


class Fleet:
    def __init__(
        self, job: TakeJob, addresses: Addresses, clock: Clock, recorder: Recorder, faults: ActiveFaults
    ) -> None:
        self.nodes: list[LoadNode] = []
        self.sources = Sources(job.spec.tree)
        self._job, self._addresses, self._clock, self._recorder, self._faults = job, addresses, clock, recorder, faults
        self._spare_modules: list[Modules] = []

    @cached_property
    def outsider(self) -> LoadNode:
        """The connections of scripts and admin panels, and of the harness itself. No crash touches them."""
        return self.build(OUTSIDER)

    def build(self, number: int, life: int = 0, db_connections: int | None = None) -> LoadNode:
        spec, workload, layout = self._job.spec, self._job.workload, self._recorder.layout
        seed = f"{workload.seed}:node:{number}:{life}"
        size, multiplexed = db_connections or workload.db_connections, workload.cache_client == "multiplexed"
        connections = Connections(self._addresses, layout.name, size, multiplexed)
        modules = self._spare_modules.pop() if self._spare_modules else spec.import_anew(self.sources)
        policy = CallPolicy(workload, number, seed, self._clock, self._recorder, self._faults)
        return LoadNode(spec, workload, layout, connections, seed, modules, policy)

    async def start(self) -> None:
        workload = self._job.workload
        for number in range(self._job.index, workload.nodes, workload.workers):
            self.nodes.append(self.build(number))
            await asyncio.sleep(0)  # importing may take a while
        await asyncio.gather(*(node.start() for node in self.nodes))
        outsider = self.outsider  # built now, and not in the midst of the load
        if workload.mix.external_write:
            await outsider.primary.fill()
        await self._import_for_successors()

    def has(self, number: int) -> bool:
        return any(node.number == number for node in self.nodes)

    def replace(self, successor: LoadNode) -> LoadNode:
        """Returns the node that had its number."""
        place = [node.number for node in self.nodes].index(successor.number)
        predecessor, self.nodes[place] = self.nodes[place], successor
        successor.on_standby = False
        return predecessor

    async def _import_for_successors(self) -> None:
        """Importing under load would hold up the other nodes."""
        workload, deadline = self._job.workload, monotonic_ns() + _SECONDS_FOR_SPARES * 10**9
        crashes = sum(len(fault.starts(workload.duration)) for fault in workload.faults_doing(Damage.DEAD_WRITERS))
        while len(self._spare_modules) < crashes * len(self.nodes) / workload.nodes and monotonic_ns() < deadline:
            self._spare_modules.append(self._job.spec.import_anew(self.sources))
            await asyncio.sleep(0)
