"""Workload files as people type them, and what they mean."""

import json
from collections import Counter
from datetime import timedelta
from itertools import islice

import jsonschema
import pytest
import yaml
from support import ROOT, at, stalebench

from harness.base.errors import BadInput
from harness.catalog import plan
from harness.model.kinds import WRITE
from harness.results import folder
from harness.workload import loading
from harness.workload.arrivals import Arrivals
from harness.workload.schema import Workload


def load(tmp_path, content, *sets):
    path = tmp_path / "mine.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return plan.make(["double_delete"], [str(path)], sets).runs[0].workload


@pytest.mark.parametrize(
    ("content", "path", "value"),
    [
        (b"\xef\xbb\xbfusers: 7\r\nkeys: 9\r\n", "users", 7),
        ("users: 7\n".encode("utf-16"), "users", 7),
        ("keys: 1e4", "keys", 10_000),
        ("keys: 10_000", "keys", 10_000),
        ("keys: 010", "keys", 10),
        ("read_back: 5%", "read_back", 0.05),
        ("ttl: 500 ms", "ttl", "500ms"),
        ("ttl: 1m30s", "ttl", "90s"),
        ("ttl: 1.5s", "ttl", "1500ms"),
        ("value_size: 100KB", "value_size", 100_000),
        ("rate: MAX", "rate", "max"),
        ("delays:\n  db: &d {share: 0.1, max: 5ms}\n  cache: {<<: *d, share: 1}", "delays.cache.max", "5ms"),
        ("delays:\n  db:\nfaults:\nstrategies:\nthresholds:\nmix:", "faults", []),
        ("", "delays.db.share", 0),
        ("mix: {read: 3, page: 1}", "mix.write", 0),
        ("strategies: {double-delete: {delay: 1s}}", "strategies.double_delete.delay", "1s"),
        ("extends: default\ndelays: {db: {share: 1}}", "delays.db.max", "150ms"),
        ("extends: admin_writes\nmix: {read: 1}", "mix.external_write", 0),
        ("workers: 6", "nodes", 6),
        ("extends: CI", "rate", 1500),
        ("extends: default\ndelays: {}", "delays.db.share", 0),
        ("extends: default\ndelays: {db: {}}", "delays.db.share", 0),
        ("extends: replica_lag\nreplica: {}", "replica", None),
        ("faults: [{kind: Node-Crash}]", "faults.0.kind", "node_crash"),
        ("mix: {Read: 3, EXTERNAL_WRITE: 1}", "mix.external_write", 1),
        ("strategies: {Double_Delete: {delay: 1s}}", "strategies.double_delete.delay", "1s"),
        ("maxmemory: 1MB\neviction: ALLKEYS_LFU", "eviction", "allkeys-lfu"),
        ("rate: 100", "users", 500),
        ("rate: 4000\ndelays: {db: {share: 10%, min: 20ms, max: 150ms}}", "users", 2100),
    ],
)
def test_reads(tmp_path, content, path, value):
    assert at(load(tmp_path, content).model_dump(mode="json"), path) == value


BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("usres: 5", "usres: unknown key; did you mean users?"),
        ("delays: {db: {shar: 1}}", "delays.db.shar: unknown key; did you mean share?"),
        ("faults: [{kind: rollback, share: 1, fro: 1s}]", "did you mean for?"),
        ("users: 5\nusers: 6", "line 2: duplicate key users"),
        ("ttl: 5", "ttl: '5' is not a duration with a unit"),
        ("duration: 1:30", "duration: '1:30' is not a duration"),
        ("users: 1:30", "users: '1:30' is not a number"),
        ("users: 1,000", "users: '1,000' is not a number"),
        ("users: yes", "users: 'yes' is not a number"),
        ("users: 2.5", "not a whole number"),
        ("users:", "users: has no value"),
        ("rate: -5", "rate: '-5' must be above 0"),
        ("skew: .nan", "skew:"),
        ("read_back: 5", "read_back: should be less than or equal to 1"),
        ("keys: 1e12", "keys: should be less than or equal to 20000000"),
        ("keys: 1e7\nvalue_size: 1MB", "over the limit of 20GB"),
        ("mix: {write: 1}", "mix: needs a weight for read or page"),
        ("faults: [{kind: cache_errors}]", "faults.0: cache_errors needs a share"),
        ("strategies: {double_delet: {delay: 1s}}", "did you mean double_delete?"),
        (
            "strategies: {double_delete: {dealy: 1s}}",
            "strategies.double_delete.dealy: unknown key; did you mean delay?",
        ),
        ("strategies: {ryw_bypass: {base: ryw_bypass}}", "would wrap itself"),
        ("thresholds: {stale.rat: '< 1'}", "did you mean stale.rate?"),
        ("thresholds: {stale.rate: 0.1}", "is not a comparison"),
        ("extends: mine.yaml", "extends itself"),
        ("extends:\nusers: 5", "extends: needs the name"),
        ("mix: {read: 1, Read: 2}", "read is named twice"),
        ("delays:\n\tdb: 1", "indent with spaces"),
        ("users:\xa05\nkeys: 3", "no-break spaces"),
        ("- users", "key: value"),
        pytest.param(BOMB, "aliases expanded", id="alias bomb"),
        ("x-a: &a [*a]", "aliases expanded"),
        pytest.param("[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 200_000, "larger than the limit", id="large"),
        (b"# caf\xe9\n", "UTF-8"),
    ],
)
def test_refuses(tmp_path, content, message):
    with pytest.raises(BadInput) as error:
        load(tmp_path, content)
    assert "mine.yaml" in str(error.value)
    assert message in str(error.value)


