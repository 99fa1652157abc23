"""Pruning changes no verdict and no count, on small strategies that Hypothesis builds.

For a long run: STALEBENCH_PRUNING_EXAMPLES=1000 pytest -s tests/test_pruning.py
"""

import asyncio
import os
from collections import Counter
from textwrap import indent

from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from harness.catalog import plan
from harness.races import search
from harness.races.findings import SAFE, STUCK
from harness.races.loop import VirtualLoop
from harness.races.scenarios import SCENARIOS

EXAMPLES = int(os.environ.get("STALEBENCH_PRUNING_EXAMPLES", 20))
MAX_REPLAYS = 600  # a bound in replays, not in seconds, compares the same examples on every machine

SOURCE = """
from datetime import timedelta

from redis.exceptions import WatchError

from harness import Strategy

NEAR = {{}}
SOON = timedelta(milliseconds=50)


class Built(Strategy):
    def __init__(self):
        self.near = {{}}

    async def forget(self, tier, key):
        tier.pop(key, None)

    async def read(self, query):
        key, value = query.key, None
{read}
        return value

    async def write(self, change):
        key, value = change.key, None
{write}
"""

GET, LOAD = "value = await self.cache.get(key)", "value = await query.load()"
SET, WATCH = "await self.cache.set(key, value, px=self.ttl)", "await pipe.watch(key)"
COMMIT, DELETE = "value = await change.commit()", "await self.cache.delete(key)"
TOUCH = "await self.cache.pipeline().hset(key + ':n', 'a', 1).delete(key + ':n', key).execute()"
TRIP = "await self.cache.pipeline().set(key, 'x').delete(key).execute()"  # DEL of nothing trips no WATCH
COUNT = "await self.cache.pipeline().incr(key + ':writes').delete(key).execute()"
TIERS = ("self.near", "NEAR")


def lines(*parts):
    return "\n".join(parts)


def on_a_miss(*parts):
    return lines("if value is None:", indent(lines(*parts), "    "))


def watched(*parts):
    fill = "pipe.multi()", "pipe.set(key, value, px=self.ttl)"
    attempt = "try:", "    await pipe.execute()", "except WatchError:", "    pass"
    return lines("async with self.cache.pipeline() as pipe:", indent(lines(*parts, *fill, *attempt), "    "))


def behind(tier, read):
    return lines(f"value = {tier}.get(key)", on_a_miss(read, f"{tier}[key] = value"))


GUARDED_FILLS = watched(WATCH, LOAD), watched("await pipe.watch(key + ':writes')", LOAD)
FILLS = (
    watched(LOAD, WATCH),
    lines(LOAD, SET),
    lines(LOAD, "await self.cache.set(key, value, nx=True)"),
    lines(LOAD, "self.spawn(self.cache.set, key, value)"),
    lines(LOAD, SET, "self.later(SOON, self.cache.delete, key)"),
    lines(LOAD, "if not await self.cache.exists(key + ':writes'):", f"    {SET}"),
    LOAD,
)
ANY_TIME = (
    TRIP,
    DELETE,
    COUNT,
    TOUCH,
    "await self.cache.pexpire(key, 20)",
    "await self.sleep(SOON)",
    "self.later(SOON, self.cache.delete, key)",
    "self.spawn(self.cache.delete, key)",
    *(f"{tier}.pop(key, None)" for tier in TIERS),
    *(f"self.later(SOON, self.forget, {tier}, key)" for tier in TIERS),
)
AFTER_THE_COMMIT = (*ANY_TIME, SET, *(f"{tier}[key] = value" for tier in TIERS))


@st.composite
def reads(draw):
    read = lines(GET, on_a_miss(draw(st.sampled_from(GUARDED_FILLS * 2 + FILLS))))
    tier = draw(st.sampled_from((None, None, None, *TIERS)))
    return behind(tier, draw(st.sampled_from((read, LOAD)))) if tier else read


@st.composite
def writes(draw):
    before = draw(st.lists(st.sampled_from(ANY_TIME), max_size=1))
    after = draw(st.lists(st.sampled_from(AFTER_THE_COMMIT), max_size=1))
    last = draw(st.sampled_from((TRIP, COUNT) * 5 + AFTER_THE_COMMIT))  # else hardly any is safe
    return lines(*before, COMMIT, *after, last)


# Three operations have too many orders for the full search.
scenarios = st.sampled_from(("read_write",) * 4 + ("two_writers", "node_crash", "eviction", "expiry", "replica"))


def outcome(finding):
    races = sorted((race.verdict, race.fault) for race in finding.races)
    return finding.verdict, finding.cold, finding.warm, races


def test_pruned_and_full_search_agree(addresses, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "MAX_REPLAYS", MAX_REPLAYS)
    tried, compared = [], Counter()

    def find(path, scenario, prune):
        (run,) = plan.make([str(path)], ["quiet"]).runs
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            return runner.run(search.explore(run.spec, run.workload, addresses, SCENARIOS[scenario], prune))

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        phases=(Phase.explicit, Phase.generate, Phase.shrink),
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(reads(), writes(), scenarios)
    @example(lines(GET, on_a_miss(watched(WATCH, LOAD))), lines(COMMIT, TRIP), "read_write")
    @example(lines(GET, on_a_miss(watched(LOAD, WATCH))), lines(COMMIT, TRIP), "read_write")
    @example(behind("self.near", LOAD), lines(COMMIT, DELETE), "read_write")
    @example(behind("NEAR", LOAD), lines(COMMIT, DELETE), "read_write")
    def agree(read, write, scenario):
        tried.append(path := tmp_path / f"built_{len(tried)}.py")
        path.write_text(SOURCE.format(read=indent(read, " " * 8), write=indent(write, " " * 8)))
        full = find(path, scenario, prune=False)
        assert all("bound of" in limit for limit in full.limits), full.limits
        if not full.limits:  # a search that was cut short proves nothing
            pruned = find(path, scenario, prune=True)
            assert not pruned.limits
            assert outcome(pruned) == outcome(full)
            compared[full.verdict] += 1

    agree()
    print(f"compared {compared.total()} of {len(tried)}: {dict(compared)}")
    assert compared.total() >= 0.7 * len(tried)
    assert min(compared[SAFE], compared[STUCK]) >= 0.1 * len(tried)
