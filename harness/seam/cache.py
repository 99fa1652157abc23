"""`Strategy.cache`: redis-py's commands, sent through the node's seam."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import lru_cache
from hashlib import sha1
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.client import Pipeline
from redis.client import EMPTY_RESPONSE, NEVER_DECODE
from redis.exceptions import ConnectionError, DataError, NoScriptError, ResponseError, WatchError

from harness.model.layout import as_text
from harness.seam.commands import BLOCKING, REFUSED, reason_for_abort
from harness.seam.exits import WatchedExits
from harness.seam.guard import Call, Guard
from harness.seam.messages import Messages
from harness.seam.wire import Command, Line, Wire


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
    """What redis-py makes of a reply. An error reply is returned, since a pipeline may have to list it."""
    if isinstance(reply, ResponseError):
        return options.get(EMPTY_RESPONSE, reply)
    if isinstance(reply, Exception):  # LOADING and the like count as a broken connection
        raise reply
    callback = client.response_callbacks.get(name)
    if callback is None:
        return reply
    for internal in ("keys", EMPTY_RESPONSE, NEVER_DECODE):
        options.pop(internal, None)
    return callback(reply, **options)


def _raised(result: Any) -> Any:
    if isinstance(result, Exception):
        raise result
    return result


class Cache(WatchedExits):
    def __init__(
        self, wire: Wire, call: Call, own_pool: Callable[[], Any], guard: Guard | None, messages: Messages
    ) -> None:
        super().__init__(connection_pool=wire.pool)
        self._own_pool, self._guard, self._messages, self._new_line = own_pool, guard, messages, wire.line
        self._call: Call = guard.call if guard else call

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        if _words(args[0])[0] == "CLIENT":
            return _raised(_parsed(self, args[0], await self._messages.client_command(_command(args)), options))
        command = _permitted(args)
        line = self._new_line() if command[0] in BLOCKING else None
        try:
            (reply,) = await self._call((command,), line)
        finally:
            if line:
                line.release()
        return _raised(_parsed(self, args[0], reply, options))

    async def get(self, name: Any) -> Any:
        # Most of a run is this one command, so it skips the general path.
        (reply,) = await self._call((("GET", name),))
        if isinstance(reply, Exception):
            raise reply
        return reply

    def set(self, name: Any, value: Any, *more: Any, **options: Any) -> Any:
        # Every miss ends in this form, and redis-py spends more time on its options than Redis on the command.
        if more or len(options) != 1 or type(lifetime := options.get("px")) is not timedelta:
            return super().set(name, value, *more, **options)
        return self._set_for(name, value, int(lifetime.total_seconds() * 1000))

    async def _set_for(self, name: Any, value: Any, milliseconds: int) -> Any:
        (reply,) = await self._call((("SET", name, value, "PX", milliseconds),))
        return _raised(_parsed(self, "SET", reply, {}))

    def set_response_callback(self, command: str, callback: Any) -> None:
        super().set_response_callback(command, callback)
        if command.upper() == "GET":
            vars(self)["get"] = super().get  # the short path calls no callback

    def script(self, source: str) -> Script:
        self._introduce(source)
        return Script(self, source)

    def register_script(self, script: Any) -> Any:
        self._introduce(script)
        return super().register_script(script)

    def _introduce(self, source: str | bytes) -> None:
        """So that a script that Redis already has costs no NOSCRIPT here either."""
        if self._guard:
            self._guard.scripts.source(source)

    def pipeline(self, transaction: bool = True, shard_hint: str | None = None) -> Pipeline:
        return Batch(self, transaction)

    def pubsub(self, **options: Any) -> Any:
        return self._messages.listener(**options)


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


class Batch(WatchedExits, Pipeline):  # type: ignore[misc]  # a clash among the bases of Redis itself
    """A pipeline is one call at the seam. After WATCH, or if it may block, it has a connection to itself."""

    def __init__(self, cache: Cache, transaction: bool) -> None:
        Pipeline.__init__(self, cache._pool, cache.response_callbacks, transaction, None)
        self._call, self._own_pool = cache._call, cache._own_pool
        self._new_line = cache._new_line
        self._line: Line | None = None

    async def immediate_execute_command(self, *args: Any, **options: Any) -> Any:
        self._line = self._line or self._new_line()
        (reply,) = await self._send([_command(args) if args[0] == "WATCH" else _permitted(args)])
        self.watching = args[0] != "UNWATCH"
        return _raised(_parsed(self, args[0], reply, options))

    async def execute(self, raise_on_error: bool = True) -> list[Any]:
        stack: Any = self.command_stack
        try:
            if not stack and not self.watching:
                return []
            if loads := [("SCRIPT", "LOAD", script.script) for script in self.scripts]:
                for reply in await self._send(loads):
                    _raised(reply)
            atomic = self.is_transaction or self.explicit_transaction or self.watching
            replies = await (self._send_atomically(stack) if atomic else self._send_plainly(stack))
            pairs = zip(stack, replies, strict=True)
            results = [_parsed(self, args[0], reply, options) for (args, options), reply in pairs]
            if raise_on_error:
                self.raise_first_error(stack, results)
            return results
        finally:
            await self.reset()

    async def reset(self) -> None:  # type: ignore[override]
        if self._line:
            self._line.release()
        self._line = None
        await super().reset()

    async def _send_plainly(self, stack: Any) -> list[Any]:
        commands = [_permitted(args) for args, _ in stack]
        if not self._line and any(command[0] in BLOCKING for command in commands):
            self._line = self._new_line()
        return await self._send(commands)

    async def _send_atomically(self, stack: Any) -> list[Any]:
        # Redis would abort the whole transaction over a call such as mget([]).
        sent = [(number, args) for number, (args, options) in enumerate(stack, 1) if EMPTY_RESPONSE not in options]
        replies = await self._send([("MULTI",), *(_permitted(args) for _, args in sent), ("EXEC",)])
        self.watching = False
        if replies[-1] is None:
            raise WatchError("Watched variable changed.")
        if isinstance(replies[-1], Exception):
            reason = reason_for_abort(replies)
            if reason in replies[1:-1]:
                self.annotate_exception(reason, *sent[replies.index(reason) - 1])
            raise reason
        results = iter(replies[-1])
        return [options[EMPTY_RESPONSE] if EMPTY_RESPONSE in options else next(results) for _, options in stack]

    async def _send(self, commands: Sequence[Command]) -> list[Any]:
        try:
            return await self._call(commands, self._line)
        except ConnectionError as error:
            # An injected fault is a subclass. It leaves the connection whole, and must stay known as injected.
            if not self.watching or type(error) is not ConnectionError:
                raise
            await self.reset()
            raise WatchError("A ConnectionError occurred while watching one or more keys") from error
