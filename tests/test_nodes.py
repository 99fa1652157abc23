"""Nodes share no memory, and own what they start."""

import asyncio
import threading

import pytest
from support import bench, write_files

from harness.catalog import plan
from harness.catalog.modules import Modules, running
from harness.catalog.tree import Tree
from harness.seam.tasks import Tasks

STORE = """
    import importlib, pickle
    from dataclasses import dataclass

    @dataclass
    class Entry:
        value: int

    class Holder:
        entries = {}

    def lazily():
        from . import lazy
        return lazy.ENTRIES

    def by_name():
        return importlib.import_module("kit.by_name").ENTRIES

    def through_pickle():
        return pickle.loads(pickle.dumps(Entry(3)))
"""
NO_CACHE = "from strategies.no_cache import NoCache\nclass Mine(NoCache): pass\n"


@pytest.fixture
def two_nodes(tmp_path, monkeypatch):
    files = {"__init__.py": "", "store.py": STORE, "lazy.py": "ENTRIES = {}", "by_name.py": "ENTRIES = {}"}
    write_files(tmp_path / "site-packages/kit", files)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    imports = "import builtins, cashews, numpy, redis, six.moves.urllib.parse\nfrom kit import store\n"
    imports += "LOCAL = {}\nbuiltins.MINE = {}\n"
    write_files(tmp_path, {"mine.py": imports + NO_CACHE})
    spec = plan.make([str(tmp_path / "mine.py")], ["quiet"]).runs[0].spec
    return [(modules, modules.run_file(spec.path, spec.source)) for modules in (spec.import_anew(), spec.import_anew())]


@pytest.mark.parametrize(
    "place",
    [
        "LOCAL",
        "MINE",
        "NoCache",
        "store.Holder.entries",
        "store.lazily()",
        "store.by_name()",
        "cashews.cache",
        "six.moves",
    ],
)
def test_each_node_has_its_own(two_nodes, place):
    def look(modules, module):
        with modules.entered():
            return eval(place, vars(module))

    first, second = two_nodes
    assert look(*first) is look(*first) is not look(*second)


def test_what_the_harness_hands_over_and_compiled_libraries_exist_once(two_nodes):
    (_, first), (_, second) = two_nodes
    assert (first.redis, first.numpy) == (second.redis, second.numpy)


def test_pickle_finds_the_nodes_own_class_also_in_a_thread(two_nodes):
    for modules, module in two_nodes:
        with modules.entered():
            results = [module.store.through_pickle()]
        thread = threading.Thread(target=lambda: results.append(module.store.through_pickle()))  # noqa: B023
        thread.start()
        thread.join()
        assert results == [module.store.Entry(3)] * 2


def test_only_errors_that_nobody_collects_are_shown():
    async def fail(message):
        raise LookupError(message)

    async def main():
        shown = []
        tasks, modules = Tasks(shown.append), Modules(Tree())
        modules.start_task = tasks.start
        running.set(modules)
        kept = asyncio.create_task(fail("forgotten"))
        await asyncio.gather(fail("handled"), return_exceptions=True)
        tasks.report_errors()
        assert shown == [kept.exception()]

    asyncio.run(main())


IN_MEMORY = """
    from harness import Promise, Strategy
    {}

    class Mine(Strategy):
        promises = (Promise("never_stale", despite=("node_crash",)),)

        async def read(self, query):
            if not isinstance(value := LOCAL.get(query.key), bytes):
                ticket = LOCAL[query.key] = object()
                value = await query.load()
                if LOCAL.get(query.key) is ticket:
                    LOCAL[query.key] = value
            return value

        async def peek(self, query):
            return LOCAL.get(query.key)

        async def write(self, change):
            await change.commit()
            LOCAL.pop(change.key, None)
"""
NEAR_TIER_IN_A_STANDARD_MODULE = """
    import logging
    from strategies.delete_after import DeleteAfter

    NEAR = vars(logging).setdefault("near", {})

    class Mine(DeleteAfter):
        async def read(self, query):
            if hit := NEAR.get(query.key) or await self.cache.get(query.key):
                NEAR[query.key] = hit
            return hit or await super().read(query)
"""
UNAWAITED = """
    import asyncio, sys
    from harness import Strategy

    class Mine(Strategy):
        async def write(self, change):
            await change.commit()
            asyncio.create_task(self.drop(change.key))
            if change.key.endswith(":4"):
                asyncio.gather(self.cache.incr(change.key, "no number"))
                asyncio.get_running_loop().call_soon(lambda: 1 / 0)

        async def drop(self, key):
            await asyncio.sleep(0.2)
            await self.cache.delete(key)
            if key.endswith(":3"):
                sys.exit(0)
"""


