"""Exact costs: the calls of one miss, one hit and one write, made one after another with nothing injected."""

import asyncio
from collections.abc import Awaitable, Sequence
from datetime import timedelta
from typing import Any

from harness.catalog import Spec
from harness.config import Workload
from harness.layout import Layout
from harness.seam.node import Connections, Job, Node
from harness.seam.operations import Read, Write, event_for
from harness.seam.wire import Command
from harness.servers import keyspace, postgres
from harness.servers.addresses import Addresses


class _CountingNode(Node):
    commands = queries = 0
    skipped_seconds = 0.0

    def call_cache(self, commands: Sequence[Command], connection: Any = None) -> Awaitable[list[Any]]:
        self.commands += len(commands)
        return super().call_cache(commands, connection)

    def call_db(self, step: str, run: Job, *args: Any) -> Awaitable[Any]:
        self.queries += 1
        return super().call_db(step, run, *args)

    def now(self) -> float:
        return super().now() + self.skipped_seconds

    async def after(self, delay: timedelta, function: Job, args: Sequence[Any]) -> None:
        await super().after(timedelta(), function, args)

    async def count(self, work: Awaitable[Any]) -> dict[str, int | None]:
        self.commands = self.queries = 0
        await work
        while self.timers:
            await asyncio.wait(self.timers)
        return {"commands": None if self.left_seam else self.commands, "queries": self.queries}


async def replay(spec: Spec, workload: Workload, name: str, addresses: Addresses) -> dict[str, Any]:
    """It has a schema and keys of its own, which are removed with the run's."""
    workload = workload.model_copy(update={"keys": 2, "categories": 1, "ttl": timedelta(minutes=1)})
    layout = Layout(f"{name}_serial", workload)
    connections = Connections(Addresses(addresses.postgres, addresses.redis), layout.name, 2)
    connection = await connections.primary.acquire()
    await postgres.create_schema(connection, layout)
    connections.primary.release(connection)
    node = _CountingNode(spec, workload, layout, connections, "serial")
    try:
        await node.strategy.setup()
        await node.strategy.start()
        async with keyspace.client(addresses.redis, name) as redis:
            await _costs(node, redis, product=0)  # loads the strategy's scripts into Redis
            return await _costs(node, redis, product=1)
    finally:
        node.cancel_background()
        await connections.close()


async def _costs(node: _CountingNode, redis: Any, product: int) -> dict[str, Any]:
    strategy = node.strategy

    async def write() -> None:
        change = Write(node, product, product + 1, 0, {})
        await strategy.write(change)
        if strategy.feed():
            await strategy.on_changes([event_for(node.layout, *change.row)])
        if strategy.poll_interval:
            node.skipped_seconds += 3600
            await strategy.poll()

    costs: dict[str, Any] = {"miss": await node.count(strategy.read(Read(node, product, 0, {})))}
    costs["hit"] = await node.count(strategy.read(Read(node, product, 0, {})))
    keys = await keyspace.scan(redis, f"{node.layout.prefix}*product:{product}")
    sizes = [await redis.memory_usage(key, samples=0) or 0 for key in keys]
    return costs | {"entry_bytes": sum(sizes), "write": await node.count(write())}
