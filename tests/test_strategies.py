"""What sets the shipped strategies apart, on real servers."""

import re

import pytest
from forced import TTL, reading, writing
from support import HEAVY, ROOT, bench, stalebench

from harness.catalog import plan, specs
from harness.model.layout import page_item
from harness.probes import serial
from harness.seam.operations import SELECT_VALUE, UPDATE_AND_COMMIT
from strategies.feeds import debezium

RACE_FREE = ["lease", "version_guard", "write_lease", "versioned_keys_db", "guarded_cdc"]
PAGES = {"keys": 4, "categories": 1, "page_size": 2, "mix": "{read: 1, page: 1, write: 1}"}
FIRST_PAGE, SECOND_PAGE = page_item(0), page_item(1)


class TestRaces:
    @pytest.mark.parametrize("strategy", RACE_FREE)
    def test_closes_the_race_and_still_caches(self, force, strategy):
        async def script(play):
            await play.fill_late()
            await play.read()
            await play.read()
            memory = await play.memory()
            assert memory.entries_seen == 1
            assert 200 < memory.cache_bytes - memory.overhead_bytes < 400

        judged = force(strategy, script)
        assert judged.versions_read[1:] == [2, 2]
        assert list(judged.reads.hit) == [False, False, True]
        assert judged.figures.stale.reads == judged.figures.violations.wrong_value == judged.figures.ops.errors == 0

    @pytest.mark.parametrize(
        ("strategy", "versions"),
        [("delete_after", [1, 1, 1]), ("update_on_write", [1, 1, 1]), ("double_delete", [1, 1, 2])],
    )
    def test_the_others_take_a_late_fill_and_only_a_second_delete_removes_it(self, force, strategy, versions):
        async def script(play):
            await play.fill_late()
            await play.read()
            await play.run_delayed_work()
            await play.read()

        judged = force(strategy, script)
        assert judged.versions_read == versions
        assert judged.causes == {"late_fill": versions[1:].count(1)}

    def test_a_second_delete_waits_for_its_delay(self, tmp_path):
        result = bench(tmp_path, ["double_delete"], {"duration": "500ms", "strategies.double_delete.delay": "200ms"})
        deletes = result.calls("double_delete").query("command == 'DEL'").groupby("write_id").sent_ns
        assert set(deletes.size()) == {2}
        # A busy machine can only make a timer late, and it would have to delay every one of them.
        assert 200e6 <= (deletes.max() - deletes.min()).min() < 300e6

    def test_two_writers_reach_the_cache_in_the_wrong_order(self, force):
        async def script(play):
            first = await play.hold(writing(), after=UPDATE_AND_COMMIT)
            await play.write()
            await first.finish()
            await play.read()

        judged = force("update_on_write", script)
        assert (judged.versions_read, judged.causes) == ([2], {"writers_reordered": 1})

    @pytest.mark.parametrize(
        ("strategy", "sticks"),
        [("delete_after", (1, 0)), ("update_on_write", (1, 0)), ("double_delete", (0, 0)), ("delete_before", (1, 1))],
    )
    def test_the_serial_probe_finds_where_a_late_fill_or_an_early_refill_sticks(self, force, strategy, sticks):
        async def script(play):
            figures = await serial.replay(play.spec, play.workload, play.layout.name, play.addresses)
            assert (figures.late_fill_sticks, figures.early_refill_sticks) == sticks

        force(strategy, script)

    def test_guards_count_as_overhead(self, force):
        async def script(play):
            await play.write()
            await play.read()
            tombstone = await play.redis.memory_usage(f"{play.layout.key(0)}:tombstone")
            assert (await play.memory()).overhead_bytes == tombstone > 40

        force("version_guard", script)

    def test_no_order_that_heavy_delays_bring_about_beats_the_race_free(self, tmp_path):
        settings = HEAVY | PAGES | {"keys": 30, "categories": 3, "page_size": 4, "duration": "1s"}
        result = bench(tmp_path, RACE_FREE, settings | {"mix": "{read: 60, page: 30, write: 10}"})
        for strategy in RACE_FREE:
            summary = result[strategy]
            assert summary["stale"]["reads"] == summary["violations"]["wrong_value"] == summary["ops"]["errors"] == 0
            assert summary["sampled"]["stuck"] == summary["serial"]["late_fill_sticks"] == 0
            assert summary["sampled"]["cached"] > 0


