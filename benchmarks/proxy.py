"""What the proxy's process adds to a Redis command, with tracing on. Direct and proxied seconds take turns."""

import asyncio
from functools import partial
from random import Random
from statistics import median, quantiles
from time import monotonic_ns

import hiredis
import psutil
import uvloop

from benchmarks.common import report
from harness.load.clock import Clock
from harness.load.proxies import Proxies
from harness.load.proxy_process import ProxyProcess
from harness.results.spool import WIRE_ROW
from harness.seam.wire import take_over
from harness.servers import keyspace
from harness.servers.embedded import ServerChoice, Servers
from harness.servers.processes import Supervisor
from harness.service.database import Table
from harness.service.recogniser import ServiceRecogniser
from harness.service.rows import BASE, Rows
from harness.workload.schema import Workload

RATE, KEYS, CONNECTIONS, ROUNDS = 5000, 1000, 16, 15
TABLE = Table("items", "price", "items", "id", "price", "int", "int")


class Timing(asyncio.Protocol):
    def __init__(self, taken_ms):
        self._taken_ms, self._sent_ns, self._reader = taken_ms, [], hiredis.Reader()

    async def connect(self, url):
        self._connection, self._transport = await take_over(keyspace.connection_pool(url, "timing"), self)
        return self

    def send(self, command):
        self._sent_ns.append(monotonic_ns())
        self._transport.write(command)

    def data_received(self, data):
        now = monotonic_ns()
        self._reader.feed(data)
        while self._reader.gets() is not False:
            self._taken_ms.append((now - self._sent_ns.pop(0)) / 1e6)


def proxy():
    with Supervisor() as supervisor:
        servers = Servers(supervisor, ServerChoice())
        servers.wait()
        direct, proxied, busy = uvloop.run(_measure(servers.addresses))
    for name, rounds in (("direct", direct), ("proxied", proxied)):
        medians, tails = sorted(each[49] for each in rounds), [each[98] for each in rounds]
        print(
            f"{name}: p50 {median(medians):.3f} ms ({medians[0]:.3f} to {medians[-1]:.3f}), p99 {median(tails):.2f} ms"
        )
    added = [ours[49] - theirs[49] for ours, theirs in zip(proxied, direct, strict=True)]
    each_round = (f"{ms:.3f} ms at {share:.0f}%" for share, ms in sorted(zip(busy, added, strict=True)))
    print("added in each round, by how busy the machine was:", ", ".join(each_round))
    report("Added by the proxy, p50", median(added), 0.15, 0.15, " ms")


def _commands(random):
    """A second of cache-aside: each command with its time, at random intervals."""
    for due_ns in sorted(random.randrange(10**9) for _ in range(RATE)):
        key, value = f"item:{random.randrange(KEYS)}", f'{{"price": {BASE + due_ns % 9999}, "text": "{"x" * 170}"}}'
        (command,) = random.choices([("GET", key), ("SET", key, value, "PX", 60_000), ("DEL", key)], [80, 15, 5])
        yield due_ns, hiredis.pack_command(command)


async def _measure(addresses):
    """The percentiles of each round, for either way; and how busy the machine was in each proxied one."""
    rows = Rows(list(map(str, range(KEYS))), True, ["1"] * KEYS, BASE)
    process = ProxyProcess(Workload(), 0, partial(ServiceRecogniser, rows, TABLE))
    ports, urls = await process.call(Proxies.open, addresses)
    await process.call(Proxies.take_over, ports, 0, 0)
    clock, random, taken_ms, results, busy = Clock(), Random(0), [], ([], []), []
    ways = [[await Timing(taken_ms).connect(url) for _ in range(CONNECTIONS)] for url in (addresses.redis, urls.redis)]
    for _ in range(ROUNDS):
        commands = list(_commands(random))
        for connections, rounds in zip(ways, results, strict=True):
            psutil.cpu_percent()
            start_ns = monotonic_ns()
            for place, (due_ns, command) in enumerate(commands):
                await clock.until(start_ns + due_ns)
                connections[place % CONNECTIONS].send(command)
            async with asyncio.timeout(10):
                while len(taken_ms) < RATE:
                    await asyncio.sleep(0.01)
            rounds.append(quantiles(taken_ms, n=100))
            taken_ms.clear()
        busy.append(psutil.cpu_percent())
        assert len(await process.call(Proxies.take)) >= RATE * WIRE_ROW.itemsize
    await process.close()
    return *results, busy
