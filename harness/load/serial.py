"""Exact figures, from operations made in a fixed order: the calls of a miss, a hit and a write, and a late fill."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from harness.catalog import Spec
from harness.config import Workload
from harness.layout import Layout
from harness.seam.node import Connections, Job, Node
from harness.seam.operations import LOAD, Read, Write, event_for
from harness.seam.wire import Command
from harness.servers import keyspace, postgres
from harness.servers.addresses import Addresses
from harness.values import find


class _CountingNode(Node):
    commands = queries = 0
    skipped_seconds = 0.0

    def __init__(self, *args: Any) -> None:
        self.answers, self.loaded_once, self._timers_due = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.answers.set()
        super().__init__(*args)

    def call_cache(self, commands: Sequence[Command], connection: Any = None) -> Awaitable[list[Any]]:
        self.commands += len(commands)
        return super().call_cache(commands, connection)

    async def call_db(self, step: str, run: Job, *args: Any) -> Any:
        self.queries += 1
        result = await run(*args)
        if step == LOAD and not self.loaded_once.is_set():
            self.loaded_once.set()
            await self.answers.wait()
        return result

    def now(self) -> float:
        return super().now() + self.skipped_seconds

    async def after(self, delay: timedelta, function: Job, args: Sequence[Any]) -> None:
        await self._timers_due.wait()
        await self.attempt(function, args)

    async def read(self, product: int) -> bytes:
        return await self.strategy.read(Read(self, product, 0, {}))

    async def write(self, product: int) -> None:
        change = Write(self, product, product + 1, 1, {})
        await self.strategy.write(change)
        if self.strategy.feed():
            await self.strategy.on_changes([event_for(self.layout, *change.row)])

    async def run_jobs(self) -> None:
        if self.strategy.poll_interval:
            self.skipped_seconds += 3600
            await self.strategy.poll()

    async def count(self, work: Awaitable[Any]) -> dict[str, int | None]:
        self.commands = self.queries = 0
        await work
        self._timers_due.set()
        while self.timers:
            await asyncio.wait(self.timers)
        self._timers_due.clear()
        return {"commands": None if self.left_seam else self.commands, "queries": self.queries}


async def replay(spec: Spec, workload: Workload, name: str, addresses: Addresses) -> dict[str, Any]:
    """It has a schema and keys of its own, which are removed with the run's."""
    workload = workload.model_copy(update={"keys": 3, "categories": 1, "ttl": timedelta(minutes=1)})
    layout = Layout(f"{name}_serial", workload)
    connections = Connections(replace(addresses, replica=""), layout.name, 2)
    connection = await connections.primary.acquire()
    await postgres.create_schema(connection, layout)
    connections.primary.release(connection)
    node = _CountingNode(spec, workload, layout, connections, "serial")
    try:
        await node.strategy.setup()
        await node.strategy.start()
        async with keyspace.client(addresses.redis, name) as redis:
            await _costs(node, redis, product=0)  # loads the strategy's scripts into Redis
            costs = await _costs(node, redis, product=1)
        return costs | {"late_fill_sticks": await _late_fill_sticks(node, product=2)}
    finally:
        node.cancel_background()
        await connections.close()


async def _costs(node: _CountingNode, redis: Any, product: int) -> dict[str, Any]:
    costs: dict[str, Any] = {"miss": await node.count(node.read(product)), "hit": await node.count(node.read(product))}
    keys = await keyspace.scan(redis, f"*{node.layout.prefix}*product:{product}*")
    sizes = [await redis.memory_usage(key, samples=0) or 0 for key in keys]

    async def write_and_follow_up() -> None:
        await node.write(product)
        await node.run_jobs()

    return costs | {"entry_bytes": sum(sizes), "write": await node.count(write_and_follow_up())}


async def _late_fill_sticks(node: _CountingNode, product: int) -> int:
    """Force the classic race: a load's answer comes only after a whole write, and before its delayed work."""
    node.answers.clear()
    node.loaded_once.clear()
    reader = asyncio.create_task(node.read(product))
    await node.loaded_once.wait()
    writer = asyncio.create_task(node.write(product))
    await asyncio.wait([writer], timeout=1)  # it may be waiting for the reader's lock
    node.answers.set()
    await node.count(asyncio.gather(reader, writer))
    await node.run_jobs()
    stamp = find(await node.read(product))
    return int(not stamp or stamp[1] == 1)
