"""A library's own connection goes through a proxy, and gets what `self.cache` gets."""

import os
from urllib.parse import urlsplit

import psutil
import pytest
import redis
from forced import reading, until, writing
from support import HEAVY, ROOT, bench, planted, write_files
from test_redis_proxy import ways_in  # noqa: F401

from harness.catalog import specs
from harness.model.layout import page_item
from harness.seam.operations import SELECT_VALUE, UPDATE_AND_COMMIT

CASHEWS, DOGPILE = (str(ROOT / f"examples/{name}_delete_after.py") for name in ("cashews", "dogpile"))
ON_ITS_OWN_CONNECTION = """
    def __init__(self):
        import redis.asyncio
        self.cache = redis.asyncio.Redis({})
"""
IN_A_HASH = """
    from harness import Strategy
    class Mine(Strategy):
        async def read(self, query):
            if (value := await self.cache.hget(query.key, "value")) is None:
                await self.cache.hset(query.key, "value", value := await query.load())
            return value
        async def write(self, change):
            await change.commit()
            await self.cache.delete(*change.keys)
"""
PAGES = {"keys": 600, "categories": 1, "page_size": 2, "mix": "{read: 1, page: 1, write: 1}"}


def through_the_proxy(folder, strategy, client="connection_pool=self.cache.connection_pool"):
    (folder / "own.py").write_text(specs.find(strategy).read_text() + ON_ITS_OWN_CONNECTION.format(client))
    return str(folder / "own.py")


async def late_fill(play):
    await play.fill_late()
    await play.read()
    await play.run_delayed_work()


async def late_page(play):
    await play.read(page_item(0))
    await play.fill_late(page_item(250))
    await play.read(page_item(250))


async def read_write_read(play):
    await play.read()
    await play.write()
    await play.read()


async def read_before_the_commit(play):
    writer = await play.hold(writing(), before=UPDATE_AND_COMMIT)
    await play.read()
    await writer.finish()
    await play.read()


async def read_before_the_second_of_two_commits(play):
    for _ in range(3):
        await play.write()
    first = await play.hold(writing(), after=UPDATE_AND_COMMIT)
    await read_before_the_commit(play)
    await first.finish()


async def slow_writer(play):
    writer = await play.hold(writing(), after=UPDATE_AND_COMMIT)
    await play.write()
    await writer.finish()
    await play.read()


async def fill_during_a_later_write(play):
    reader = await play.hold(reading(), after=SELECT_VALUE)
    await play.write()
    writer = await play.hold(writing(), after=UPDATE_AND_COMMIT)
    await reader.finish()
    await play.read()
    await writer.finish()


@pytest.mark.parametrize(
    ("strategy", "script", "cause"),
    [
        ("double_delete", late_fill, "late_fill"),
        ("delete_after", late_page, "late_fill"),
        ("delete_before", read_before_the_commit, "refilled_before_commit"),
        ("delete_before", read_before_the_second_of_two_commits, "refilled_before_commit"),
        ("update_on_write", slow_writer, "writers_reordered"),
        ("update_on_write", fill_during_a_later_write, "late_fill"),
        ("ttl_only", read_write_read, "never_invalidated"),
        (planted("wrong_key"), read_write_read, "wrong_key"),
        ("in_a_hash", late_fill, "late_fill"),
    ],
)
def test_causes_are_those_at_the_seam_in_python(force, tmp_path, strategy, script, cause):
    if strategy == "in_a_hash":
        write_files(tmp_path, {"in_a_hash.py": IN_A_HASH})
        strategy = str(tmp_path / "in_a_hash.py")
    settings = {"nodes": 1} | (PAGES if script is late_page else {})
    usual, own = (force(each, script, settings) for each in (strategy, through_the_proxy(tmp_path, strategy)))
    assert usual.causes == own.causes == {cause: 1}


def test_only_a_strategy_that_asks_starts_a_process(force, tmp_path):
    def proxies():
        return [child for child in psutil.Process().children() if "harness.load.proxy_process" in child.cmdline()]

    async def count(play):
        counts.append(len(proxies()))

    counts = []
    force("delete_after", count)
    force(CASHEWS, count)
    write_files(tmp_path, {"lazy.py": IN_A_HASH + "            self.redis_url  # only once it writes"})
    force(str(tmp_path / "lazy.py"), count)
    assert (counts, proxies()) == ([0, 1, 1], [])


