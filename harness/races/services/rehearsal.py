"""Requests in turn, before and after the search: what nodes remember, and whether they always do the same."""

import time
from collections.abc import Hashable

from harness.model.kinds import READ, WRITE
from harness.races.scenarios import SCENARIOS, Role
from harness.races.services import moves
from harness.races.services.habits import UNREPEATABLE, Habits, Unrepeatable
from harness.races.services.schedule import NEWCOMER, Schedule
from harness.races.services.site import Site

SCENARIO = SCENARIOS["read_write"]
_ROUNDS, _LEAST_ROUNDS, _READS_OF_ONE_KEY = 100, 5, 110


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


async def repeats_itself(site: Site, habits: Habits) -> None:
    """Chance, a count or the key may decide something that the search's few replays did not meet."""
    outlines, deadline = set(), time.monotonic() + site.timeout
    for done in range(_ROUNDS):
        if done >= _LEAST_ROUNDS and time.monotonic() > deadline:
            break
        schedule = await moves.begin(site, habits, SCENARIO, moves.COLD)
        for node, op in (("reader", READ), ("reader", READ), ("writer", WRITE), ("reader", READ)):
            await _calls_of(schedule, node, op)
        outlines.add(schedule.outline)
        if len(outlines) > 1:
            raise Unrepeatable(UNREPEATABLE)
    await _calls_of(schedule, "reader")
    past, hits = schedule.actors["reader"].history, set()
    for _ in range(_READS_OF_ONE_KEY):
        schedule.actors["reader"].history = past  # or each would be new, and be watched for timers
        hits.add(await _calls_of(schedule, "reader"))
        if len(hits) > 1:
            raise Unrepeatable(UNREPEATABLE)
        if time.monotonic() > deadline + 1:
            break


async def _cold_calls_of(schedule: Schedule, node: str) -> Hashable:
    for key in await schedule.site.keys():
        await schedule.remove(key, "evicts {}")
    return await _calls_of(schedule, node)


async def _calls_of(schedule: Schedule, node: str, op: int = READ) -> Hashable:
    role = Role(f"request {len(schedule.ledger.by_name)}", op, user=int(op == WRITE))
    await moves.run_alone(schedule, role, node)
    await moves.calm_down(schedule)
    return tuple(each.shape for each in schedule.actors[node].made), schedule.ledger.by_name[role.name].value
