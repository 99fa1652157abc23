"""Strategies with plain hooks, which run in threads."""

import asyncio
import threading

import pytest
from forced import reading, until, writing
from support import HEAVY, ROOT, bench, write_files

from harness.catalog import plan
from harness.seam.operations import COMMIT, SELECT_VALUE

HEAD = """
    import asyncio, threading
    from concurrent.futures import ThreadPoolExecutor
    from datetime import timedelta
    from harness import Strategy, Wrapper
    from strategies.delete_after import DeleteAfter as _Async
    SEEN, GO = [], threading.Event()
"""
PLAIN_READ = """
        def read(self, query):
            value = self.cache.get(query.key)
            if value is None:
                value = query.load()
                self.cache.set(query.key, value, px=self.ttl)
            return value
"""
PLAIN_WRITE = """
        def write(self, change):
            change.commit()
            self.cache.delete(*change.keys)
"""
THROUGH_SUPER = """
        def read(self, query):
            return bytes(super().read(query))
        def write(self, change):
            super().write(change)
"""
IN_ANOTHER_THREAD = """
        def read(self, query):
            if (value := self.cache.get(query.key)) is None:
                with ThreadPoolExecutor() as pool:
                    value = pool.submit(query.load).result()
                self.cache.set(query.key, value, px=self.ttl)
            return value
"""
CRASH = {"faults": "[{kind: node_crash, at: 1s}]", "nodes": 1}


@pytest.fixture
def mine(tmp_path):
    def write(methods, parent="_Async"):
        write_files(tmp_path, {"mine.py": f"{HEAD}\n    class Mine({parent}):{methods}"})
        return str(tmp_path / "mine.py")

    return write


def module_of(play, node):
    return node.modules.run_file(play.spec.path, play.spec.source)


async def late_fill(play):
    await play.fill_late()
    await play.read()


@pytest.mark.parametrize(
    "methods",
    [PLAIN_READ, PLAIN_WRITE, PLAIN_READ + PLAIN_WRITE, THROUGH_SUPER, IN_ANOTHER_THREAD],
    ids=["read", "write", "both", "super", "a library's thread"],
)
def test_calls_are_traced_as_those_of_an_async_strategy(force, mine, methods):
    plain, usual = force(mine(methods), late_fill), force("delete_after", late_fill)
    assert plain.causes == {"late_fill": 1}
    columns = ["call", "actor", "command", "result", "user", "write_id", "version"]
    assert plain.calls[columns].equals(usual.calls[columns])


def test_wrappers_of_either_kind(force, mine):
    around_plain = force("ryw_return", late_fill, {"strategies.ryw_return.base": mine(PLAIN_READ + PLAIN_WRITE)})
    plain_around = force(mine(THROUGH_SUPER, "Wrapper"), late_fill, {"strategies.mine.base": "delete_after"})
    assert around_plain.causes == plain_around.causes == {"late_fill": 1}


def test_all_that_a_strategy_is_given_works_without_await(force, mine):
    methods = """
        def __init__(self):
            self.echo = self.cache.script("return ARGV[1]")
        def setup(self):
            self.db.execute("CREATE TABLE notes (note int)")
        def start(self):
            self.bus = self.cache.pubsub(ignore_subscribe_messages=True)
            self.bus.subscribe(self.prefix)
            self.spawn(self.listen)
        def listen(self):
            for message in self.bus.listen():
                SEEN.append(message["data"])
        def read(self, query):
            self.sleep(timedelta(milliseconds=1))
            key = self.prefix + "own"
            with self.cache.lock(key + "lock"), self.cache.pipeline() as pipe:
                pipe.watch(key)
                SEEN.append(pipe.get(key))
                pipe.multi()
                SEEN.append(pipe.set(key, 1).incr(key).execute())
            SEEN.extend([list(self.cache.scan_iter(key)) == [key.encode()], self.echo([], ["echo"]), query.version()])
            SEEN.append([row[0] for row in self.db.fetch("SELECT note FROM notes")])
            self.later(timedelta(0), self.cache.publish, self.prefix, "heard")
            return query.load()
        def write(self, change):
            try:
                with change.transaction() as sql:
                    sql.execute("INSERT INTO notes VALUES (1)")
                    raise LookupError
            except LookupError:
                with change.transaction() as sql:
                    sql.execute("INSERT INTO notes VALUES (2)")
    """

    async def script(play):
        await play.write()
        await play.read()
        await play.run_delayed_work()
        seen = module_of(play, play.fleet.nodes[0]).SEEN
        await until(lambda: b"heard" in seen)
        assert seen == [None, [True, 2], True, b"echo", 2, [2], b"heard"]

    assert list(force(mine(methods), script, {"nodes": 1}).history.outcome) == ["ok", "ok"]


