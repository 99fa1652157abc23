"""A service's nodes behind their proxies, its rows, and the explorer's own way to its database."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import asyncpg
import psutil

from harness.catalog.services import Service
from harness.proxy.ports import Ports
from harness.races.habits import RAISED, CannotExplore
from harness.races.services import rest
from harness.races.services.cache import Cache
from harness.races.services.gate import Gate
from harness.service.database import Database
from harness.service.deployment import Prepared
from harness.service.instance import Instance
from harness.service.requests import Caller
from harness.service.rows import Rows, plain, write_id
from harness.workload.schema import Workload

MOST_ROWS, VALUES_FOR_A_ROW = 2000, 3  # its first, and one for each of two writers
_FEW_ROWS = 100  # a restart each time that these are used up would take too long
_SECONDS_TO_REST, _SECONDS_BETWEEN_CENSUSES, _SECONDS_BEFORE_ASKING = 20, 1, 0.002
_TURNS = 4  # of the loop, from a new connection to its first bytes
_ISOLATES = "SELECT EXISTS (SELECT FROM pg_db_role_setting WHERE setconfig::text ~* 'repeatable read|serializable')"
_BLOCKED = "SELECT count(DISTINCT pid) FROM pg_locks WHERE NOT granted"


class Row(NamedTuple):
    item: int
    key: str
    values: range


class Node:
    caller: Caller

    def __init__(self, ports: Ports, instance: Instance) -> None:
        self.ports, self.instance = ports, instance
        self.has_written = self.may_have_ended = False
        self._pids: list[int] = []
        self._counted_at = 0.0

    def last_words(self) -> str:
        """The last line of its output, as the end of a sentence."""
        _, *lines = str(self.instance.failure("")).splitlines()
        return f"; its last line: {lines[-1].strip()[:160]}" if lines else ""

    def pids(self) -> list[int]:
        if time.monotonic() > self._counted_at + _SECONDS_BETWEEN_CENSUSES:
            self._pids, self._counted_at = [each.pid for each in self.instance.processes()], time.monotonic()
            if not self._pids and not self.may_have_ended:
                self.may_have_ended = True
                raise CannotExplore(f"{RAISED} an error that ended a node's process{self.last_words()}")
        return self._pids


class Site:
    def __init__(self, service: Service, workload: Workload, database: Database, prepared: Prepared) -> None:
        self.service, self.workload, self.gate = service, workload, Gate()
        self.nodes: list[Node] = []
        self.requests: set[asyncio.Task[Any]] = set()  # that have no answer yet
        self._database, self._sql, self._table = database, database.connection, prepared.table
        self.cache, self._logs = Cache(database.addresses), Path(prepared.logs)
        known = prepared.rows
        self._rows = [Row(item, key, _values(known.base, item)) for item, key in enumerate(known.keys[:MOST_ROWS])]
        self._meanings = Rows(known.keys, known.are_numbers, [str(row.values[0]) for row in self._rows], known.base)
        self._unused: list[Row] = []

    @property
    def timeout(self) -> float:
        return self.workload.timeout.total_seconds()

    async def have_nodes(self, count: int) -> None:
        if count == len(self.nodes):
            return
        self.gate.open()
        if not self.nodes:
            await self._renew_rows()
        while len(self.nodes) > count:
            await self._stop(self.nodes.pop())
        await self._start(range(len(self.nodes), count))

    async def _start(self, new: Sequence[int]) -> None:
        """Each is one more node, or takes the place of one that has ended."""
        for number in new:
            urls = await (ports := Ports(number, self.gate)).open(self._database.addresses)
            log = self._logs / f"node-{number}.log"
            self.nodes[number : number + 1] = [Node(ports, Instance(self.service, "start", self.workload, urls, log))]
        self.gate.attended = set(new)
        await self.cache.empty()
        for number in new:
            self.nodes[number].caller = await self.nodes[number].instance.ready(self._meanings)
        await self.come_to_rest(range(len(self.nodes)))

    async def _replace_ended_nodes(self) -> None:
        for number, node in enumerate(self.nodes):
            if node.may_have_ended and not node.instance.processes():
                await self._stop(node)
                await self._start([number])
            node.may_have_ended = False

    def note(self, request: asyncio.Task[Any]) -> None:
        self.requests.add(request)
        request.add_done_callback(self._forget)

    def _forget(self, request: asyncio.Task[Any]) -> None:
        self.requests.remove(request)
        self.gate.events += 1
        if not request.cancelled():
            request.exception()  # its schedule may have been given up

    async def close(self) -> None:
        await asyncio.gather(*map(self._stop, self.nodes))
        await self.cache.close()

    async def fresh_row(self, nodes_remember: bool) -> Row:
        """With an empty Redis. No node has seen the row, unless nodes are known to remember nothing."""
        self.gate.open()
        await self._replace_ended_nodes()
        if not self._unused:
            count = len(self.nodes)
            if nodes_remember or len(self._rows) > _FEW_ROWS:
                await self.have_nodes(0)
                await self.have_nodes(count)
            else:
                await self._renew_rows()
        await self.cache.empty()
        await self.come_to_rest(self.gate.listeners & set(range(len(self.nodes))))
        self.gate.is_open = False
        return self._unused.pop()

    async def come_to_rest(self, nodes: Iterable[int]) -> None:
        """It returns when these nodes sleep, nothing is in a socket, and each call is answered or waits for a lock."""
        gate, numbers, began = self.gate, list(nodes), time.monotonic()
        gate.attended = set(numbers)
        for _ in range(_TURNS):  # a request or the closing of a connection may not have left the loop yet
            await asyncio.sleep(0)
        while time.monotonic() < began + _SECONDS_TO_REST:
            events = self._events()
            is_calm = await self._servers_are_done(began)
            is_calm = is_calm and rest.are_asleep([pid for number in numbers for pid in self.nodes[number].pids()])
            for _ in range(_TURNS if is_calm else 1):
                await asyncio.sleep(0)
            if self._events() == events:
                if is_calm:
                    gate.may_have_loose_ends = False
                    gate.attended = set()
                    return
                time.sleep(0.0001)  # the loop's timers count whole milliseconds
        raise CannotExplore(f"a node or a server was still busy {_SECONDS_TO_REST} s after a step")

    async def write(self, changes: Iterable[tuple[Row, int]]) -> bool:
        """False if a node holds a lock, which it would never give up while the explorer waits."""
        try:
            async with self._sql.transaction():
                await self._sql.execute("SET LOCAL lock_timeout = '50ms'")
                await self._sql.executemany(self._table.update, [(row.key, str(value)) for row, value in changes])
        except asyncpg.LockNotAvailableError:
            return False
        return True

    async def truth(self, row: Row) -> str:
        table = self._table
        query = f"SELECT {table.column}::text FROM {table.table} WHERE {table.key} = $1::text::{table.key_type}"
        return plain(await self._sql.fetchval(query, row.key))

    def _events(self) -> int:
        return self.gate.events + sum(sum(node.ports.connections.values()) for node in self.nodes)

    async def _servers_are_done(self, since: float) -> bool:
        if awaited := self.gate.at_a_server():
            is_overdue = time.monotonic() > since + _SECONDS_BEFORE_ASKING
            if not is_overdue or any(each.commands for each in awaited):
                return False
            if await self._sql.fetchval(_BLOCKED) < len({each.link for each in awaited}):
                return False
        if self.gate.may_have_loose_ends or self.gate.is_notified:
            return rest.are_asleep(self._postgres_pids())
        return True

    def _postgres_pids(self) -> list[int]:
        postmaster = psutil.Process(self._sql.get_server_pid()).ppid()
        try:
            children = Path(f"/proc/{postmaster}/task/{postmaster}/children").read_text().split()
            return [postmaster, *map(int, children)]
        except OSError:
            return [postmaster, *(each.pid for each in psutil.Process(postmaster).children())]

    async def _renew_rows(self) -> None:
        """Each gets a value that no other has, and that shows in any format."""
        if not await self.write((row, row.values[0]) for row in self._rows):
            raise CannotExplore("a node keeps a lock on a row after its request has ended")
        await self._database.clear_ledger()
        self.gate.isolates_by_default = await self._sql.fetchval(_ISOLATES)
        self._unused = self._rows[:0:-1]  # every node reads the first as it starts
        if not self._unused:
            raise CannotExplore(f"it needs two rows or more, and {self._table.name} has one")

    async def _stop(self, node: Node) -> None:
        await node.instance.stop()
        node.ports.close()
        self.gate.listeners.discard(node.ports.node)


def _values(base: int, item: int) -> range:
    first = 1 + VALUES_FOR_A_ROW * item
    return range(base + write_id(first), base + write_id(first + VALUES_FOR_A_ROW), 2)
