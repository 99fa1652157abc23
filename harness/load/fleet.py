"""A worker's nodes: building them, and having successors ready for those that will crash."""

import asyncio
from functools import cached_property
from time import monotonic_ns

from harness.catalog.modules import Modules
from harness.catalog.sources import Sources
from harness.load.calls import CallPolicy
from harness.load.clock import Clock
from harness.load.library_proxy import LibraryPort, LibraryProxy
from harness.load.messages import TakeJob
from harness.load.node import OUTSIDER, LoadNode
from harness.load.policy import ActiveFaults
from harness.load.recorder import Recorder
from harness.load.traced_read import TracedRead
from harness.load.users import Session
from harness.model import tables
from harness.model.kinds import EXTERNAL_WRITE
from harness.results.records import UNSETTLED
from harness.seam.node import Connections
from harness.seam.operations import Write
from harness.servers import postgres
from harness.servers.addresses import Addresses
from harness.workload.faults import Damage, Firing

_SECONDS_FOR_SPARES = 20


class Fleet:
    new_read = TracedRead

    def __init__(
        self, job: TakeJob, addresses: Addresses, clock: Clock, recorder: Recorder, faults: ActiveFaults
    ) -> None:
        self.nodes: list[LoadNode] = []
        self.sources = Sources(job.spec.tree)
        self._job, self._addresses, self._clock, self._recorder, self._faults = job, addresses, clock, recorder, faults
        self._spare_modules: list[Modules] = []
        self.proxy = LibraryProxy(job.workload, job.index, addresses.redis)
        recorder.proxy_breaks_connections = lambda: self.proxy.is_used and faults.broke_calls_since(monotonic_ns())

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
        port = LibraryPort(self.proxy, number, life)
        return LoadNode(spec, workload, layout, connections, seed, modules, policy, port, on_standby=life > 0)

    async def start(self) -> None:
        workload = self._job.workload
        await self.proxy.start_if_named_in(self._job.spec)
        for number in range(self._job.index, workload.nodes, workload.workers):
            self.nodes.append(self.build(number))
            await asyncio.sleep(0)  # importing may take a while
        await asyncio.gather(*(node.start() for node in self.nodes))
        outsider = self.outsider  # built now, and not in the midst of the load
        if workload.mix.external_write:
            await outsider.primary.fill()
        await self._import_for_successors()

    def new_write(self, node: LoadNode, product: int, number: int, user: int, session: Session, kind: int) -> Write:
        return Write(self.outsider if kind == EXTERNAL_WRITE else node, product, number, user, session, kind)

    async def settle(self, change: Write) -> None:
        try:
            async with asyncio.timeout(3):
                pool = self.outsider.primary
                while await pool.run("fetch", postgres.END_BACKEND, change.in_doubt):
                    await asyncio.sleep(0.001)
                if row := await pool.run("fetchrow", tables.FIND_WRITE, change.write_id):
                    change.versions = tuple(row)
                    change.note_commit()
        except postgres.LOST_CONNECTION:
            change.outcome = UNSETTLED

    async def stand_by(self, number: int, life: int) -> LoadNode:
        successor = self.build(number, life)
        await successor.start()
        return successor

    def replace(self, successor: LoadNode, firing: Firing) -> LoadNode:
        place = [node.number for node in self.nodes].index(successor.number)
        victim, self.nodes[place] = self.nodes[place], successor
        successor.take_over()
        firing.count("timers", len(victim.tasks.pending))
        return victim

    async def bury(self, victim: LoadNode) -> None:
        await victim.die()

    async def _import_for_successors(self) -> None:
        """Importing under load would hold up the other nodes."""
        workload, deadline = self._job.workload, monotonic_ns() + _SECONDS_FOR_SPARES * 10**9
        crashes = sum(len(fault.starts(workload.duration)) for fault in workload.faults_doing(Damage.DEAD_WRITERS))
        while len(self._spare_modules) < crashes * len(self.nodes) / workload.nodes and monotonic_ns() < deadline:
            self._spare_modules.append(self._job.spec.import_anew(self.sources))
            await asyncio.sleep(0)
