"""What spares the search its replays must change no verdict and no count."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.races import search
from harness.races.findings import FOR_A_WHILE, SAFE, STUCK
from harness.races.habits import Habits
from harness.races.imports import Snapshot

PLANTED = Path(__file__).parent / "planted"

LISTENS = """
    async def start(self):
        self.near, self.drops, self.bus = {}, 0, self.cache.pubsub(ignore_subscribe_messages=True)
        await self.bus.subscribe(self.prefix)
        self.spawn(self.listen)
    async def listen(self):
        while True:
            if await self.bus.get_message(timeout=1):
                self.near, self.drops = {}, self.drops + 1
    async def read(self, query):
        if query.key in self.near:
            return self.near[query.key]
        drops, value = self.drops, await query.load()
        if GUARD:
            self.near[query.key] = value
        return value
    async def write(self, change):
        await change.commit()
        await self.cache.publish(self.prefix, change.key)
"""
TRACKS_ITS_READS = """
    async def start(self):
        self.near, self.bus = {}, self.cache.pubsub(ignore_subscribe_messages=True)
        await self.cache.client_tracking_on()
        await self.bus.subscribe("__redis__:invalidate")
        self.spawn(self.listen)
    async def listen(self):
        async for _ in self.bus.listen():
            self.near.clear()
    async def read(self, query):
        if query.key not in self.near and (value := await self.peek(query)):
            self.near[query.key] = value
        return self.near.get(query.key) or await super().read(query)
"""
SPINS = """
    async def locked(self, key):
        while not await self.cache.set(key + ":lock", 1, nx=True, px=3000):
            pass
    async def read(self, query):
        if value := await self.cache.get(query.key):
            return value
        await self.locked(query.key)
        value = await query.load()
        await self.cache.FIRST
        await self.cache.SECOND
        return value
    async def write(self, change):
        await self.locked(change.key)
        await change.commit()
        await self.cache.delete(change.key, change.key + ":lock")
"""
FILL, UNLOCK = "set(query.key, value, px=self.ttl)", "delete(query.key + ':lock')"
KEEPS_IN_ITS_CLASS = """
    import collections, contextvars
    near = MAKE
    async def read(self, query):
        near = self.near.get() if isinstance(self.near, self.contextvars.ContextVar) else self.near
        if query.key not in near:
            near[query.key] = await super().read(query)
        return near[query.key]
"""


@dataclass
class _WithoutForecasts(Habits):
    defies_forecasts: bool = True


def outcome(finding):
    assert not finding.limits
    return finding.cold, finding.warm, [(race.verdict, race.fault, race.effort) for race in finding.races]


@pytest.mark.parametrize(
    ("methods", "scenario", "verdict"),
    [
        (LISTENS.replace("GUARD", "drops == self.drops"), "read_write", FOR_A_WHILE),
        (LISTENS.replace("GUARD", "True"), "read_write", STUCK),
        (LISTENS.replace("GUARD", "True").replace("timeout=1", "timeout=None"), "two_writers", FOR_A_WHILE),
        (TRACKS_ITS_READS, "read_write", STUCK),
        (SPINS.replace("FIRST", FILL).replace("SECOND", UNLOCK), "read_write", SAFE),
        (SPINS.replace("FIRST", FILL).replace("SECOND", UNLOCK), "expiry", STUCK),
        (SPINS.replace("FIRST", UNLOCK).replace("SECOND", FILL), "read_write", STUCK),
    ],
    ids=["guarded", "unguarded", "two writers", "tracking", "lock", "lock lapses", "early unlock"],
)
def test_forecasts_hold_and_change_nothing(lease_with, monkeypatch, methods, scenario, verdict):
    habits = Habits()
    monkeypatch.setattr(search, "Habits", lambda: habits)
    finding = lease_with(methods, scenario)
    assert (finding.verdict, habits.defies_forecasts) == (verdict, False)
    monkeypatch.setattr(search, "Habits", _WithoutForecasts)
    assert outcome(lease_with(methods, scenario)) == outcome(finding)


def test_a_wrong_forecast_is_noticed(lease_with, monkeypatch):
    methods = LISTENS.replace("GUARD", "True")
    right = outcome(lease_with(methods))
    monkeypatch.setattr("harness.races.world.World.gathering_news", lambda _: nullcontext([]))
    assert outcome(lease_with(methods)) == right


def test_a_tracked_near_tier_needs_few_replays(find, monkeypatch):
    monkeypatch.setattr(search, "MAX_REPLAYS", 800)
    finding = find(PLANTED / "tracks.py")
    assert (finding.verdict, finding.limits) == (FOR_A_WHILE, [])


@pytest.mark.parametrize("make", ["{}", "collections.OrderedDict()", "contextvars.ContextVar('near', default={})"])
def test_undoing_is_as_good_as_importing_again(lease_with, monkeypatch, make):
    methods = KEEPS_IN_ITS_CLASS.replace("MAKE", make)
    undone = lease_with(methods)
    assert undone.verdict == STUCK
    monkeypatch.setattr(Snapshot, "reset", lambda _: False)
    assert outcome(lease_with(methods)) == outcome(undone)


@pytest.mark.parametrize(
    ("generator", "verdict"), [("self.lasting", STUCK), ("random.Random(42)", SAFE)], ids=["lasting", "seeded anew"]
)
def test_a_seeded_generator_that_lasts_reaches_every_number(lease_with, generator, verdict):
    methods = f"""
        lasting = random.Random(42)
        async def write(self, change):
            await change.commit()
            if {generator}.random() > 0.000001:
                await self.cache.delete(change.key)
    """
    assert lease_with(methods).verdict == verdict


@pytest.mark.parametrize(("works_on", "verdict"), [("job[1]", FOR_A_WHILE), ("'another key'", STUCK)])
def test_a_worker_that_blocks_hears_of_its_queue(lease_with, works_on, verdict):
    methods = f"""
        async def start(self):
            self.spawn(self.work)
        async def work(self):
            while job := await self.cache.blpop(["another queue", "queue"]):
                await self.cache.delete({works_on})
        async def write(self, change):
            await change.commit()
            await self.cache.rpush("queue", change.key)
    """
    finding = lease_with(methods)
    assert (finding.verdict, finding.limits) == (verdict, [])


def test_a_flusher_is_explored_to_the_end(lease_with):
    methods = """
        async def start(self):
            self.dirty = set()
            self.spawn(self.flush)
        async def flush(self):
            while True:
                await asyncio.sleep(0.05)
                while self.dirty:
                    await self.cache.delete(self.dirty.pop())
        async def write(self, change):
            await change.commit()
            self.dirty.add(change.key)
    """
    finding = lease_with(methods)
    assert (finding.verdict, finding.limits) == (FOR_A_WHILE, [])
