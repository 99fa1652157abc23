"""Which steps are possible in a schedule as it stands, and taking them."""

import contextlib
import math
import time
from collections.abc import Hashable

from harness.model.kinds import EXTERNAL_WRITE, READ
from harness.proxy.link import Flight
from harness.races.choices import Choice
from harness.races.habits import CannotExplore
from harness.races.scenarios import Role, Scenario
from harness.races.services import calls
from harness.races.services.actor import Actor, Made
from harness.races.services.habits import (
    UNREPEATABLE,
    Disturbed,
    Habits,
    LateCall,
    NoSuchStep,
    Unrepeatable,
    WaitedInVain,
)
from harness.races.services.quiet import start_afresh
from harness.races.services.schedule import LOSE, NEWCOMER, REFUSE, Schedule
from harness.races.services.site import Site
from harness.races.story import DELAY, Story
from harness.service.cache import Key

MAX_STEPS = 200
COLD, WARM, WARMED_ELSEWHERE = "cold", "warm", "warmed elsewhere"
OUTWAIT = Choice("outwait")
NEVER_ENDS = "a request waits for something that never comes"
_MAX_LAPS, _LEAST_SECONDS_OF_WAITING = 2000, 0.4
_WARM_UP_USER = 9


async def begin(site: Site, habits: Habits, scenario: Scenario, start: str, age: float = 0) -> Schedule:
    row = await site.fresh_row(habits.remembers)
    schedule = Schedule(site, habits, scenario, row, await site.cache.counters())
    own = [name for name in schedule.actors if name != NEWCOMER]
    # A near tier may take an entry only when it hits.
    readers = {COLD: [], WARM: 2 * own if habits.remembers else own[:1], WARMED_ELSEWHERE: [NEWCOMER]}[start]
    for turn, node in enumerate(readers):
        await run_alone(schedule, Role(f"warm-up {turn}", READ, _WARM_UP_USER), node)
        await calm_down(schedule)
    if age:
        await schedule.age(age)
        await calm_down(schedule)
    schedule.ledger.by_name.clear()
    schedule.story = Story()
    return schedule


def steps(schedule: Schedule) -> list[Choice]:
    """Some may turn out not to exist."""
    if schedule.going_on:
        return _steps_of(schedule, schedule.going_on)
    ledger = schedule.ledger
    waiting = [role for role in schedule.scenario.roles if role.name not in ledger.by_name]
    starts = [Choice("start", role.name) for role in waiting if not role.after or ledger.has_ended(role.after)]
    return starts + _under_way(schedule)


async def mishaps(schedule: Schedule, possible: list[Choice]) -> list[Choice]:
    """What the scenario lets go wrong now."""
    if schedule.story.fault:
        return []
    match schedule.scenario.condition:
        case "node_crash" if not schedule.going_on:
            writer = schedule.actors["writer"]
            return [Choice("crash", "writer")] if writer.request or writer.calls else []
        case "eviction" if not schedule.going_on:
            return [Choice("evict", "", which) for which in range(len(await schedule.site.cache.keys()))]
        case "cache_errors":
            return [step._replace(failure=how) for step in possible for how in _failures(schedule, step)]
    return []


async def take(schedule: Schedule, choice: Choice) -> None:
    """It raises NoSuchStep if the step has to wait for another. The schedule can then only be wound up."""
    schedule.going_on = None
    match choice.action:
        case "start":
            await _start(schedule, next(role for role in schedule.scenario.roles if role.name == choice.who))
        case "call":
            actor = schedule.actors[choice.who]
            await schedule.call(actor, actor.calls[choice.which], choice.failure)
        case "persist":
            await _persist(schedule, schedule.actors[choice.who], choice.which)
        case "receive":
            actor = schedule.actors[choice.who]
            await schedule.deliver(actor, actor.arrivals[choice.which], bool(choice.failure))
        case "crash":
            await schedule.crash(schedule.actors[choice.who])
        case "evict":
            schedule.story.fault = "a key is evicted"
            if choice.which >= len(keys := _in_order(schedule, await schedule.site.cache.keys())):
                await schedule.check()
                raise Unrepeatable(UNREPEATABLE)
            await schedule.remove(keys[choice.which], "evicts {}")
        case "outwait":
            if not await let_a_key_lapse(schedule):
                raise NoSuchStep


async def run_alone(schedule: Schedule, role: Role, node: str) -> bool:
    """A whole request, with nothing between its steps unless it waits for someone. Then the answer is False."""
    actor, was_alone = schedule.actors[node], True
    await schedule.start(role, actor)
    for _ in range(MAX_STEPS):
        if schedule.ledger.has_ended(role.name):
            return was_alone
        if not await _take_first(schedule, _steps_of(schedule, actor)):
            was_alone = False
            if not await _take_first(schedule, [*_under_way(schedule), OUTWAIT]):
                break
    raise CannotExplore(NEVER_ENDS)


