"""Every strategy and every command, on small and large inputs."""

import json
import shutil
import subprocess
import time

import psutil

from benchmarks.common import STALEBENCH, run, scratch, sets, summaries, timed
from harness.results.folder import write_json


def strategies():
    folder = scratch()
    settings = {"rate": "max", "users": 200, "skew": 0.99, "mix": "{read: 95, write: 5}", "ttl": "60s"}
    settings |= {"warmup": "500ms", "duration": "2s"}
    timed("run", "-s", "all", "-c", "quiet", *sets(settings), "--sweep", "keys=100,100000", "--out", folder)
    rates = {}
    for summary in summaries(folder):
        rates.setdefault(summary["strategy"], {})[summary["settings"]["keys"]] = summary["ops"]["per_second"] or 0
    print("operations/s with 100 and with 100,000 keys, and as a share of delete_after's")
    for name, by_keys in rates.items():
        cells = [f"{by_keys[keys]:8,.0f} {by_keys[keys] / rates['delete_after'][keys]:5.2f}" for keys in (100, 100_000)]
        print(f"  {name:<22}{'  '.join(cells)}")


def commands():
    short = {"warmup": "1s", "duration": "4s"}
    inputs = {
        "default": ("double_delete", "default", {}),
        "a million keys": ("versioned_keys", "default", {"keys": 1_000_000, "rate": "max", "users": 1000}),
        "100 KB values": ("delete_after", "default", {"value_size": "100KB", "rate": 1000}),
        "pages": ("delete_after", "category_pages", {}),
        "mostly stale reads": ("ttl_only", "quiet", {"rate": "max", "users": 200, "duration": "20s"}),
    }
    for name, (strategy, config, settings) in inputs.items():
        settings = short | settings
        _, folder, timing = run(strategy, config, **settings)
        beyond = timing.seconds - 1 - int(settings["duration"].removesuffix("s"))
        print(f"{name}: run {beyond:.1f} s beyond its load, {_on_stored(folder)}", flush=True)
        if name == "default":
            (one_run,) = [path for path in folder.iterdir() if path.is_dir()]
    many = scratch()
    for number in range(100):
        copy = shutil.copytree(one_run, many / str(number))
        for file in ("run.json", "summary.json"):
            write_json(
                copy / file,
                json.loads((copy / file).read_text()) | {"strategy": f"s{number % 20}", "started": str(number)},
            )
    print(f"100 stored runs: {_on_stored(many)}")
    print(f"races: one {timed('races', '-s', 'delete_after').seconds:.1f} s, all {timed('races').seconds:.1f} s")


def _on_stored(folder):
    words = {"report": (), "check": ("--baseline", folder), "explain": ()}
    return ", ".join(f"{command} {timed(command, folder, *more).seconds:.1f} s" for command, more in words.items())


def long_run():
    folder = scratch()
    arguments = ["run", "--set", "duration=10m", "--out", folder]
    command = psutil.Popen([STALEBENCH, *arguments], stdout=subprocess.DEVNULL)
    began, sizes = time.monotonic(), []
    for minute in range(1, 11):
        time.sleep(began + 60 * minute - time.monotonic())
        (worker,) = [child for child in command.children(recursive=True) if "harness.load.worker" in child.cmdline()]
        sizes.append(round(worker.memory_info().rss / 1e6))
    code = command.wait()
    print(f"ten minutes: exit {code}, {time.monotonic() - began - 602:.1f} s beyond its load, {_on_stored(folder)}")
    print(f"the worker's memory each minute, in MB: {sizes}")
