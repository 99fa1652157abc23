"""The real Redis of an exploration, and the connections on which it keeps a state: WATCH, subscriptions, tracking."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from harness.model.layout import as_text
from harness.races.lifetimes import FREEZE, NEVER_MS, NO_TTL, PUT_OFF, asked_expiry_ms
from harness.seam.commands import CHANGE_NOTHING
from harness.seam.subscriber import Subscriber
from harness.seam.wire import Command, Line, Wire

Contents = tuple[tuple[bytes, bool, bytes], ...]  # each key, whether it has a TTL, and its value as DUMP gives it
LEAVE_ALL = ("UNSUBSCRIBE",), ("PUNSUBSCRIBE",), ("SUNSUBSCRIBE",)
_TOUCHED = re.compile(rb"flags=\S*d")  # in CLIENT INFO: a watched key has changed


class Route(NamedTuple):
    """The connection that commands take. Lines and subscribers have numbers, which are the same in each replay."""

    tracker: str = ""  # the node, if it has a connection of its own
    line: int | None = None
    is_fresh: bool = False  # the line watches nothing yet
    subscriber: int | None = None


class Question(NamedTuple):
    commands: Sequence[Command]
    route: Route
    watching: tuple[int, ...]  # the lines that do so afterwards

    @property
    def only_reads(self) -> bool:
        return all(command[0] in CHANGE_NOTHING for command in self.commands)

    @property
    def sets_up(self) -> bool:
        """Whether it changes what a connection hears of."""
        return self.commands[-1][0].endswith("SUBSCRIBE") or self._client_words[:1] == ["TRACKING"]

    @property
    def tracks_reads(self) -> bool:
        return self._client_words[:2] == ["TRACKING", "ON"] and "BCAST" not in self._client_words

    @property
    def _client_words(self) -> list[str]:
        return [as_text(word).upper() for word in self.commands[0][1:]] if self.commands[0][0] == "CLIENT" else []


class Answer(NamedTuple):
    replies: list[Any]
    contents: Contents  # afterwards
    expiries: dict[bytes, int]  # that the commands have set: a TTL or a deadline, in milliseconds
    heard: Sequence[tuple[int, Any]] = ()  # by each subscriber
    touched: Sequence[int] = ()  # the lines whose watched keys have changed


class RealRedis:
    def __init__(self, wire: Wire, new_wire: Callable[[], Wire]) -> None:
        self._wire = wire
        self._trackers: dict[str, Wire] = defaultdict(new_wire)
        self._lines: dict[int, Line] = defaultdict(wire.line)
        self._subscribers: dict[int, Subscriber] = {}
        self._heard: list[tuple[int, Any]] = []
        self._set_up: list[Question] = []
        self._contents: Contents | None = None

    async def start(self) -> Answer:
        """What `setup` has left in Redis."""
        (digest,) = await self._wire.send([("SCRIPT", "LOAD", FREEZE)])
        self._freeze: Command = ("EVALSHA", digest, 0)
        ((now_ms, found),) = await self._wire.send([self._freeze])
        return self._after([], now_ms - 100, now_ms, found, ())

    async def close(self) -> None:
        for subscriber in self._subscribers.values():
            await subscriber.close()
        for wire in self._trackers.values():
            await wire.close()

    async def restore(self, set_up: Sequence[Question], contents: Contents) -> None:
        if self._set_up != list(set_up):
            await self._set_up_anew(set_up)
        if self._contents != contents:
            self._contents = None
            restores = [("RESTORE", key, NEVER_MS if has_ttl else 0, value) for key, has_ttl, value in contents]
            await self._wire.send([("FLUSHDB",), *restores])
            await self._hear()
            self._contents = contents

    async def ask(self, question: Question) -> Answer:
        commands, route, contents = question.commands, question.route, self._contents
        assert contents is not None
        if question.sets_up:
            self._set_up.append(question)
        if route.subscriber is not None:
            await self._subscriber(route.subscriber).send(*commands)
            heard, self._heard = self._heard, []
            return Answer([], contents, {}, heard)
        wire = self._trackers[route.tracker] if route.tracker else self._wire
        line = None if route.line is None else self._lines[route.line]
        if line and route.is_fresh:
            line.release()
        if question.only_reads or commands[0][0] == "CLIENT":
            return Answer(await wire.send(commands, line), contents, {})
        answer = await self._write(commands, wire, line)
        return answer._replace(touched=[line for line in question.watching if await self._is_touched(line)])

    async def _write(self, commands: Sequence[Command], wire: Wire, line: Line | None) -> Answer:
        """Putting an expiry off makes Redis send an invalidation that no real strategy would get. So with tracking it
        is done apart, on a connection that tracks nothing, and what is heard of it is dropped."""
        self._contents, is_apart = None, any(each.route.tracker for each in self._set_up)
        began, *replies = await wire.send([("TIME",), *commands, *([] if is_apart else [self._freeze])], line)
        heard = await self._hear()
        if is_apart:
            replies += await self._wire.send([self._freeze])
            await self._hear()
        now_ms, found = replies.pop()
        began_ms = int(began[0]) * 1000 + int(began[1]) // 1000
        return self._after(replies, began_ms, now_ms, found, commands)._replace(heard=heard)

    async def _set_up_anew(self, set_up: Sequence[Question]) -> None:
        for route in {each.route for each in self._set_up}:
            if route.subscriber is None:
                await self._trackers[route.tracker].send([("CLIENT", "TRACKING", "OFF")])
            else:
                await self._subscribers[route.subscriber].send(*LEAVE_ALL)
        self._set_up, self._contents = [], ()
        await self._wire.send([("FLUSHDB",)])  # which also empties the table of tracked keys
        for question in set_up:
            await self.ask(question)
        await self._hear()

    def _subscriber(self, number: int) -> Subscriber:
        if number not in self._subscribers:
            self._subscribers[number] = Subscriber(self._wire.pool)
            self._subscribers[number].on_reply = partial(self._note_heard, number)
        return self._subscribers[number]

    def _note_heard(self, number: int, reply: Any) -> None:
        self._heard.append((number, reply))

    async def _hear(self) -> list[tuple[int, Any]]:
        for number in {each.route.subscriber for each in self._set_up}:
            if number is not None:
                await self._subscribers[number].send()
        heard, self._heard = self._heard, []
        return sorted(heard, key=lambda each: each[0])

    async def _is_touched(self, line: int) -> bool:
        (description,) = await self._lines[line].exchange([("CLIENT", "INFO")])
        return bool(_TOUCHED.search(description))

    def _after(self, replies: list[Any], began_ms: int, now_ms: int, found: Any, commands: Sequence[Command]) -> Answer:
        self._contents = tuple((key, expiry != NO_TTL, value) for key, expiry, value in found)
        set_now = {key: expiry for key, expiry, _ in found if expiry not in (NO_TTL, PUT_OFF)}
        asked = {key: asked_expiry_ms(expiry, began_ms, now_ms, commands) for key, expiry in set_now.items()}
        return Answer(replies, self._contents, asked)
