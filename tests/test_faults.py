"""Failures that teams have really met: the harness must see each, and name its cause."""

import asyncio
from contextlib import closing

import pandas as pd
import psycopg2
import pytest
from forced import TTL, writing
from support import HEAVY, bench, planted, wait_until

from harness.model.kinds import NONE, READ, WRITE
from harness.results.records import APPLIED, CACHE, CALL_FIELDS, CAUSES, EVICT, FAILED, READER, UNCLEAR, WRITER
from harness.seam.operations import COMMIT, ROLLBACK, UPDATE_AND_COMMIT
from harness.verify import causes, staleness
from harness.verify.history import History

ROLLBACKS = {"faults": "[{kind: rollback, share: 30%}]"}
CACHE_OUTAGE = {"faults": "[{kind: cache_outage}]"}
CACHE_ERRORS = {"faults": "[{kind: cache_errors, share: 30%}]"}
FEED_OUTAGE = {"faults": "[{kind: feed_outage}]"}
CRASH = {"faults": "[{kind: node_crash}]", "nodes": 1}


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
    def test_a_delete_inside_the_transaction_is_a_delete_before(self, force):
        async def script(play):
            writer = await play.hold(writing(), before=COMMIT)
            await play.read()
            await writer.finish()
            await play.read()

        assert force(planted("delete_in_transaction"), script).causes == {"refilled_before_commit": 1}

    def test_a_value_cached_before_a_rollback_is_wrong_although_its_version_comes_again(self, force):
        async def script(play):
            with play.failing_calls():
                await play.write()
            await play.read()
            await play.write()
            await play.read()

        judged = force(planted("cache_in_transaction"), script, ROLLBACKS)
        assert judged.versions_read == [2, 2]
        assert judged.figures.violations.wrong_value == 1

    def test_rollbacks_are_results(self, force):
        async def script(play):
            await play.read()
            with play.failing_calls(chance=0.29):
                writer = await play.hold(writing(), before=ROLLBACK)
                await play.read()
                await writer.finish()
            with play.failing_calls(chance=0.3):
                await play.write()
            await play.read()
            await play.read()

        judged = force("write_lease", script, ROLLBACKS)
        assert list(judged.writes.outcome) == ["fault", "ok"]
        assert (judged.versions_read, list(judged.reads.hit)[-1]) == ([1, 1, 2, 2], True)
        assert judged.summary.faults[0].hit == {"writes": 1}
        assert judged.summary.promises[0].status == "held"


class TestCacheFailures:
    @staticmethod
    async def lose_a_delete(play):
        await play.read()
        with play.failing_calls():
            await play.write()

    @pytest.mark.parametrize(("strategy", "stale"), [("delete_after", 2), ("delete_retry", 1)])
    def test_a_failed_delete_stays_unless_it_is_retried(self, force, strategy, stale):
        async def script(play):
            await self.lose_a_delete(play)
            await play.read()
            await play.run_delayed_work()
            await play.read()

        judged = force(strategy, script, CACHE_OUTAGE)
        (firing,) = judged.summary.faults[0].firings
        assert judged.causes == {"invalidation_lost": stale}
        assert firing.stale_reads == stale
        last_stale_read, outage_end = judged.reads.start_ns.iloc[stale], firing.end_s * 1000
        assert firing.stale_after_ms == pytest.approx(last_stale_read / 1e6 - outage_end, abs=0.6)  # both are rounded

    @pytest.mark.parametrize(("chance", "where", "stale"), [(0.1, "before", 1), (0.2, "after", 0)])
    def test_a_write_that_committed_and_raised_is_truth(self, force, chance, where, stale):
        async def script(play):
            await play.read()
            with play.failing_calls(chance):
                await play.write()
            await play.read()

        judged = force("delete_after", script, CACHE_ERRORS)
        assert (list(judged.writes.ok), list(judged.writes.version)) == ([False], [2])
        assert judged.summary.faults[0].hit == {f"commands {where} Redis": 1}
        assert judged.figures.stale.reads == stale

    def test_write_lease_fails_rather_than_go_stale(self, force):
        async def script(play):
            await self.lose_a_delete(play)  # before the commit, which then does not happen
            await play.read()
            writer = await play.hold(writing(), after=UPDATE_AND_COMMIT)
            with play.failing_calls():
                await writer.finish()
            await play.read()

        judged = force("write_lease", script, CACHE_OUTAGE)
        assert (judged.figures.ops.errors, judged.versions_read, judged.causes) == (2, [1, 1, 2], {})

    def test_without_a_cache_it_is_not_applicable(self, force):
        for fault in (CACHE_OUTAGE, CACHE_ERRORS):
            assert force("no_cache", self.lose_a_delete, fault).summary.faults[0].status == "not applicable"

    @pytest.mark.parametrize(("strategy", "last_version"), [("delete_after", 2), (planted("sliding_ttl"), 1)])
    def test_a_sliding_ttl_keeps_a_lost_delete_alive(self, force, strategy, last_version):
        async def script(play):
            await self.lose_a_delete(play)
            for _ in range(2):
                await play.age_entries(TTL * 0.6)
                await play.read()

        assert force(strategy, script, CACHE_OUTAGE).versions_read == [1, 1, last_version]