class TestUnderLoad:
    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, folder):
        files = {"in_module.py": IN_MEMORY.format("from store import LOCAL"), "unawaited.py": UNAWAITED}
        write_files(folder, files | {"store.py": "LOCAL = {}"})
        settings = {"faults": "[{kind: node_crash, at: 500ms}]", "nodes": 2}
        return bench(folder, [folder / name for name in files], settings)

    def test_a_modules_dict_is_not_cleared_by_another_nodes_write(self, result):
        summary = result["in_module"]
        assert summary["stale"]["rate"] > 0.1
        assert summary["promises"][0]["status"] == "broken"
        assert summary["sampled"]["cached"] is summary["serial"]["entry_bytes"] is None

    def test_a_crash_loses_it(self, result):
        crash_ns = (0.2 + result["in_module"]["faults"][0]["firings"][0]["end_s"] + 0.001) * 1e9
        history = result.history("in_module").query("op == 'read' and ok and node == 0")
        missed = history.query(f"hit == False and start_ns > {crash_ns - 3e6}").key
        assert set(history.query(f"start_ns > {crash_ns}").key) == set(missed)

    def test_bare_tasks_are_pending_die_with_the_node_and_show_their_errors(self, result):
        summary = result["unawaited"]
        assert summary["memory"]["pending_timers"] > 5
        assert summary["faults"][0]["hit"]["timers"] > 2
        assert summary["stale"]["causes"]["invalidation_lost"] >= summary["faults"][0]["firings"][0]["stale_reads"] > 0
        assert summary["serial"]["write"]["commands"] == 1
        assert summary["ops"]["errors"] == summary["faults"][0]["hit"].get("operations", 0)
        for message in ("sys.exit(0) was called", "ResponseError", "ZeroDivisionError"):
            assert message in result.output

    def test_memory_that_cannot_be_kept_apart_makes_the_run_invalid(self, tmp_path):
        write_files(tmp_path, {"hidden.py": NEAR_TIER_IN_A_STANDARD_MODULE})
        result = bench(tmp_path, [tmp_path / "hidden.py"], {"duration": "300ms"}, valid=False)
        assert (result.code, result["hidden"]["promises"][0]["status"]) == (3, "unproven")
        assert "the nodes share" in result.output


class TestExit:
    def test_sys_exit_in_a_hook_is_an_error_like_any(self, tmp_path):
        hooks = {"setup": "", "start": "", "poll": "", "peek": ", query", "on_changes": ", events"}
        for hook, arguments in hooks.items():
            source = f"""
                import sys, datetime, strategies.cdc_notify as s
                class Mine(s.CdcNotify):
                    poll_interval = datetime.timedelta(milliseconds=50)
                    exits = 1
                    async def {hook}(self{arguments}):
                        self.exits -= 1
                        if self.exits == 0:
                            sys.exit(0)
            """
            write_files(tmp_path, {f"in_{hook}.py": source})
        result = bench(tmp_path, sorted(tmp_path.glob("*.py")), {"duration": "300ms"}, valid=False)
        assert (result.code, len(result.summaries)) == (3, len(hooks))
        for summary in result.summaries:
            said = [*summary["problems"], *summary["notes"], *(error["message"] for error in summary["errors"])]
            assert any("SystemExit" in each or "sys.exit" in each for each in said), summary["strategy"]
