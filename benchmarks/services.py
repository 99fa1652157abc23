"""Services: how fast a worker drives HTTP, and whether a service gets the same result as a strategy."""

import json
import os
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import psutil

from benchmarks.common import STALEBENCH, report, scratch, sets, summaries, timed, typed_summaries
from harness.compare import repeats
from harness.results import words
from harness.servers.embedded import free_port

PEERS, SHOP = Path(__file__).parent / "peers", Path(__file__).parents[1] / "tests/shops/shop.yaml"
USERS, KEYS, ROUNDS = 64, 1000, 5
WARMUP_SECONDS, SECONDS = 1, 4
# Late fills must be many, or the intervals would be wide enough to agree with anything.
CROWDED = {"rate": 500, "users": 1500, "keys": 50, "skew": 0, "mix": "{read: 75, write: 25}", "duration": "40s"}
CROWDED |= {"warmup": "2s", "delays.db": "{share: 50%, min: 10ms, max: 80ms}"}
FILE = {
    "keys": {"from": 1, "to": KEYS},
    "read": {"path": "/items/{key}", "value": "data.price"},
    "write": {"method": "PUT", "path": "/items/{key}", "json": {"price": "{value}"}},
}


def http():
    port = free_port()
    with subprocess.Popen([sys.executable, PEERS / "idle_server.py", str(port)]) as server:
        try:
            time.sleep(1)
            rounds = [(_ours(port), _locusts(port)) for _ in range(ROUNDS)]
        finally:
            server.kill()
    for name, side in zip(("stalebench", "FastHttpUser"), zip(*rounds, strict=True), strict=True):
        print(f"{name}, requests/s and CPU for each:", ", ".join(f"{rate:,.0f} {cpu:.1f} µs" for rate, cpu in side))
    report("Requests/s against FastHttpUser", median(ours[0] / theirs[0] for ours, theirs in rounds), 4, 8, "x", True)
    report("The same by CPU time", median(theirs[1] / ours[1] for ours, theirs in rounds), 4, 8, "x", True)


def agreement():
    folder, env = scratch(), os.environ | {"PYTHON": sys.executable}
    both = "-s", SHOP, "-s", "delete_after"
    timed("run", *both, "-c", "service", *sets(CROWDED), "--repeat", 3, "--out", folder, env=env)
    (table,) = repeats.tables(typed_summaries(folder))
    for group in table.groups:
        rate, bounds = words.percent(group.typical("stale.rate")), words.interval(group.interval("stale.rate"))
        hits = words.percent(group.typical("hit_ratio"))
        print(f"{group.label}: {rate} stale ({bounds}) and {hits} hits in {len(group.valid_runs)} valid runs")
    (low, high), (other_low, other_high) = (group.interval("stale.rate") for group in table.groups)
    print("As a service and as a strategy:", "they agree" if low <= other_high and other_low <= high else "MISSED")


def _ours(port):
    folder = scratch()
    (folder / "idle.yaml").write_text(json.dumps(FILE | {"urls": [f"http://127.0.0.1:{port}"]}))
    settings = {"rate": "max", "users": USERS, "skew": 0, "mix": "{read: 95, write: 5}", "warmup": "0s"}
    settings |= {"duration": f"{WARMUP_SECONDS + SECONDS + 1}s"}
    command = [STALEBENCH, "run", "-s", folder / "idle.yaml", "-c", "quiet", "--out", folder / "out", *sets(settings)]
    figures = _watch(command, "harness.load.worker", port)
    (summary,) = summaries(folder / "out")
    assert summary["valid"] and not summary["ops"]["errors"] and not summary["stale"]["reads"], summary["problems"]
    return figures


def _locusts(port):
    command = [sys.executable, "-m", "locust", "-f", PEERS / "http_locustfile.py", "--headless", "--only-summary"]
    command += ["-H", f"http://127.0.0.1:{port}", "-u", USERS, "-r", USERS, "-t", WARMUP_SECONDS + SECONDS + 3]
    return _watch(command, "locust", port)


def _watch(command, module, port):
    """Requests a second as the server counts them, and the CPU time for each of the process that runs this module."""

    def requests():
        server.request("GET", "/requests")
        return json.load(server.getresponse())["data"]

    def look():
        return time.monotonic(), requests(), sum(worker.cpu_times()[:2])

    server = HTTPConnection("127.0.0.1", port)
    under_way = requests() + 4 * KEYS  # stalebench begins by reading every key
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as client:
        while requests() < under_way:
            assert client.poll() is None, f"{module} ended early"
            time.sleep(0.05)
        (worker,) = [each for each in (client, *client.children(recursive=True)) if module in each.cmdline()]
        time.sleep(WARMUP_SECONDS)
        before = look()
        time.sleep(SECONDS)
        seconds, count, cpu = (late - early for early, late in zip(before, look(), strict=True))
    assert client.returncode == 0
    return count / seconds, 1e6 * cpu / count
