"""Running the real command, as a user would."""

import asyncio
import json
import subprocess
import sys
import textwrap
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from harness.base.units import nanoseconds
from harness.catalog import plan, specs
from harness.model.kinds import OPS
from harness.races.loop import VirtualLoop
from harness.races.scenarios import SCENARIOS
from harness.races.search import explore
from harness.results.folder import read_facts, read_summary
from harness.results.summary import Summary
from harness.workload.arrivals import Arrivals

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/data/format1"
STALEBENCH = str(Path(sys.executable).with_name("stalebench"))
# Light enough for a busy machine, and crowded enough that every race strikes many times.
SMALL = {"warmup": "200ms", "duration": "1500ms", "rate": 600, "users": 300, "keys": 20, "skew": 0, "db_connections": 4}
SMALL |= {"mix": "{read: 80, write: 20}", "ttl": "5s"}
HEAVY = {"delays.db": "{share: 50%, min: 10ms, max: 80ms}"}
ATTEMPTS = 3


def planted(name):
    return str(ROOT / f"tests/planted/{name}.py")


def edited(folder, strategy, *edits):
    """A copy of a strategy's file. Each edit is a text that occurs in it once, and what to put there."""
    source = specs.find(strategy).read_text()
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    path = folder / f"edited_{len(list(folder.glob('edited_*.py')))}.py"
    path.write_text(source)
    return path


def find_races(addresses, strategy, scenario="read_write", prune=True, seconds=120):
    (run,) = plan.make([str(strategy)], ["quiet"]).runs
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(explore(run.spec, run.workload, addresses, SCENARIOS[scenario], prune, seconds))


def stalebench(*arguments, **options):
    return subprocess.run([STALEBENCH, *map(str, arguments)], capture_output=True, text=True, timeout=280, **options)


def run_arguments(out, strategies, settings, config="quiet"):
    chosen = [word for name in strategies for word in ("-s", name)]
    sets = [word for key, value in (SMALL | settings).items() for word in ("--set", f"{key}={value}")]
    return ["run", "-c", config, "--out", str(out), *chosen, *sets]


@dataclass
class Result:
    folder: Path
    code: int = 0
    output: str = ""

    def __getitem__(self, strategy):
        return json.loads((self.run_folder(strategy) / "summary.json").read_text())

    def run_folder(self, strategy):
        (folder,) = self.folder.glob(f"*-{strategy}-1")
        return folder

    def history(self, strategy):
        return pd.read_parquet(self.run_folder(strategy) / "history.parquet")

    def calls(self, strategy):
        return pd.read_parquet(self.run_folder(strategy) / "calls.parquet")

    @property
    def summaries(self):
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob("*/summary.json"))]

    @property
    def problems(self):
        return [problem for summary in self.summaries for problem in summary["problems"]]


def retake_if_stalled(take, problems_of):
    """A run that the harness rejects because the machine stalled is taken again, with a warning in pytest's summary."""
    for attempt in range(1, ATTEMPTS + 1):
        outcome = take(attempt)
        stalls = [problem for problem in problems_of(outcome) if "generator" in problem or "was blocked" in problem]
        if not stalls or attempt == ATTEMPTS:
            break
        warnings.warn(f"RETRY: attempt {attempt} of {ATTEMPTS} was an invalid run: {stalls[0]}", stacklevel=3)
    return outcome


def bench(folder, strategies, settings=None, *extra, valid=True, **options):
    def take(attempt=1):
        out = folder / f"result-{attempt}"
        done = stalebench(*run_arguments(out, strategies, settings or {}), *extra, **options)
        return Result(out, done.returncode, done.stdout + done.stderr)

    if not valid:
        return take()
    result = retake_if_stalled(take, lambda result: result.problems)
    assert result.code in (0, 1) and not result.problems, f"exit {result.code}\n{result.output}"
    return result


def scheduled(run_folder):
    """The kind of each operation that the run's workload makes due in the measured window."""
    workload = read_facts(run_folder).config
    arrivals, start_ns = Arrivals(workload), nanoseconds(workload.warmup)
    end_ns, kinds = start_ns + nanoseconds(workload.duration), []
    for user in range(workload.users):
        due_ns = 0
        for gap_ns, kind, *_ in arrivals.of(user):
            if (due_ns := due_ns + gap_ns) >= end_ns:
                break
            if due_ns >= start_ns:
                kinds.append(OPS[kind])
    return kinds


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return outcome


def start_long_run(out, strategies=("delete_after",), settings=None, extra=(), **options):
    """Returns once its load is flowing."""
    arguments = run_arguments(out, strategies, {"duration": "60s"} | (settings or {}))
    command = subprocess.Popen(
        [STALEBENCH, *arguments, *extra], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    wait_until(lambda: command.poll() is not None or is_loading(out))
    assert command.poll() is None, command.stdout.read()
    return command


def is_loading(folder):
    try:
        return any(path.stat().st_size for path in folder.rglob("operations-*.spool"))
    except FileNotFoundError:
        return False


def at(content, path):
    """The entry at a dotted path in JSON."""
    for part in path.split("."):
        content = content and content[int(part) if isinstance(content, list) else part]
    return content


def stored_run(strategy, changes=None):
    """A stored summary, with the entries at these dotted paths changed."""
    return varied(read_summary(Result(STORED).run_folder(strategy)), changes or {})


def varied(run, changes):
    content = run.model_dump(mode="json")
    for path, value in changes.items():
        section, _, name = path.rpartition(".")
        (at(content, section) if section else content)[name] = value
    return Summary.model_validate(content)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
