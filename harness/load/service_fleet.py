"""A worker's nodes of a service: processes that it starts behind its proxies, or URLs that are already served."""

import asyncio
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

from harness.base.errors import Failure
from harness.load.http_operations import HttpNode, HttpRead, HttpWrite, ScriptsWrite, Turns, WriteInTurn
from harness.load.messages import TakeServiceJob
from harness.load.node import OUTSIDER
from harness.load.policy import ActiveFaults
from harness.load.proxies import Proxies
from harness.load.proxy_process import ProxyProcess
from harness.load.recorder import Recorder
from harness.load.users import Session
from harness.model.kinds import EXTERNAL_WRITE
from harness.seam.pool import Pool
from harness.servers.addresses import Addresses
from harness.service import rows
from harness.service.database import addresses_of
from harness.service.deployment import Prepared
from harness.service.instance import Instance
from harness.service.recogniser import ServiceRecogniser
from harness.service.requests import Caller
from harness.workload.faults import Damage, Firing

_SPARE_BYTES = 500 * 10**6


class StartedNode(HttpNode):
    instance: Instance
    ports: int
    life: int


class ServiceFleet:
    new_read = HttpRead

    def __init__(
        self, job: TakeServiceJob, prepared: Prepared, addresses: Addresses, recorder: Recorder, faults: ActiveFaults
    ) -> None:
        self.nodes: list[StartedNode] = []
        self.proxies = ProxyProcess(job.workload, job.index, partial(ServiceRecogniser, prepared.rows, prepared.table))
        self._job, self._prepared, self._recorder, self._faults = job, prepared, recorder, faults
        self._addresses = addresses_of(addresses, job.run_name)
        self._scripts = Pool(self._addresses.postgres, "public", job.workload.db_connections)
        self._spares: list[StartedNode] = []
        self._instances: list[Instance] = []
        self._starting = asyncio.Semaphore(max(1, (os.cpu_count() or 1) // job.workload.workers))

    async def start(self) -> None:
        """Successors too: one that started under load would come late, and take the cores from the others."""
        workload = self._job.workload
        numbers = range(self._job.index, workload.nodes, workload.workers)
        crashes = [
            number
            for place, fault in enumerate(workload.faults)
            for turn in range(len(fault.starts(workload.duration)))
            if fault.behaviour.damage is Damage.DEAD_WRITERS and (number := (place + turn) % workload.nodes) in numbers
        ]
        lives = [(number, 0) for number in numbers]
        lives += [(number, crashes[: place + 1].count(number)) for place, number in enumerate(crashes)]
        started = await asyncio.gather(*(self._start_node(*each) for each in lives))
        self.nodes += started[: len(numbers)]
        self._spares = started[len(numbers) :]
        self._outsider = HttpNode(OUTSIDER, self.nodes[0].caller, self._prepared.rows, self._recorder, self._faults)
        if workload.mix.external_write:
            await self._scripts.fill()

    async def stop(self) -> None:
        await asyncio.gather(*(instance.stop() for instance in self._instances))

    def problems(self) -> Iterator[str]:
        for node in self.nodes:
            try:
                node.instance.check_alive()
            except Failure as failure:
                yield f"node {node.number} of {failure}"

    def new_write(self, node: HttpNode, product: int, number: int, user: int, session: Session, kind: int) -> HttpWrite:
        write_id = rows.write_id(number, doomed=self._faults.rolls_back())
        if kind != EXTERNAL_WRITE:
            return HttpWrite(node, product, write_id, user, session, kind)
        write = ScriptsWrite(self._outsider, product, write_id, user, session, kind)
        write.pool, write.statement = self._scripts, self._prepared.table.update
        return write

    async def stand_by(self, number: int, life: int) -> StartedNode:
        self._spares.remove(successor := next(node for node in self._spares if node.number == number))
        return successor

    def replace(self, successor: StartedNode, firing: Firing) -> StartedNode:
        """The victim dies before its operations count as ended, or it might still invalidate after them."""
        place = [node.number for node in self.nodes].index(successor.number)
        victim, self.nodes[place] = self.nodes[place], successor
        victim.instance.kill()
        self.proxies.call(Proxies.die, victim.ports)
        self.proxies.call(Proxies.take_over, successor.ports, successor.number, successor.life)
        return victim

    async def bury(self, victim: StartedNode) -> None:
        victim.caller.client.close()
        await victim.instance.stop()

    async def _start_node(self, number: int, life: int) -> StartedNode:
        job, known = self._job, self._prepared.rows
        async with self._starting:
            if psutil.virtual_memory().available < _SPARE_BYTES:
                raise Failure("memory is running out; lower nodes, or crash fewer, since each has a successor waiting")
            ports, urls = await self.proxies.call(Proxies.open, self._addresses)
            if not life:
                await self.proxies.call(Proxies.take_over, ports, number, life)
            log = Path(self._prepared.logs, f"node-{number}{f'-successor-{life}' if life else ''}.log")
            self._instances.append(instance := Instance(job.service, "start", job.workload, urls, log))
            node = StartedNode(number, await instance.ready(known), known, self._recorder, self._faults)
        node.instance, node.ports, node.life = instance, ports, life
        return node


class BorrowedFleet:
    """A workload for it has no crashes."""

    new_read = HttpRead

    def __init__(self, job: TakeServiceJob, known: rows.Rows, recorder: Recorder, faults: ActiveFaults) -> None:
        callers = (Caller(job.service.file, known, url) for url in job.service.urls)
        self.nodes = [HttpNode(number, caller, known, recorder, faults) for number, caller in enumerate(callers)]
        self.turns = Turns()

    def new_write(self, node: HttpNode, product: int, number: int, user: int, session: Session, kind: int) -> HttpWrite:
        write = WriteInTurn(node, product, rows.write_id(number), user, session, kind)
        write.turns = self.turns
        return write
