"""`races` on real services: it counts as a person would, and tells each correct shop from its faulty twin."""

import json
import os
import secrets
import subprocess
import sys
import time
from dataclasses import replace
from datetime import timedelta
from math import comb

import psutil
import pytest
import uvloop
from services import SHOP as SHOP_COMMAND
from services import service as service_file
from support import HEAVY, ROOT, STALEBENCH, bench, stalebench, wait_until

from harness.catalog import plan, services
from harness.catalog.service_file import Declared
from harness.races import diagrams
from harness.races.scenarios import SCENARIOS
from harness.races.services import clocks, hosting
from harness.races.services.exploration import Exploration
from harness.races.services.site import Site
from harness.service.deployment import Deployment
from harness.workload.schema import Workload

SHOP = ROOT / "tests/shops/shop.yaml"
ENVIRONMENT = os.environ | {"PYTHON": sys.executable}
WORKLOAD = Workload(keys=2000, ttl=timedelta(hours=1), timeout=timedelta(milliseconds=400))
at_length = pytest.mark.skipif(not os.environ.get("STALEBENCH_COMPARE_ALL"), reason="set STALEBENCH_COMPARE_ALL")


@pytest.fixture(scope="module")
def explore(servers, supervisor):
    """All ways share one database and skip the trial, so the search has to notice every timer by itself."""
    shop, name = services.load(SHOP), f"stalebench_{secrets.token_hex(4)}"

    def service(**env):
        start = "$PYTHON racy.py" if "WAY" in env else shop.file.start
        changes = {"start": start, "env": {"PYTHON": sys.executable} | env}
        return replace(
            shop, file=shop.file.model_copy(update=changes | {"promises": [Declared(guarantee="never_stale")]})
        )

    async def run(subject, scenarios, prune, rows):
        known = replace(prepared, rows=replace(prepared.rows, keys=prepared.rows.keys[:rows]))
        site = Site(subject, WORKLOAD, deployment.database, known)
        try:
            return await Exploration(site, 0, lambda _: None, prune).run([SCENARIOS[each] for each in scenarios], 100)
        finally:
            await site.close()

    def explore(way, *scenarios, prune=True, rows=1000, **env):
        subject = service(**{"WAY" if way[0].isupper() else "CACHING": way}, **env)
        findings = loop.run_until_complete(run(subject, scenarios or ["read_write"], prune, rows))
        return findings if len(findings) > 1 else findings[0]

    loop = uvloop.new_event_loop()
    deployment = Deployment(service(), WORKLOAD, servers.addresses, name, supervisor.private / name)
    prepared = loop.run_until_complete(deployment.prepare(10_000))
    yield explore
    loop.run_until_complete(deployment.remove())
    loop.close()


def story(race):
    return [f"{step.actor}: {step.text}" for step in race.steps if step.target and step.actor != "later reader"]