class TestExternalWrites:
    @pytest.mark.parametrize("strategy", ["delete_after", "outbox"])
    def test_go_unnoticed_for_a_ttl(self, force, strategy):
        async def script(play):
            await play.read()
            await play.write_externally()
            await play.write(1)  # its event would come after the other's
            await play.deliver(1 if strategy == "outbox" else 0)
            await play.age_entries(TTL * 0.8)
            await play.read()
            await play.age_entries(TTL * 0.2)
            await play.read()

        judged = force(strategy, script)
        assert (judged.versions_read, judged.causes) == ([1, 1, 2], {"never_invalidated": 1})

    @pytest.mark.parametrize("strategy", ["cdc_notify", "cdc_wal", "guarded_cdc"])
    def test_are_healed_within_a_feeds_lag(self, force, strategy):
        async def script(play):
            await play.read()
            await play.write_externally()
            await play.write_externally(1)
            await play.read()
            await play.deliver(2)
            await play.read()

        judged = force(strategy, script, {f"strategies.{strategy}.lag": "100ms"})
        feed = judged.figures.feed
        assert (judged.versions_read, judged.causes) == ([1, 1, 2], {"invalidation_pending": 1})
        assert (feed.events, feed.backlog_max) == (2, 2)
        assert judged.figures.stale.age_ms.max < feed.lag_ms.max
        delivered = judged.calls.query("call == 'deliver'").merge(judged.writes, on="write_id")
        assert (delivered.sent_ns - delivered.start_ns).min() >= 100e6

    @pytest.mark.parametrize(("strategy", "last_version"), [("cdc_wal", 1), ("guarded_cdc", 2)])
    def test_only_guarded_cdc_heals_a_fill_that_comes_after_the_event(self, force, strategy, last_version):
        async def script(play):
            reader = await play.hold(reading(), after=SELECT_VALUE)
            await play.write_externally()
            await play.deliver(1)
            await reader.finish()
            await play.read()

        assert force(strategy, script).versions_read[-1] == last_version

    def test_under_load_a_slot_reports_them_all_and_only_a_slot_retains_wal(self, tmp_path):
        settings = {"mix": "{read: 90, external_write: 10}", "duration": "700ms", "strategies.cdc_wal.lag": "100ms"}
        result = bench(tmp_path, ["cdc_wal", "outbox"], settings)
        assert result["cdc_wal"]["feed"]["events"] == result["cdc_wal"]["ops"]["writes"] > 0
        assert result["cdc_wal"]["memory"]["retained_wal_bytes"] > 0 == result["outbox"]["memory"]["retained_wal_bytes"]


