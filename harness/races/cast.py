"""The nodes of one schedule, and the actors on them."""

import asyncio
from typing import Any

from harness.races.actors import Actor, Call, Timer
from harness.races.ledger import Ledger
from harness.races.node import HeldNode
from harness.races.stage import Stage


class Cast:
    def __init__(self, stage: Stage, ledger: Ledger) -> None:
        self.nodes: dict[str, HeldNode] = {}
        self.actors: dict[str, Actor] = {}
        self._stage, self._ledger = stage, ledger

    async def node(self, name: str) -> HeldNode:
        if name not in self.nodes:
            self.nodes[name] = node = HeldNode(self._stage, name, self._ledger.tick, self._add_background)
            with node.entered():
                await node.strategy.start()
        return self.nodes[name]

    def add(self, name: str, node: HeldNode, work: Any, is_operation: bool = False) -> Actor:
        def make_timer(handle: asyncio.TimerHandle, seconds: float) -> Timer:
            return Timer(handle, seconds, node.clock + seconds, self.under_way(but_on=node.name))

        self.actors[name] = actor = Actor(name, node.name, make_timer, is_operation)
        actor.begin(node, work)
        return actor

    def under_way(self, but_on: str) -> frozenset[str]:
        elsewhere = [actor.name for actor in self.actors.values() if actor.is_operation and actor.node != but_on]
        return frozenset(
            name for name in elsewhere if name in self._ledger.operations and not self._ledger.has_ended(name)
        )

    def is_idle(self, name: str) -> bool:
        task = self.actors[name].task if name in self.actors else None
        return task is None or task.done()

    def kill(self, node: HeldNode) -> None:
        node.dead = True
        node.tasks.end()
        for actor in self.actors.values():
            for held in actor.held if actor.node == node.name else ():
                (held.answer if isinstance(held, Call) else held.handle).cancel()

    def _add_background(self, kind: str, node: HeldNode, work: Any) -> None:
        name = f"{node.name}'s {kind}"
        count = sum(other.startswith(name) for other in self.actors)
        self.add(f"{name} {count + 1}" if count else name, node, work)
