"""Causes that lie outside a plain entry in Redis: another key, a node's memory, a shared load."""

import pytest
from forced import reading, until
from support import planted, write_files
from test_rules import MS, call, fill, for_write, read, struck_by, summary_of, write

from harness.model.kinds import EXTERNAL_WRITE, NONE
from harness.results.records import (
    FAILED,
    FAULT,
    IN_NODE,
    IN_REDIS,
    IN_SHARED_LOAD,
    LOAD,
    MESSAGE,
    MISSED,
    READER,
    REDIS,
    REPLICA,
)
from harness.seam.operations import SELECT_VALUE


def causes_in(summary):
    return [name for name, count in summary.figures.stale.causes if count]


def load(sent=1, done=2, **more):
    return call(0, sent, done, call=LOAD, actor=READER, version=1, node=0) | more


def message(arrived, taken, **more):
    return call(0, arrived, taken, call=MESSAGE, actor=REDIS, node=0) | more


PUBLISH = for_write(0, 11, 12, command="PUBLISH")
ANOTHER_KEYS = message(5, 6, subject=2)


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ([], "unknown"),  # nothing shows that the node ever had the value
        ([load(node=1)], "unknown"),
        ([message(1, 2, version=1)], "local_memory"),  # it was sent the value
        ([load()], "local_memory"),
        ([load(), fill(0, 3), for_write(0, 11)], "local_memory"),
        ([load(15, 16, source=REPLICA)], "lagging_replica"),
        ([load(), PUBLISH, message(12, 300)], "invalidation_pending"),
        ([load(), PUBLISH, message(12, 300, node=1)], "local_memory"),
        ([load(), PUBLISH, message(12, 13)], "local_memory"),
        ([load(), PUBLISH, message(12, 13), message(20, 300)], "local_memory"),
        ([load(), PUBLISH, message(12, 13, result=FAILED)], "invalidation_lost"),
        ([load(), PUBLISH, message(12, 300, result=FAILED)], "invalidation_pending"),
        ([load(), PUBLISH, message(12, 13, result=FAILED), message(90, 91)], "local_memory"),
        ([load(), PUBLISH | {"result": FAILED}, ANOTHER_KEYS], "invalidation_lost"),
        ([load(), for_write(0, 11, result=FAILED)], "local_memory"),  # no delete would have reached it
        ([load(), for_write(0, 11, result=MISSED), message(12, 300)], "local_memory"),  # another command set it off
        ([load(), PUBLISH, message(150, 300)], "local_memory"),
        ([load(), message(12, 300, subject=NONE)], "unknown"),
    ],
)
def test_a_value_from_a_nodes_memory(calls, cause):
    assert causes_in(summary_of([write(0, 10), read(0, 200, found_in=IN_NODE)], calls)) == [cause]


@pytest.mark.parametrize(
    ("expiry", "cause"),
    [
        (message(7, 8, result=FAILED), "invalidation_lost"),
        (message(7, 300), "invalidation_pending"),
        (message(7, 8), "local_memory"),
        (message(1, 2, result=FAILED), "local_memory"),  # the copy is younger
    ],
)
def test_if_the_write_found_the_key_gone_the_message_of_its_going_counts(expiry, cause):
    rows = [read(0, 3, found_in=IN_REDIS), write(0, 10), read(0, 200, found_in=IN_NODE)]
    assert causes_in(summary_of(rows, [expiry, for_write(0, 11, result=MISSED)])) == [cause]


def test_a_message_is_not_taken_for_a_write_that_skipped_the_application():
    rows = [write(0, 10) | {"op": EXTERNAL_WRITE}, read(0, 200, found_in=IN_NODE)]
    assert causes_in(summary_of(rows, [load(), message(12, 300)])) == ["local_memory"]


@pytest.mark.parametrize(
    ("key_read", "calls", "cause"),
    [
        (7, [fill(0, 0), for_write(0, 11, redis_key=8)], "wrong_key"),
        (7, [fill(0, 50), for_write(0, 11, redis_key=8)], "wrong_key"),
        (7, [fill(0, 50), for_write(0, 11, redis_key=8), for_write(0, 11, redis_key=7)], "late_fill"),
        (7, [fill(0, 0), for_write(0, 11, redis_key=8), for_write(0, 300, redis_key=7)], "unknown"),
        (7, [fill(0, 50), for_write(0, 11, redis_key=8, command="INCR")], "late_fill"),
        (7, [fill(0, 50), for_write(0, 11, redis_key=0)], "late_fill"),  # a delete of many keys
        (0, [fill(0, 50), for_write(0, 11, redis_key=8)], "late_fill"),  # a read of several
        (7, [fill(0, 0)], "never_invalidated"),
    ],
)
def test_a_wrong_key(key_read, calls, cause):
    assert causes_in(summary_of([write(0, 10), read(0, 200, found_in=IN_REDIS, redis_key=key_read)], calls)) == [cause]


