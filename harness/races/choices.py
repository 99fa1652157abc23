"""Which steps are possible in a schedule as it stands."""

from typing import NamedTuple

from harness.races.actors import Call
from harness.races.world import World

MAX_WAKES = 3  # an actor that sleeps more often than this goes on only when nobody else can


class Choice(NamedTuple):
    action: str
    who: str = ""
    which: int = 0
    failure: str = ""  # of the cache command that it leads to: refuse, or lose the reply


FINISH = Choice("finish")


def possible(world: World) -> list[Choice]:
    steps, last_resorts = [], []
    for role in world.scenario.roles:
        if role.name not in world.cast.actors and (role.after is None or world.ledger.has_ended(role.after)):
            steps.append(Choice("start", role.name))
    for name, actor in sorted(world.cast.actors.items()):
        for which, held in enumerate(actor.waiting_on()):
            if isinstance(held, Call):
                steps += [] if world.awaits_row_lock(held) else [Choice("call", name, which)]
            elif actor.wakes < MAX_WAKES:
                steps.append(Choice("wake", name, which))
            else:
                world.stage.limits.add(f"it waits or retries more than the bound of {MAX_WAKES} times")
                last_resorts += [Choice("outwait", name)] if actor.is_operation else []
    if world.deliveries.waiting and world.cast.is_idle("consumer"):
        steps.append(Choice("deliver", "consumer"))
    if world.polls.wanted is not None and world.cast.is_idle("poller"):
        steps.append(Choice("poll", "poller"))
    return (steps or last_resorts[:1] or [FINISH]) + ([] if world.fault else _faults(world, steps))


def _faults(world: World, steps: list[Choice]) -> list[Choice]:
    match world.scenario.condition:
        case "node_crash" if any(actor.node == "writer" and actor.held for actor in world.cast.actors.values()):
            return [Choice("crash", "writer")]
        case "eviction":
            return [Choice("evict", "", which) for which in range(len(world.stage.contents))]
        case "cache_errors":
            # Whether a step that has not begun is a cache command shows only when it is taken.
            return [step._replace(failure=failure) for step in steps for failure in ("refuse", "lose")]
    return []
