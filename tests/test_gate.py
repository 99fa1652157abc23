"""Stored results, comparing them, and the gate."""

import csv
import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
import support
from support import ROOT, STORED, Result, at, stalebench, stored_run

from harness.base.errors import BadInput, Exit
from harness.cli.verifying import verify
from harness.compare import gate, repeats
from harness.report import exports, files
from harness.results.figures import FIGURES
from harness.results.folder import read_facts, read_summary
from harness.results.thresholds import judge
from harness.servers import install

BASE = stored_run("double_delete")
INVALID = {"valid": False, "problems": ["lagged"], "promises": []}


def varied(changes):
    return support.varied(BASE, changes)


def repeated(path, values, **more):
    return [varied({path: value, "seed": seed, **more}) for seed, value in enumerate(values)]


def failed(runs, baseline=None):
    return [check.name for check in gate.judge(runs, baseline).checks if check.fails]


def stale(reads, episodes):
    size, rate = reads // episodes, reads / BASE.figures.ops.reads
    squares = {"stale.episode_squares": episodes * size**2, "stale.largest_episode": size}
    return [varied({"stale.reads": reads, "stale.rate": rate, "stale.episodes": episodes} | squares)]


def promised(status):
    return [BASE.promises[0].model_dump() | {"status": status}]


def leaves(content, path=""):
    if not isinstance(content, dict | list):
        return {path: content}
    parts = content.items() if isinstance(content, dict) else enumerate(content)
    return {name: leaf for key, part in parts for name, leaf in leaves(part, f"{path}/{key}").items()}


