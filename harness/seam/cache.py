"""`Strategy.cache`: redis-py's commands, sent through the node's seam."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from hashlib import sha1
from typing import TYPE_CHECKING, Any

from redis.asyncio import Redis
from redis.asyncio.client import Pipeline
from redis.exceptions import DataError, NoScriptError, WatchError

from harness.layout import as_text
from harness.seam.commands import BLOCKING, CHANGE_NOTHING, REFUSED, stays_within, without_transaction
from harness.seam.wire import Command

if TYPE_CHECKING:
    from harness.seam.node import Node


@lru_cache
def _words(name: str | bytes) -> tuple[str, ...]:
    first, *rest = as_text(name).split()
    return first.upper(), *rest


def _command(args: Sequence[Any]) -> Command:
    return *_words(args[0]), *args[1:]


def _permitted(args: Sequence[Any]) -> Command:
    command = _command(args)
    if command[0] in REFUSED:
        raise DataError(f"a strategy may not send {command[0]}; use pipeline() for transactions, pubsub() to subscribe")
    return command


def _parsed(client: Redis, name: str, reply: Any, options: dict[str, Any]) -> Any:
    callback = client.response_callbacks.get(name)
    if callback is None or isinstance(reply, Exception):
        return reply
    options.pop("keys", None)
    return callback(reply, **options)


class Cache(Redis):
    def __init__(self, node: Node) -> None:
        super().__init__(connection_pool=node.wire.pool)
        self._node = node
        self._call: Callable[..., Awaitable[list[Any]]] = node.call_cache
        if node.connections.shares_redis:
            self._call = self._call_as_guest

    def _call_as_guest(self, commands: Sequence[Command], connection: Any = None) -> Awaitable[list[Any]]:
        for command in commands:
            if command[0] not in CHANGE_NOTHING and not stays_within(command, self._node.layout.name):
                raise DataError(f"on your own Redis, {command[0]} may change only keys that contain self.prefix")
        return self._node.call_cache(commands, connection)

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        command = _permitted(args)
        connection = await self.connection_pool.get_connection() if command[0] in BLOCKING else None
        try:
            (reply,) = await self._call((command,), connection)
        finally:
            if connection:
                await self.connection_pool.release(connection)
        if isinstance(reply, Exception):
            raise reply
        return _parsed(self, args[0], reply, options)

    async def get(self, name: Any) -> Any:
        # Most of a run is this one command, so it skips the general path.
        (reply,) = await self._call((("GET", name),))
        if isinstance(reply, Exception):
            raise reply
        return reply

    def script(self, source: str) -> Script:
        return Script(self, source)

    def pipeline(self, transaction: bool = True, shard_hint: str | None = None) -> Pipeline:
        return _Batch(self, transaction)

    def pubsub(self, **options: Any) -> Any:
        self._node.leave_seam()
        return super().pubsub(**options)


class Script:
    """Lua, called with keys and arguments. Like `register_script`, for a fraction of the CPU."""

    def __init__(self, cache: Cache, source: str) -> None:
        self._call, self._source, self._digest = cache._call, source, sha1(source.encode()).hexdigest()

    async def __call__(self, keys: Sequence[Any], args: Sequence[Any]) -> Any:
        (reply,) = await self._call((("EVALSHA", self._digest, len(keys), *keys, *args),))
        if isinstance(reply, NoScriptError):
            (reply,) = await self._call((("EVAL", self._source, len(keys), *keys, *args),))
        if isinstance(reply, Exception):
            raise reply
        return reply


class _Batch(Pipeline):
    """A pipeline is one call at the seam. After WATCH it has a connection to itself."""

    def __init__(self, cache: Cache, transaction: bool) -> None:
        super().__init__(cache.connection_pool, cache.response_callbacks, transaction, None)
        self._call = cache._call

    async def immediate_execute_command(self, *args: Any, **options: Any) -> Any:
        self.connection = self.connection or await self.connection_pool.get_connection()
        self.watching = args[0] != "UNWATCH"
        command = _command(args) if args[0] == "WATCH" else _permitted(args)
        (reply,) = await self._call((command,), self.connection)
        if isinstance(reply, Exception):
            raise reply
        return _parsed(self, args[0], reply, options)

    async def execute(self, raise_on_error: bool = True) -> list[Any]:
        stack: Any = self.command_stack
        try:
            if not stack and not self.watching:
                return []
            loads = [("SCRIPT", "LOAD", script.script) for script in self.scripts]
            if loads:
                await self._call(loads, self.connection)
            commands = [_permitted(args) for args, _ in stack]
            atomic = self.is_transaction or self.explicit_transaction or self.watching
            commands = [("MULTI",), *commands, ("EXEC",)] if atomic else commands
            replies = await self._call(commands, self.connection)
            self.watching = False
            if atomic and replies[-1] is None:
                raise WatchError("Watched variable changed.")
            pairs = zip(stack, without_transaction(commands, replies), strict=True)
            results = [_parsed(self, args[0], reply, options) for (args, options), (_, reply) in pairs]
            if raise_on_error:
                self.raise_first_error(stack, results)
            return results
        finally:
            await self.reset()
