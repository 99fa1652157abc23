"""An application instance. Load runs, the sampler and the race explorer each subclass it to hang on to its calls."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from random import Random
from typing import Any

from redis.asyncio import ConnectionPool
from redis.exceptions import ConnectionError

from harness.catalog.modules import Modules, running_on
from harness.catalog.specs import Spec
from harness.model.kinds import NONE
from harness.model.layout import Layout
from harness.seam.cache import Cache
from harness.seam.guard import Call, Guard
from harness.seam.messages import Listener, Message, Messages
from harness.seam.origin import Origin
from harness.seam.pool import Pool
from harness.seam.subscriber import Subscriber
from harness.seam.synchronous import SynchronousHost
from harness.seam.tasks import Tasks
from harness.seam.threads import Threads
from harness.seam.wire import Command, Line, Wire
from harness.servers import keyspace
from harness.servers.addresses import Addresses
from harness.workload.schema import Workload

Job = Callable[..., Awaitable[Any]]


class Injected(Exception):
    """A failure that the workload asked for."""


class CacheFault(Injected, ConnectionError):
    pass


class Connections:
    def __init__(self, addresses: Addresses, name: str, size: int, multiplexed: bool = True) -> None:
        self.redis_url, self._is_guest = addresses.redis, not addresses.private
        self.wire = Wire(addresses.redis, name, multiplexed)
        self.subscribers: list[Subscriber] = []
        self.own_pools = {addresses.redis: self.wire.pool}  # by URL, for what leaves the seam
        self.primary = Pool(addresses.postgres, name, size)
        self.replica = Pool(addresses.replica, name, size) if addresses.replica else None

    @property
    def dropped(self) -> bool:
        return self.wire.dropped or any(subscriber.dropped for subscriber in self.subscribers)

    def guard(self, run_name: str, call: Call) -> Guard | None:
        return Guard(self.redis_url, run_name, self.wire, call) if self._is_guest else None

    async def open(self) -> None:
        await self.wire.open()
        await asyncio.gather(*(pool.fill() for pool in (self.primary, self.replica) if pool))

    async def close(self) -> None:
        for pool in filter(None, (self.primary, self.replica)):
            pool.close()
        for subscriber in self.subscribers:
            await subscriber.close()
        await self.wire.close()
        for url in self.own_pools.keys() - {self.redis_url}:
            await self.own_pools[url].disconnect()


class Node:
    """As it stands, it passes every call straight on."""

    number = NONE
    now_ns: Callable[[], int] = staticmethod(time.monotonic_ns)

    def __init__(
        self, spec: Spec, workload: Workload, layout: Layout, connections: Connections, seed: str,
        modules: Modules | None = None,
    ) -> None:  # fmt: skip
        self.modules = modules or spec.import_anew()
        self.layout, self.connections = layout, connections
        self.wire, self.primary, self.replica = connections.wire, connections.primary, connections.replica
        self.random = self.new_random(seed)
        self.tasks = Tasks(self.background_failed)
        self.modules.start_task = self.tasks.start
        self.left_seam = False
        self.messages = Messages(self, self.wire.pool)
        self.cache = Cache(
            self.wire, self.call_cache, self._own_pool, connections.guard(layout.name, self.call_cache), self.messages
        )
        self.db = _Sql(self)
        with self.entered():
            if spec.is_synchronous:
                host = SynchronousHost(self, Threads(self.modules, self.tasks))
                self.strategy = spec.build(workload, self.modules, host, host.adapt)
            else:
                self.strategy = spec.build(workload, self.modules, self)

    def new_random(self, seed: str) -> Random:
        return Random(seed)

    def entered(self) -> AbstractContextManager[None]:
        """Inside, this node's code runs, and what it starts belongs to the node."""
        return running_on(self.modules)

    def call_cache(self, commands: Sequence[Command], line: Line | None = None) -> Awaitable[list[Any]]:
        return self.wire.send(commands, line)

    def call_db(self, step: str, run: Job, *args: Any) -> Awaitable[Any]:
        """`step` names the call: one of operations.STEPS, or a strategy's own SQL."""
        return run(*args)

    def call_aside(self, name: str, run: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        """A command that sets up a subscription or tracking."""
        return run()

    def new_subscriber(self) -> Subscriber:
        self.connections.subscribers.append(Subscriber(self.wire.pool))
        return self.connections.subscribers[-1]

    async def send_tracking(self, command: Command) -> Any:
        self.wire.multiplex()
        return (await self.wire.send([command]))[0]

    def message_arrived(self, listener: Listener, message: Message) -> None:
        listener.deliver(message)

    def loaded(self, item: int, version: int, reader: Origin) -> None:
        """A load has been answered, beneath any delay."""

    def rolls_back(self) -> bool:
        return False

    def now(self) -> float:
        return time.time()

    def is_injected(self, error: BaseException) -> bool:
        return isinstance(error, Injected)

    async def sleep(self, delay: timedelta) -> None:
        await asyncio.sleep(delay.total_seconds())

    def later(self, delay: timedelta, function: Job, args: Sequence[Any]) -> None:
        self.tasks.start(self.after(delay, function, args), is_timer=True)

    def spawn(self, function: Job, args: Sequence[Any]) -> None:
        self.tasks.start(self.attempt(function, args))

    async def after(self, delay: timedelta, function: Job, args: Sequence[Any]) -> None:
        await self.sleep(delay)
        await self.attempt(function, args)

    async def attempt(self, function: Job, args: Sequence[Any] = ()) -> None:
        try:
            await function(*args)
        except (Exception, SystemExit) as error:
            self.background_failed(error)

    def background_failed(self, error: BaseException) -> None:
        pass

    def leave_seam(self) -> str:
        """The URL for a connection of the strategy's own."""
        self.left_seam = True
        return self.connections.redis_url

    def _own_pool(self) -> ConnectionPool:
        url, pools = self.leave_seam(), self.connections.own_pools
        if url not in pools:
            pools[url] = keyspace.connection_pool(url, self.layout.name)
        return pools[url]


class _Sql:
    def __init__(self, node: Node) -> None:
        self._node = node

    async def execute(self, sql: str, *args: Any) -> str:
        return await self._node.call_db(sql, self._node.primary.run, "execute", sql, *args)

    async def fetch(self, sql: str, *args: Any) -> list[Any]:
        return await self._node.call_db(sql, self._node.primary.run, "fetch", sql, *args)
