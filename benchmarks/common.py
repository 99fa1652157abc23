"""Running the command as a user would, with its time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness.results.folder import read_summary

STALEBENCH = str(Path(sys.executable).with_name("stalebench"))
_scratch = tempfile.TemporaryDirectory(prefix="stalebench-benchmark-")


@dataclass
class Timed:
    seconds: float
    peak_gb: float
    code: int


def report(what, value, must, aim, unit, higher_is_better=False):
    def meets(target):
        return value >= target if higher_is_better else value <= target

    verdict = "aim met" if meets(aim) else "must met, aim missed" if meets(must) else "MISSED"
    print(f"{what}: {value:.3g}{unit} (must {must:g}, aim {aim:g}): {verdict}", flush=True)


def scratch():
    return Path(tempfile.mkdtemp(dir=_scratch.name))


def timed(*arguments, env=None):
    began = time.monotonic()
    child = subprocess.Popen(
        [STALEBENCH, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=env
    )
    _, status, usage = os.wait4(child.pid, 0)
    return Timed(time.monotonic() - began, usage.ru_maxrss / 1e6, os.waitstatus_to_exitcode(status))


def sets(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def summaries(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.rglob("summary.json"))]


def typed_summaries(folder):
    return [read_summary(path.parent) for path in sorted(folder.rglob("summary.json"))]


def run(strategy, config="quiet", extra=(), env=None, **settings):
    """One valid run: its summary, its folder and its timing."""
    folder = scratch()
    timing = timed("run", "-s", strategy, "-c", config, "--out", folder, *sets(settings), *extra, env=env)
    found = summaries(folder)
    if not found or not found[0]["valid"]:
        raise SystemExit(f"{strategy} {settings}: exit {timing.code}, {[each['problems'] for each in found]}")
    return found[0], folder, timing
