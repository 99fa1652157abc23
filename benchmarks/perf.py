"""The speed targets: `make perf`, or `make perf ARGS="peers latency"`. Run it with nothing else on the machine."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks import proxy, services, wide
from benchmarks.common import report, run, scratch, timed, typed_summaries
from harness.compare import repeats
from harness.model.layout import Layout, new_run_name
from harness.results import words
from harness.servers import keyspace, postgres
from harness.servers.embedded import ServerChoice, Servers
from harness.servers.processes import Supervisor
from harness.workload.schema import Workload

HERE = Path(__file__).parent
ROUNDS = 3
# The peers' own settings are in peers/work.py.
CLOSED_LOOP = {"rate": "max", "users": 200, "keys": 10_000, "skew": 0.99, "ttl": "60s", "nodes": 1}
CLOSED_LOOP |= {"mix": "{read: 95, write: 5}", "warmup": "2s", "duration": "6s"}


def throughput(env=None, **changes):
    return run("delete_after", env=env, **CLOSED_LOOP | changes)[0]["ops"]["per_second"]


def peer(command, addresses):
    layout = Layout(new_run_name(), Workload(keys=CLOSED_LOOP["keys"]))

    async def on_servers(create):
        connection = await postgres.connect(addresses.postgres, layout.name)
        await (postgres.create_schema(connection, layout) if create else postgres.remove_run(connection, layout.name))
        await connection.close()
        async with keyspace.client(addresses.redis, layout.name) as redis:
            await keyspace.remove(redis, "*")

    asyncio.run(on_servers(create=True))
    env = os.environ | addresses.environment() | {"STALEBENCH_SCHEMA": layout.name}
    done = subprocess.run([sys.executable, *command], cwd=HERE / "peers", env=env, capture_output=True, timeout=120)
    asyncio.run(on_servers(create=False))
    assert done.stdout, done.stderr.decode()
    return float(done.stdout.split()[0])


def peers():
    locust = ["-m", "locust", "--headless", "-u", "200", "-r", "200", "--only-summary"]
    with Supervisor() as supervisor:
        servers = Servers(supervisor, ServerChoice())
        servers.wait()
        env = os.environ | servers.addresses.environment()
        rounds = [
            (throughput(env), peer(locust, servers.addresses), peer(["plain_asyncio.py"], servers.addresses))
            for _ in range(ROUNDS)
        ]
    print("operations/s of stalebench, the locustfile and the script:", [[round(x) for x in each] for each in rounds])
    report("Against an ordinary locustfile", median(ours / theirs for ours, theirs, _ in rounds), 6, 10, "x", True)
    report("Against a plain asyncio script", median(ours / theirs for ours, _, theirs in rounds), 3, 5, "x", True)


def latency():
    settings = {"rate": 5000, "users": 500, "keys": 100, "mix": "{read: 1}", "duration": "6s"}
    reads = [run(HERE / "planted/no_io.py", **settings)[0]["latency_ms"]["read"] for _ in range(ROUNDS)]
    report("Added latency, p50", median(each["p50"] for each in reads), 0.3, 0.1, " ms")
    report("Added latency, p99", median(each["p99"] for each in reads), 2, 0.5, " ms")


def sampler():
    short = {"warmup": "1s", "duration": "4s"}
    costs = [100 * (1 - throughput(**short) / throughput(sample_rate=0, **short)) for _ in range(5)]
    print("each pair, in %:", [round(cost, 1) for cost in costs])
    report("The sampler's cost", median(costs), 5, 2, "%")


def users():
    shares = [100 * throughput(users=10_000) / throughput() for _ in range(ROUNDS)]
    report("10,000 users against 200", median(shares), 60, 80, "%", True)


def overhead():
    beyond = [run("double_delete", "default", warmup="1s", duration="2s")[2].seconds - 3 for _ in range(ROUNDS)]
    report("A run beyond its warm-up and duration", median(beyond), 6, 3, " s")
    report("--help", median(timed("--help").seconds for _ in range(9)), 0.6, 0.3, " s")
    report("A bad workload", median(timed("run", "--set", "ttl=5").seconds for _ in range(9)), 0.6, 0.3, " s")


def analysis():
    per_second = throughput(duration="3s")
    for wanted in (1e6, 1e7):
        summary, folder, _ = run("delete_after", **CLOSED_LOOP | {"duration": f"{1.05 * wanted / per_second:.0f}s"})
        timing = timed("report", folder)
        operations = summary["ops"]["reads"] + summary["ops"]["writes"]
        print(f"`report` on {operations:,} operations: {timing.seconds:.1f} s, {timing.peak_gb:.2f} GB")
    report("Analysis of 10 million operations", timing.seconds * max(1, 1e7 / operations), 20, 5, " s")
    report("Its memory", timing.peak_gb * max(1, 1e7 / operations), 2, 2, " GB")


def clients():
    """Fast must not mean different."""
    folder = scratch()
    sweep = ("--sweep", "cache_client=multiplexed,pool", "--repeat", 3)
    timed("run", "-s", "delete_before", *sweep, "--out", folder)
    for table in repeats.tables(typed_summaries(folder)):
        for group in table.groups:
            rate, bounds = words.percent(group.typical("stale.rate")), words.interval(group.interval("stale.rate"))
            print(f"{table.title}, {group.label}: {rate} stale ({bounds}) in {len(group.valid_runs)} runs")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, latency, sampler, users, overhead, analysis, clients)}
    parts |= {part.__name__: part for part in (wide.strategies, wide.commands, wide.long_run)}
    parts |= {part.__name__: part for part in (services.http, proxy.proxy, services.agreement)}
    for name in sys.argv[1:] or parts:
        parts[name]()
