"""The nodes of one schedule, and the actors on them."""

import asyncio
from collections.abc import Hashable
from contextvars import copy_context
from typing import Any

from harness.catalog.modules import running
from harness.races.actors import Actor, Call, Surroundings, Timer, acting
from harness.races.lifetimes import Lifetimes
from harness.races.node import HeldNode


class Cast:
    def __init__(self, surroundings: Surroundings) -> None:
        self.nodes: dict[str, HeldNode] = {}
        self.actors: dict[str, Actor] = {}
        self.news: list[Hashable] = []  # the disturbances that went to all nodes
        self._surroundings = surroundings

    def add(self, name: str, node: HeldNode, work: Any, operation: str = "", generation: int = 0) -> Actor:
        """What an earlier actor of that name has left waiting stays with the new one."""
        actor = self.actors.setdefault(name, Actor(name, node.name, self._surroundings, operation, generation))
        actor.last_call, actor.last_commands = "", ()
        context = copy_context()
        context.run(acting.set, actor)
        context.run(running.set, node.modules)
        actor.task = node.tasks.start(work, context=context)
        return actor

    def add_background(self, kind: str, node: HeldNode, work: Any) -> None:
        name, parent = f"{node.name}'s {kind}", acting.get()
        count = sum(other.startswith(name) for other in self.actors)
        origin = (parent.operation, parent.generation + 1) if parent else ("", 0)
        self.add(f"{name} {count + 1}" if count else name, node, work, *origin)

    def is_running(self, name: str) -> bool:
        task = self.actors[name].task if name in self.actors else None
        return task is not None and not task.done()

    def forget_finished(self) -> None:
        self.actors = {name: each for name, each in self.actors.items() if self.is_running(name) or each.waiting_on()}

    def renew_loops(self) -> None:
        """Work that a new operation brings to a node's own loop is no sign that the loop goes on by itself."""
        for actor in self.actors.values():
            actor.busy_laps = actor.busy_laps if actor.operation else 0

    def on(self, node: str) -> list[Actor]:
        return [actor for actor in self.actors.values() if actor.node == node]

    def disturb(self, by: Actor | None, node: str | None = None) -> None:
        """Something has changed, for all or on one node, so those who wait for that have reason to look again."""
        self.news += ["all look again"] if node is None else []
        for actor in self.actors.values() if node is None else self.on(node):
            actor.disturb(by, None if node is None else frozenset())

    def disturb_callers(self, by: Actor | None, node: str | None, keys: frozenset[bytes]) -> None:
        """A server has changed, and in Redis these keys. A loop that does not ask for that would not know, unless it is
        on the node that did it."""
        self.news.append(keys)
        for actor in self.actors.values():
            if actor.node == node or actor.lap or not all(held.is_deaf_to(keys) for held in actor.held):
                actor.disturb(by, keys)

    def kill(self, node: HeldNode) -> None:
        node.dead = True
        node.mail.clear()
        node.tasks.end()
        for actor in self.on(node.name):
            for held in actor.held:
                waiter: asyncio.Future[Any] | asyncio.Handle = held.answer if isinstance(held, Call) else held.handle
                waiter.cancel()

    def waiting(self, node: str, under_way: frozenset[str], lifetimes: Lifetimes, with_times: bool) -> Hashable:
        """What each of its actors is held at."""

        def describe(held: Call | Timer) -> Hashable:
            if isinstance(held, Call):
                return held.name, held.blocked
            idle = held.idle_lap is not None, held.is_endless
            return (
                held.seconds,
                held.under_way & under_way,
                lifetimes.still(held.outlives),
                idle,
                with_times and held.due_us,
            )

        return frozenset(
            (
                actor.name,
                actor.busy_laps,
                actor.spins_at,
                actor.lap and (actor.lap.disturbed, actor.lap.did_work),
                *map(describe, held),
            )
            for actor in self.on(node)
            if (held := actor.waiting_on())
        )
