"""What sets the shipped strategies apart, on real servers."""

import re

import pytest
from support import HEAVY, ROOT, bench, stalebench

from harness.catalog import plan, specs
from strategies.feeds import debezium

RACE_FREE = ["lease", "version_guard", "write_lease", "versioned_keys_db", "guarded_cdc"]


def unknown_share(summary):
    return summary["stale"]["causes"]["unknown"] / max(1, summary["stale"]["reads"])


class TestHeavyDelays:
    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, folder):
        racy = ["delete_after", "update_on_write", "double_delete"]
        settings = HEAVY | {"rate": 900, "keys": 30, "mix": "{read: 90, write: 10}", "duration": "2500ms"}
        return bench(folder, racy + RACE_FREE, settings | {"strategies.double_delete.delay": "200ms"})

    @pytest.mark.parametrize("strategy", RACE_FREE)
    def test_closes_the_race_and_still_caches(self, result, strategy):
        summary = result[strategy]
        assert summary["stale"]["reads"] == summary["violations"]["wrong_value"] == summary["ops"]["errors"] == 0
        assert summary["hit_ratio"] >= 0.8 * result["delete_after"]["hit_ratio"]
        assert summary["sampled"]["cached"] > summary["sampled"]["samples"] / 2
        assert summary["sampled"]["stuck"] == 0
        live_bytes = summary["memory"]["cache_bytes"] - summary["memory"]["overhead_bytes"]
        assert 10 * 200 < live_bytes < 30 * 400

    def test_a_forced_late_fill_sticks_only_where_nothing_removes_it(self, result):
        sticks = {summary["strategy"] for summary in result.summaries if summary["serial"]["late_fill_sticks"] != 0}
        assert sticks == {"delete_after", "update_on_write"}

    def test_guards_count_as_overhead(self, result):
        assert result["version_guard"]["memory"]["overhead_bytes"] > 25 * 40

    def test_the_others_race_and_the_cause_is_named(self, result):
        for strategy in ("delete_after", "double_delete"):
            assert result[strategy]["stale"]["causes"]["late_fill"] == result[strategy]["stale"]["reads"] > 0
        assert result["update_on_write"]["stale"]["causes"]["writers_reordered"] > 0
        assert unknown_share(result["update_on_write"]) < 0.05

    def test_a_second_delete_bounds_the_age(self, result):
        assert (
            result["double_delete"]["stale"]["age_ms"]["max"] < 300 < result["delete_after"]["stale"]["age_ms"]["max"]
        )


class TestExternalWrites:
    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, folder):
        feeds = ["cdc_notify", "cdc_wal", "guarded_cdc", "outbox"]
        settings = {"mix": "{read: 90, external_write: 10}", "ttl": "1s", "duration": "2s"}
        return bench(folder, ["delete_after", *feeds], settings | {f"strategies.{name}.lag": "100ms" for name in feeds})

    @pytest.mark.parametrize("strategy", ["delete_after", "outbox"])
    def test_go_unnoticed_for_a_ttl(self, result, strategy):
        stale = result[strategy]["stale"]
        assert 800 < stale["age_ms"]["max"] < 1100
        assert stale["causes"]["never_invalidated"] == stale["reads"]

    @pytest.mark.parametrize("strategy", ["cdc_notify", "cdc_wal", "guarded_cdc"])
    def test_are_healed_within_a_feeds_lag(self, result, strategy):
        stale, feed = result[strategy]["stale"], result[strategy]["feed"]
        assert feed["events"] == result[strategy]["ops"]["writes"]
        assert feed["backlog_max"] > 1
        assert stale["age_ms"]["p50"] < 95 < feed["lag_ms"]["p50"]
        assert stale["causes"]["invalidation_pending"] > stale["reads"] * 0.8

    def test_guarded_cdc_heals_the_worst_one_too(self, result):
        summary = result["guarded_cdc"]
        assert summary["stale"]["age_ms"]["max"] <= summary["feed"]["lag_ms"]["max"]

    def test_only_slots_retain_wal(self, result):
        assert result["cdc_wal"]["memory"]["retained_wal_bytes"] > 0 == result["outbox"]["memory"]["retained_wal_bytes"]


class TestPages:
    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, folder):
        settings = HEAVY | {"keys": 60, "categories": 3, "page_size": 4, "read_back": 0.5, "users": 60, "rate": 400}
        settings |= {"mix": "{read: 30, page: 65, write: 5}", "strategies.cdc_wal.lag": "300ms"}
        names = ["delete_after", "versioned_keys", "write_lease", "guarded_cdc", "cdc_wal", "ryw_return", "ryw_bypass"]
        return bench(folder, names, settings)

    @pytest.mark.parametrize("strategy", ["versioned_keys", "write_lease", "guarded_cdc"])
    def test_one_write_outdates_all_pages(self, result, strategy):
        assert result.history(strategy).query("op == 'page'").hit.sum() > 20
        assert result[strategy]["stale"]["reads"] == result[strategy]["violations"]["wrong_value"] == 0

    def test_pages_are_judged_by_their_categorys_version(self, result):
        assert any(episode["key"].startswith("category") for episode in result["cdc_wal"]["worst"])
        assert unknown_share(result["cdc_wal"]) < 0.05

    def test_orphaned_pages_are_overhead(self, result):
        memory = result["versioned_keys"]["memory"]
        assert memory["overhead_bytes"] > memory["cache_bytes"] / 2
        assert result["delete_after"]["memory"]["overhead_bytes"] == 0

    @pytest.mark.parametrize("strategy", ["ryw_return", "ryw_bypass"])
    def test_users_read_their_own_writes(self, result, strategy):
        assert (
            result["cdc_wal"]["violations"]["read_your_writes"]
            > 0
            == result[strategy]["violations"]["read_your_writes"]
        )
        assert result[strategy]["stale"]["reads"] > 0
        assert (result.history(strategy).groupby("user").node.nunique() > 1).mean() > 0.9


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
        assert result["cashews_delete_after"]["load"]["cache_commands_per_second"] is None

    def test_each_is_listed_and_documented_with_a_promise(self):
        listing, table = stalebench("list").stdout, (ROOT / "docs/strategies.md").read_text()
        for name in specs.shipped():
            assert re.search(rf"^  {name} +\S.*\n +promise: ", listing, re.MULTILINE)
            assert f"| `{name}` |" in table
