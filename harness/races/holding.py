"""A node whose calls wait for the explorer, on an event loop whose timers do too."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from redis.commands.core import AsyncScript

from harness.seam.cache import Script
from harness.seam.node import Job, Node
from harness.seam.operations import LOAD
from harness.seam.wire import Command
from harness.strategy import Strategy, Wrapper

if TYPE_CHECKING:
    from harness.races.world import World

ANSWER = f"{LOAD}'s answer arrives"
EPOCH = 1_700_000_000.0
_GIVEN = {*Strategy.__annotations__, *Wrapper.__annotations__}
_CONSTANT = (str, bytes, int, float, timedelta, Script, AsyncScript)


@dataclass(eq=False)
class Call:
    answer: asyncio.Future[Any]
    run: Callable[[], Awaitable[Any]]
    commands: Sequence[Command] = ()  # to Redis, or else
    step: str = ""  # to PostgreSQL

    def over(self) -> bool:
        return self.answer.done()


@dataclass(eq=False)
class Timer:
    handle: asyncio.TimerHandle
    seconds: float
    due: float
    under_way: frozenset[str]  # the operations that had begun when it was set

    def over(self) -> bool:
        return self.handle.cancelled()


@dataclass(eq=False)
class Actor:
    """One thread of activity: an operation, a timer, a delivery or a poll."""

    name: str
    node: HeldNode
    is_operation: bool = False
    task: asyncio.Task[Any] | None = None
    held: list[Call | Timer] = field(default_factory=list)
    wakes: int = 0

    def waiting_on(self) -> list[Call | Timer]:
        self.held = [each for each in self.held if not each.over()]
        return self.held

    def begin(self, work: Any) -> None:
        context = copy_context()
        context.run(acting.set, self)
        context.run(self.node.enter)
        self.task = self.node.tasks.start(work, context=context)


acting: ContextVar[Actor | None] = ContextVar("acting", default=None)


class VirtualLoop(asyncio.SelectorEventLoop):
    """Makes a step of every timer that strategy code sets, also through `asyncio.sleep` or `asyncio.timeout`."""

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        if (actor := acting.get()) is None:
            return super().call_at(when, callback, *args, context=context)
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        seconds = max(0, round(when - self.time(), 3))
        actor.held.append(Timer(handle, seconds, actor.node.clock + seconds, actor.node.world.under_way(actor.node)))
        return handle

    def run_in_executor(self, *args: Any) -> Any:  # type: ignore[override]
        if actor := acting.get():
            actor.node.leave_seam()
        return super().run_in_executor(*args)

    async def settle(self) -> bool:
        """Let all code run until it waits. False if some never does."""
        for _ in range(1000):
            if not self._ready:  # type: ignore[attr-defined]
                return True
            await asyncio.sleep(0)
        return False


def _attributes(strategy: Strategy) -> list[Any]:
    own = [value for name, value in vars(strategy).items() if name not in _GIVEN]
    return own + (_attributes(strategy.base) if isinstance(strategy, Wrapper) else [])


class HeldNode(Node):
    def __init__(self, world: World, name: str) -> None:
        self.world, self.name = world, name
        self.clock, self.dead = EPOCH, False
        self.seen: list[Any] = []  # all that its code has observed, which fixes what is in its memory
        stage = world.stage
        self._imported = stage.imports.for_node(name)
        super().__init__(stage.spec, stage.workload, stage.layout, stage.connections, name, self._imported.modules)
        self._first_attributes = _attributes(self.strategy)

    def remembers(self) -> bool:
        """Whether its strategy object or its modules could carry anything from one operation to another."""
        attributes = _attributes(self.strategy)
        is_constant = attributes == self._first_attributes and all(isinstance(each, _CONSTANT) for each in attributes)
        return not (is_constant and self._imported.is_blank)

    def call_cache(self, commands: Sequence[Command], connection: Any = None) -> Awaitable[list[Any]]:
        return self._hold(lambda: self.world.stage.send(commands, connection), commands=commands)

    def call_db(self, step: str, run: Job, *args: Any) -> Awaitable[Any]:
        answer = self._hold(lambda: run(*args), step=step)
        return self._arrives_later(answer) if step == LOAD and self.world.stage.shares_nodes else answer

    async def _arrives_later(self, answer: Awaitable[Any]) -> Any:
        """Only a neighbour on the node could tell a load from the arrival of its answer."""
        value = await answer
        await self._hold(lambda: asyncio.sleep(0), step=ANSWER)
        return value

    def _hold(self, run: Callable[[], Awaitable[Any]], **what: Any) -> Awaitable[Any]:
        if self.dead:
            raise asyncio.CancelledError
        if (actor := acting.get()) is None:  # set-up
            return run()
        actor.held.append(call := Call(asyncio.get_running_loop().create_future(), run, **what))
        return call.answer

    def now(self) -> float:
        return self.clock

    def now_ns(self) -> int:
        return self.world.tick()

    def later(self, delay: timedelta, function: Job, args: Sequence[Any]) -> None:
        self.world.add_background("timer", self, self.after(delay, function, args))

    def spawn(self, function: Job, args: Sequence[Any]) -> None:
        self.world.add_background("task", self, self.attempt(function, args))

    def background_failed(self, error: BaseException) -> None:
        self.world.stage.note_error(error)
