"""Threads of activity, and the calls and timers at which the explorer holds them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any

from harness.catalog.modules import running
from harness.seam.node import Node
from harness.seam.wire import Command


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
    node: str
    make_timer: Callable[[asyncio.TimerHandle, float], Timer]
    is_operation: bool = False
    task: asyncio.Task[Any] | None = None
    held: list[Call | Timer] = field(default_factory=list)
    wakes: int = 0

    def waiting_on(self) -> list[Call | Timer]:
        self.held = [each for each in self.held if not each.over()]
        return self.held

    def begin(self, node: Node, work: Any) -> None:
        context = copy_context()
        context.run(acting.set, self)
        context.run(running.set, node.modules)
        self.task = node.tasks.start(work, context=context)


acting: ContextVar[Actor | None] = ContextVar("acting", default=None)
