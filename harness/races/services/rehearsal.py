"""Requests in turn, before and after the search: what nodes remember, and whether they always do the same."""

import asyncio
import contextlib
import time
from collections.abc import Hashable

from harness.model.kinds import READ, WRITE
from harness.races.habits import CannotExplore
from harness.races.scenarios import SCENARIOS, Role
from harness.races.services import calls, moves
from harness.races.services.actor import Actor
from harness.races.services.habits import UNREPEATABLE, Habits, NoSuchStep, Unrepeatable
from harness.races.services.quiet import start_afresh
from harness.races.services.schedule import NEWCOMER, Schedule
from harness.races.services.site import Site

SCENARIO = SCENARIOS["read_write"]
_ROUNDS, _LEAST_ROUNDS, _READS_OF_ONE_KEY = 100, 5, 110
_SECONDS_TO_HOLD, _MOST_HOLDS = 1, 10
_AGES = "a read does something else once an entry is older or was read more often, which cannot be replayed"


async def nodes_remember(site: Site, habits: Habits) -> bool:
    """Whether a node that has read or written a row then reads it in another way than a node that has not."""
    schedule = await moves.begin(site, habits, SCENARIO, moves.COLD)
    await _calls_of(schedule, "reader")
    await _calls_of(schedule, "reader")
    if await _calls_of(schedule, "reader") != await _calls_of(schedule, NEWCOMER):
        return True
    # Beside its own copy, it may always look at a version in Redis.
    if await _cold_calls_of(schedule, "reader") != await _cold_calls_of(schedule, "writer"):
        return True
    schedule = await moves.begin(site, habits, SCENARIO, moves.COLD)
    await _calls_of(schedule, "writer", WRITE)
    return await _cold_calls_of(schedule, "writer") != await _cold_calls_of(schedule, NEWCOMER)


async def ages_of_note(site: Site, habits: Habits) -> list[float]:
    """One for each other way in which a read treats an old entry, as by refreshing it ahead of its end."""
    miss = await _calls_of(await moves.begin(site, habits, SCENARIO, moves.COLD), NEWCOMER)
    schedule = await moves.begin(site, habits, SCENARIO, moves.WARM)
    keys = await site.cache.keys()
    lives = {round(left / 1000) for left in keys.values() if left > 1500} or {round(site.workload.ttl.total_seconds())}
    ways = {await _calls_of(schedule, NEWCOMER): 0.0}
    for age in sorted({age for life in lives for age in (life * 6 // 10, life - 1) if age}):
        schedule = await moves.begin(site, habits, SCENARIO, moves.WARM, age)
        has_lapsed = len(await site.cache.keys()) < len(keys)
        if (way := await _calls_of(schedule, NEWCOMER)) != miss or not has_lapsed:  # or it is the cold start again
            ways.setdefault(way, age)
    return [age for age in ways.values() if age]


async def repeats_itself(site: Site, habits: Habits) -> None:
    """Chance, a count or the key may decide something that the search's few replays did not meet."""
    outlines, deadline = set(), time.monotonic() + site.timeout / 2
    for done in range(_ROUNDS):
        if done >= _LEAST_ROUNDS and time.monotonic() > deadline:
            break
        schedule = await moves.begin(site, habits, SCENARIO, moves.COLD)
        for node, op in (("reader", READ), ("reader", READ), ("writer", WRITE), ("reader", READ)):
            await _calls_of(schedule, node, op)
        outlines.add(schedule.outline)
        if len(outlines) > 1:
            raise Unrepeatable(UNREPEATABLE)


async def hits_stay_alike(site: Site, habits: Habits, seconds: float) -> None:
    """In real time, for ages that the explorer cannot set: in a node's memory, or in a format that it does not know."""
    schedule = await moves.begin(site, habits, SCENARIO, moves.COLD)
    explored = {await _calls_of(schedule, node) for node in ("reader", "reader", "reader", NEWCOMER)}
    for age in habits.ages:
        explored.add(await _calls_of(await moves.begin(site, habits, SCENARIO, moves.WARM, age), NEWCOMER))
    schedule, began = await moves.begin(site, habits, SCENARIO, moves.WARM), time.monotonic()
    schedule.is_lenient = True
    history = schedule.actors["reader"].history
    for turn in range(1, _READS_OF_ONE_KEY + 1):
        await asyncio.sleep(began + seconds * turn / _READS_OF_ONE_KEY - time.monotonic())
        schedule.actors["reader"].history = history  # or each would be new, and be watched for timers
        if await _calls_of(schedule, "reader") not in explored:
            raise Unrepeatable(_AGES)
        if time.monotonic() > began + seconds + 1:
            break


async def waits_for_answers(site: Site, habits: Habits) -> None:
    """The search holds each call only briefly, so it cannot meet what a node does after a timeout of its own."""
    schedule = await moves.begin(site, habits, SCENARIO, moves.COLD)
    schedule.is_lenient, seconds = True, min(_SECONDS_TO_HOLD, site.timeout / 5)
    for role in SCENARIO.roles:
        await schedule.start(role, schedule.actors[role.name])
    for _ in range(_MOST_HOLDS):
        if not (busy := [actor for actor in schedule.alive() if actor.request]):
            break
        held = set(map(calls.shape, site.gate.calls))
        await asyncio.sleep(seconds)
        ended = [actor.request.task for actor in busy if actor.request and actor.has_answered]
        if any(task and not task.exception() for task in ended) or set(map(calls.shape, site.gate.calls)) - held:
            raise CannotExplore(f"it goes on without the answer to a call that takes {seconds:g} s")
        if ended or site.gate.unexpected or any(call.link.is_closed for call in site.gate.calls):
            await start_afresh(site, habits)  # it fails or tries again, as in cache_failure
            return
        for actor in busy:
            await _make_a_call(schedule, actor)
    await moves.wind_up(schedule)


async def _make_a_call(schedule: Schedule, actor: Actor) -> None:
    with contextlib.suppress(NoSuchStep):
        for call in actor.calls[:1]:
            await schedule.call(actor, call)
        while actor.arrivals:
            await schedule.deliver(actor, actor.arrivals[0])


async def _cold_calls_of(schedule: Schedule, node: str) -> Hashable:
    for key in await schedule.site.cache.keys():
        await schedule.remove(key, "evicts {}")
    return await _calls_of(schedule, node)


async def _calls_of(schedule: Schedule, node: str, op: int = READ) -> Hashable:
    role = Role(f"request {len(schedule.ledger.by_name)}", op, user=int(op == WRITE))
    await moves.run_alone(schedule, role, node)
    await moves.calm_down(schedule)
    returned = schedule.ledger.version(schedule.ledger.by_name[role.name].value)
    return tuple(each.shape for each in schedule.actors[node].made), returned
