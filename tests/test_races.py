"""The explorer finds known races by search, clears correct code, and counts as a person would."""

import doctest
import json
import re
import subprocess
import time
from math import comb

import pytest
from support import ROOT, STALEBENCH, planted, stalebench

from harness.catalog import specs
from harness.races import diagrams, lifetimes, picks
from harness.races.scenarios import SCENARIOS


@pytest.mark.parametrize("module", [picks, lifetimes], ids=lambda module: module.__name__)
def test_worked_examples(module):
    outcome = doctest.testmod(module, verbose=False)
    assert outcome.attempted > 0 == outcome.failed


def story(race):
    return [f"{step.actor}: {step.text}" for step in race.steps if step.target and step.actor != "later reader"]


@pytest.mark.parametrize(
    ("strategy", "schedules", "stuck"),
    [
        ("delete_after", comb(5, 2), 1),  # GET, SELECT, SET against UPDATE, DEL
        ("delete_before", comb(5, 2), 6),
        ("double_delete", comb(6, 3), 1),
        ("versioned_keys", comb(7, 2), 0),  # the reader also gets the counter, and starts it
    ],
)
def test_counts_on_a_cold_key_match_those_worked_out_by_hand(find, strategy, schedules, stuck):
    cold = find(strategy).cold
    assert (cold.schedules, cold.stuck) == (schedules, stuck)


def test_finds_the_classic_races(find):
    commit, load, fill = "writer: UPDATE, COMMIT", "reader: SELECT", "reader: SET key v1"
    assert story(find("delete_after").races[0]) == ["reader: GET key", load, commit, "writer: DEL key", fill]
    refill = story(find("delete_before").races[0])
    assert refill.index("writer: DEL key") < refill.index(fill) or refill.index(load) < refill.index(commit)
    assert story(find("update_on_write", "two_writers").races[0])[2:] == ["writer 2: SET key v3", "writer: SET key v2"]


def test_double_delete_needs_a_slow_fill_or_a_lost_timer(find):
    stuck, healing = find("double_delete").races
    assert (stuck.verdict, stuck.pause, healing.verdict, healing.pause) == ("stuck", 0.5, "stale for a while", 0)
    lost = ("stuck", "the writer's timer dies with its node", 0)
    assert lost in [(race.verdict, race.fault, race.pause) for race in find("double_delete", "node_crash").races]
    assert all("timer" not in race.fault for race in find("double_delete_queued", "node_crash").races)


@pytest.mark.parametrize(
    ("strategy", "right", "wrong", "scenario"),
    [
        ("versioned_keys", 'key = f"{query.key}:v{int(counter)}"', "key = query.key", "read_write"),
        (
            "versioned_keys",
            "if counter is None or int(counter) < SMALLEST:",
            "if not (counter := counter or b'0'):",
            "eviction",
        ),
        ("lease", "~= ARGV[1] then", "== 'never' then", "read_write"),
        ("version_guard", "if tonumber(ARGV[1]) < tonumber", "if tonumber(ARGV[1]) + 1 < tonumber", "read_write"),
        ("write_lease", "'+inf') > 0", "'+inf') > 1", "node_crash"),
    ],
)
def test_clears_correct_code_and_catches_a_one_line_bug(find, tmp_path, strategy, right, wrong, scenario):
    assert find(strategy).verdict == find(strategy, scenario).verdict == "safe"
    source = specs.find(strategy).read_text()
    assert right in source
    (tmp_path / "bug.py").write_text(source.replace(right, wrong))
    finding = find(tmp_path / "bug.py", scenario)
    assert finding.verdict == "stuck"
    assert "never stale" in finding.broken[0]


