"""The kinds of fault. Each class says where it acts, what it does, and how that can leave the cache stale."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, Protocol

Chance = Callable[[], float]


class Place(Enum):
    NODE = auto()  # in application instances or their calls, so every worker fires it
    SERVER = auto()  # on a server, so the first worker fires it for all


class Damage(Enum):
    """What a fault is charged with: the stale reads that came from this."""

    NONE = auto()
    DEAD_WRITERS = auto()
    FAILED_COMMANDS = auto()
    LATE_EVENTS = auto()


class CacheFailure(Enum):
    BEFORE_REDIS = auto()
    AFTER_REDIS = auto()


@dataclass(eq=False)
class Firing:
    fault: int  # its place in the workload's list
    number: int
    start_ns: int
    end_ns: int
    share: float
    hit: dict[str, int]
    node: int | None = None  # the one that it killed

    def count(self, what: str, amount: int = 1) -> None:
        self.hit[what] = self.hit.get(what, 0) + amount


class Scene(Protocol):
    """What a fault can do to a worker's share of the run. Each waits for the firing's start."""

    async def watch_calls(self, kind: "FaultKind", firing: Firing) -> None: ...
    async def crash_node(self, turn: int, firing: Firing) -> None: ...
    async def cut_off_feed(self, firing: Firing) -> None: ...


class FaultKind:
    name: ClassVar[str]
    acts_on: ClassVar[Place]
    damage: ClassVar[Damage]
    takes_share = False
    is_instant = False

    async def strike(self, firing: Firing, scene: Scene) -> None:
        """As it stands, the methods below are asked about each call and message while the fault lasts."""
        await scene.watch_calls(self, firing)

    def cache_failure(self, firing: Firing, chance: Chance) -> CacheFailure | None:
        return None

    def loses_message(self, firing: Firing, chance: Chance) -> bool:
        return False

    def rolls_back(self, firing: Firing, chance: Chance) -> bool:
        return False


class CacheOutage(FaultKind):
    name, acts_on, damage = "cache_outage", Place.NODE, Damage.FAILED_COMMANDS

    def cache_failure(self, firing: Firing, chance: Chance) -> CacheFailure | None:
        firing.count("commands")
        return CacheFailure.BEFORE_REDIS

    def loses_message(self, firing: Firing, chance: Chance) -> bool:
        firing.count("messages")
        return True


class CacheErrors(FaultKind):
    name, acts_on, damage = "cache_errors", Place.NODE, Damage.FAILED_COMMANDS
    takes_share = True

    def cache_failure(self, firing: Firing, chance: Chance) -> CacheFailure | None:
        if (drawn := chance()) >= firing.share:
            return None
        before = drawn < firing.share / 2
        firing.count("commands before Redis" if before else "commands after Redis")
        return CacheFailure.BEFORE_REDIS if before else CacheFailure.AFTER_REDIS

    def loses_message(self, firing: Firing, chance: Chance) -> bool:
        if lost := chance() < firing.share:
            firing.count("messages")
        return lost


class NodeCrash(FaultKind):
    name, acts_on, damage = "node_crash", Place.NODE, Damage.DEAD_WRITERS
    is_instant = True  # a new node takes over at once

    async def strike(self, firing: Firing, scene: Scene) -> None:
        await scene.crash_node(firing.fault + firing.number, firing)


class FeedOutage(FaultKind):
    name, acts_on, damage = "feed_outage", Place.SERVER, Damage.LATE_EVENTS

    async def strike(self, firing: Firing, scene: Scene) -> None:
        await scene.cut_off_feed(firing)


class Rollback(FaultKind):
    name, acts_on, damage = "rollback", Place.NODE, Damage.NONE  # a write that is rolled back outdates nothing
    takes_share = True

    def rolls_back(self, firing: Firing, chance: Chance) -> bool:
        if struck := chance() < firing.share:
            firing.count("writes")
        return struck


# Where two act on one call, the earlier one here has it.
KINDS = {kind.name: kind for kind in (CacheOutage(), CacheErrors(), NodeCrash(), FeedOutage(), Rollback())}