async def calm_down(schedule: Schedule) -> None:
    """Let all that has begun come to its end."""
    for _ in range(MAX_STEPS):
        is_awaited = any(actor.request for actor in schedule.alive())
        if not await _take_first(schedule, _under_way(schedule) + [OUTWAIT] * is_awaited):
            if is_awaited:
                raise CannotExplore(NEVER_ENDS)
            return
    raise CannotExplore(f"a schedule is longer than the bound of {MAX_STEPS} steps")


async def wind_up(schedule: Schedule) -> None:
    """So that nothing of it is left for the next one. It has been judged, and a dead node may go on."""
    schedule.is_lenient = True
    for actor in schedule.actors.values():
        actor.is_dead = False
    try:
        await calm_down(schedule)
    except CannotExplore:
        await start_afresh(schedule.site, schedule.habits)


async def let_a_key_lapse(schedule: Schedule, within_seconds: float = math.inf) -> bool:
    """The first that would, such as a lock or a marker."""
    brief = {key: left for key, left in (await schedule.site.cache.keys()).items() if 0 <= left < within_seconds * 1000}
    if brief:  # those that would go within the same second keep an order that every replay has
        await schedule.remove(min(_in_order(schedule, brief), key=lambda key: round(brief[key], -3)), "{} lapses")
    return bool(brief)


def _in_order(schedule: Schedule, keys: dict[Key, int]) -> list[Key]:
    """By their last change, since their names may be random."""
    return sorted(keys, key=lambda key: (schedule.changed_at.get(key.name, 0), key))


def _under_way(schedule: Schedule) -> list[Choice]:
    found = [step for actor in schedule.alive() for step in _steps_of(schedule, actor)]
    return sorted(found, key=lambda step: step.action == "persist")


def _steps_of(schedule: Schedule, actor: Actor) -> list[Choice]:
    found = [Choice("receive", actor.name, which) for which in range(len(actor.arrivals))]
    for which, call in enumerate(actor.calls):
        if not (lap := _idle_lap(schedule, actor, call)):
            found.append(Choice("call", actor.name, which))
        elif _loop(actor, lap) not in schedule.habits.endless:
            found.append(Choice("persist", actor.name, which))
    return found


def _failures(schedule: Schedule, step: Choice) -> list[str]:
    if step.action == "receive":
        return [LOSE] if schedule.actors[step.who].arrivals[step.which].is_message else []
    if step.action != "call" or not (call := schedule.actors[step.who].calls[step.which]).commands:
        return []
    return [REFUSE, LOSE] if calls.may_change(call) else [REFUSE]


async def _start(schedule: Schedule, role: Role) -> None:
    """Beginning and the first call are one step, if nothing could come between them that the node would notice."""
    if role.op == EXTERNAL_WRITE:
        await schedule.write_past_it(role)
        return
    await schedule.start(role, actor := schedule.actors[role.name])
    if len(actor.calls) == 1 and actor.request and not schedule.is_timing_of_note(actor, role.op):
        schedule.going_on = actor


async def _take_first(schedule: Schedule, candidates: list[Choice]) -> bool:
    """A step that turns out to wait has still moved something, so the candidates must then be worked out anew."""
    if not candidates:
        schedule.gate.check()  # its call may have come unexpectedly
        return False
    with contextlib.suppress(NoSuchStep):
        await take(schedule, candidates[0])
        return True
    return candidates[0] != OUTWAIT


def _idle_lap(schedule: Schedule, actor: Actor, call: Flight) -> list[Made]:
    """The calls that it is about to repeat, if nothing that they touch has changed since."""
    lap = actor.lap_before(call)
    return [] if any(schedule.changed_at.get(key, 0) > lap[0].tick for each in lap for key in each.touched) else lap


def _loop(actor: Actor, lap: list[Made]) -> Hashable:
    return actor.kind, frozenset(each.shape for each in lap)


async def _persist(schedule: Schedule, actor: Actor, which: int) -> None:
    """It waits in vain and goes on with that, until it gives up."""
    call, began = actor.calls[which], time.monotonic()
    loop, others = _loop(actor, _idle_lap(schedule, actor, call)), schedule.ledger.under_way() - {actor.voice}
    before, waited = (schedule.outline, actor.history), actor.origins[call].delay
    for lap in range(_MAX_LAPS):
        told = len(schedule.story)
        try:
            await schedule.call(actor, call)
            await schedule.check()
        except (Disturbed, LateCall):  # the lock has lapsed, or its holder's client has timed out
            if not lap or time.monotonic() < began + _LEAST_SECONDS_OF_WAITING:
                raise
            break
        if len(actor.calls) != 1 or not _idle_lap(schedule, actor, call := actor.calls[0]):
            if lap:  # the number of laps may depend on the clock
                schedule.outline, actor.history = hash((before[0], actor.reaction())), hash((before[1], "gave up"))
            if others and waited:
                schedule.story.outlast(waited, DELAY)
            return
        waited += actor.origins[call].delay
        schedule.story.forget_from(told)
        if not lap:
            schedule.story.note(actor.voice, "keeps waiting")
        if time.monotonic() > began + schedule.site.timeout:
            break
    schedule.habits.endless.add(loop)
    raise WaitedInVain(NEVER_ENDS)
