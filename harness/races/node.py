"""A node whose calls and messages wait for the explorer."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from datetime import timedelta
from hashlib import sha1
from random import Random
from typing import Any, Protocol

from redis.exceptions import NoScriptError

from harness.model.layout import as_text
from harness.races import heap
from harness.races.actors import Actor, Call, acting
from harness.races.clients import Caller
from harness.races.imports import Snapshot
from harness.races.keyspace import blocks_for
from harness.races.stage import Stage
from harness.races.traffic import Traffic
from harness.seam.messages import Listener, Message
from harness.seam.node import Job, Node
from harness.seam.operations import Write
from harness.seam.origin import origin
from harness.seam.subscriber import Subscriber
from harness.seam.wire import Command, Line
from harness.strategy import Strategy, Wrapper

ARRIVES, BECOMES_VISIBLE = "the answer arrives", "its commit becomes visible"
_GIVEN = {*Strategy.__annotations__, *Wrapper.__annotations__}


class Director(Protocol):
    """What a node needs of its schedule."""

    traffic: Traffic

    def tick(self) -> int: ...
    def answer_is_a_step(self, actor: Actor) -> bool: ...
    def add_background(self, kind: str, node: "HeldNode", work: Any) -> None: ...
    def note_error(self, error: BaseException) -> None: ...


class HeldNode(Node):
    def __init__(self, stage: Stage, name: str, imported: Snapshot, director: Director) -> None:
        self.name, self.dead, self.now_ns = name, False, director.tick
        self.seen: list[Hashable] = []  # what its code has observed since `past` was last asked
        self._past: Hashable = name
        self.last_print: Hashable = None  # of its memory, if none of its code has run since
        self.mail: dict[Listener, deque[Message]] = {}  # on its way
        self.tracked: set[str] = set()  # keys that Redis would tell it about
        self.subscriber_numbers: tuple[int, ...] = ()
        self._tracker = ""
        self._stage, self._imported, self._director, self._traffic = stage, imported, director, director.traffic
        super().__init__(stage.spec, stage.workload, stage.layout, stage.connections, name, imported.modules)

    def new_random(self, seed: str) -> Random:
        return Random.__new__(Random)  # unseeded, so the explorer decides its draws

    def past(self) -> Hashable:
        """A number for all that its code has observed, which fixes what is in its memory."""
        pasts = self._stage.pasts
        for observation in self.seen:
            self._past = pasts.setdefault((self._past, observation), len(pasts))
        self.seen.clear()
        return self._past

    def forget_past(self) -> None:
        self.seen.clear()
        self._past = self.name

    def memory(self) -> list[Any]:
        """What it can carry from one operation to another."""
        return [*_attributes(self.strategy), *self._imported.memory()]

    def memory_print(self) -> Hashable:
        return self._print(self.memory())

    def settled_memory_print(self, moment: str = "") -> Hashable:
        """The same, looked up by all that the node has seen up to this moment of a step, or between steps."""
        self.seen += [moment] if moment else []
        return self._numbered("memory", self.memory)

    def full_print(self) -> Hashable:
        """With its tasks, and the messages that are on their way."""
        return self._numbered("all", lambda: [*self.memory(), *self.tasks.alive, *self.mail, *self.mail.values()])

    def _numbered(self, kind: str, roots: Callable[[], list[Any]]) -> int:
        past, prints = (kind, self.past()), self._stage.prints
        if past not in prints:
            prints[past] = prints.setdefault((self._print(roots()),), len(prints))
        return prints[past]

    def _print(self, roots: list[Any]) -> Hashable:
        try:
            return heap.fingerprint(roots)
        except heap.Opaque:
            return "opaque", self.past()

    async def call_cache(self, commands: Sequence[Command], line: Line | None = None) -> list[Any]:
        """Without MULTI, Redis may serve other clients between the commands of a pipeline."""
        is_atomic = any(command[0] == "MULTI" for command in commands)
        replies, may_be_late = [], False
        for flight in [commands] if is_atomic else [[command] for command in commands]:
            if at_once := self._about_scripts(flight) or self._traffic.keyspace.about_other_keys(flight):
                replies += at_once
            elif (answer := await self._hold_for_redis(flight, line)) is None:
                replies.append(None)
            else:
                replies += answer
                may_be_late |= flight[0][0] != "PING"  # which is the same whenever it runs
        return await self._arriving(replies) if may_be_late else replies

    async def _hold_for_redis(self, commands: Sequence[Command], line: Line | None) -> list[Any] | None:
        """None if a blocking command timed out."""
        actor = self._actor()

        def run() -> Awaitable[list[Any]]:
            return self._traffic.to_redis(Caller(actor.name, self._tracker, line), commands, lambda: _read_clock(actor))

        if not (seconds := blocks_for(commands[0]) if len(commands) == 1 else None):
            return await self._hold(run, commands=commands)
        try:
            async with asyncio.timeout(seconds):
                return await self._hold(run, commands=commands)
        except TimeoutError:
            return None

    async def call_db(self, step: str, run: Job, *args: Any) -> Any:
        actor, reason = self._actor().name, origin.get()
        result = await self._hold(lambda: self._traffic.to_postgres(actor, step, run, args, reason), step=step)
        if isinstance(reason, Write) and reason in self._traffic.database.unseen:
            try:
                await self._hold(_nothing, step=BECOMES_VISIBLE)
            finally:  # also if its node dies
                self._traffic.reveal(reason)
        return await self._arriving(result)

    async def call_aside(self, name: str, run: Callable[[], Awaitable[Any]]) -> Any:
        return await self._hold(run, commands=[(name,)])

    def new_subscriber(self) -> Subscriber:
        subscriber = self._traffic.keyspace.clients.new_subscriber()
        self.subscriber_numbers += (subscriber.number,)
        return subscriber

    async def send_tracking(self, command: Command) -> Any:
        """Redis tracks by connection, so from here on the node needs one of its own."""
        self._tracker = self.name
        return (await self._traffic.keyspace.clients.send(Caller(tracker=self.name), [command])).replies[0]

    def message_arrived(self, listener: Listener, message: Message) -> None:
        if not self.dead:
            self.mail.setdefault(listener, deque()).append(message)
            self.seen.append(repr(message))
            if self.messages.tracks and isinstance(message[-1], list):
                self.tracked -= set(map(as_text, message[-1]))

    def note_read(self, keys: Iterable[Any]) -> None:
        self.tracked.update(map(as_text, keys))

    def now(self) -> float:
        return time.time()

    def later(self, delay: timedelta, function: Job, args: Sequence[Any]) -> None:
        self._director.add_background("timer", self, self.after(delay, function, args))

    def spawn(self, function: Job, args: Sequence[Any]) -> None:
        self._director.add_background("task", self, self.attempt(function, args))

    def background_failed(self, error: BaseException) -> None:
        self._director.note_error(error)

    def _actor(self) -> Actor:
        actor = acting.get()
        if self.dead or actor is None:
            raise asyncio.CancelledError
        return actor

    def _hold(self, run: Callable[[], Awaitable[Any]], **what: Any) -> Awaitable[Any]:
        self._actor().held.append(call := Call(asyncio.get_running_loop().create_future(), run, **what))
        return call.answer

    async def _arriving(self, answer: Any) -> Any:
        if self._director.answer_is_a_step(self._actor()):
            await self._hold(_nothing, step=ARRIVES)
        return answer

    def _about_scripts(self, commands: Sequence[Command]) -> list[Any] | None:
        """Teaching Redis a script happens once, so it is no step. The explorer keeps them, to see what they ask for."""
        scripts = self._stage.scripts
        loads = [command[2] for command in commands if command[0] == "SCRIPT" and as_text(command[1]).upper() == "LOAD"]
        evaluated = [command[1] for command in commands if command[0] in ("EVAL", "EVAL_RO")]
        digests = [sha1(as_text(source).encode()).hexdigest() for source in loads + evaluated]
        scripts.update(zip(digests, map(as_text, loads + evaluated), strict=True))
        if len(loads) == len(commands):
            return [digest.encode() for digest in digests]
        if any(command[0].startswith("EVALSHA") and as_text(command[1]).lower() not in scripts for command in commands):
            return [NoScriptError("No matching script. Please use EVAL.")] * len(commands)
        return None


def _read_clock(actor: Actor) -> int:
    return actor.surroundings.read_clock(actor, is_redis=True)


async def _nothing() -> None:
    pass


def _attributes(strategy: Strategy) -> list[Any]:
    own = [each for each in vars(strategy).items() if each[0] not in _GIVEN]
    return own + (_attributes(strategy.base) if isinstance(strategy, Wrapper) else [])