@pytest.mark.parametrize(
    ("strategy", "scenario"),
    [
        ("update_on_write", "read_two_writers"),
        ("double_delete", "node_crash"),
        ("double_delete_queued", "read_write"),
        ("lease", "cache_failure"),
        ("version_guard", "eviction"),
        ("cdc_wal", "read_own_write"),
        ("outbox", "two_writers"),
    ],
)
def test_pruning_changes_no_count(find, strategy, scenario):
    pruned, full = find(strategy, scenario), find(strategy, scenario, prune=False)
    assert pruned.tally.violations > 0
    assert not pruned.limits
    assert diagrams.as_json(pruned) == diagrams.as_json(full)


@pytest.mark.parametrize("scenario", ["read_write", "two_writers"])
def test_a_strategy_that_waits_for_a_lock_is_shown_safe(find, scenario):
    finding = find(planted("waits_for_lock"), scenario)
    assert (finding.verdict, finding.limits) == ("safe", [])
    assert finding.cold.schedules > 2  # more than one after the other, so someone has had to wait


def test_the_lock_of_a_dead_writer_is_outwaited(find):
    finding = find(planted("waits_for_lock"), "node_crash")
    assert (finding.verdict, finding.limits) == ("safe", [])  # the entry that it failed to delete lapses first


def test_a_lock_that_is_never_freed_is_not_called_safe(find, edit):
    finding = find(edit(planted("waits_for_lock"), (", px=3_600_000", "")), "node_crash")
    assert finding.verdict == "not exhausted"
    assert any("never" in limit for limit in finding.limits)


@pytest.mark.parametrize(
    ("strategy", "why"),
    [(ROOT / "examples/cashews_delete_after.py", "cannot see"), (planted("forgets_commit"), "without committing")],
)
def test_what_it_cannot_judge_is_not_exhausted(find, strategy, why):
    finding = find(strategy)
    assert finding.verdict == "not exhausted"
    assert why in finding.limits[0]


def test_keys_of_any_name_are_evicted(find):
    assert find(planted("other_names"), "eviction").verdict == "stuck"


def test_a_shared_load_shows_where_readers_share_a_node(find):
    assert find(planted("shared_load")).verdict == "safe"
    assert find(planted("shared_load"), "shared_node").verdict == "stale for a while"


def test_a_row_lock_holds_the_other_writer(find):
    finding = find(planted("delete_in_transaction"), "two_writers")
    assert (finding.verdict, finding.cold.schedules) == ("safe", 2 * 3)  # who locks first, and when the other begins


@pytest.mark.parametrize(
    ("strategy", "scenario", "mark"),
    [
        ("never_invalidates", "read_own_write", "STALE"),
        ("sliding_ttl", "external_write", "STALE"),
        ("damages", "two_writers", "WRONG"),
        ("wrong_key", "two_products", "WRONG"),
        ("cache_in_transaction", "node_crash", "WRONG"),
    ],
)
def test_every_kind_of_failure_has_its_diagram(find, strategy, scenario, mark):
    finding = find(planted(strategy), scenario)
    assert finding.broken and finding.verdict != "safe"
    assert any(f": {mark}" in diagrams.for_terminal(finding, race) for race in finding.races)