def test_no_hook_waits_for_a_thread_and_each_sees_its_own_node(force, mine):
    methods = """
        def read(self, query):
            import sys
            sys.modules[__name__].SEEN.append(query.key)
            GO.wait()
            return query.load()
    """

    async def script(play):
        modules = [module_of(play, node) for node in play.fleet.nodes]
        readers = [play.users.start(reading()) for _ in range(200)]
        await until(lambda: [len(module.SEEN) for module in modules] == [100, 100])
        for module in modules:
            module.GO.set()
        await asyncio.gather(*readers)

    assert set(force(mine(methods), script).history.outcome) == {"ok"}


@pytest.mark.parametrize("outcome", ["timeout", "crashed"])
def test_a_thread_that_is_cut_off_loses_its_lock_and_makes_no_more_calls(force, mine, outcome):
    methods = """
        def write(self, change):
            try:
                with change.transaction():
                    SEEN.append("locked"), GO.wait()
            finally:
                for call in (lambda: self.cache.set(change.key, 1), change.commit, lambda: self.spawn(print)):
                    try:
                        call()
                    except asyncio.CancelledError:
                        SEEN.append("stopped")
    """

    async def script(play):
        module, writer = module_of(play, play.fleet.nodes[0]), play.users.start(writing())
        await until(lambda: module.SEEN)
        play.users._timeout_ns = 0
        await play.crash_the_node() if outcome == "crashed" else play.users.time_out()
        await writer
        play.users._timeout_ns = 10**12
        await play.write_externally()  # it needs the row's lock
        module.GO.set()
        await until(lambda: module.SEEN == ["locked", "stopped", "stopped", "stopped"])
        assert not await play.redis.exists(play.layout.key(0))

    judged = force(mine(methods), script, CRASH)
    assert list(judged.writes.outcome) == [outcome, "ok"]
    assert ["GO.wait()" in error.traceback for error in judged.summary.errors] == [True] * (outcome == "timeout")


@pytest.mark.parametrize(("operation", "step"), [(reading(), SELECT_VALUE), (writing(), COMMIT)])
def test_a_crash_ends_the_call_that_a_thread_waits_in(force, mine, operation, step):
    methods = """
        def write(self, change):
            with change.transaction():
                pass
            self.cache.delete(*change.keys)
    """

    async def script(play):
        held = await play.hold(operation, after=step)
        await play.crash_the_node()
        await held.finish()

    judged = force(mine(PLAIN_READ + methods), script, CRASH)
    assert list(judged.history.outcome) == ["crashed"]
    assert "cache" not in set(judged.calls.call)


def test_an_async_strategy_starts_no_thread(force):
    before = sum(thread.name == "strategy" for thread in threading.enumerate())
    force("delete_after", late_fill)
    assert sum(thread.name == "strategy" for thread in threading.enumerate()) == before


def test_the_explorer_in_one_process_leaves_it_to_the_one_on_the_wire(find, mine):
    finding = find(mine(PLAIN_WRITE))
    assert finding.verdict == "not exhausted"
    assert plan.make([mine(PLAIN_WRITE)], ["quiet"]).runs[0].spec.is_synchronous


def test_whole_runs_with_the_sampler_and_the_serial_replay(tmp_path, mine):
    peek = "\n        def peek(self, query): return self.cache.get(query.key)"
    strategies = [mine(PLAIN_READ + PLAIN_WRITE + peek), str(ROOT / "examples/dogpile_delete_after.py")]
    result = bench(tmp_path, strategies, HEAVY | {"rate": 300})
    for summary in result.summaries:
        assert summary["stale"]["reads"] and summary["sampled"]["cached"] and not summary["ops"]["errors"]
        assert summary["serial"]["late_fill_sticks"] == 1
    assert result["mine"]["serial"]["miss"] == {"commands": 2, "queries": 1}
