"""Failures that teams have really met: the harness must see each, and name its cause."""

import pandas as pd
import pytest
from support import HEAVY, bench, planted

from harness.model.kinds import NONE, READ, WRITE
from harness.results.records import APPLIED, CACHE, CALL_FIELDS, CAUSES, EVICT, FAILED, READER, UNCLEAR, WRITER
from harness.verify import causes, staleness
from harness.verify.history import History


def main_cause(summary):
    counts = summary["stale"]["causes"]
    assert counts["unknown"] < 0.05 * summary["stale"]["reads"]
    return max(counts, key=counts.get)


def call(time, actor, command, version=NONE, **more):
    row = dict.fromkeys(CALL_FIELDS, NONE) | {"call": CACHE, "result": APPLIED, "subject": 0, "source": 1}
    return row | {"actor": actor, "command": command, "version": version, "sent_ns": time, "done_ns": time + 1} | more


def fill(time, **more):
    return call(time, READER, "SET", 1, **more)


def delete(time, command="DEL", **more):
    return call(time, WRITER, command, write_id=2, **more)


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ([fill(0), delete(200)], "invalidation_pending"),
        ([fill(0)], "never_invalidated"),
        ([fill(0), delete(25, result=FAILED)], "invalidation_lost"),
        ([delete(12), fill(15)], "refilled_before_commit"),
        ([delete(25), fill(40)], "late_fill"),
        ([delete(25, "SET", version=2), call(40, WRITER, "SET", 1)], "writers_reordered"),
        ([delete(25), fill(40, source=2, loaded_ns=35)], "lagging_replica"),
        ([delete(25), fill(40, source=2, loaded_ns=5)], "late_fill"),
        ([fill(0), delete(25, "INCR", redis_key=5), call(50, 4, "", call=EVICT, redis_key=5)], "guard_evicted"),
        ([fill(0), delete(25, "INCR", redis_key=5), call(50, 4, "", call=EVICT, redis_key=6)], "unknown"),
        ([delete(25)], "unknown"),
        ([call(0, READER, "EVAL", 1, result=UNCLEAR), delete(200)], "invalidation_pending"),
        ([delete(25), fill(40), call(60, WRITER, "EVAL", 1, result=UNCLEAR)], "late_fill"),
    ],
)
def test_each_order_of_calls_has_its_cause(calls, cause):
    write = {"op": WRITE, "version": 2, "write_id": 2, "start_ns": 10, "commit_ns": 20, "end_ns": 30}
    history = History.of([write, {"op": READ, "version": 1, "write_id": 0, "start_ns": 100, "end_ns": 101}])
    verdicts = staleness.check(history)
    stale = causes.stale_reads(history, verdicts)
    causes.add_causes(stale, history, verdicts, pd.DataFrame(calls), events=None)
    assert [list(CAUSES)[code] for code in stale.cause] == [cause]


class TestTransactions:
    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, folder):
        names = [planted(name) for name in ("delete_in_transaction", "cache_in_transaction", "shared_load")]
        settings = HEAVY | {"faults": "[{kind: rollback, share: 30%}]", "nodes": 1, "db_connections": 24}
        return bench(folder, [*names, "write_lease"], settings | {"mix": "{read: 90, write: 10}"})

    def test_a_delete_inside_the_transaction_is_a_delete_before(self, result):
        assert main_cause(result["delete_in_transaction"]) == "refilled_before_commit"

    def test_a_value_cached_before_a_rollback_is_wrong_although_its_version_comes_again(self, result):
        history = result.history("cache_in_transaction")
        committed = history.query("op == 'write' and ok")
        reads = history.query("op == 'read' and version > 1")
        phantoms = reads[~reads.write_id.isin(committed.write_id)]
        assert result["cache_in_transaction"]["violations"]["wrong_value"] == len(phantoms)
        assert len(phantoms.merge(committed, on=["key", "version"])) > 0
        assert result.code == 1

    def test_a_shared_load_is_stale_though_the_cache_never_held_it(self, result):
        summary = result["shared_load"]
        assert summary["stale"]["reads"] > 0 == summary["memory"]["cache_bytes"]

    def test_rollbacks_are_results(self, result):
        summary = result["write_lease"]
        assert summary["ops"]["errors"] > 0 == summary["stale"]["reads"]
        assert summary["faults"][0]["hit"]["writes"] == (result.history("write_lease").outcome == "fault").sum()
        assert summary["promises"][0]["status"] == "held"


