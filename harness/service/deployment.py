"""Bringing a service to where its nodes can start: a private database, its `setup`, the ledger and the trial."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

from harness.catalog.services import Service
from harness.proxy.loads import Loads
from harness.proxy.ports import Ports, Urls
from harness.servers.addresses import Addresses
from harness.service import cache
from harness.service.database import Database, Table
from harness.service.instance import Instance
from harness.service.rows import Rows
from harness.service.trial import Findings, Trial
from harness.service.watched import WatchedNode, Watcher
from harness.workload.schema import Workload


@dataclass(frozen=True)
class Prepared:
    """All that a node needs, and that can travel to a worker."""

    rows: Rows
    table: Table
    trial: Findings
    logs: str  # the folder for its processes' output


class Deployment:
    def __init__(self, service: Service, workload: Workload, addresses: Addresses, name: str, logs: Path) -> None:
        """`addresses` are those of private servers. `logs` is a new folder inside the supervisor's."""
        self.database, self.stage = Database(addresses, name), "creating the database"
        self._service, self._workload, self._logs = service, workload, logs
        self._started: list[Instance] = []

    async def prepare(self, writes: int) -> Prepared:
        """Afterwards the ledger is empty, Redis is as `setup` left it, and there is room for so many writes."""
        file, database, addresses = self._service.file, self.database, self.database.addresses
        self._logs.mkdir()
        await cache.reset(addresses)
        await database.create()
        self.stage = "running setup"
        await self._start("setup", Urls(addresses.redis, addresses.postgres, addresses.postgres), "setup").finish()
        assert file.truth
        await database.watch(file.truth)
        before, cached = await database.rows(file.values_from, writes), await cache.contents(addresses)
        self.stage = "trying the service"
        findings = await self._try(before)
        await cache.restore(addresses, cached)
        await database.clear_ledger()
        rows = replace(await database.rows(file.values_from, writes), base=before.base)
        if cached:
            pairs = enumerate(zip(before.first_values, rows.first_values, strict=False))
            rows.earlier_values = {item: [old] for item, (old, new) in pairs if old != new}
        return Prepared(rows, database.table, findings, str(self._logs))

    async def remove(self) -> None:
        """On any event loop."""
        for instance in self._started:
            await instance.stop()
        await self.database.drop()
        await cache.reset(self.database.addresses)

    def _start(self, command: str, urls: Urls, name: str) -> Instance:
        self._started.append(Instance(self._service, command, self._workload, urls, self._logs / f"{name}.log"))
        return self._started[-1]

    async def _try(self, rows: Rows) -> Findings:
        table, nodes = self.database.table, list[WatchedNode]()
        async with contextlib.AsyncExitStack() as cleanup:
            for name in ("trial", "trial-reader"):
                ports = Ports(len(nodes), watcher := Watcher(Loads(table.name, table.column_name)))
                cleanup.callback(ports.close)
                nodes.append(
                    WatchedNode(self._start("start", await ports.open(self.database.addresses), name), watcher)
                )
                cleanup.push_async_callback(nodes[-1].instance.stop)
            return await Trial(self._service, self._workload, self.database, rows, *nodes).run()