def test_a_crash_takes_the_nodes_connections_and_its_successor_is_traced(force, tmp_path):
    connects_at_once = """
        import redis
        from harness import Strategy
        class Mine(Strategy):
            def __init__(self):
                self.own = redis.Redis.from_url(self.redis_url, client_name=self.prefix, retry=None)
                assert self.own.ping()  # on the worker's loop
            def write(self, change):
                change.commit()
                self.own.delete(change.key)
    """

    async def script(play):
        victim = play.fleet.nodes[0].strategy
        number = victim.own.client_id()
        await play.crash_the_node()
        with pytest.raises(redis.ConnectionError):
            victim.own.ping()
        await until(lambda: not play.fleet.nodes[0].strategy.own.client_list(client_id=[str(number)]))
        await late_fill(play)

    write_files(tmp_path, {"mine.py": connects_at_once})
    judged = force(str(tmp_path / "mine.py"), script, {"nodes": 1, "faults": "[{kind: node_crash, at: 1s}]"})
    assert judged.causes == {"late_fill": 1}


def test_libraries_get_delays_faults_causes_and_counts(tmp_path):
    settings = HEAVY | {"rate": 300, "delays.cache": "{share: 10%, min: 1ms, max: 5ms}", "workers": 2}
    settings |= {"faults": "[{kind: cache_errors, share: 30%, at: 2s}]", "duration": "3500ms", "users": 600}
    result = bench(tmp_path, [CASHEWS, DOGPILE], settings)
    for summary in result.summaries:
        causes, (fault,) = summary["stale"]["causes"], summary["faults"]
        assert causes["late_fill"] and causes["invalidation_lost"]
        assert fault["firings"][0]["stale_reads"] > 0
        assert summary["errors"] and all(error["injected"] for error in summary["errors"])
        assert summary["load"]["cache_commands_per_op"] > 0.9
        assert summary["serial"]["hit"] == summary["serial"]["write"] | {"queries": 0} == {"commands": 1, "queries": 0}


def test_a_slip_in_handling_a_failure_is_not_taken_for_injected(tmp_path):
    slips = """
        import redis.asyncio
        from strategies.delete_after import DeleteAfter
        class Mine(DeleteAfter):
            def __init__(self):
                self.cache = redis.asyncio.Redis(connection_pool=self.cache.connection_pool)
            async def read(self, query):
                try:
                    return await super().read(query)
                except redis.ConnectionError:
                    return await query.lode()
    """
    write_files(tmp_path, {"mine.py": slips})
    settings = {"rate": 200, "duration": "700ms", "faults": "[{kind: cache_errors, share: 30%, at: 0s}]"}
    errors = bench(tmp_path, [tmp_path / "mine.py"], settings)["mine"]["errors"]
    kinds = {(error["message"].partition(":")[0], error["injected"]) for error in errors}
    assert kinds == {("AttributeError", False), ("ConnectionError", True)}


def test_a_connection_that_bypasses_the_proxy_is_flagged(tmp_path, addresses):
    parts = urlsplit(addresses.redis)
    strategy = through_the_proxy(tmp_path, "delete_after", f"port={parts.port}, password={parts.password!r}")
    settings = {"rate": 200, "duration": "500ms", "delays.cache": "{share: 10%, max: 5ms}"}
    env = os.environ | {"STALEBENCH_REDIS": addresses.redis}
    result = bench(tmp_path, [strategy], settings, valid=False, env=env)
    assert "delays.cache cannot reach the strategy's own connection to Redis" in result.problems


@pytest.mark.parametrize("way", ["tls", "password"])
def test_on_a_users_own_redis(tmp_path, addresses, ways_in, way):  # noqa: F811
    env = os.environ | {"STALEBENCH_POSTGRES": addresses.postgres, "STALEBENCH_REDIS": ways_in[way]}
    summary = bench(tmp_path, [DOGPILE], {"rate": 200, "duration": "500ms"}, env=env)["dogpile_delete_after"]
    assert summary["hit_ratio"] and summary["memory"]["keys"] and not summary["ops"]["errors"]
    assert summary["serial"]["hit"]["commands"] == 1
