"""The interface between a strategy and the harness. docs/writing-a-strategy.md is its manual."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from random import Random
from typing import Any, Protocol

from pydantic import BaseModel, ConfigDict

from harness.feed import Event, Feed
from harness.model.layout import Group, Layout
from harness.promise import Promise

HOOKS = ("read", "write", "peek", "setup", "start", "poll", "on_changes")  # each may be `async def` or plain


class RolledBack(Exception):
    """The write's transaction aborted after its UPDATE, so it certainly did not commit."""


class Sql(Protocol):
    """asyncpg's `execute` and `fetch`, in the run's own schema."""

    async def execute(self, sql: str, *args: Any) -> str: ...
    async def fetch(self, sql: str, *args: Any) -> list[Any]: ...


class Host(Protocol):
    """What a strategy's object needs of its node."""

    layout: Layout
    random: Random

    @property
    def cache(self) -> Any: ...
    @property
    def db(self) -> Sql: ...
    def later(self, delay: timedelta, function: Callable[..., Awaitable[Any]], args: Sequence[Any]) -> None: ...
    def spawn(self, function: Callable[..., Awaitable[Any]], args: Sequence[Any]) -> None: ...
    async def sleep(self, delay: timedelta) -> None: ...
    def now(self) -> float: ...
    def leave_seam(self) -> str: ...


class Query:
    """A read of one product or one category page."""

    key: str
    session: dict[str, Any]  # the user's; it follows the user from node to node

    @property
    def group(self) -> str:
        """The key of the group that this read belongs to."""
        raise NotImplementedError

    async def load(self, *, primary: bool = False) -> bytes:
        """Read the database: the replica if the workload has one, unless `primary` is set."""
        raise NotImplementedError

    async def version(self) -> int:
        """The group's current version on the primary, without the value."""
        raise NotImplementedError


class Change:
    """A write to one product."""

    key: str
    keys: Sequence[str]  # every key that the write outdates
    groups: Sequence[Group]  # the same keys by group, the product's first
    value: bytes  # the new value, once the UPDATE has run
    session: dict[str, Any]

    @property
    def row(self) -> tuple[int, ...]:
        """What a feed reports after the UPDATE: the values of `harness.feed.COLUMNS`."""
        raise NotImplementedError

    async def commit(self) -> bytes:
        """Run the UPDATE, commit it and return the new value."""
        raise NotImplementedError

    def transaction(self) -> AbstractAsyncContextManager[Sql]:
        """Run the UPDATE on entry and commit on exit. An exception inside rolls back."""
        raise NotImplementedError


class Strategy(ABC):
    """One application instance's caching code. Every node has an object of its own."""

    class Options(BaseModel):
        """Subclass this for typed settings, which a workload gives under `strategies:`."""

        model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    promises: Sequence[Promise] = ()
    poll_interval: timedelta | None = None

    options: Any
    ttl: timedelta
    prefix: str  # for keys of the strategy's own
    cache: Any  # the commands of redis.asyncio.Redis
    db: Sql
    random: Random
    _node: Host

    async def read(self, query: Query) -> bytes:
        value = await self.cache.get(query.key)
        if value is None:
            value = await query.load()
            await self.cache.set(query.key, value, px=self.ttl)
        return value

    @abstractmethod
    async def write(self, change: Change) -> None: ...

    async def peek(self, query: Query) -> bytes | None:
        """What `read` would find in Redis now, without loading or changing anything. Only the verifier calls it."""
        return await self.cache.get(query.key)

    async def setup(self) -> None:
        """Once per run, before any node starts: create tables here."""

    async def start(self) -> None:
        """Once per node, also for one that replaces a crashed node."""

    async def poll(self) -> None:
        """Work off a shared queue. Every node calls it each `poll_interval`; it keeps nothing in memory."""

    def feed(self) -> Feed | None:
        """The change feed whose events go to `on_changes`."""
        return None

    async def on_changes(self, events: Sequence[Event]) -> None:
        """Handle committed changes, on the run's one consumer. A batch that raises is delivered again."""

    def missing(self) -> str | None:
        """What to install, if the strategy cannot run on this machine."""
        return None

    def later(self, delay: timedelta, function: Callable[..., Awaitable[Any]], *args: Any) -> None:
        """An in-memory timer. It dies with its node."""
        if not isinstance(delay, timedelta):
            raise TypeError(f"later() takes a timedelta, not {delay!r}")
        self._node.later(delay, function, args)

    def spawn(self, function: Callable[..., Awaitable[Any]], *args: Any) -> None:
        """A background task that nobody waits for. It dies with its node."""
        self._node.spawn(function, args)

    async def sleep(self, delay: timedelta) -> None:
        await self._node.sleep(delay)

    def now(self) -> float:
        """Seconds since the epoch; virtual under the race explorer."""
        return self._node.now()

    @property
    def redis_url(self) -> str:
        """For a library that brings its own connection. It leads through a proxy, and differs from node to node."""
        return self._node.leave_seam()


class Wrapper(Strategy):
    """A strategy that adds to another, which the user names in the option `base`."""

    class Options(Strategy.Options):
        base: str

    base: Strategy

    @property
    def poll_interval(self) -> timedelta | None:  # type: ignore[override]
        return self.base.poll_interval

    async def read(self, query: Query) -> bytes:
        return await self.base.read(query)

    async def write(self, change: Change) -> None:
        await self.base.write(change)

    async def peek(self, query: Query) -> bytes | None:
        return await self.base.peek(query)

    async def setup(self) -> None:
        await self.base.setup()

    async def start(self) -> None:
        await self.base.start()

    async def poll(self) -> None:
        await self.base.poll()

    def feed(self) -> Feed | None:
        return self.base.feed()

    async def on_changes(self, events: Sequence[Event]) -> None:
        await self.base.on_changes(events)

    def missing(self) -> str | None:
        return self.base.missing()


def is_async(function: Callable[..., Any]) -> bool:
    """Also behind a decorator."""
    return inspect.iscoroutinefunction(inspect.unwrap(function, stop=inspect.iscoroutinefunction))


def attach(strategy: Strategy, node: Host) -> None:
    """Give a new object its node. `__init__` runs last, so that it can use all of this."""
    strategy._node, strategy.prefix, strategy.random = node, node.layout.prefix, node.random
    strategy.cache, strategy.db = node.cache, node.db
    strategy.__init__()  # type: ignore[misc]
