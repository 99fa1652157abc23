"""The main job on real servers: the figures against outside truths, and against planted bugs."""

import math
import os

import pytest
from support import HEAVY, at, bench, planted, retake_if_stalled, stalebench

from harness.results.figures import FIGURES


class TestTwoWorkersUnderHeavyDelays:
    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, folder):
        settings = HEAVY | {"workers": 2, "delays.cache": "{share: 20%, max: 20ms}", "read_back": 0.3}
        misleading = os.environ | {"PGHOST": "/nowhere", "PGPORT": "1", "PGOPTIONS": "-c nonsense=1", "PGDATA": "/"}
        return bench(folder, ["no_cache", "versioned_keys", "delete_before"], settings, env=misleading)

    @pytest.mark.parametrize("strategy", ["no_cache", "versioned_keys"])
    def test_correct_strategies_are_never_accused(self, result, strategy):
        summary = result[strategy]
        assert summary["ops"]["reads"] > 500
        assert summary["stale"]["reads"] == summary["sampled"]["stuck"] == summary["ops"]["errors"] == 0
        assert summary["violations"]["wrong_value"] == summary["violations"]["read_your_writes"] == 0
        assert 0 < summary["stale"]["rate_ci"][1] < 0.1
        assert summary["promises"][0]["status"] == "held"

    def test_every_strategy_gets_the_same_operations(self, result):
        def writes(strategy):
            rows = result.history(strategy).query("op == 'write'")
            return sorted(zip(rows.due_ns, rows.user, rows.key, strict=True))

        assert writes("no_cache") == writes("delete_before")
        assert set(result.history("no_cache").node) == {0, 1, 2, 3}

    def test_the_summary_follows_from_the_public_columns(self, result):
        history, summary = result.history("delete_before"), result["delete_before"]
        reads = history.query("op == 'read' and ok and measured").reset_index()
        pairs = reads.merge(history.query("op == 'write'"), on="key", suffixes=("", "_w"))
        pairs = pairs[(pairs.version_w > pairs.version) & (pairs.end_ns_w < pairs.start_ns)]
        ages = (pairs.start_ns - pairs.end_ns_w).groupby(pairs["index"]).max()
        assert summary["stale"]["reads"] == len(ages) > 0
        assert summary["stale"]["rate"] == len(ages) / len(reads)
        assert summary["stale"]["episodes"] == len(pairs.groupby(["key", "version"]))
        assert summary["stale"]["age_ms"]["max"] == pytest.approx(ages.max() / 1e6, abs=1e-3)
        unqueued, from_due = reads.end_ns - reads.start_ns + reads.lag_ns, reads.end_ns - reads.due_ns
        assert unqueued.max() - 1000 <= summary["latency_ms"]["read"]["max"] * 1e6 <= from_due.max() + 1000
        assert summary["ops"]["queued"] == (history.query("measured").eval("start_ns - due_ns - lag_ns") > 0).mean()

    def test_memory_overhead_is_what_no_read_returns(self, result):
        assert result["no_cache"]["memory"]["cache_bytes"] == result["delete_before"]["memory"]["overhead_bytes"] == 0
        memory = result["versioned_keys"]["memory"]
        assert 0 < memory["cache_bytes"] - memory["overhead_bytes"] < 20 * 400 < memory["overhead_bytes"]

    def test_serial_costs_are_exact(self, result):
        costs = {step: tuple(result["versioned_keys"]["serial"][step].values()) for step in ("miss", "hit", "write")}
        assert costs == {"miss": (4, 1), "hit": (2, 0), "write": (1, 1)}

    def test_piped_output_is_plain_and_the_files_are_there(self, result):
        assert "\x1b" not in result.output
        assert "\r" not in result.output
        assert len((result.folder / "summary.csv").read_text().splitlines()) == 4
        assert (result.folder / "report.html").stat().st_size > 0

    def test_explain_draws_the_worst_episode(self, result):
        output = stalebench("explain", result.run_folder("delete_before")).stdout
        for words in ("DEL in Redis", "commits v", "from the primary", "SET v", "gets stale v"):
            assert words in output


def test_ttl_only_matches_the_closed_form(tmp_path):
    keys, reads, writes, ttl = 100, 8, 4, 0.4
    settings = {"keys": keys, "rate": keys * (reads + writes), "mix": f"{{read: {reads}, write: {writes}}}"}
    settings |= {"ttl": f"{ttl}s", "warmup": "1s", "duration": "6s"}
    summary = bench(tmp_path, ["ttl_only"], settings)["ttl_only"]
    stale = reads * (ttl - (1 - math.exp(-writes * ttl)) / writes) / (1 + reads * ttl)
    assert summary["stale"]["rate"] == pytest.approx(stale, rel=0.1)
    assert summary["hit_ratio"] == pytest.approx(reads * ttl / (1 + reads * ttl), rel=0.1)
    assert summary["sampled"]["behind"] / summary["sampled"]["samples"] == pytest.approx(stale, rel=0.2)
    assert summary["sampled"]["stuck"] == 0
    expected_queries = keys * (writes + reads / (1 + reads * ttl))
    assert summary["load"]["db_queries_per_second"] == pytest.approx(expected_queries, rel=0.1)


