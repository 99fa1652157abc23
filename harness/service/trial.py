"""Before any load, a node makes a few operations in turn. That shows mistakes, and gives the exact figures."""

import asyncio
import contextlib
from collections.abc import Awaitable
from dataclasses import dataclass
from time import monotonic_ns
from typing import Any

from harness.base.errors import BadInput
from harness.catalog.services import Service
from harness.proxy.link import Flight
from harness.results.facts import SerialFacts
from harness.results.figures import Calls
from harness.seam.commands import CHANGE_NOTHING, keys_of
from harness.servers.addresses import Addresses
from harness.service import cache
from harness.service.database import Database
from harness.service.forced import ForcedRaces
from harness.service.requests import Caller
from harness.service.rows import RESERVED, Rows, plain
from harness.service.watched import SECONDS_TO_SETTLE, WatchedNode
from harness.workload.schema import MILLISECOND, Workload

_SECONDS_TO_COMMIT, _SECONDS_FOR_TIMERS = 3, 1.2
_UNSEEN = Calls(commands=None, queries=None)


@dataclass(frozen=True)
class Findings:
    serial: SerialFacts
    loads_are_seen: bool  # a first read makes a statement that is known for a load
    uses_redis: bool
    delay_seconds: float  # the longest that a write's commands came after its answer