class TestSettings:
    @pytest.mark.parametrize(
        ("strategy", "expected"), [(planted("naive_counter"), {"guard_evicted": 1}), ("versioned_keys", {})]
    )
    def test_an_evicted_counter_brings_old_entries_back(self, force, strategy, expected):
        async def script(play):
            await play.read()
            await play.write()
            await play.evict(f"{play.layout.key(0)}:counter")
            await play.read()

        assert force(strategy, script, {"maxmemory": "1MB"}).causes == expected

    @pytest.mark.parametrize(
        ("strategy", "expected", "promise"),
        [("lease", {"lagging_replica": 2}, "not applicable"), ("version_guard", {}, "held")],
    )
    def test_a_lagging_replica_beats_leases_but_not_versions(self, force, strategy, expected, promise):
        async def script(play):
            await play.write()
            await play.read()
            await play.read()

        judged = force(strategy, script, {"replica.delay": "10m"})
        assert (judged.causes, judged.summary.promises[0].status) == (expected, promise)


class TestDeaths:
    @pytest.mark.parametrize(
        ("strategy", "events", "expected"),
        [
            ("cdc_notify", 1, {"invalidation_lost": 2}),
            ("cdc_wal", 2, {"invalidation_pending": 1}),
            ("outbox", 2, {"invalidation_pending": 1}),
        ],
    )
    def test_only_notify_loses_events_in_an_outage(self, force, strategy, events, expected):
        async def script(play):
            await play.read()
            async with play.feed_outage():
                await play.write()
                await play.read()
            await play.write(1)
            await play.deliver(events)
            await play.read()

        judged = force(strategy, script, FEED_OUTAGE)
        assert (judged.figures.feed.events, judged.figures.feed.lost) == (events, 2 - events)
        assert (judged.causes, judged.summary.faults[0].hit) == (expected, {"connections": 1})

    @pytest.mark.parametrize(
        ("strategy", "timers", "last_version"), [("double_delete", 1, 1), ("double_delete_queued", 0, 2)]
    )
    def test_a_queued_second_delete_survives_its_node_and_a_timer_does_not(self, force, strategy, timers, last_version):
        async def script(play):
            await play.fill_late()
            await play.crash_the_node()
            await play.run_delayed_work()
            await play.read()

        judged = force(strategy, script, CRASH)
        assert judged.summary.faults[0].hit.get("timers", 0) == timers
        assert judged.versions_read == [1, last_version]

    @pytest.mark.parametrize(("strategy", "last_version"), [("lease", 1), ("write_lease", 2)])
    def test_only_a_mark_covers_a_writer_that_dies_after_its_commit(self, force, strategy, last_version):
        async def script(play):
            await play.read()
            writer = await play.hold(writing(), after=UPDATE_AND_COMMIT)
            await play.crash_the_node()
            await writer.finish()
            await play.read()

        judged = force(strategy, script, CRASH)
        assert (list(judged.writes.outcome), judged.versions_read) == (["crashed"], [1, last_version])

    @pytest.mark.parametrize(("lands", "versions"), [(True, [2]), (False, [])])
    def test_a_commit_whose_answer_died_with_its_node_is_settled(self, force, lands, versions):
        async def script(play):
            products = f"{play.layout.name}.products"
            with closing(psycopg2.connect(play.addresses.postgres)) as other, other.cursor() as sql:
                sql.execute(f"SELECT FROM {products} FOR UPDATE")
                writer = play.users.start(writing())
                while not await play.database.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"):
                    await asyncio.sleep(0.002)
                if lands:
                    other.rollback()
                    # This blocks the event loop, so the node cannot hear the answer.
                    wait_until(lambda: sql.execute(f"SELECT FROM {products} WHERE version = 2") or sql.rowcount)
                play.users.crash(play.fleet.nodes[0])
                await writer
                await asyncio.gather(*play.users.settling)
            await play.read()

        judged = force("no_cache", script, {"nodes": 1})
        assert (list(judged.writes.outcome), list(judged.writes.version.dropna())) == (["crashed"], versions)
        assert judged.versions_read == [2 if lands else 1]
        assert judged.figures.stale.reads == judged.figures.violations.wrong_value == 0


