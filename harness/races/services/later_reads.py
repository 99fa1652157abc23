"""The reads that the explorer adds to a schedule, to see what its requests have left in the cache."""

from collections.abc import Hashable
from itertools import count

from harness.model.kinds import READ
from harness.races.evidence import Evidence
from harness.races.later_reads import LATER_READER
from harness.races.scenarios import Role
from harness.races.services import moves
from harness.races.services.schedule import NEWCOMER, Schedule

_LATER_USER = 8
_MOST_LAPSES = 8


def probes(schedule: Schedule) -> dict[str, Hashable]:
    """The nodes on which a read could come now and miss a write, each with all that such a read could depend on."""
    scenario, ledger = schedule.scenario, schedule.ledger
    session = [role.name for role in scenario.roles if role.user == scenario.session_of]
    if schedule.going_on or not ledger.floor() or not all(map(ledger.has_ended, session)):
        return {}
    idle = [actor for actor in schedule.alive() if not actor.request]
    return {
        actor.name: (actor.name, actor.past, schedule.redis, schedule.database, schedule.clock, ledger.floor())
        for actor in idle
        if actor.name == NEWCOMER or schedule.habits.remembers
    }


async def read(schedule: Schedule, node: str, name: str = LATER_READER) -> bool:
    """False if it had to wait for someone."""
    user = _LATER_USER if schedule.scenario.session_of is None else schedule.scenario.session_of
    return await moves.run_alone(schedule, Role(name, READ, user), node)


async def read_everywhere(schedule: Schedule, evidence: Evidence) -> str | None:
    """Once all has settled: a read that is stale, and stays so. A marker may hide a stale entry until it lapses."""
    names = (LATER_READER + (f" {number}" if number > 1 else "") for number in count(1))
    for _ in range(_MOST_LAPSES):
        for actor in schedule.alive():
            for is_second_try in (False, True):  # a stale read may start its own repair
                before, told = (schedule.redis, schedule.database), len(schedule.story)
                await read(schedule, actor.name, name := next(names))
                await moves.calm_down(schedule)
                has_changed = before != (schedule.redis, schedule.database)
                if not evidence.culprits(schedule, only=name):
                    schedule.story.forget_from(len(schedule.story) if has_changed else told)
                    break
                if is_second_try or not (has_changed or await _heals_in_memory(schedule, evidence, actor.name)):
                    return name
        if not await moves.let_a_key_lapse(schedule, 0.9 * schedule.site.workload.ttl.total_seconds()):
            break
    return None


async def _heals_in_memory(schedule: Schedule, evidence: Evidence, node: str) -> bool:
    """A repair of a near tier changes no server."""
    if not schedule.habits.remembers:
        return False
    told = len(schedule.story)
    await read(schedule, node, "a second look")
    await moves.calm_down(schedule)
    schedule.story.forget_from(told)
    has_healed = not evidence.culprits(schedule, only="a second look")
    del schedule.ledger.by_name["a second look"]
    return has_healed
