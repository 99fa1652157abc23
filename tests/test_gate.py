"""Stored results, comparing them, and the gate."""

import copy
import csv
import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from support import ROOT, SMALL, STORED, Result, stalebench

from harness.errors import Exit
from harness.report import compare, exports, files, gate
from harness.servers import install
from harness.store.results import verify
from harness.thresholds import figure, judge

BASE = Result(STORED)["double_delete"]


def varied(changes, run=BASE):
    run = copy.deepcopy(run)
    for path, value in changes.items():
        section, _, name = path.rpartition(".")
        (figure(run, section) if section else run)[name] = value
    return run


def repeats(path, values, **more):
    return [varied({path: value, "seed": seed, **more}) for seed, value in enumerate(values)]


def failed(runs, baseline):
    return [check.name for check in gate.judge(runs, baseline).checks if not check.passed]


def stale(reads, episodes):
    size, rate = reads // episodes, reads / BASE["ops"]["reads"]
    squares = {"stale.episode_squares": episodes * size**2, "stale.largest_episode": size}
    return [varied({"stale.reads": reads, "stale.rate": rate, "stale.episodes": episodes} | squares)]


@pytest.mark.parametrize("folder", sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def test_format_1_opens_whole(folder):
    stored, again = json.loads((folder / "summary.json").read_text()), json.loads(json.dumps(verify(folder)))
    assert {key: again[key] for key in stored} == stored


def test_report_verifies_again_and_notices_a_damaged_history(tmp_path):
    result = Result(shutil.copytree(STORED, tmp_path / "result"))
    tampered = varied({"stale.rate": 0}, result["ttl_only"])
    (result.run_folder("ttl_only") / "summary.json").write_text(json.dumps(tampered))
    done = stalebench("report", result.folder)
    assert done.returncode == 0
    assert f"{Result(STORED)['ttl_only']['stale']['rate']:.1%}" in done.stdout
    (result.run_folder("ttl_only") / "history.parquet").write_bytes(b"PAR1")
    done = stalebench("report", result.folder)
    assert done.returncode == 2
    assert "history.parquet cannot be read" in done.stderr


WRITE_P50 = "latency_ms.write.p50"


@pytest.mark.parametrize(
    ("new", "old", "regressed"),
    [
        (repeats(WRITE_P50, [2.5, 2.6, 2.8]), repeats(WRITE_P50, [0.5, 0.6, 0.7]), ["write p50"]),
        (repeats(WRITE_P50, [0.5, 2.6, 9]), repeats(WRITE_P50, [0.5, 0.6, 0.7]), []),  # noise
        (repeats(WRITE_P50, [0.70, 0.71, 0.72]), repeats(WRITE_P50, [0.60, 0.61, 0.62]), []),  # certain, but small
        (repeats(WRITE_P50, [0.5, 0.6, 0.7]), repeats(WRITE_P50, [2.5, 2.6, 2.8]), []),
        (repeats(WRITE_P50, [1.5]), repeats(WRITE_P50, [0.6]), []),
        (repeats(WRITE_P50, [9]), repeats(WRITE_P50, [0.6]), ["write p50"]),
        (repeats("ops.per_second", [300, 310]), repeats("ops.per_second", [500, 510]), ["operations/s"]),
        (repeats("ops.error_rate", [0.05, 0.06]), repeats("ops.error_rate", [0, 0]), ["errors"]),
        (repeats("memory.cache_bytes", [2e5]), repeats("memory.cache_bytes", [1e5]), ["Redis memory"]),
        (repeats("memory.cache_bytes", [None]), [BASE], ["Redis memory"]),
        (repeats("load.db_queries_per_op", [0.9]), [BASE], ["database queries/op"]),
        (repeats("serial.hit.commands", [2]), [BASE], ["Redis commands per hit"]),
        (repeats("promises", [[]]), [BASE], ["promise: age within the TTL, except with replica"]),
        (stale(200, 100), stale(20, 10), ["stale rate"]),
        (stale(200, 1), stale(20, 10), []),  # one episode proves little
    ],
)
def test_regressions(new, old, regressed):
    assert failed(new, old) == regressed


def test_nothing_to_compare_never_passes():
    invalid = varied({"valid": False, "problems": ["lagged"]})
    assert gate.judge([BASE], [varied({"strategy": "other"})]).code == Exit.BROKEN
    assert gate.judge([BASE], [varied({"settings.keys": 5})]).code == Exit.BROKEN
    assert gate.judge([BASE], [invalid]).code == gate.judge([invalid], [BASE]).code == Exit.INVALID


def test_a_missing_figure_fails_its_threshold():
    rules = {"feed.lag_ms.p50": "< 5", "stale.age_ms.max": "< 5", "stale.rate_ci[1]": "< 5%"}
    assert [each["held"] for each in judge(rules, BASE)] == [False, True, True]


def test_the_table_marks_what_nothing_beats_and_warns_of_other_machines():
    slower = repeats("memory.cache_bytes", [9e6], strategy="hungry")
    trade_off = repeats("memory.cache_bytes", [9e6], strategy="thrifty", **{"load.db_queries_per_op": 0.01})
    (table,) = compare.tables([BASE, BASE, *slower, *trade_off])
    assert [(group.label, group.unbeaten, len(group.runs)) for group in table.groups] == [
        ("double_delete", True, 1), ("hungry", False, 1), ("thrifty", True, 1),
    ]  # fmt: skip
    assert "different machines" in compare.warnings([BASE, varied({"machine.cores": 64})])[0]


def test_other_code_of_the_same_name_is_not_a_repeat():
    (table,) = compare.tables([BASE, varied({"code": "edited", "seed": 2})])
    assert [group.label for group in table.groups] == ["double_delete (1)", "double_delete (2)"]


def test_a_baseline_run_that_was_not_repeated_is_named():
    assert "other on node_crash" in gate.judge([BASE], [BASE, varied({"strategy": "other"})]).warnings[-1]


def test_names_stay_text_in_every_export(tmp_path):
    name = '=1+1|<b>[x](y)`"\x07'
    runs = [varied({"strategy": name})]
    verdict = gate.judge(runs, [BASE])
    files.write(tmp_path, runs)
    assert next(csv.DictReader((tmp_path / "summary.csv").open()))["strategy"] == f"'{name}"
    assert "=1+1&#124;&#60;b&#62;&#91;x&#93;(y)&#96;" in exports.markdown(verdict)
    assert ElementTree.fromstring(exports.junit(verdict)).find("*/*").get("classname").startswith(name[:-1])


def test_regress_catches_an_extra_round_trip_and_writes_its_files(tmp_path):
    strategy, git = tmp_path / "mine.py", ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    source = (ROOT / "strategies/delete_after.py").read_text()
    strategy.write_text(source)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
        subprocess.run([*git, *words], cwd=tmp_path, check=True)
    strategy.write_text(source + "        await self.cache.exists(change.key)\n")
    sets = [word for key, value in (SMALL | {"duration": "1s"}).items() for word in ("--set", f"{key}={value}")]
    outputs = ["--markdown", "gate.md", "--junit", "gate.xml", "--benchmark-json", "gate.json"]
    for _ in range(3):  # again if the machine stalled
        done = stalebench("regress", "HEAD", "-s", "mine.py", "--repeat", 1, *sets, *outputs, cwd=tmp_path)
        if done.returncode != 3:
            break
    assert done.returncode == 1
    assert "FAILED: mine on ci: Redis commands per write: from 1 to 2" in done.stdout
    assert "| mine on ci | Redis commands per write | from 1 to 2 |" in (tmp_path / "gate.md").read_text()
    assert ElementTree.parse(tmp_path / "gate.xml").find("*/*/failure").get("message") == "from 1 to 2"
    assert {tuple(entry) for entry in json.loads((tmp_path / "gate.json").read_text())} == {("name", "unit", "value")}
    assert stalebench("check", STORED, "--baseline", STORED).returncode == 0


def test_the_workflow_passes_actionlint(supervisor):
    actionlint = install.binaries(supervisor, ("actionlint==1.7.12",)) / "actionlint"
    done = subprocess.run([actionlint, ROOT / ".github/workflows/regress.yml"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
