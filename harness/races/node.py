"""A node whose calls wait for the explorer."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import Any

from redis.commands.core import AsyncScript

from harness.races.actors import Call, acting
from harness.races.stage import Stage
from harness.seam.cache import Script
from harness.seam.node import Job, Node
from harness.seam.operations import SELECT_VALUE
from harness.seam.wire import Command
from harness.strategy import Strategy, Wrapper

ANSWER = f"{SELECT_VALUE}'s answer arrives"
EPOCH = 1_700_000_000.0
_GIVEN = {*Strategy.__annotations__, *Wrapper.__annotations__}
_CONSTANT = (str, bytes, int, float, timedelta, Script, AsyncScript)


def _attributes(strategy: Strategy) -> list[Any]:
    own = [value for name, value in vars(strategy).items() if name not in _GIVEN]
    return own + (_attributes(strategy.base) if isinstance(strategy, Wrapper) else [])


class HeldNode(Node):
    def __init__(self, stage: Stage, name: str, tick: Callable[[], int], add_background: Callable[..., None]) -> None:
        self.name, self.now_ns, self._stage, self._add_background = name, tick, stage, add_background
        self.clock, self.dead = EPOCH, False
        self.seen: list[Any] = []  # all that its code has observed, which fixes what is in its memory
        self._imported = stage.imports.for_node(name)
        super().__init__(stage.spec, stage.workload, stage.layout, stage.connections, name, self._imported.modules)
        self._first_attributes = _attributes(self.strategy)

    def remembers(self) -> bool:
        """Whether its strategy object or its modules could carry anything from one operation to another."""
        attributes = _attributes(self.strategy)
        is_constant = attributes == self._first_attributes and all(isinstance(each, _CONSTANT) for each in attributes)
        return not (is_constant and self._imported.is_blank)

    def call_cache(self, commands: Sequence[Command], connection: Any = None) -> Awaitable[list[Any]]:
        return self._hold(lambda: self._stage.send(commands, connection), commands=commands)

    def call_db(self, step: str, run: Job, *args: Any) -> Awaitable[Any]:
        answer = self._hold(lambda: run(*args), step=step)
        return self._arrives_later(answer) if step == SELECT_VALUE and self._stage.shares_nodes else answer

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

    def later(self, delay: timedelta, function: Job, args: Sequence[Any]) -> None:
        self._add_background("timer", self, self.after(delay, function, args))

    def spawn(self, function: Job, args: Sequence[Any]) -> None:
        self._add_background("task", self, self.attempt(function, args))

    def background_failed(self, error: BaseException) -> None:
        self._stage.note_error(error)
