"""No replication slot stays on a user's PostgreSQL, and none holds more WAL than its backlog."""

import contextlib
import json
import signal

import psutil
import pytest
from postgres_host import Host
from support import bench, stalebench, start_long_run, wait_until

from strategies.feeds import debezium

DEBEZIUM = pytest.param(
    "cdc_debezium", marks=pytest.mark.skipif(bool(debezium.missing()), reason="needs the debezium extra and Java")
)
SLOTS = "SELECT slot_name FROM pg_replication_slots"
OWN_FEED = """
import asyncio
from harness import Feed
from strategies.cdc_wal import CdcWal

class Idle(Feed):
    async def install(self, connection):
        await connection.execute("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", self.source.schema)

    async def stream(self, emit, connected):
        connected()
        await asyncio.Event().wait()

class Mine(CdcWal):
    def feed(self):
        return Idle(self.options.lag)
"""


@pytest.fixture(scope="module")
def host(supervisor):
    return Host(supervisor)


def kill_with_all_that_it_started(command):
    """As when a container is killed: no process is left to clean up. The supervisor only removes its folder."""
    children = psutil.Process(command.pid).children(recursive=True)
    (supervisor,) = [child for child in children if "supervisor.py" in " ".join(child.cmdline())]
    for process in [command, *(child for child in children if child != supervisor)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    command.communicate()


def assert_only_clean_is_left_to_do(host):
    host.await_no_guest()
    assert host.sql(SLOTS) == []
    assert stalebench("clean", env=host.env).returncode == 0
    host.assert_untouched()


@pytest.mark.parametrize("strategy", ["cdc_wal", DEBEZIUM])
def test_a_slot_follows_other_tables_commits_and_goes_when_the_run_is_killed(host, tmp_path, strategy):
    env = host.env | {"STALEBENCH_POSTGRES": host.url_with("sslmode=require&channel_binding=require")}
    with host.changed("ALTER ROLE guest SET idle_session_timeout = '300ms'", "ALTER ROLE guest RESET ALL"):
        command = start_long_run(tmp_path, [strategy], {"mix": "{read: 1}", "rate": 50}, env=env)
    try:
        host.sql("UPDATE products SET theirs = theirs")
        ((lsn, oldest),) = host.sql("SELECT pg_current_wal_lsn(), pg_current_xact_id()::xid")
        wait_until(lambda: host.sql(f"{SLOTS} WHERE confirmed_flush_lsn >= '{lsn}'"), 30)
        holds_back_vacuum = f"SELECT 1 FROM pg_stat_activity WHERE age(backend_xmin) >= age('{oldest}'::xid)"
        wait_until(lambda: not host.sql(holds_back_vacuum), 10)
    finally:
        kill_with_all_that_it_started(command)
    assert_only_clean_is_left_to_do(host)


def test_three_quick_interrupts_leave_no_slot_of_a_users_own_feed(host, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_FEED)
    command = start_long_run(tmp_path / "out", [tmp_path / "mine.py"], env=host.env)
    assert host.sql(SLOTS)
    # Three kinds, sent while it is stopped, so that none is merged with another and all come before any clean-up.
    for number in (signal.SIGSTOP, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCONT):
        command.send_signal(number)
    command.communicate()
    assert command.returncode == 130
    assert_only_clean_is_left_to_do(host)


def test_a_restart_makes_the_run_invalid_and_leaves_nothing(host, tmp_path):
    command = start_long_run(tmp_path, ["guarded_cdc"], {"sample_rate": 0}, env=host.env)
    children = psutil.Process(command.pid).children(recursive=True)
    (worker,) = [child for child in children if "harness.load.worker" in child.cmdline()]
    with host.down():
        wait_until(lambda: not worker.is_running(), 20)  # the run has begun to clean up
    output, _ = command.communicate(timeout=30)
    assert command.returncode == 3, output
    (summary,) = [json.loads(path.read_text()) for path in tmp_path.glob("*/summary.json")]
    assert not summary["valid"]
    assert "PostgreSQL" in summary["problems"][0]
    assert "broken" not in output
    host.assert_untouched()


def test_retained_wal_is_steady_over_repeats_and_grows_with_a_backlog(tmp_path):
    settings = {"warmup": "500ms", "duration": "2s"}
    healthy = bench(tmp_path / "healthy", ["cdc_wal"], settings, "--repeat", 2).summaries
    lagging = bench(tmp_path / "lagging", ["cdc_wal"], settings | {"strategies.cdc_wal.lag": "1500ms"})["cdc_wal"]
    low, high = sorted(summary["memory"]["retained_wal_bytes"] for summary in healthy)
    assert 0 < high < 1.6 * low
    assert lagging["memory"]["retained_wal_bytes"] > 2 * high