class TestCommand:
    def test_no_shipped_strategy_breaks_its_promise(self, tmp_path):
        # The scenarios with three operations take most of the time; `make races` has them.
        names = [name for name, each in SCENARIOS.items() if len(each.roles) == 2]
        chosen = [word for name in names for word in ("--scenario", name)]
        done = stalebench("races", *chosen, "--json", tmp_path / "races.json")
        assert done.returncode == 0, done.stdout[-2000:]
        rows = [row for row in json.loads((tmp_path / "races.json").read_text()) if row["strategy"] != "cdc_debezium"]
        assert len(rows) == 9 * (len(specs.shipped()) - 1)
        assert all(row["exhausted"] and row["schedules"] >= row["violations"] for row in rows)

    def test_a_broken_promise_is_exit_1(self):
        done = stalebench("races", "-s", planted("never_invalidates"), "--scenario", "read_write")
        assert done.returncode == 1
        assert "returns v1: STALE" in done.stdout
        assert "breaks its promise: never stale" in done.stdout

    def test_a_failure_never_stands_beside_safe(self, tmp_path):
        names = ["never_invalidates", "damages", "wrong_key", "other_names"]
        chosen = [word for name in names for word in ("-s", planted(name))]
        chosen += [word for name in ("two_products", "eviction", "external_write") for word in ("--scenario", name)]
        done = stalebench("races", *chosen)
        verdicts = re.findall(r"^\[\d+/12] (\w+), (\w+): (.+)", done.stdout + done.stderr, re.MULTILINE)
        cells = {(strategy, scenario): cell for strategy, scenario, cell in verdicts}
        failures = re.findall(r"^FAILED: in (\w+), (\w+) breaks", done.stdout, re.MULTILINE)
        assert (done.returncode, len(cells)) == (1, 12)
        assert {strategy for _, strategy in failures} == set(names)
        assert cells["other_names", "two_products"].startswith("safe")
        for scenario, strategy in failures:
            assert cells[strategy, scenario].startswith(("stuck", "a while"))
            assert re.search(
                rf"^{strategy}, \w+: (stuck|stale for a while).*\n.*\n.* Redis ", done.stdout, re.MULTILINE
            )

    @pytest.mark.parametrize("for_ever", ["__import__('select').select([], [], [])", "while True: pass"])
    def test_a_strategy_that_blocks_ends_within_the_bound(self, edit, tmp_path, for_ever):
        blocking, began = edit("lease", ("await change.commit()", for_ever)), time.monotonic()
        done = stalebench("races", "-s", blocking, "--max-time", "2s", "--json", tmp_path / "races.json")
        assert time.monotonic() - began < 25  # with the start of the servers, on a busy machine
        rows = json.loads((tmp_path / "races.json").read_text())
        assert {row["verdict"] for row in rows if row["scenario"] != "external_write"} == {"not exhausted"}
        assert len(rows) == len(SCENARIOS)
        assert "--max-time ran out" in done.stdout
        assert done.returncode == 3  # its promise has not been checked

    def test_verdicts_are_printed_as_they_come(self, edit, tmp_path):
        """The second strategy is held until the first one's verdict has been read."""
        gate = tmp_path / "gate"
        held = f"while not __import__('os').path.exists({str(gate)!r}): __import__('select').select([], [], [], 0.01)"
        waiting = edit("lease", ("await change.commit()", f"{held}\n        await change.commit()"))
        arguments = ["races", "-s", "delete_after", "-s", waiting, "--scenario", "read_write"]
        with subprocess.Popen([STALEBENCH, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as command:
            first = next(line for line in command.stdout if line.startswith(b"[1/2] "))
            gate.touch()
            rest = command.stdout.read().decode()
        # Cold, 1 of 10 orders. Warm, the GET comes before the UPDATE, before the DEL, or after it.
        assert first.decode().strip() == "[1/2] delete_after, read_write: stuck 1/13"
        assert f"[2/2] {waiting.stem}, read_write: safe" in rest

    @pytest.mark.parametrize("bound", ["0s", "soon"])
    def test_a_bad_bound_is_refused(self, bound):
        done = stalebench("races", "--max-time", bound)
        assert done.returncode == 2
        assert "--max-time" in done.stderr

    def test_a_strategy_that_raises_does_not_pass(self):
        assert stalebench("races", "-s", planted("forgets_commit"), "--scenario", "read_write").returncode == 3

    def test_the_docs_diagrams_are_the_commands(self, find):
        finding = find("double_delete")
        assert diagrams.for_terminal(finding, finding.races[0]) in (ROOT / "docs/races.md").read_text()
        finding = find("delete_after")
        assert diagrams.as_mermaid(finding, finding.races[0]).split("\n", 4)[4] in (ROOT / "README.md").read_text()