class TestWholeRuns:
    """Each fault through the real command. What is asserted holds in any order of events."""

    def test_rollback(self, tmp_path):
        settings = {"faults": "[{kind: rollback, share: 100%, for: 400ms}]", "duration": "800ms"}
        result = bench(tmp_path, [planted("cache_in_transaction"), "write_lease"], settings)
        history, summary = result.history("cache_in_transaction"), result["write_lease"]
        committed, reads = history.query("op == 'write' and ok"), history.query("op == 'read' and version > 1")
        phantoms = reads[~reads.write_id.isin(committed.write_id)]
        assert result["cache_in_transaction"]["violations"]["wrong_value"] == len(phantoms) > 0
        assert result.code == 1
        assert summary["ops"]["errors"] > 0 == summary["stale"]["reads"]
        assert summary["faults"][0]["hit"]["writes"] == (result.history("write_lease").outcome == "fault").sum()
        assert summary["promises"][0]["status"] == "held"

    def test_cache_outage_and_cache_errors(self, tmp_path):
        faults = "[{kind: cache_outage, for: 300ms}, {kind: cache_errors, share: 100%, at: 400ms, for: 300ms}]"
        summary = bench(tmp_path, ["write_lease"], {"faults": faults, "duration": "1s"})["write_lease"]
        assert [fault["status"] for fault in summary["faults"]] == ["fired"] * 2
        assert summary["ops"]["errors"] > 0 == summary["stale"]["reads"]

    def test_feed_outage(self, tmp_path):
        settings = {"faults": "[{kind: feed_outage, at: 200ms, for: 400ms}]", "duration": "1s"}
        summary = bench(tmp_path, ["cdc_wal"], settings)["cdc_wal"]
        assert summary["feed"]["events"] == summary["ops"]["writes"] > 0
        assert summary["faults"][0]["hit"] == {"connections": 1}

    def test_node_crash(self, tmp_path):
        settings = HEAVY | {"faults": "[{kind: node_crash, at: 100ms, every: 300ms}]", "nodes": 1, "db_connections": 8}
        result = bench(tmp_path, ["double_delete_queued", "write_lease"], settings | {"duration": "1s"})
        summary = result["write_lease"]
        assert summary["faults"][0]["hit"]["nodes"] == 3
        assert summary["stale"]["reads"] == summary["violations"]["wrong_value"] == 0
        for _, versions in result.history("write_lease").query("op == 'write'").groupby("key").version:
            assert sorted(versions.dropna()) == list(range(2, versions.count() + 2))
        # Every job is due after the first node has died, so its successors must have gone on polling.
        assert len(result.calls("double_delete_queued").query("command == 'DEL' and actor == 'background'")) > 0

    def test_eviction(self, tmp_path):
        settings = {"maxmemory": "500KB", "eviction": "allkeys-random", "value_size": "16KB", "keys": 10}
        result = bench(tmp_path, ["versioned_keys"], settings)
        calls = result.calls("versioned_keys")
        assert result["versioned_keys"]["memory"]["evictions"] > 0 == result["versioned_keys"]["stale"]["reads"]
        assert set(calls.query("call == 'evict'").redis_key) & set(calls.query("call == 'cache'").redis_key)

    def test_replica(self, tmp_path):
        stale = bench(tmp_path, ["lease"], {"replica.delay": "10m", "duration": "500ms"})["lease"]["stale"]
        assert stale["causes"]["lagging_replica"] > 0

    def test_an_entry_that_outlives_its_ttl_breaks_the_promise(self, tmp_path):
        # Nothing deletes the one entry, and a pause in its reads as long as the TTL would make the run invalid.
        settings = {"mix": "{read: 9, external_write: 1}", "keys": 1, "ttl": "500ms"}
        result = bench(tmp_path, [planted("sliding_ttl")], settings)
        assert result["sliding_ttl"]["stale"]["age_ms"]["max"] > 1000
        assert "stale for longer than the TTL" in result.output
        assert result.code == 1

    def test_a_fault_that_never_fires_makes_the_run_invalid(self, tmp_path):
        result = bench(
            tmp_path, ["delete_after"], {"faults": "[{kind: node_crash, at: 1m}]", "duration": "300ms"}, valid=False
        )
        assert result.code == 3
        assert "node_crash never fired" in result.output
