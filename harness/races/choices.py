"""Which steps are possible in a schedule as it stands."""

from collections.abc import Iterator
from typing import NamedTuple

from harness.model.kinds import READ
from harness.races import acting
from harness.races.actors import Actor, Call, Timer
from harness.races.lifetimes import NEVER_MS
from harness.races.scenarios import Role
from harness.races.world import World
from harness.seam import operations
from harness.workload.schema import MILLISECOND

MAX_ROUNDS = 3  # of a loop that changes something each time, or of timers that set one another
CONSUMER = "consumer"
DAY_MS = 86_400_000
_GROUPS = {"start": 0, "call": 1, "wake": 1, "persist": 1, "receive": 2, "deliver": 3, "poll": 4}


class Choice(NamedTuple):
    action: str
    who: str = ""
    which: int = 0
    failure: str = ""  # of the cache command that it leads to


def steps(world: World) -> list[Choice]:
    """What the strategy and its surroundings can do by themselves. Some may turn out not to exist."""
    found = [Choice("start", role.name) for role in world.scenario.roles if _may_start(world, role)]
    for actor in world.cast.actors.values():
        if actor.held:
            found += steps_of(world, actor)
    for name, node in world.cast.nodes.items():
        found += [Choice("receive", name, which) for which, waiting in enumerate(node.mail.values()) if waiting]
    if world.traffic.events and not world.cast.is_running(CONSUMER):
        found.append(Choice("deliver", CONSUMER))
    found += [Choice("poll", node) for node in world.polls.wanted if node not in world.polls.running]
    return sorted(found, key=rank)


def rank(choice: Choice) -> tuple[int, str, int]:
    """The order in which choices are tried. Those of one rank keep theirs."""
    group = _GROUPS.get(choice.action)
    return (len(_GROUPS), "", 0) if group is None else (group, choice.who, choice.which)


def node_of(world: World, choice: Choice) -> str:
    """Where it happens; "" for what happens to Redis or to the clock."""
    if choice.action == "start":
        return next(world.node_of(role) for role in world.scenario.roles if role.name == choice.who)
    return world.cast.actors[choice.who].node if choice.action in ("call", "wake", "persist") else choice.who


def _may_start(world: World, role: Role) -> bool:
    begun = world.ledger.operations
    twin = role.node if role.node and world.habits.remembers and role.op == READ and not role.after else None
    # Two reads on one node differ only in name, so let the first be the first.
    is_its_turn = (role.after is None or world.ledger.has_ended(role.after)) and (twin is None or twin in begun)
    return is_its_turn and role.name not in begun


def steps_of(world: World, actor: Actor) -> Iterator[Choice]:
    for which, held in enumerate(actor.waiting_on()):
        if isinstance(held, Call):
            if can_run(world, actor, held):
                yield Choice("call", actor.name, which)
        elif held.idle_lap:
            if not held.is_endless:
                yield Choice("persist", actor.name, which)
        elif max(actor.busy_laps, actor.generation - 1) < MAX_ROUNDS:
            yield Choice("wake", actor.name, which)
        else:
            world.habits.limits.add(
                f"a loop or a chain of timers goes on for more than the bound of {MAX_ROUNDS} rounds"
            )


def can_run(world: World, actor: Actor, call: Call) -> bool:
    if call.step not in (operations.UPDATE, operations.UPDATE_AND_COMMIT):
        return not call.blocked
    return not world.traffic.database.is_locked(world.ledger.writes, world.ledger.operations[actor.operation].item)


def mishaps(world: World, possible: list[Choice]) -> list[Choice]:
    """What the scenario lets go wrong now."""
    if world.story.fault:
        return []
    if world.scenario.time_passes:
        return _passing_time(world)
    match world.scenario.condition:
        case "node_crash" if _has_something_to_lose(world, "writer"):
            return [Choice("crash", "writer")]
        case "eviction":
            return [Choice("evict", "", which) for which in range(len(world.traffic.keyspace.contents))]
        case "cache_errors":
            # Whether a step that has not begun is a cache command shows only when it is taken.
            calls = [step for step in possible if step.action not in ("persist", "receive")]
            losses = [step._replace(failure=acting.LOSE) for step in possible if step.action == "receive"]
            return [step._replace(failure=how) for step in calls for how in (acting.REFUSE, acting.LOSE)] + losses
    return []


def _has_something_to_lose(world: World, node: str) -> bool:
    held = [each for actor in world.cast.on(node) for each in actor.waiting_on()]
    is_busy = any(not (isinstance(each, Timer) and each.is_endless) for each in held)
    return is_busy or node in world.polls.wanted or node in world.ledger.under_way()


def _passing_time(world: World) -> list[Choice]:
    """A replica may lag for longer than a strategy's window, but not for as long as the workload's timeout."""
    workload, lifetimes = world.stage.workload, world.traffic.keyspace.lifetimes.of.values()
    if world.scenario.condition == "replica":
        longest_ms = workload.timeout // MILLISECOND - 1 if world.traffic.database.lags else 0
        leaps_ms = [longest_ms] if longest_ms else []
    else:
        longest_ms, leaps_ms = NEVER_MS, [workload.ttl * 0.9 // MILLISECOND, DAY_MS]
    lapses = [Choice("lapse", "", which) for which, each in enumerate(lifetimes) if each.ms <= longest_ms]
    return lapses + [Choice("leap", "", leap_ms) for leap_ms in leaps_ms if world.observes_time]