class TestCacheFailures:
    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, folder):
        faults = (
            "[{kind: cache_outage, at: 100ms, for: 300ms}, {kind: cache_errors, share: 30%, at: 400ms, for: 300ms}]"
        )
        names = ["delete_after", "delete_retry", "write_lease", "no_cache"]
        return bench(folder, names, {"faults": faults, "keys": 30, "mix": "{read: 95, write: 5}", "duration": "2500ms"})

    def test_a_failed_delete_stays_unless_it_is_retried(self, result):
        assert main_cause(result["delete_after"]) == "invalidation_lost"
        lasted = {
            name: result[name]["faults"][0]["firings"][0]["stale_after_ms"] for name in ("delete_after", "delete_retry")
        }
        assert lasted["delete_retry"] < 800 < lasted["delete_after"]

    def test_a_write_that_committed_and_raised_is_truth(self, result):
        failed = result.history("delete_after").query("op == 'write' and not ok")
        assert len(failed) > 0
        assert failed.version.notna().all()
        assert set(result["delete_after"]["faults"][1]["hit"]) == {"commands before Redis", "commands after Redis"}

    def test_write_lease_fails_rather_than_go_stale(self, result):
        assert result["write_lease"]["ops"]["errors"] > 0 == result["write_lease"]["stale"]["reads"]

    def test_without_a_cache_it_is_not_applicable(self, result):
        assert [fault["status"] for fault in result["no_cache"]["faults"]] == ["not applicable"] * 2

    def test_a_sliding_ttl_keeps_a_lost_delete_alive(self, tmp_path):
        settings = {"faults": "[{kind: cache_outage, for: 200ms}]", "ttl": "500ms", "mix": "{read: 97, write: 3}"}
        result = bench(tmp_path, [planted("sliding_ttl")], settings | {"duration": "2500ms", "keys": 30, "seed": 2})
        assert result["sliding_ttl"]["stale"]["age_ms"]["max"] > 1000
        assert "stale for longer than the TTL" in result.output
        assert result.code == 1

    def test_a_fault_that_never_fires_makes_the_run_invalid(self, tmp_path):
        result = bench(
            tmp_path, ["delete_after"], {"faults": "[{kind: node_crash, at: 1m}]", "duration": "300ms"}, valid=False
        )
        assert result.code == 3
        assert "node_crash never fired" in result.output


class TestSettings:
    def test_an_evicted_counter_brings_old_entries_back(self, tmp_path):
        settings = {
            "maxmemory": "500KB",
            "eviction": "allkeys-random",
            "value_size": "4KB",
            "duration": "3s",
            "keys": 10,
        }
        result = bench(tmp_path, [planted("naive_counter"), "versioned_keys"], settings)
        assert main_cause(result["naive_counter"]) == "guard_evicted"
        assert result["versioned_keys"]["memory"]["evictions"] > 0 == result["versioned_keys"]["stale"]["reads"]

    def test_a_lagging_replica_beats_leases_but_not_versions(self, tmp_path):
        result = bench(tmp_path, ["lease", "version_guard"], {"replica.delay": "200ms"})
        assert main_cause(result["lease"]) == "lagging_replica"
        assert result["lease"]["promises"][0]["status"] == "not applicable"
        assert result["version_guard"]["stale"]["reads"] == 0


class TestDeaths:
    def test_only_notify_loses_events_in_an_outage(self, tmp_path):
        settings = {"faults": "[{kind: feed_outage, at: 200ms, for: 400ms}]", "keys": 40, "duration": "2500ms"}
        result = bench(tmp_path, ["cdc_notify", "cdc_wal", "outbox"], settings | {"mix": "{read: 93, write: 7}"})
        assert main_cause(result["cdc_notify"]) == "invalidation_lost"
        assert result["cdc_notify"]["feed"]["events"] < result["cdc_notify"]["ops"]["writes"]
        for strategy in ("cdc_wal", "outbox"):
            assert result[strategy]["feed"]["events"] == result[strategy]["ops"]["writes"]
            assert result[strategy]["faults"][0]["hit"] == {"connections": 1}
            assert main_cause(result[strategy]) == "invalidation_pending"

    def test_a_queued_second_delete_survives_its_node_and_a_timer_does_not(self, tmp_path):
        settings = HEAVY | {"faults": "[{kind: node_crash, at: 100ms, every: 300ms}]", "nodes": 1, "db_connections": 8}
        result = bench(tmp_path, ["double_delete", "double_delete_queued", "write_lease"], settings)

        def deletes_per_early_write(strategy):
            calls = pd.read_parquet(result.run_folder(strategy) / "calls.parquet").query("command == 'DEL'")
            writes = result.history(strategy).query("op == 'write' and ok and end_ns < 1e9")
            later = writes.merge(calls, left_on=2 * writes.key, right_on="subject", suffixes=("", "_delete"))
            second = (later.sent_ns - later.end_ns > 400e6) & (
                (later.write_id == later.write_id_delete) | (later.actor == "background")
            )
            return second.groupby(later.write_id).any().mean()

        assert result["double_delete"]["faults"][0]["hit"]["timers"] > 0
        assert deletes_per_early_write("double_delete") < 0.2
        assert deletes_per_early_write("double_delete_queued") == 1
        assert result["write_lease"]["ops"]["errors"] > 0 == result["write_lease"]["stale"]["reads"]

    def test_a_commit_whose_answer_died_with_its_node_is_settled(self, tmp_path):
        # Writers queue on one row, so every crash finds commits under way.
        settings = {"rate": "max", "users": 20, "keys": 1, "nodes": 1, "faults": "[{kind: node_crash, every: 250ms}]"}
        result = bench(tmp_path, ["no_cache"], settings | {"mix": "{read: 1, write: 1}"})
        writes = result.history("no_cache").query("op == 'write'")
        assert writes.query("outcome == 'crashed'").version.notna().any()
        assert sorted(writes.version.dropna()) == list(range(2, int(writes.version.max()) + 1))
        assert result["no_cache"]["stale"]["reads"] == result["no_cache"]["violations"]["wrong_value"] == 0