def test_the_command_shows_the_late_fill_beside_strategies(tmp_path):
    service_file(tmp_path, promises=["never_stale"])
    subjects = ["shop.yaml", "delete_after", ROOT / "examples/dogpile_delete_after.py"]
    arguments = [word for each in subjects for word in ("-s", each)]
    arguments += ["--scenario", "read_write", "--scenario", "one_node", "--set", "timeout=100ms"]
    done = stalebench("races", *arguments, "--json", "j", "--mermaid", "m", cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "FAILED: in read_write, shop breaks its promise: never stale" in done.stdout
    assert "NOT CHECKED: in one_node, shop" in done.stdout
    assert "SET item:{key} v1 = OK" in done.stdout and "UPDATE items, COMMIT" in (tmp_path / "m").read_text()
    found = {(each["strategy"], each["scenario"]): each for each in json.loads((tmp_path / "j").read_text())}
    service, strategy = found["shop", "read_write"], found["delete_after", "read_write"]
    assert service["cold"] == strategy["cold"] == {"schedules": comb(5, 2), "violations": 1, "stuck": 1}
    assert service["warm"] == strategy["warm"]
    library = found["dogpile_delete_after", "read_write"]
    assert (library["verdict"], library["exhausted"], library["cold"]["stuck"]) == ("stuck", True, 1)
    assert not found["shop", "one_node"]["exhausted"]


def test_both_explorers_count_alike(find, servers, supervisor):
    (run,) = plan.make(["version_guard"], ["quiet"], ["timeout=100ms"]).runs
    scenarios = [SCENARIOS[name] for name in ("read_write", "node_crash", "cache_failure", "eviction")]
    for finding in hosting.explore(run.spec, run.workload, scenarios, servers, supervisor.private, 100, lambda _: None):
        assert diagrams.as_json(finding) == diagrams.as_json(find("version_guard", finding.scenario))


def test_what_is_safe_here_has_no_stale_read_under_load(tmp_path):
    start = SHOP_COMMAND.replace("shop.py", "racy.py")
    files = [service_file(tmp_path, way, {"WAY": way}, start=start) for way in ("Versioned", "DeleteBefore")]
    result = bench(tmp_path, files, HEAVY | {"rate": 300, "keys": 10, "nodes": 2})
    assert result["Versioned"]["stale"]["reads"] == 0 < result["DeleteBefore"]["stale"]["reads"]


def test_a_service_that_is_already_running_is_refused(tmp_path):
    live = service_file(tmp_path, urls=["http://127.0.0.1:1"], keys=[1], setup=None, start=None, truth=None)
    done = stalebench("races", "-s", live)
    assert done.returncode == 2 and "already running" in done.stderr


def test_no_process_outlives_an_interrupted_search():
    command = subprocess.Popen([STALEBENCH, "races", "-s", SHOP], env=ENVIRONMENT, stderr=subprocess.PIPE)

    def with_three_nodes():
        found = psutil.Process(command.pid).children(recursive=True)
        try:
            return sum(each.cmdline()[1:] == ["shop.py"] for each in found) >= 3 and found
        except psutil.Error:
            return False

    processes = wait_until(with_three_nodes)
    command.terminate()
    command.communicate(timeout=30)
    assert command.returncode == 130
    assert not psutil.wait_procs(processes, timeout=10)[1]


def test_delete_before_has_the_count_worked_out_by_hand_even_on_three_rows(explore):
    cold = explore("DeleteBefore", rows=3).cold
    assert (cold.schedules, cold.stuck) == (comb(5, 2), 6)


def test_versioned_keys_are_safe_until_something_fails(explore):
    plain, crash, failure = explore("Versioned", "read_write", "node_crash", "cache_failure")
    assert (plain.verdict, plain.cold.schedules) == ("safe", comb(6, 2))
    assert (crash.verdict, crash.races[0].fault) == ("stuck", "the writer dies")
    assert (failure.verdict, failure.races[0].fault) == ("stuck", "a cache command fails")
    assert not any(each.broken or each.limits for each in (plain, crash, failure))


def test_a_retry_on_a_timer_mends_the_failed_command(explore):
    finding = explore("Retries", "cache_failure", DELAY="0.02")
    assert (finding.verdict, finding.limits) == ("stale for a while", [])


def test_a_lease_is_safe_and_the_counts_are_those_of_the_full_search(explore):
    pruned, full = explore("lease"), explore("lease", prune=False)
    assert pruned.verdict == "safe"
    assert diagrams.as_json(pruned) == diagrams.as_json(full)


def test_double_delete_needs_a_slow_fill_or_a_lost_timer(explore):
    plain, crash = explore("DoubleDelete", "read_write", "node_crash", DELAY="0.02")
    assert (plain.cold.schedules, plain.cold.stuck, plain.limits) == (comb(6, 3), 1, [])
    stuck, healing = plain.races
    assert (stuck.verdict, healing.verdict, healing.pause) == ("stuck", "stale for a while", 0)
    assert stuck.pause and story(stuck)[-2:] == ["writer's timer: DEL item:{key}", "reader: SET item:{key} v1"]
    assert ("stuck", "the writer's timer dies with its node", 0) in [(r.verdict, r.fault, r.pause) for r in crash.races]


@at_length
def test_a_timer_of_a_read_is_noticed_too(explore):
    assert explore("FillsLate", DELAY="0.02").verdict == "stuck"


def test_a_delete_in_the_transaction_lets_the_old_row_back_in(explore):
    plain, writers = explore("delete_in_transaction", "read_write", "two_writers")
    steps = story(plain.races[0])
    assert plain.verdict == "stuck"
    assert steps.index("reader: SELECT FROM items") < steps.index("writer: COMMIT")
    assert (writers.verdict, writers.cold.schedules) == ("safe", 2)  # the row's lock leaves only one after the other


@at_length
def test_a_node_may_die_inside_its_transaction(explore):
    finding = explore("delete_in_transaction", "node_crash")
    assert (finding.verdict, finding.limits) == ("stuck", [])


def test_a_node_that_computes_after_its_answer_is_not_at_rest(explore):
    finding = explore("Thinks")
    assert (finding.cold.schedules, finding.cold.stuck, finding.limits) == (comb(5, 2), 1, [])
    assert [(race.verdict, race.pause) for race in finding.races] == [("stuck", 0), ("stale for a while", 0)]


def test_polling_for_a_lock_is_safe_unless_it_gives_up(explore):
    assert explore("Locks").verdict == "safe"
    finding = explore("GivesUp")
    assert finding.verdict == "stuck" and finding.races[0].pause


def test_a_near_tier_is_read_on_every_node(explore):
    assert explore("NearChecked").verdict == "safe"
    assert explore("Near").verdict == "stuck"


def test_a_message_may_overtake_a_load(explore):
    assert explore("PublishesCarelessly").verdict == "stuck"


@at_length
def test_a_message_that_drops_the_load_too_heals_every_schedule(explore):
    assert explore("Publishes").verdict == "stale for a while"


def test_others_may_move_between_an_answer_and_a_clock_reading(explore):
    race = explore("StampsLate").races[0]
    assert race.verdict == "stuck" and any("arrives" in step.text for step in race.steps)


def test_another_rows_value_breaks_the_rule(explore):
    assert "committed value" in explore("MixesUp").broken[-1]


def test_chance_is_never_called_safe(explore):
    finding = explore("Skips")
    assert finding.verdict != "safe" and "does not replay" in finding.limits[0]


@at_length
def test_background_calls_that_keep_to_their_own_keys_pass(explore):
    assert explore("Beats").verdict == "safe"


def test_background_calls_to_the_database_are_never_called_safe(explore):
    finding = explore("Polls")
    assert finding.verdict == "not exhausted" and "no request" in finding.limits[0]


@pytest.mark.parametrize("way", ["RefreshesAhead", "Revalidates"])
def test_an_old_entry_is_tried_where_reads_treat_it_in_another_way(explore, way):
    finding = explore(way, DELAY="60")
    assert (finding.verdict, finding.cold.stuck) == ("stuck", 0) and finding.races[0].age > 60


def test_an_age_in_an_unknown_format_shows_in_real_time(explore):
    assert explore("Revalidates", DELAY="0.15", HEX="1").verdict != "safe"


@at_length
def test_what_a_background_loop_may_heal_is_not_called_stuck(explore):
    finding = explore("PollsToDelete")
    assert finding.verdict in ("stale for a while", "not exhausted") and finding.limits


def test_any_select_may_take_the_snapshot(explore):
    assert explore("TakesASnapshot").verdict == "stuck"


@pytest.mark.parametrize(("isolation", "verdict"), [("read_committed", "safe"), ("repeatable_read", "not exhausted")])
def test_a_snapshot_may_be_older_than_the_lock_that_it_waited_for(explore, isolation, verdict):
    finding = explore("LocksInPostgres", ISOLATION=isolation)
    assert finding.verdict == verdict and all("snapshot" in limit for limit in finding.limits)


def test_a_node_that_ends_when_it_is_cut_off_is_started_again(explore):
    assert explore("LocksInPostgres", "node_crash", ISOLATION="read_committed", DIES="1").verdict == "safe"


def test_a_write_that_stops_waiting_for_redis_is_never_called_safe(explore):
    finding = explore("Impatient")
    assert finding.verdict != "safe" and finding.limits


@pytest.mark.parametrize("layout", ['"%Y-%m-%dT%H:%M:%S.123Z"', "%d %b %Y %H:%M:%S GMT", "{%s123}"])
def test_a_time_in_an_entry_is_moved_back(layout):
    now = time.time()
    before, after = (time.strftime(layout, time.localtime(now - age)).encode() for age in (0, 90))
    assert clocks.earlier(before, 90) == after
