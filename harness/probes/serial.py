"""Exact figures, from operations made in a fixed order: the calls of a miss, a hit and a write, and a late fill."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

from harness.catalog.specs import Spec
from harness.model.layout import FIRST_VERSION, Layout
from harness.probes.counting_proxy import CountingProxy
from harness.results.facts import SerialFacts
from harness.results.figures import Calls
from harness.seam.feeds import event_for
from harness.seam.messages import Listener
from harness.seam.node import Connections, Job, Node
from harness.seam.operations import COMMIT, SELECT_VALUE, UPDATE_AND_COMMIT, Operation, Read, Write
from harness.seam.wire import Command, Line
from harness.servers import keyspace, postgres
from harness.servers.addresses import Addresses
from harness.workload.schema import Workload

_SECONDS_FOR_ALL = 8
_SECONDS_FOR_TASKS = 1.2  # that an operation leaves behind
_SECONDS_TO_LISTEN = 0.5  # a listener may look for messages only now and then
_UNSEEN = Calls(commands=None, queries=None)
_READS_TO_PROMOTE = 10  # a near tier may take only entries that have been hit a few times
_write_ids = itertools.count(1)
Performed = TypeVar("Performed", bound=Operation)


class _CountingNode(Node):
    commands = queries = 0
    skipped_seconds = 0.0
    proxy: CountingProxy | None = None

    def __init__(self, *args: Any) -> None:
        self.answers, self.loaded_once, self._timers_due = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.answers.set()
        self._performed: list[Operation] = []
        self._deaf: set[Listener] = set()
        self.before_the_commit: Callable[[], Awaitable[None]] | None = None
        super().__init__(*args)

    def call_cache(self, commands: Sequence[Command], line: Line | None = None) -> Awaitable[list[Any]]:
        self.commands += len(commands)
        return super().call_cache(commands, line)

    def call_aside(self, name: str, run: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        self.commands += 1
        return run()

    async def call_db(self, step: str, run: Job, *args: Any) -> Any:
        self.queries += 1
        if step in (COMMIT, UPDATE_AND_COMMIT) and self.before_the_commit:
            await self.before_the_commit()
        result = await run(*args)
        if step == SELECT_VALUE and not self.loaded_once.is_set():
            self.loaded_once.set()
            await self.answers.wait()
        return result

    def leave_seam(self) -> str:
        redis_url = super().leave_seam()
        self.proxy = self.proxy or CountingProxy(redis_url)
        return self.proxy.url

    def now(self) -> float:
        return super().now() + self.skipped_seconds

    async def after(self, delay: timedelta, function: Job, args: Sequence[Any]) -> None:
        await self._timers_due.wait()
        await self.attempt(function, args)

    async def read(self, product: int) -> Read:
        return await self._perform(Read(self, product, 0, {}))

    async def write(self, product: int) -> None:
        change = await self._perform(Write(self, product, next(_write_ids), 1, {}))
        if self.strategy.feed():
            await self.strategy.on_changes([event_for(self.layout, change.row)])
            await self._let_messages_arrive()

    async def _perform(self, operation: Performed) -> Performed:
        self._performed.append(operation)
        await operation.perform(self.now_ns())
        if operation.error:
            raise operation.error
        await self._let_messages_arrive()
        return operation

    async def _let_messages_arrive(self) -> None:
        for subscriber in list(self.connections.subscribers):
            await subscriber.catch_up()
        for listener in [each for each in self.messages.subscribers if each and each not in self._deaf]:
            try:
                async with asyncio.timeout(_SECONDS_TO_LISTEN):
                    while listener.delivered:
                        await asyncio.sleep(0.001)
            except TimeoutError:
                self._deaf.add(listener)

    async def run_jobs(self) -> None:
        if self.strategy.poll_interval:
            self.skipped_seconds += 3600
            await self.strategy.poll()
            await self._let_messages_arrive()

    async def complete(self, work: Callable[[], Awaitable[Any]]) -> bool:
        """Do the work and all that it leaves behind: tasks, timers and jobs. False if some of that does not end."""
        self._performed.clear()
        await work()
        self._timers_due.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_TASKS):
                while left := self._left_behind():
                    await asyncio.wait(left)
        self._timers_due.clear()
        await self._let_messages_arrive()
        return not self._left_behind()

    def _left_behind(self) -> list[asyncio.Task[Any]]:
        return [task for operation in self._performed for task in self.tasks.started_by(operation)]

    async def count(self, work: Callable[[], Awaitable[Any]], jobs_too: bool = False) -> Calls:
        self.commands = self.queries = 0
        if self.proxy:
            self.proxy.commands = 0
        if not await self.complete(work):
            return _UNSEEN
        if jobs_too:
            await self.run_jobs()
        return Calls(commands=self.commands + (self.proxy.commands if self.proxy else 0), queries=self.queries)


class _Replay:
    """It has a schema and keys of its own, which are removed with the run's."""

    def __init__(self, spec: Spec, workload: Workload, name: str, addresses: Addresses, redis: Any) -> None:
        self._spec, self._addresses, self._redis = spec, replace(addresses, replica=""), redis
        self._workload = workload.model_copy(update={"keys": 5, "categories": 1, "ttl": timedelta(minutes=1)})
        self._layout = Layout(f"{name}_serial", self._workload)
        self.figures = SerialFacts(
            miss=_UNSEEN,
            hit=_UNSEEN,
            write=_UNSEEN,
            entry_bytes=None,
            late_fill_sticks=None,
            shares_memory=None,
            entry_expires=None,
        )

    async def run(self) -> None:
        connection = await postgres.connect(self._addresses.postgres, self._layout.name)
        await postgres.create_schema(connection, self._layout)
        await connection.close()
        self.figures.shares_memory = await self._shares_memory(product=3)
        async with self._node() as node:
            await self._costs(node, product=0)  # loads the strategy's scripts into Redis
            self.figures = await self._costs(node, product=1)
            self.figures.entry_expires = await self._entry_expires(node, product=1)
            self.figures.late_fill_sticks = await _late_fill_sticks(node, product=2)
            self.figures.early_refill_sticks = await _early_refill_sticks(node, product=4)

    @contextlib.asynccontextmanager
    async def _node(self, is_first: bool = False) -> AsyncIterator[_CountingNode]:
        connections = Connections(self._addresses, self._layout.name, 2)
        node = _CountingNode(self._spec, self._workload, self._layout, connections, "serial")
        try:
            with node.entered():
                if is_first:
                    await node.strategy.setup()
                await node.strategy.start()
                yield node
        finally:
            node.tasks.end()
            await connections.close()
            if node.proxy:
                node.proxy.close()

    async def _shares_memory(self, product: int) -> bool | None:
        """Once a node that read a product is gone, and Redis is as before, a new node has to ask the database."""
        async with self._node(is_first=True) as node:
            own = await keyspace.scan(self._redis, f"*{self._layout.name}*")
            before = {key: await self._redis.dump(key) for key in own}
            await node.read(product)
            await node.write(product)
            for _ in range(_READS_TO_PROMOTE):
                await node.read(product)
            await node.complete(lambda: node.read(product))
        await keyspace.remove(self._redis, self._addresses.keys_of_run(self._layout.name))
        for key, content in before.items():
            if content:
                await self._redis.restore(key, 0, content, replace=True)
        async with self._node() as node:
            await node.complete(lambda: node.read(product))
        if node.queries:
            return False
        return None if node.left_seam and not self._addresses.private else True  # its keys may lie beyond our reach

    async def _entry_expires(self, node: _CountingNode, product: int) -> bool | None:
        await node.complete(lambda: node.read(product))
        keys = await keyspace.scan(self._redis, node.layout.pattern_for(product))
        sizes = {key: await self._redis.memory_usage(key, samples=0) or 0 for key in keys}
        entries = [key for key, size in sizes.items() if size == max(sizes.values())]
        ttl_ms = self._workload.ttl // timedelta(milliseconds=1)
        for key in entries:
            if not 0 < await self._redis.pttl(key) <= ttl_ms:
                return False
            await self._redis.pexpire(key, ttl_ms // 10)
        await node.complete(lambda: node.read(product))
        return all([0 < await self._redis.pttl(key) <= ttl_ms // 10 for key in entries]) if entries else None

    async def _costs(self, node: _CountingNode, product: int) -> SerialFacts:
        miss, hit = [await node.count(lambda: node.read(product)) for _ in range(2)]
        keys = await keyspace.scan(self._redis, node.layout.pattern_for(product))
        size = sum([await self._redis.memory_usage(key, samples=0) or 0 for key in keys])
        is_kept_elsewhere = not keys and (hit.queries != miss.queries or node.commands or node.left_seam)
        write = await node.count(lambda: node.write(product), jobs_too=True)
        entry_bytes = None if is_kept_elsewhere else size
        return self.figures.model_copy(update={"miss": miss, "hit": hit, "write": write, "entry_bytes": entry_bytes})


async def replay(spec: Spec, workload: Workload, name: str, addresses: Addresses) -> SerialFacts:
    """What it does not get to stays null. The run's own errors say what is wrong with a strategy that fails here."""
    async with keyspace.client(addresses.redis, name) as redis:
        serial = _Replay(spec, workload, name, addresses, redis)
        with contextlib.suppress(Exception, SystemExit):
            async with asyncio.timeout(_SECONDS_FOR_ALL):
                await serial.run()
    return serial.figures


async def _late_fill_sticks(node: _CountingNode, product: int) -> int | None:
    """Force the classic race: a load's answer comes only after a whole write, and before its delayed work."""

    async def race() -> None:
        node.answers.clear()
        node.loaded_once.clear()
        reader = asyncio.create_task(node.read(product))
        await asyncio.wait_for(node.loaded_once.wait(), 2)
        writer = asyncio.create_task(node.write(product))
        await asyncio.wait([writer], timeout=1)  # it may be waiting for the reader's lock
        await asyncio.sleep(0.005)  # for a delete that it did not await
        node.answers.set()
        await asyncio.gather(reader, writer)

    return await _sticks(node, product, race)


async def _early_refill_sticks(node: _CountingNode, product: int) -> int | None:
    """A whole read comes just before a write's commit. That shows an invalidation which is too early, or missing."""
    readers = []

    async def read_meanwhile() -> None:
        readers.append(asyncio.create_task(node.read(product)))
        await asyncio.wait(readers, timeout=1)  # it may be waiting for the writer's lock

    async def race() -> None:
        node.before_the_commit = read_meanwhile
        await node.write(product)
        await asyncio.gather(*readers)

    return await _sticks(node, product, race)


async def _sticks(node: _CountingNode, product: int, race: Callable[[], Awaitable[None]]) -> int | None:
    if not await node.complete(race):
        return None
    await node.run_jobs()
    version = (await node.read(product)).version_returned
    return int(version == FIRST_VERSION) if version else None