@pytest.mark.parametrize("folder", sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def test_format_1_opens_whole(folder):
    stored = json.loads((folder / "summary.json").read_text())
    assert leaves(stored | {"format": 2}).items() <= leaves(read_summary(folder).model_dump(mode="json")).items()
    again, stored["serial"]["early_refill_sticks"] = verify(folder), None  # a figure that came later
    redefined = ("stale.rate_ci", "stale.causes", "stale.age_cut", "stale.age_bound", "latency_ms", "ops.queued")
    for path in (path for path in FIGURES if not path.startswith(redefined)):
        assert again.figure(path) == at(stored, path), path
    assert (again.valid, again.code, again.settings) == (True, stored["code"], read_summary(folder).settings)


@pytest.mark.parametrize("content", ["", "duration: 15s"])
def test_an_edited_config_changes_no_figure(tmp_path, content):
    folder = shutil.copytree(Result(STORED).run_folder("ttl_only"), tmp_path / "run")
    (folder / "config.yaml").write_text(content)
    assert verify(folder) == verify(Result(STORED).run_folder("ttl_only"))
    (folder / "summary.json").unlink()
    with pytest.raises(BadInput, match=r"config\.yaml is not as the run wrote it"):
        verify(folder)


@pytest.mark.parametrize(("name", "read"), [("summary.json", read_summary), ("run.json", read_facts)])
def test_a_stored_file_with_any_key_missing_is_refused_by_name(tmp_path, name, read):
    folder = shutil.copytree(Result(STORED).run_folder("double_delete"), tmp_path / "run")
    text = (folder / name).read_text()
    free_form = ("machine", "versions", "options", "settings", "causes")

    def keys(content, path=()):
        for key, value in content.items():
            yield path, key
            if isinstance(value, dict) and key not in free_form:
                yield from keys(value, (*path, key))

    for path, key in keys(json.loads(text)):
        content = json.loads(text)
        del (at(content, ".".join(path)) if path else content)[key]
        (folder / name).write_text(json.dumps(content))
        with pytest.raises(BadInput, match=f"has no .*{key}|not a stalebench result"):
            read(folder)


def test_report_verifies_again_and_notices_a_damaged_history(tmp_path):
    result = Result(shutil.copytree(STORED, tmp_path / "result"))
    (result.run_folder("ttl_only") / "summary.json").write_text(
        stored_run("ttl_only", {"stale.rate": 0}).model_dump_json()
    )
    done = stalebench("report", result.folder)
    assert done.returncode == 0
    assert f"{Result(STORED)['ttl_only']['stale']['rate']:.1%}" in done.stdout
    (result.run_folder("ttl_only") / "history.parquet").write_bytes(b"PAR1")
    done = stalebench("report", result.folder)
    assert done.returncode == 2
    assert "history.parquet cannot be read" in done.stderr


WRITE_P50, KEPT = "latency_ms.write.p50", "kept promise: age within the TTL, except with replica"


@pytest.mark.parametrize(
    ("new", "old", "regressed"),
    [
        (repeated(WRITE_P50, [2.5, 2.6, 2.8]), repeated(WRITE_P50, [0.5, 0.6, 0.7]), ["write p50"]),
        (repeated(WRITE_P50, [0.5, 2.6, 9]), repeated(WRITE_P50, [0.5, 0.6, 0.7]), []),  # noise
        (repeated(WRITE_P50, [0.70, 0.71, 0.72]), repeated(WRITE_P50, [0.60, 0.61, 0.62]), []),  # certain, but small
        (repeated(WRITE_P50, [0.5, 0.6, 0.7]), repeated(WRITE_P50, [2.5, 2.6, 2.8]), []),
        (repeated(WRITE_P50, [1.5]), repeated(WRITE_P50, [0.6]), []),
        (repeated(WRITE_P50, [9]), repeated(WRITE_P50, [0.6]), ["write p50"]),
        (repeated("ops.per_second", [300, 310]), repeated("ops.per_second", [500, 510]), ["operations/s"]),
        (repeated("ops.error_rate", [0.05, 0.06]), repeated("ops.error_rate", [0, 0]), ["errors"]),
        (repeated("memory.cache_bytes", [2e5]), repeated("memory.cache_bytes", [1e5]), ["Redis memory"]),
        (repeated("memory.cache_bytes", [None]), [BASE], ["Redis memory"]),
        (repeated("load.db_queries_per_op", [0.9]), [BASE], ["database queries/op"]),
        (repeated("serial.hit.commands", [2]), [BASE], ["Redis commands per hit"]),
        (repeated("promises", [[]]), [BASE], [KEPT]),
        (repeated("promises", [[]]), [varied(INVALID), varied({"seed": 2})], [KEPT]),
        (repeated("promises", [[]]), repeated("promises", [promised("unproven")]), [KEPT]),
        (
            repeated("promises", [promised("unproven")]),
            repeated("promises", [promised("unproven"), promised("held")]),
            [KEPT],
        ),
        (repeated("promises", [promised("not applicable")]), [BASE], [KEPT]),
        (repeated("promises", [[]]), repeated("promises", [promised("not applicable")]), []),
        (repeated("serial", [None]), repeated("serial", [None]), []),
        (repeated("serial.entry_bytes", [None]), [BASE], ["bytes per entry"]),
        (stale(200, 100), stale(20, 10), ["stale rate"]),
        (stale(200, 1), stale(20, 10), []),  # one episode proves little
    ],
)
def test_regressions(new, old, regressed):
    assert failed(new, old) == regressed


def test_a_rise_that_short_runs_cannot_prove_is_not_said_to_hold():
    def outcome(new, old):
        return next(check.outcome for check in gate.judge(new, old).checks if check.name == "stale rate")

    none = [varied({"stale.reads": 0, "stale.rate": 0, "stale.episode_squares": 0, "stale.largest_episode": 0})]
    assert outcome(stale(8, 4), none) is gate.Outcome.NOT_JUDGED
    assert outcome(stale(8, 4), stale(6, 3)) is gate.Outcome.HELD


def test_nothing_to_compare_never_passes():
    invalid = varied({"valid": False, "problems": ["lagged"]})
    assert gate.judge([BASE], [varied({"strategy": "other"})]).code == Exit.BROKEN
    assert gate.judge([BASE], [varied({"settings.keys": 5})]).code == Exit.BROKEN
    assert gate.judge([BASE], [invalid]).code == gate.judge([invalid], [BASE]).code == Exit.INVALID


def test_a_missing_figure_fails_its_threshold():
    rules = {"feed.lag_ms.p50": "< 5", "stale.age_ms.max": "< 5", "stale.rate_ci[1]": "< 5%"}
    assert [each.held for each in judge(rules, BASE.figures)] == [False, True, True]


ERROR = {"during": "read", "message": "", "traceback": "", "injected": False, "timeout": False, "count": 3}
ALLOWED = [{"figure": "ops.timeouts", "rule": "< 9999", "value": 4000, "cut_short": False, "held": True}]


@pytest.mark.parametrize(
    ("changes", "gate_fails", "run_code"),
    [
        ({}, [], Exit.FINE),
        ({"ops.timeouts": 4000, "ops.errors": 4000}, ["timeouts"], Exit.BROKEN),
        ({"ops.timeouts": 4000, "ops.errors": 4000, "promises": []}, ["timeouts"], Exit.FINE),
        ({"ops.timeouts": 4000, "ops.errors": 4000, "thresholds": ALLOWED}, [], Exit.FINE),
        ({"ops.timeouts": 1}, ["timeouts"], Exit.FINE),
        ({"errors": [ERROR]}, ["errors"], Exit.BROKEN),
        ({"errors": [ERROR], "promises": []}, ["errors"], Exit.FINE),
        ({"errors": [ERROR | {"injected": True}]}, [], Exit.FINE),
        ({"violations.wrong_value": 1}, ["right values"], Exit.BROKEN),
        ({"promises": promised("broken")}, [KEPT.removeprefix("kept ")], Exit.BROKEN),
        (INVALID, ["valid"], Exit.INVALID),
    ],
)
def test_a_run_on_its_own(changes, gate_fails, run_code):
    assert (failed([varied(changes)]), gate.exit_code([varied(changes)])) == (gate_fails, run_code)


def test_what_was_not_judged_is_not_listed_as_holding():
    blind = varied({"promises": promised("unproven"), "memory.cache_bytes": None})
    verdict = gate.judge([blind], [blind])
    unjudged = [check.name for check in verdict.checks if check.outcome is gate.Outcome.NOT_JUDGED]
    assert unjudged == [KEPT.removeprefix("kept "), "reads before a commit that stick", "Redis memory"]
    assert "Redis memory" not in exports.markdown(verdict).partition("Checks that hold")[2]
    assert len(ElementTree.fromstring(exports.junit(verdict)).findall("*/*/skipped")) == 3


def test_the_markdown_lists_each_threshold_with_its_value():
    limits = judge({"ops.reads": "> 5", "hit_ratio": "> 99%"}, BASE.figures)
    page = exports.markdown(gate.judge([varied({"thresholds": limits})]))
    assert f"| threshold: ops.reads &#62; 5 | {BASE.figures.ops.reads} |" in page
    assert f"| threshold: hit_ratio &#62; 99% | {BASE.figures.hit_ratio:.6g} |" in page


@pytest.mark.parametrize(
    ("bound", "rule", "held"), [(500, "< 600", True), (5000, "< 600", False), (None, "< 1e9", False)]
)
def test_an_age_that_was_cut_short_must_stay_under_its_limit_too(bound, rule, held):
    run = varied({"stale.rate": 0.1, "stale.age_ms.max": 300, "stale.age_cut_short": True, "stale.age_bound_ms": bound})
    assert judge({"stale.age_ms.max": rule}, run.figures)[0].held == held


def test_a_folder_that_lacks_planned_runs_does_not_pass(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "result")
    (folder / "summary.csv").touch()
    assert "did not finish" in stalebench("check", folder).stdout
    (folder / "plan.json").write_text(
        json.dumps({"format": 2, "runs": ["node_crash-ttl_only-1", "node_crash-ttl_only-2"]})
    )
    for arguments in (["check", folder], ["check", STORED, "--baseline", folder], ["report", folder]):
        done = stalebench(*arguments)
        assert (done.returncode, "lacks 1 of its 2 runs" in done.stdout) == (3, True)


def test_the_table_marks_what_nothing_beats_and_warns_of_other_machines():
    slower = repeated("memory.cache_bytes", [9e6], strategy="hungry")
    trade_off = repeated("memory.cache_bytes", [9e6], strategy="thrifty", **{"load.db_queries_per_op": 0.01})
    (table,) = repeats.tables([BASE, BASE, *slower, *trade_off])
    assert [(group.label, group.unbeaten, len(group.runs)) for group in table.groups] == [
        ("double_delete", True, 1), ("hungry", False, 1), ("thrifty", True, 1),
    ]  # fmt: skip
    assert "different machines" in repeats.warnings([BASE, varied({"machine.cores": 64})])[0]


def test_other_code_of_the_same_name_is_not_a_repeat():
    (table,) = repeats.tables([BASE, varied({"code": "edited", "seed": 2})])
    assert [group.label for group in table.groups] == ["double_delete (1)", "double_delete (2)"]


def test_a_repeat_that_reached_one_more_module_is_a_repeat():
    files = [{"mine.py": "a"}, {"mine.py": "a", "rare": "b"}, {"mine.py": "a", "rare": "c"}]
    (table,) = repeats.tables(
        [varied({"code_files": each, "code": str(each), "seed": n}) for n, each in enumerate(files)]
    )
    assert [len(group.runs) for group in table.groups] == [2, 1]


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


def test_the_stored_result_passes_against_itself():
    assert stalebench("check", STORED, "--baseline", STORED).returncode == 0


def test_the_workflow_passes_actionlint(supervisor):
    actionlint = install.binaries(supervisor, ("actionlint==1.7.12",)) / "actionlint"
    done = subprocess.run([actionlint, ROOT / ".github/workflows/regress.yml"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
