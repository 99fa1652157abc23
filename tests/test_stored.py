"""Stored results open in later releases, and damaged ones are refused."""

import json
import shutil

import pandas as pd
import pytest
from support import ROOT, STORED, Result, stored_run

import harness.promise
from harness.base.errors import BadInput, Exit
from harness.cli.verifying import verify
from harness.compare import gate
from harness.model.kinds import NONE
from harness.results import columns
from harness.results.folder import read_summary

FORMAT_2 = ROOT / "tests/data/format2"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Result(FORMAT_2).run_folder("cdc_wal"), tmp_path / "run")


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("run", sorted(FORMAT_2.iterdir()), ids=lambda run: run.name)
def test_format_2_opens_whole(run):
    stored = json.loads((run / "summary.json").read_text())
    stored["serial"]["early_refill_sticks"] = None  # a figure that came later
    assert read_summary(run).model_dump(mode="json") == verify(run).model_dump(mode="json") == stored


def test_format_1_is_a_baseline_for_a_run_of_today():
    verdict = gate.judge([read_summary(Result(FORMAT_2).run_folder("ttl_only"))], [stored_run("ttl_only")])
    assert verdict.code == Exit.FINE
    assert "stale rate" in [check.name for check in verdict.checks if check.outcome is gate.Outcome.HELD]


def test_a_baseline_from_before_a_workload_key_still_matches(folder):
    today = read_summary(folder)
    edit(folder / "summary.json", lambda content: content["settings"].pop("replica"))
    assert gate.judge([today], [read_summary(folder)]).code == Exit.FINE


def test_a_column_that_format_1_lacks_is_null():
    found = columns.read(Result(STORED).run_folder("ttl_only") / "history.parquet", ["op", "newer"], stored_format=1)
    assert found["newer"].tolist() == [NONE] * len(found["op"])


def test_an_old_promise_does_not_come_to_cover_a_new_fault(tmp_path, monkeypatch):
    folder = shutil.copytree(Result(STORED).run_folder("ttl_only"), tmp_path / "run")
    edit(
        folder / "summary.json",
        lambda content: content["promises"][0].update(text="age within the TTL, whatever fails"),
    )
    monkeypatch.setattr(harness.promise, "ANYTHING", harness.promise.ANYTHING | {"flood"})
    (promise,) = read_summary(folder).promises
    assert "flood" in promise.text.partition("except with")[2]
    assert "replica" in promise.despite


def test_a_history_that_pandas_saved_again_gives_the_same_figures(folder):
    before = verify(folder)
    for path in folder.glob("*.parquet"):
        pd.read_parquet(path).to_parquet(path)
    assert verify(folder) == before


def test_missing_calls_and_settings_are_noticed(folder):
    pd.read_parquet(folder / "calls.parquet")[::2].to_parquet(folder / "calls.parquet")
    with pytest.raises(BadInput, match=r"calls\.parquet is damaged"):
        verify(folder)
    edit(folder / "run.json", lambda content: content["config"].pop("ttl"))
    with pytest.raises(BadInput, match=r"has no config\.ttl"):
        verify(folder)
