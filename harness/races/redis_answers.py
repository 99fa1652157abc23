"""Redis's answers. The same commands on the same contents always get the same ones, so each is asked only once."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from harness.races.lifetimes import FREEZE, NEVER_MS, NO_TTL, PUT_OFF, asked_expiry_ms
from harness.seam.commands import CHANGE_NOTHING
from harness.seam.wire import Command, Line, Wire

Contents = tuple[tuple[bytes, bool, bytes], ...]  # each key, whether it has a TTL, and its value as DUMP gives it


class Answer(NamedTuple):
    replies: list[Any]
    contents: Contents  # afterwards
    expiries: dict[bytes, int]  # that the commands have set: a TTL or a deadline, in milliseconds


class Answers:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._real: Contents | None = None  # what Redis holds now
        self._known: dict[tuple[Contents, str], Answer] = {}

    async def start(self) -> Answer:
        """What `setup` has left in Redis."""
        (digest,) = await self._wire.send([("SCRIPT", "LOAD", FREEZE)])
        self._freeze: Command = ("EVALSHA", digest, 0)
        ((now_ms, found),) = await self._wire.send([self._freeze])
        return self._after([], now_ms - 100, now_ms, found, ())

    async def recall(self, contents: Contents, commands: Sequence[Command]) -> Answer:
        question = contents, repr(commands)
        if question not in self._known:
            self._known[question] = await self.ask(contents, commands, self._wire)
        answer = self._known[question]
        return answer._replace(replies=_copied(answer.replies))

    async def ask(
        self, contents: Contents, commands: Sequence[Command], wire: Wire, line: Line | None = None,
        before_freezing: Callable[[], Awaitable[None]] | None = None,
    ) -> Answer:  # fmt: skip
        """With `before_freezing`, expiries are put off on another connection, where no tracking takes note of it."""
        await self.restore(contents)
        if all(command[0] in CHANGE_NOTHING for command in commands):
            return Answer(await wire.send(commands, line), contents, {})
        self._real = None
        began, *replies = await wire.send([("TIME",), *commands, *([] if before_freezing else [self._freeze])], line)
        if before_freezing:
            await before_freezing()
            replies += await self._wire.send([self._freeze])
        now_ms, found = replies.pop()
        return self._after(replies, int(began[0]) * 1000 + int(began[1]) // 1000, now_ms, found, commands)

    async def restore(self, contents: Contents) -> None:
        if self._real != contents:
            restores = [("RESTORE", key, NEVER_MS if has_ttl else 0, value) for key, has_ttl, value in contents]
            await self._wire.send([("FLUSHDB",), *restores])
            self._real = contents

    def forget_connections(self) -> None:
        """The next restore empties Redis whatever it holds, and with it the table of tracked keys."""
        self._real = None

    def _after(self, replies: list[Any], began_ms: int, now_ms: int, found: Any, commands: Sequence[Command]) -> Answer:
        self._real = tuple((key, expiry != NO_TTL, value) for key, expiry, value in found)
        set_now = {key: expiry for key, expiry, _ in found if expiry not in (NO_TTL, PUT_OFF)}
        asked = {key: asked_expiry_ms(expiry, began_ms, now_ms, commands) for key, expiry in set_now.items()}
        return Answer(replies, self._real, asked)


def _copied(reply: Any) -> Any:
    """A strategy may change a list, and an error gathers tracebacks."""
    if isinstance(reply, Exception):
        return type(reply)(*reply.args)
    return [_copied(part) for part in reply] if isinstance(reply, list) else reply
