"""The two instruments check each other: what `races` calls safe has no stale read in a harsh `run`.

Under faults only the shipped strategies are compared, unless STALEBENCH_COMPARE_ALL is set, which takes twice as long.
"""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from support import ROOT, bench, planted

from harness.catalog import specs
from harness.races.scenarios import SCENARIOS

EVERY = [*specs.shipped(), *map(str, sorted((ROOT / "tests/planted").glob("*.py")))]
UNDER_FAULTS = EVERY if os.environ.get("STALEBENCH_COMPARE_ALL") else list(specs.shipped())
HARSH = {
    "users": 900,
    "keys": 10,
    "warmup": "0s",
    "duration": "800ms",
    "timeout": "1s",
    "sample_rate": 0,
    "read_back": "50%",
}
HARSH |= {"delays.db": "{share: 50%, min: 5ms, max: 40ms}", "delays.cache": "{share: 30%, min: 1ms, max: 15ms}"}
# A crash does harm only between a commit and its delete, so make that long and give the dying node all the writers.
SLOW_DELETES = {"delays.cache": "{share: 100%, min: 10ms, max: 30ms}", "delays.db.share": "10%", "nodes": 1}
SLOW_DELETES |= {"keys": 30, "db_connections": 8, "duration": "1500ms"}
NO_FAULT = ("read_write", "two_writers", "two_products", "shared_node", "read_two_writers", "one_node")
WITH_MEMORY = [planted(name) for name in ("module_memory", "publishes", "tracks", "two_tiers")]


class Conditions(NamedTuple):
    settings: dict
    control: str  # has a race in this scenario, which the run must find
    cleared: set[str]  # at least these are safe, so that the comparison is never empty


def fault(entries):
    return {"faults": f"[{{{entries}}}]"}


CONDITIONS = {
    "read_write": Conditions({}, "delete_after", {"lease", "version_guard", "watches", "scans", "waits_for_lock"}),
    "node_crash": Conditions(
        fault("kind: node_crash, at: 150ms, every: 110ms") | SLOW_DELETES, "lease", {"write_lease"}
    ),
    "cache_failure": Conditions(fault("kind: cache_errors, share: 25%, at: 150ms"), "lease", {"write_lease"}),
    "eviction": Conditions(
        {"maxmemory": "500KB", "eviction": "allkeys-random", "value_size": "16KB"},
        planted("naive_counter"),
        {"lease", "versioned_keys"},
    ),
    "expiry": Conditions(
        {"ttl": "50ms", "strategies.lease.lease_ttl": "10ms", "strategies.version_guard.tombstone_ttl": "1ms"},
        "version_guard",
        {"lease", "versioned_keys"},
    ),
    "replica": Conditions({"replica.delay": "100ms"}, "lease", {"version_guard", "versioned_keys_db"}),
    "external_write": Conditions({"mix": "{read: 8, write: 1, external_write: 1}"}, "lease", {"versioned_keys_db"}),
}


def name_of(strategy):
    return Path(strategy).stem


@pytest.fixture(scope="module")
def is_safe(find):
    @cache
    def is_safe(strategy, scenario):
        finding = find(strategy, scenario, seconds=0.5)  # one race is enough, and most show at once
        return (find(strategy, scenario) if finding.limits and not finding.races else finding).verdict == "safe"

    return is_safe


def harsh_run(folder, control, strategies, settings):
    result = bench(folder, [control, *strategies], HARSH | settings)
    summaries = {each: result[name_of(each)] for each in (control, *strategies)}
    assert [each for each, summary in summaries.items() if summary["ops"]["reads"] < 20] == []
    return summaries


def went_wrong(summary):
    return summary["stale"]["reads"] + summary["violations"]["wrong_value"] > 0


def test_every_scenario_has_its_run():
    assert {*CONDITIONS, *NO_FAULT, "read_own_write"} == SCENARIOS.keys()


@pytest.mark.parametrize("scenario", CONDITIONS)
def test_safe_means_no_stale_read(is_safe, tmp_path, scenario):
    settings, control, cleared = CONDITIONS[scenario]
    candidates = EVERY if scenario == "read_write" else UNDER_FAULTS
    safe = [each for each in candidates if is_safe(each, "read_write") and is_safe(each, scenario)]
    assert not is_safe(control, scenario) and cleared <= set(map(name_of, safe))

    summaries = harsh_run(tmp_path, control, safe, settings)
    assert went_wrong(summaries[control])
    # A run has more than two operations at a time. The larger scenarios are dear, and matter only if it was stale.
    stale = [each for each in safe if went_wrong(summaries[each])]
    assert [each for each in stale if all(is_safe(each, larger) for larger in NO_FAULT)] == []
    assert not cleared & set(map(name_of, stale))


def test_on_one_node(is_safe, tmp_path):
    """Only a strategy with a memory can be safe here and not on several."""
    control = planted("shared_load")
    summaries = harsh_run(tmp_path, control, WITH_MEMORY, {"nodes": 1, "db_connections": 16})
    stale = [each for each, summary in summaries.items() if went_wrong(summary)]
    assert control in stale
    assert [each for each in stale if is_safe(each, "one_node")] == []


def test_users_read_their_own_writes(is_safe, tmp_path):
    """What is safe for every reader has been run above."""
    safe = [each for each in EVERY if not is_safe(each, "read_write") and is_safe(each, "read_own_write")]
    assert {"ryw_bypass", "ryw_return"} <= set(safe)
    summaries = harsh_run(tmp_path, "cdc_wal", safe, {"strategies.cdc_wal.lag": "50ms"})
    assert [each for each, summary in summaries.items() if summary["violations"]["read_your_writes"]] == ["cdc_wal"]