class TestPages:
    @staticmethod
    async def read_both(play):
        await play.read(FIRST_PAGE)
        await play.read(SECOND_PAGE)

    @pytest.mark.parametrize("strategy", ["versioned_keys", "write_lease", "guarded_cdc"])
    def test_one_write_outdates_all_pages_and_a_late_fill_brings_none_back(self, force, strategy):
        async def script(play):
            await play.read(SECOND_PAGE)
            await play.fill_late(FIRST_PAGE)
            await self.read_both(play)
            await self.read_both(play)

        judged = force(strategy, script, PAGES)
        assert list(judged.reads.hit)[2:] == [False, False, True, True]
        assert judged.figures.stale.reads == judged.figures.violations.wrong_value == 0

    def test_pages_are_judged_by_their_categorys_version(self, force):
        async def script(play):
            await self.read_both(play)
            await play.write()
            await self.read_both(play)
            await play.deliver(1)
            await self.read_both(play)

        judged = force("cdc_wal", script, PAGES)
        assert judged.causes == {"invalidation_pending": 2}
        assert [episode.key.split()[0] for episode in judged.summary.worst] == ["category"]

    @pytest.mark.parametrize(("strategy", "leaves_orphans"), [("versioned_keys", True), ("delete_after", False)])
    def test_orphaned_pages_are_overhead(self, force, strategy, leaves_orphans):
        async def script(play):
            await self.read_both(play)
            await play.write()
            await self.read_both(play)
            memory = await play.memory()
            assert memory.entries_seen == 2
            if leaves_orphans:
                assert memory.overhead_bytes > memory.cache_bytes / 2
            else:
                assert memory.overhead_bytes == 0

        force(strategy, script, PAGES)

    @pytest.mark.parametrize(("strategy", "missed"), [("cdc_wal", 2), ("ryw_return", 0), ("ryw_bypass", 0)])
    def test_users_read_their_own_writes_on_any_node(self, force, strategy, missed):
        async def script(play):
            await play.read()
            await play.read(FIRST_PAGE)
            await play.users.start(writing(), reading(), reading(FIRST_PAGE))
            await play.read()

        judged = force(strategy, script, PAGES | {"nodes": 3})
        assert judged.figures.violations.read_your_writes == missed
        assert judged.figures.stale.reads == missed + 1  # the other user's
        assert judged.history.groupby("user").node.nunique().max() == 3


class TestOptionalAndUsersOwn:
    def test_a_short_window_makes_no_promise(self):
        def guarantees(*sets):
            (run,) = plan.make(["ryw_bypass"], ["quiet"], sets).runs
            return [promise.guarantee for promise in run.spec.describe(run.workload).promises]

        assert "read_your_writes" in guarantees()
        assert "read_your_writes" not in guarantees("strategies.ryw_bypass.window=1s")

    @pytest.mark.skipif(bool(debezium.missing()), reason="needs the debezium extra and Java")
    def test_debezium_delivers_every_write(self, tmp_path):
        settings = {"warmup": "1s", "rate": 200, "strategies.cdc_debezium.poll": "50ms"}
        summary = bench(tmp_path, ["cdc_debezium"], settings)["cdc_debezium"]
        assert summary["feed"]["events"] == summary["ops"]["writes"] > 0
        assert summary["stale"]["causes"]["never_invalidated"] == 0

    def test_without_java_debezium_says_so_and_all_skips_it(self, monkeypatch):
        monkeypatch.setenv("PATH", "")
        monkeypatch.delenv("JAVA_HOME", raising=False)
        done = stalebench("run", "-s", "cdc_debezium")
        assert done.returncode == 2
        assert "install" in done.stderr
        assert list(plan.make(["all"], ["ci"]).skipped) == ["cdc_debezium"]

    def test_the_example_and_the_manuals_code_run(self, tmp_path):
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/writing-a-strategy.md").read_text(), re.DOTALL)
        files = [tmp_path / f"manual_{place}.py" for place in range(len(blocks))]
        for file, block in zip(files, blocks, strict=True):
            file.write_text(block)
        result = bench(tmp_path, [*files, ROOT / "examples/cashews_delete_after.py"], {"rate": 150})
        assert result.code == 0
        assert len(result.summaries) == len(blocks) + 1 > 2
        for summary in result.summaries:
            assert summary["ops"]["errors"] == 0
            assert summary["hit_ratio"] > 0.3
            assert summary["sampled"]["cached"] > 0
        assert result["cashews_delete_after"]["load"]["cache_commands_per_op"] > 1

    def test_each_is_listed_and_documented_with_a_promise(self):
        listing, table = stalebench("list").stdout, (ROOT / "docs/strategies.md").read_text()
        for name in specs.shipped():
            assert re.search(rf"^  {name} +\S.*\n +promise: ", listing, re.MULTILINE)
            assert f"| `{name}` |" in table