class TestPlantedBugs:
    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, folder):
        names = ["never_invalidates", "wrong_key", "damages", "raises", "other_names", "own_layout"]
        settings = {"timeout": "1s", "duration": "1s", "thresholds.stale.rate": "< 50%"}
        return bench(folder, [planted(name) for name in names], settings)

    def test_never_invalidating(self, result):
        summary = result["never_invalidates"]
        assert (
            summary["stale"]["causes"]["never_invalidated"] == summary["stale"]["reads"] > summary["ops"]["reads"] / 2
        )
        assert summary["sampled"]["stuck"] == summary["sampled"]["behind"] > 0
        assert summary["violations"]["read_your_writes"] > 0
        assert result.code == 1
        assert "never_invalidates broke its promise: never stale" in result.output
        assert "never_invalidates broke a threshold: stale.rate" in result.output

    def test_thresholds_can_name_every_figure(self, result):
        # Its entries are still stale when the run ends, so the age has a bound too.
        absent = {path for path in FIGURES if at(result["never_invalidates"], path) is None}
        assert absent == {path for path in FIGURES if path.startswith("feed.")} | {"memory.evictions"}

    def test_wrong_values(self, result):
        assert result["wrong_key"]["violations"]["wrong_value"] > result["wrong_key"]["ops"]["reads"] / 2
        assert result["damages"]["violations"]["wrong_value"] == (result.history("damages").op == "read").sum()

    def test_raising_and_hanging_cost_errors_and_prove_nothing(self, result):
        summary = result["raises"]
        assert summary["ops"]["errors"] > summary["ops"]["timeouts"] > 0
        assert summary["latency_ms"]["read"]["max"] > 1000
        assert summary["promises"][0]["status"] == "unproven"
        assert stalebench("check", result.run_folder("raises")).returncode == 1
        assert result.output.count("LookupError: no such shelf") == 1
        assert result.output.count("await asyncio.Event().wait()") == 1

    def test_keys_of_any_name_are_measured_and_removed(self, result):
        assert (
            result["other_names"]["memory"]["cache_bytes"]
            > 120_000
            > 10_000
            > result["own_layout"]["memory"]["cache_bytes"]
        )

    def test_a_run_shorter_than_the_ttl_proves_no_age_bound(self, result):
        assert result["own_layout"]["promises"][0]["why"] == "the run is too short for its TTL"

    def test_what_could_not_be_observed_is_null(self, result):
        summary = result["own_layout"]
        assert summary["sampled"]["behind"] is summary["memory"]["overhead_bytes"] is None
        assert summary["stale"]["reads"] > 0


class TestInvalidRuns:
    def test_a_broken_run_does_not_lose_the_rest(self, tmp_path):
        result = bench(
            tmp_path, [planted("blocks"), planted("forgets_commit"), "no_cache"], {"duration": "1s"}, valid=False
        )
        assert result.code == 3
        assert "event loop was blocked" in result["blocks"]["problems"][0]
        assert "no write succeeded" in result["forgets_commit"]["problems"]
        assert "write() returned without committing" in result.output
        assert result["no_cache"]["ops"]["reads"] > 0

    def test_too_few_users_for_the_injected_stalls(self, tmp_path):
        settings = HEAVY | {"users": 1, "duration": "1s", "timeout": "1s"}
        result = retake_if_stalled(
            lambda attempt: bench(tmp_path / str(attempt), ["delete_after"], settings, valid=False),
            lambda result: result.problems,
        )
        assert result.code == 3
        assert "raise users" in result.output

    def test_the_suite_reports_each_retry_and_retries_only_a_stall(self):
        problems = {1: ["the generator lagged by 80 ms"], 2: ["no write succeeded"]}
        with pytest.warns(UserWarning, match="RETRY: attempt 1 of 3 .* lagged by 80 ms") as reported:
            last_attempt = retake_if_stalled(lambda attempt: attempt, problems.get)
        assert (last_attempt, len(reported)) == (2, 1)

    def test_an_overloaded_generator(self, tmp_path):
        settings = {"rate": 1_000_000, "duration": "1s", "timeout": "1s"}
        result = bench(tmp_path, ["delete_after"], settings, valid=False)
        assert (result.code, result["delete_after"]["valid"]) == (3, False)
        assert "lower rate" in result.output
