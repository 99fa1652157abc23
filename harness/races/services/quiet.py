"""Waiting, with nothing held, until the nodes make no more calls."""

import asyncio
import time

from harness.proxy.link import Flight
from harness.races.habits import CannotExplore
from harness.races.services import calls
from harness.races.services.habits import Habits
from harness.races.services.site import Site

_LEAST_SECONDS = 0.3
_REPEATS_OF_A_CHORE = 2


async def start_afresh(site: Site, habits: Habits) -> list[Flight]:
    """End a schedule wherever it is. It gives the calls that came after the nodes had come to rest."""
    gate, seconds = site.gate, max([_LEAST_SECONDS, *habits.patience.values()])
    gate.open()
    await site.cache.empty()  # a request may be waiting for a lock
    await site.come_to_rest(range(len(site.nodes)))
    gate.unexpected.clear()
    began = quiet_since = time.monotonic()
    late: list[Flight] = []
    while time.monotonic() < quiet_since + seconds or site.requests:
        await asyncio.sleep(0.005)
        if gate.unexpected:
            quiet_since, late, gate.unexpected = time.monotonic(), late + gate.unexpected, []
        if time.monotonic() > began + 3 * seconds + site.timeout:
            if not _learn_chores(site, [call for call in late if call.asked_ns / 1e9 > began + seconds]):
                raise CannotExplore("its nodes do not come to rest when they are left alone")
            habits.patience.clear()  # it grew for their sake
            return await start_afresh(site, habits)
    await site.come_to_rest(range(len(site.nodes)))
    return late


def _learn_chores(site: Site, late: list[Flight]) -> bool:
    """Calls that a node repeats for ever. From now on they pass."""
    made = [(call.link.node, calls.identity(call)) for call in late]
    chores = {identity for node, identity in made if made.count((node, identity)) >= _REPEATS_OF_A_CHORE}
    site.gate.chores |= chores
    return bool(chores)