def test_set_changes_one_place_only(tmp_path):
    content = "delays: {db: &d {share: 0.1, max: 5ms}, cache: *d}\nfaults: [{kind: node_crash}]"
    workload = load(tmp_path, content, "delays.db.share=1", "faults.0.at=2s", "mix.page=5", "thresholds.ops.reads=> 5")
    assert (workload.delays.db.share, workload.delays.cache.share) == (1, 0.1)
    assert workload.faults[0].at == timedelta(seconds=2)
    assert (workload.mix.read, workload.mix.page) == (85, 5)
    assert workload.thresholds == {"ops.reads": "> 5"}


@pytest.mark.parametrize("name", loading.shipped())
def test_shipped_workloads_fit_the_schema_and_survive_storing(name, tmp_path):
    jsonschema.validate(yaml.safe_load(loading.find(name).read_text()), loading.json_schema())
    workload = plan.make(["ryw_return"], [name]).runs[0].workload
    folder.write_config(tmp_path, workload)
    assert loading.resolve(loading.read(tmp_path / "config.yaml"), {}, "").model_dump() == workload.model_dump()


def test_the_shipped_schema_is_current_and_strict():
    schema = json.loads((ROOT / "configs/workload.schema.json").read_text())
    assert schema == loading.json_schema(), "run: stalebench schema > configs/workload.schema.json"
    for wrong in ({"usres": 1}, {"ttl": 5}, {"faults": [{"kind": "flood"}]}):
        assert not jsonschema.Draft202012Validator(schema).is_valid(wrong)


def test_repeats_are_interleaved_on_the_same_seeds():
    runs = plan.make(["No_Cache", "ttl-only"], ["ci"], repeats=2).runs
    expected = [("no_cache", 1), ("ttl_only", 1), ("ttl_only", 2), ("no_cache", 2)]
    assert [(run.spec.name, run.workload.seed) for run in runs] == expected


def test_arrivals_are_seeded_poisson_and_zipf():
    def draw(seed):
        return list(islice(Arrivals(Workload(seed=seed, users=10, rate=100, keys=3, skew=1)).of(4), 40_000))

    gaps, kinds, items, _ = zip(*draw(1), strict=True)
    assert draw(1) == draw(1) != draw(2)
    assert sum(gaps) / len(gaps) == pytest.approx(1e8, rel=0.02)
    assert sum(gap > 1e8 for gap in gaps) / len(gaps) == pytest.approx(0.368, abs=0.01)
    assert kinds.count(WRITE) / len(kinds) == pytest.approx(0.15, abs=0.01)
    shares = {item: count / len(items) for item, count in Counter(items).items()}
    assert shares == pytest.approx({0: 6 / 11, 1: 3 / 11, 2: 2 / 11}, abs=0.01)


MANY = ",".join(map(str, range(1, 60)))


@pytest.mark.parametrize(
    ("arguments", "source", "message"),
    [
        (["-s", "double_delet"], "", "unknown strategy double_delet; did you mean double_delete?"),
        (["-c", "defualt"], "", "did you mean default?"),
        (["-c", "absent.yaml"], "", "absent.yaml: No such file"),
        (["--set", "rate"], "", "key=value"),
        (["--sweep", f"users={MANY}", "--sweep", f"keys={MANY}"], "", "the limit is 2,000"),
        (["-s", "mine.py"], "import os\nimport absent", "mine.py does not import: line 2: ModuleNotFoundError"),
        (["-s", "mine.py"], "x = 1", "must define one subclass"),
        (
            ["-s", "mine.py"],
            "import harness\nclass A(harness.Strategy):\n def write(s, c): yield",
            "must be `async def` or `def`, without `yield`",
        ),
        (["-s", "mine.py"], "import strategies.lease as s\nclass A(s.Lease): promises = 1", "must be a tuple"),
        (["-s", "mine.py"], "import sys; sys.exit(0)", "does not import: line 1: SystemExit"),
        (
            ["-s", "mine.py"],
            "import sys, strategies.lease as s\nclass A(s.Lease):\n def missing(self): sys.exit(0)",
            "SystemExit(0)",
        ),
        (["--out", "."], "", "never overwritten"),
        (["-c", "eviction", "--redis", "redis://127.0.0.1:1"], "", "would reconfigure your Redis"),
        (["-c", "replica_lag", "--postgres", "postgres://127.0.0.1:1"], "", "would copy your PostgreSQL"),
        (["--redis", "redis://:hunter/2@127.0.0.1"], "", "percent-encode"),
    ],
)
def test_bad_input_is_one_message_and_exit_2(tmp_path, arguments, source, message):
    (tmp_path / "mine.py").write_text(source)
    done = stalebench("run", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert "hunter" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine.py"]
