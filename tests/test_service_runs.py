"""`stalebench run` on real services."""

import os
import signal

import psutil
import pytest
from services import SHOP, caching, service
from support import HEAVY, bench, stalebench, start_long_run, wait_until

FEW_NODES = {"nodes": 2, "rate": 400}
PROMISE = {"promises": ["never_stale"]}


def causes(summary):
    return {cause: count for cause, count in summary["stale"]["causes"].items() if count}


class TestUnderStalls:
    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, folder):
        shops = [caching(folder, how) for how in ("ttl_only", "delete_in_transaction")]
        shops += [caching(folder, how, **PROMISE) for how in ("lease", "delete_after")]
        return bench(
            folder,
            [*shops, "delete_after"],
            HEAVY | FEW_NODES | {"duration": "2500ms", "rate": 800, "users": 1500, "keys": 40},
        )

    def test_a_correct_service_is_never_stale(self, result):
        summary = result["lease_shop"]
        assert summary["stale"]["reads"] == summary["violations"]["wrong_value"] == 0
        assert summary["promises"][0]["status"] == "held"

    def test_a_broken_promise_fails_the_command(self, result):
        assert (result["delete_after_shop"]["promises"][0]["status"], result.code) == ("broken", 1)

    @pytest.mark.parametrize(
        ("name", "cause"),
        [
            ("ttl_only", "never_invalidated"),
            ("delete_after", "late_fill"),
            ("delete_in_transaction", "refilled_before_commit"),
        ],
    )
    def test_causes(self, result, name, cause):
        summary = result[f"{name}_shop"]
        assert causes(summary)[cause] > summary["stale"]["reads"] / 2 > 2
        assert summary["stale"]["causes"]["unknown"] <= summary["stale"]["reads"] / 20

    def test_the_proxies_do_not_change_the_result(self, result):
        shop, strategy = result["delete_after_shop"], result["delete_after"]
        (low, high), (other_low, other_high) = shop["stale"]["rate_ci"], strategy["stale"]["rate_ci"]
        assert low > 0 and low <= other_high and other_low <= high
        assert shop["hit_ratio"] == pytest.approx(strategy["hit_ratio"], abs=0.06)
        for figure, value in strategy["load"].items():
            assert shop["load"][figure] == pytest.approx(value, rel=0.1)
        for figure in ("miss", "hit", "write", "late_fill_sticks", "early_refill_sticks"):
            assert shop["serial"][figure] == strategy["serial"][figure]

    def test_forced_races(self, result):
        serial = [
            result[f"{name}_shop"]["serial"] for name in ("lease", "delete_after", "delete_in_transaction", "ttl_only")
        ]
        assert [(each["late_fill_sticks"], each["early_refill_sticks"]) for each in serial] == [
            (0, 0),
            (1, 0),
            (1, 1),
            (1, 1),
        ]

    def test_each_miss_has_its_load(self, result):
        history, calls = result.history("ttl_only_shop"), result.calls("ttl_only_shop")
        misses = history.query("op == 'read' and hit == False")
        assert len(misses) == len(calls.query("call == 'load' and user >= 0")) >= 39  # one key was read at the start

    def test_what_cannot_be_seen_is_null(self, result):
        summary = result["lease_shop"]
        assert summary["memory"]["cache_bytes"] > 0
        assert {summary["memory"][name] for name in ("overhead_bytes", "table_rows", "pending_timers")} == {None}
        assert summary["sampled"]["behind"] is None

    def test_the_output_is_kept_without_the_password(self, result):
        assert (
            "serving on postgresql://stalebench:***@"
            in (result.run_folder("lease_shop") / "output/node-1.log").read_text()
        )

    def test_explain_shows_the_late_fill(self, result):
        (episode, *_) = (each for each in result["delete_after_shop"]["worst"] if each["cause"] == "late_fill")
        told, old = [event["what"] for event in episode["events"]], episode["version"]
        order = [f"loads v{old} from the primary", f"commits v{old + 1}", "DEL in Redis", f"SET v{old} in Redis"]
        assert sorted(order, key=told.index) == order
        assert f"{episode['key']}, v{old}" in stalebench("explain", result.folder, "--episodes", 8).stdout

    def test_it_verifies_the_same_from_disk(self, result, folder):
        stalebench("report", result.folder, "--out", folder / "again")
        assert (folder / "again/summary.csv").read_text() == (result.folder / "summary.csv").read_text()


def faults(*each):
    return FEW_NODES | {"faults": f"[{', '.join(each)}]"}


def test_a_crash_kills_the_process_with_its_timers(tmp_path):
    settings = faults("{kind: node_crash, at: 500ms}") | {"keys": 100, "rate": 800}
    summary = bench(tmp_path, [caching(tmp_path, "delete_later")], settings)["delete_later_shop"]
    assert causes(summary).keys() - {"late_fill"} == {"invalidation_pending", "invalidation_lost"}
    assert summary["faults"][0]["firings"][0]["stale_reads"] > 0


def test_failed_commands_lose_invalidations_and_the_ledger_settles_those_writes(tmp_path):
    result = bench(tmp_path, [caching(tmp_path, "lease")], faults("{kind: cache_errors, share: 20%}"))
    summary, failed = result["lease_shop"], result.history("lease_shop").query("op == 'write' and not ok")
    assert len(failed) > 5 and failed.version.notna().all() and set(failed.outcome) == {"fault"}
    assert summary["stale"]["causes"]["invalidation_lost"] >= 0.9 * summary["stale"]["reads"] > 0
    assert all(error["injected"] for error in summary["errors"])


def test_rollbacks_and_scripts(tmp_path):
    settings = faults("{kind: rollback, share: 30%}") | {
        "mix": "{read: 80, write: 15, external_write: 5}",
        "workers": 2,
    }
    result = bench(tmp_path, [caching(tmp_path, "lease")], settings)
    summary, history = result["lease_shop"], result.history("lease_shop")
    assert (history.outcome == "fault").sum() == summary["faults"][0]["hit"]["writes"] > 5
    assert history.query("outcome == 'fault'").version.isna().all()
    assert causes(summary).keys() == {"never_invalidated"} and not summary["violations"]["wrong_value"]


def test_loads_from_a_replica(tmp_path):
    summary = bench(tmp_path, [caching(tmp_path, "lease")], FEW_NODES | {"replica.delay": "100ms"})["lease_shop"]
    assert causes(summary)["lagging_replica"] >= 0.9 * summary["stale"]["reads"]


def test_a_service_without_a_cache_proves_no_promise(tmp_path):
    summary = bench(tmp_path, [caching(tmp_path, "none", **PROMISE)], {"nodes": 1, "duration": "500ms"})["none_shop"]
    assert (summary["stale"]["reads"], summary["hit_ratio"], summary["promises"][0]["status"]) == (0, 0, "unproven")


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_even_a_daemon_is_gone_however_the_command_ends(tmp_path, ending):
    daemon = "(setsid sh -c 'echo $$ >> pids; exec sleep 600' &)"
    file = service(tmp_path, setup=f"{daemon}; {SHOP} setup", start=f"{daemon}; echo $$ >> pids; exec {SHOP}")
    command = start_long_run(tmp_path / "out", [str(file)], {"nodes": 1})
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    assert (len(pids), sum(map(is_alive, pids))) == (7, 2)  # of setup, of the trial, and of the node
    os.kill(command.pid, ending)
    command.communicate()
    if ending == signal.SIGKILL:
        wait_until(lambda: not any(map(is_alive, pids)))
    assert not any(map(is_alive, pids))