@pytest.mark.parametrize("place", [IN_NODE, IN_SHARED_LOAD, IN_REDIS])
def test_a_strategy_with_its_own_connection_stays_unknown(place):
    rows = [write(0, 10), read(0, 200, found_in=place, redis_key=7)]
    summary = summary_of(rows, [load(), for_write(0, 11, redis_key=8)], worker={"own_connection": True})
    assert causes_in(summary) == ["unknown"]


@pytest.mark.parametrize(
    ("rows", "caused"),
    [
        ([read(0, 200, found_in=IN_NODE, node=1)], 0),  # it would have been stale anyway
        ([read(0, 100, found_in=IN_REDIS, node=1), read(0, 200, found_in=IN_NODE, node=1)], 2),
        ([read(0, 200, found_in=IN_NODE)], None),
    ],
)
def test_a_failed_delete_is_charged_only_with_the_copies_that_it_left(rows, caused):
    calls = [load(), load(node=1), fill(0, 3), for_write(0, 11, result=FAILED)]
    assert struck_by("cache_outage", 5, 20, [write(0, 10, outcome=FAULT), *rows], calls)[1] == caused


def test_the_ttl_in_redis_does_not_bound_a_copy_in_a_node():
    stale = summary_of([write(0, 10), read(0, 500, found_in=IN_NODE)], [load(), fill(0, 3)]).figures.stale
    assert (stale.age_ms.max * MS, stale.age_cut_short, stale.age_bound_ms) == (488 * MS, True, None)


STRATEGY = """
    import zlib
    from harness import Strategy

    class Mine(Strategy):
        def __init__(self):
            self.near = {{}}

        async def read(self, query):
            {read}

        async def write(self, change):
            await change.commit()
            {write}

        async def remembered(self, query):
            if query.key not in self.near:
                self.near[query.key] = await Strategy.read(self, query)
            return self.near[query.key]

        async def compressed(self, query):
            if packed := await self.cache.get(query.key):
                return zlib.decompress(packed)
            await self.cache.set(query.key, zlib.compress(value := await query.load()))
            return value
"""
PLAIN, NEAR = "return await super().read(query)", "return await self.remembered(query)"
DELETE = "await self.cache.delete(change.key)"


@pytest.mark.parametrize("client", ["multiplexed", "pool"])
@pytest.mark.parametrize(
    ("reads", "writes", "cause", "story"),
    [
        (PLAIN, "await self.cache.delete(change.key + ':x')", "wrong_key", "another key"),
        (PLAIN, "await self.cache.delete(change.key.replace('product', 'item'))", "wrong_key", "another key"),
        (PLAIN, "pass", "never_invalidated", "SET v1"),
        (NEAR, DELETE, "local_memory", "from its node's memory"),
        (f"await self.cache.get(query.key + ':epoch'); {NEAR}", DELETE, "local_memory", "brings v1 into its node"),
        (f"await self.db.fetch('SELECT 1'); {NEAR}", DELETE, "unknown", "gets stale v1"),
        (f"self.redis_url; {NEAR}", DELETE, "local_memory", "from its node's memory"),
        ("return await self.compressed(query)", "pass", "unknown", "gets stale v1"),
    ],
)
def test_on_real_servers(force, tmp_path, client, reads, writes, cause, story):
    async def script(play):
        await play.read()
        await play.write()
        await play.read()

    write_files(tmp_path, {"mine.py": STRATEGY.format(read=reads, write=writes)})
    judged = force(str(tmp_path / "mine.py"), script, {"nodes": 1, "cache_client": client})
    assert judged.causes == {cause: 1}
    assert any(story in event.what for event in judged.summary.worst[0].events)


def test_a_read_that_joins_an_older_load(force):
    async def script(play):
        first = await play.hold(reading(), after=SELECT_VALUE)
        await play.write()
        second = play.users.start(reading())
        await until(lambda: play.users.ready == 3)
        await play.read(1)  # by its end, the second has joined the first one's load
        await first.finish()
        await second
        assert (await play.memory()).cache_bytes == 0  # it is stale though the cache never held it

    judged = force(planted("shared_load"), script, {"nodes": 1})
    assert judged.figures.stale.reads == 1
    (episode,) = judged.summary.worst
    assert episode.cause == "shared_load"
    assert [event.what for event in episode.events] == [
        "loads v1 from the primary",
        "commits v2",
        "returns",
        "starts, and waits for that load",
        "gets stale v1 from another reader's load",
    ]