class Trial:
    def __init__(
        self,
        service: Service,
        workload: Workload,
        database: Database,
        rows: Rows,
        node: WatchedNode,
        other: WatchedNode,
    ) -> None:
        """The `other` node only reads, in the forced races."""
        self._service, self._ttl, self._database, self._rows = service, workload.ttl, database, rows
        self._node, self._other, self._watcher = node, other, node.watcher
        self._addresses: Addresses = database.addresses
        self._values = iter(range(rows.base - RESERVED + 2, rows.base, 2))
        self._explained: set[Flight] = set()

    async def run(self) -> Findings:
        """A step that needs a key of its own is left out if there are too few."""
        self._caller = await self._ready()
        loads_are_seen = any(map(self._watcher.loads.are_in, self._watcher.flights))
        await self._other.ready(self._rows)
        await self._let_it_finish_starting()
        if not await self._database.is_untouched():
            raise BadInput(
                f"{self._service.name}: start recreates or refills the table {self._database.table.name}. "
                "It runs once for each node, so leave that to setup"
            )
        again = await self._calls_of(self._caller.read(0, {}))
        miss = hit = entry_bytes = expires = None
        if len(self._rows.keys) > 1:
            before = await cache.sizes(self._addresses)
            miss, hit = [await self._calls_of(self._caller.read(1, {})) for _ in range(2)]
            entries = {key: size for key, size in (await cache.sizes(self._addresses)).items() if key not in before}
            entry_bytes, expires = sum(entries.values()) or None, await self._expires(entries)
        uses_redis = any(flight.commands for flight in self._watcher.flights)
        if not uses_redis and not again and self._service.file.redis:
            raise BadInput(
                f"{self._service.name} ignores REDIS_URL: it answered a read from a cache, and has sent that Redis no "
                "command. Pass the URL on under env, or set `redis: false` if it caches only in its own memory"
            )
        write, delay_seconds = await self._write_and_wait()
        is_alone = self._explained.issuperset(self._watcher.flights)  # or a background loop would be counted too
        miss_calls, hit_calls, write_calls = (_counted(each) if is_alone else _UNSEEN for each in (miss, hit, write))
        races = ForcedRaces(self._node, self._other, self._values, delay_seconds, self._ttl.total_seconds())
        late_fill = await races.late_fill_sticks(2) if len(self._rows.keys) > 2 else None
        early_refill = await races.early_refill_sticks(3) if len(self._rows.keys) > 3 else None
        serial = SerialFacts(
            miss=miss_calls, hit=hit_calls, write=write_calls, entry_bytes=entry_bytes, late_fill_sticks=late_fill,
            early_refill_sticks=early_refill, shares_memory=None, entry_expires=expires,
        )  # fmt: skip
        return Findings(serial, loads_are_seen, uses_redis, delay_seconds)

    async def _ready(self) -> Caller:
        """Nothing is written before it is known that the service is on the private database."""
        try:
            caller = await self._node.ready(self._rows)
        except BadInput as error:
            if self._watcher.has_reached_postgres or not self._node.instance.has_opened_its_port:
                raise
            raise BadInput(f"{error}\n  It has not connected to DATABASE_URL.") from None
        if not self._watcher.has_reached_postgres:  # setup may have filled the cache
            await cache.restore(self._addresses, {})
            await self._calls_of(caller.read(0, {}))
        if not self._watcher.has_reached_postgres:
            raise BadInput(
                f"{self._service.name} ignores DATABASE_URL: it answered a read, and has never connected to that "
                "database. Pass the URL on under env; it differs for each node, and from that of setup"
            )
        return caller

    async def _let_it_finish_starting(self) -> None:
        """A pool may go on connecting for a while."""
        for _ in range(10):
            self._explained.update(self._watcher.flights)
            await asyncio.sleep(2 * SECONDS_TO_SETTLE)
            if self._explained.issuperset(self._watcher.flights):
                return

    async def _calls_of(self, request: Awaitable[Any]) -> list[Flight]:
        first = len(self._watcher.flights)
        await self._node.answer_to(request)
        await asyncio.sleep(SECONDS_TO_SETTLE)  # for what it does not await
        self._explained.update(flights := self._watcher.flights[first:])
        return flights

    async def _expires(self, entries: dict[cache.Key, int]) -> bool | None:
        """Whether Redis drops the largest new key within the TTL, and a hit does not put that off."""
        if not entries:
            return None
        key, ttl_ms = max(entries, key=entries.__getitem__), self._ttl // MILLISECOND
        async with cache.client(self._addresses, key.database) as redis:
            if not 0 < await redis.pttl(key.name) <= ttl_ms:
                return False
            await redis.pexpire(key.name, ttl_ms // 2)
            await self._calls_of(self._caller.read(1, {}))
            return await redis.pttl(key.name) <= ttl_ms // 2

    async def _write_and_wait(self) -> tuple[list[Flight], float]:
        """Its calls, with the later ones for the same keys; and how much later those came."""
        calls = await self._calls_of(self._caller.write(0, value := next(self._values), {}))
        answered_ns = monotonic_ns() - round(SECONDS_TO_SETTLE * 1e9)
        await asyncio.gather(self._check_committed(0, value), asyncio.sleep(_SECONDS_FOR_TIMERS))
        known = {key for flight in self._explained for key in _changed_or_read(flight)}
        later = [flight for flight in self._watcher.flights if flight not in self._explained]
        own = [flight for flight in later if _changes(flight) and known.intersection(_changed_or_read(flight))]
        self._explained.update(own)
        late_ns = [flight.asked_ns - answered_ns for flight in calls + later if _changes(flight)]
        return calls + own, max([0, *late_ns]) / 1e9

    async def _check_committed(self, item: int, value: int) -> None:
        table, key = self._database.table, self._rows.keys[item]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_COMMIT):
                while not await asyncio.shield(self._database.ledger()):
                    await asyncio.sleep(0.05)
        await asyncio.sleep(0.01)
        changes = [(entry.key, plain(entry.value)) for entry in await self._database.ledger()]
        if changes != [(key, str(value))]:
            did = ", ".join(f"set it to {new} for key {row}" for row, new in changes[:3]) or "did not change it"
            raise BadInput(
                f"{self._service.name}: a write should have set {table.name}.{table.column_name} to {value} for key "
                f"{key}. It was answered with success, and {did}. Check write and truth, and that it commits"
            )


def _changes(flight: Flight) -> bool:
    return any(command[0] not in CHANGE_NOTHING for command in flight.commands)


def _changed_or_read(flight: Flight) -> list[Any]:
    return [key for command in flight.commands for key in keys_of(command)]


def _counted(flights: list[Flight] | None) -> Calls:
    if flights is None:
        return _UNSEEN
    commands, queries = sum(len(each.commands) for each in flights), sum(len(each.statements) for each in flights)
    return Calls(commands=commands, queries=queries)
