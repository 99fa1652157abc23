"""One schedule as it unfolds: all that it consists of, its state, and what its actors find when they look around."""

import asyncio
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from redis.exceptions import LockError

from harness.races import heap
from harness.races.actors import Actor, Timer, acting
from harness.races.cast import Cast
from harness.races.chance import Chance
from harness.races.clock import Clock
from harness.races.findings import OWN_CONNECTION
from harness.races.habits import CannotExplore, Habits, stems_from
from harness.races.ledger import Ledger
from harness.races.loop import VirtualLoop
from harness.races.node import HeldNode
from harness.races.picks import Picks
from harness.races.polls import Polls
from harness.races.scenarios import Role, Scenario
from harness.races.stage import Stage
from harness.races.story import READS_THE_CLOCK, Story
from harness.races.traffic import Traffic
from harness.seam.operations import Read

POLLER = "poller"


class World:
    def __init__(
        self, stage: Stage, scenario: Scenario, habits: Habits, clock_shift_us: int = 0, salt: int = 0
    ) -> None:
        self.stage, self.scenario, self.habits = stage, scenario, habits
        self.picks, self.ledger, self.story, self.cast = Picks(self._note_pick), Ledger(), Story(), Cast(self)
        self.clock, self.chance = Clock(self.picks, clock_shift_us), Chance(self.picks, habits, salt)
        self.traffic = Traffic(stage, habits, self.clock, self.picks)
        self.polls = Polls(self.clock, self.picks)
        self.is_on_new_ground = False  # the present step is no replay
        loop = asyncio.get_running_loop()
        assert isinstance(loop, VirtualLoop)
        self.loop = loop

    def node_of(self, role: Role) -> str:
        """Sharing a node multiplies the states, and matters only if it has a memory."""
        return role.node if role.node and self.habits.remembers else role.name

    @property
    def own_nodes(self) -> list[str]:
        return list(dict.fromkeys(self.node_of(role) for role in self.scenario.roles if role.name != "script"))

    @property
    def observes_time(self) -> bool:
        return self.habits.reads_clock or self.habits.reads_ttls

    def shared_state(self) -> tuple[Hashable, Hashable]:
        """All but the nodes: what pruning compares, and the details that only decide names, tokens and exact times."""
        state = (
            self.traffic.state(self.scenario.time_passes), self.ledger.state(), self.sessions_print(),
            self.story.state(), self.polls.state(), self.clock.state() if self.observes_time else None,
        )  # fmt: skip
        nodes = frozenset((name, node.dead) for name, node in self.cast.nodes.items())
        locks = tuple(write.holds_lock for write in self.ledger.writes)
        redis = self.traffic.keyspace.details(self.scenario.time_passes)
        return state, (nodes, locks, redis, self.clock.details(), self.polls.details())

    def node_state(self, name: str) -> tuple[Hashable, Hashable]:
        """The same for one node. The state is None if nothing is left on it."""
        node, actors = self.cast.nodes[name], self.cast.on(name)
        waiting = self.cast.waiting(name, self.ledger.under_way(), self.traffic.keyspace.lifetimes, self.observes_time)
        state: Hashable = node.past() if node.tasks.alive and not self.habits.remembers else None
        if self.habits.remembers:
            state = node.dead, node.full_print(), frozenset(node.tracked)
        details = frozenset((actor.details(self.clock.readings), self.chance.details(actor.name)) for actor in actors)
        return (name, state, waiting) if state or waiting else None, (name, details, node.subscriber_numbers)

    @contextmanager
    def gathering_news(self) -> Iterator[list[Hashable]]:
        """Afterwards the list has all that has happened by which one node's step can change another node."""
        news = self.cast.news = self.traffic.keyspace.clients.news = []
        lifetimes = self.traffic.keyspace.lifetimes
        under_way, readings, ttls = self.ledger.under_way(), self.clock.readings, lifetimes.running()
        yield news
        news += sorted(under_way - self.ledger.under_way())
        news += sorted(key for key, _ in ttls - lifetimes.running())
        news += [READS_THE_CLOCK] if self.clock.readings != readings else []

    def view(self, node: str, product: int) -> Hashable:
        """All that a read on this node would depend on, if it needed nobody else to move."""
        held = self.cast.nodes.get(node)
        return (
            node, product, held and held.settled_memory_print(), self.traffic.keyspace.state(may_lapse=False),
            self.traffic.database.state(), self.ledger.floor(product), self.sessions_print(),
            self.clock.state() if self.observes_time else None,
        )  # fmt: skip

    def has_company(self, node: HeldNode) -> bool:
        """Whether anything else on the node could see, or change, what an actor does between two calls."""
        is_shared = node.name in self.scenario.shared_nodes or len(node.tasks.alive) > 1 or self.stage.polls
        return self.habits.remembers and is_shared

    def settle(self) -> None:
        if not self.loop.settle():
            raise CannotExplore("its code never waits")
        if any(node.left_seam for node in self.cast.nodes.values()):
            raise CannotExplore(OWN_CONNECTION)
        self.habits.check()

    def end(self) -> None:
        for node in self.cast.nodes.values():
            self.cast.kill(node)
        self.loop.settle()
        for name, node in self.cast.nodes.items():
            if node.tasks.alive:  # it may still change its modules, when it is collected
                self.stage.imported.pop(name, None)

    # For nodes.

    def tick(self) -> int:
        return self.ledger.tick()

    def answer_is_a_step(self, actor: Actor) -> bool:
        """Between a call's effect and the code's next line, others can move, the clock goes on, a timeout can fire."""
        has_timer = any(isinstance(held, Timer) for held in actor.waiting_on())
        reads_clock_next = actor.last_call in self.habits.clock_after
        return reads_clock_next or has_timer or self.has_company(self.cast.nodes[actor.node])

    def add_background(self, kind: str, node: HeldNode, work: Any) -> None:
        self.cast.add_background(kind, node, work)

    def note_error(self, error: BaseException) -> None:
        """A timeout that the explorer fired, or a lock that it let lapse, is no defect."""
        if not (stems_from(error, TimeoutError, LockError) and (self.story.pause or self.story.fault)):
            self.habits.note_error(error)

    # For actors.

    def read_clock(self, actor: Actor, is_redis: bool = False) -> int:
        habits, operation = self.habits, self.ledger.operations.get(actor.operation)
        habits.learn("reads_clock")
        actor.spins_at = None  # it may be waiting for a deadline
        if is_redis or habits.remembers:
            habits.learn("shares_time")
        if habits.shares_time and isinstance(operation, Read):
            habits.learn("reads_ages")
        if habits.shares_time and actor.last_call and not is_redis:
            habits.add(habits.clock_after, actor.last_call)
        is_polling = actor.name.endswith(POLLER) and actor.node in self.polls.running
        if is_polling:
            self.polls.before_reading(actor.node)
        if habits.shares_time and not (is_redis or is_polling):
            self.story.note(actor.name, READS_THE_CLOCK)
        observer = None if habits.shares_time else operation.user if operation else actor.name
        now_us = self.clock.read_us(
            observer, may_turn_over=habits.shares_time and self.scenario.is_plain and not is_polling
        )
        if node := self.cast.nodes.get(actor.node):
            node.seen.append(now_us)
        return now_us

    def glance_at_clock(self) -> int:
        return self.clock.now_us()

    def set_timer(self, actor: Actor, handle: asyncio.TimerHandle, seconds: float, place: Hashable) -> None:
        lifetimes = self.traffic.keyspace.lifetimes
        outlives = frozenset((key, lifetimes.of[key].serial) for key in lifetimes.within(seconds))
        others = self.ledger.under_way() - {actor.operation}
        actor.held.append(Timer(handle, place, seconds, self.clock.elapsed_us + round(seconds * 1e6), others, outlives))

    def cannot_explore(self, why: str) -> None:
        self.habits.fatal = self.habits.fatal or why

    def _note_pick(self, option: int) -> None:
        if (actor := acting.get()) and (node := self.cast.nodes.get(actor.node)):
            node.seen.append(("picked", option))

    def sessions_print(self) -> Hashable:
        used = [each for each in sorted(self.ledger.sessions.items()) if each[1]]
        try:
            return heap.fingerprint(used)
        except heap.Opaque:
            return object()  # like no other
