"""Starting a schedule's nodes. Each gets modules that remember nothing, and goes through `start` undisturbed."""

import asyncio
import builtins
from collections.abc import Hashable
from contextvars import copy_context
from functools import partial
from unittest.mock import patch
from zlib import crc32

from harness.races import acting as act
from harness.races import senses
from harness.races.actors import Actor, Call, acting
from harness.races.chance import Chance
from harness.races.clock import EPOCH_US
from harness.races.habits import CannotExplore, Habits
from harness.races.imports import Snapshot
from harness.races.node import HeldNode
from harness.races.picks import Picks
from harness.races.world import World
from harness.strategy import Strategy

_MAX_STEPS_TO_START = 100
# Compiled libraries that are known to keep nothing, and to ask for neither the time nor chance.
_PURE = frozenset((
    "brotli", "cbor2", "hiredis", "lz4", "mmh3", "msgpack", "msgspec", "orjson", "psycopg2", "pydantic_core", "snappy",
    "ujson", "xxhash", "yaml", "zstandard",
))  # fmt: skip


class _AtImport:
    """Modules may be imported once for many replays, so what they draw or read then must not depend on the schedule."""

    def __init__(self, habits: Habits, node: str) -> None:
        self.chance, self._habits = Chance(Picks(), Habits()), habits
        self._started_us = EPOCH_US - (1 + crc32(node.encode()) % 100_000) * 10**6  # no two start together

    def read_clock(self, actor: Actor, is_redis: bool = False) -> int:
        return self.glance_at_clock()

    def glance_at_clock(self) -> int:
        return self._started_us

    def set_timer(self, actor: Actor, handle: asyncio.TimerHandle, seconds: float, place: Hashable) -> None:
        self.cannot_explore("it sets a timer while it is imported")

    def cannot_explore(self, why: str) -> None:
        self._habits.fatal = self._habits.fatal or why


async def get(world: World, name: str) -> HeldNode:
    if name in world.cast.nodes:
        return world.cast.nodes[name]
    context, starter = copy_context(), Actor(f"{name}'s start", name, world)
    context.run(acting.set, starter)
    world.cast.actors[starter.name] = starter
    world.cast.nodes[name] = node = context.run(HeldNode, world.stage, name, _modules(world, name), world)
    if type(node.strategy).start is not Strategy.start or node.tasks.alive:
        await _start(world, node, world.cast.add(starter.name, node, node.strategy.start()))
    if node.tasks.alive:
        world.habits.learn("remembers")
    if not world.habits.remembers and name not in world.habits.first_memory:
        world.habits.first_memory[name] = node.memory_print()
    return node


def check_habits(world: World) -> None:
    """After a step that has not been taken before."""
    for name, node in world.cast.nodes.items():
        if not world.habits.remembers and node.memory_print() != world.habits.first_memory[name]:
            world.habits.learn("remembers")
        for library in node.modules.compiled - _PURE:
            world.habits.limits.add(f"it uses {library}, whose compiled code may keep memory, time or chance")
    world.habits.check()


async def _start(world: World, node: HeldNode, starter: Actor) -> None:
    told = len(world.story)
    world.settle()
    for _ in range(_MAX_STEPS_TO_START):
        assert starter.task
        if starter.task.done():
            starter.task.result()
            world.story.forget_from(told)
            return
        waits = [(actor, held) for actor in world.cast.on(node.name) for held in actor.waiting_on()]
        calls = [(actor, held) for actor, held in waits if isinstance(held, Call) and not held.blocked]
        timers = [(actor, held) for actor, held in waits if not isinstance(held, Call)]
        if calls:
            await act.release(world, *calls[0])
        elif timers:
            await act.wake(world, *timers[0])
    raise CannotExplore("start() waits for something that never comes")


def _modules(world: World, name: str) -> Snapshot:
    imported = world.stage.imported
    if name not in imported or not imported[name].reset():
        context = copy_context()
        context.run(acting.set, Actor(f"{name}'s import", name, _AtImport(world.habits, name)))
        with patch.object(builtins, "hash", partial(senses.hash_on, name)):  # its modules take a copy of these
            modules = context.run(world.stage.spec.import_anew)
        imported[name] = Snapshot(modules, imported.get(name))
    return imported[name]
