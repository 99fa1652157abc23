"""A worker's real parts on real servers, with the order of events in the test's hands and the real checker as judge."""

import asyncio
import contextlib
from collections import Counter
from datetime import timedelta
from time import monotonic_ns

import pandas as pd
import uvloop

from harness.catalog import plan
from harness.cli.verifying import verify
from harness.load.clock import Clock
from harness.load.consumer import Consumer
from harness.load.faults import Faults
from harness.load.fleet import Fleet
from harness.load.messages import TakeJob
from harness.load.node import CONSUMER
from harness.load.policy import ActiveFaults
from harness.load.recorder import Recorder
from harness.load.schedule import Window
from harness.load.strategy_control import add_library_calls
from harness.load.users import Users
from harness.model import tables
from harness.model.kinds import EXTERNAL_WRITE, PAGE, READ, WRITE
from harness.model.layout import Layout, is_page, new_run_name
from harness.probes import memory
from harness.probes.sampler import PeekingNode
from harness.results.facts import FORMAT, Facts
from harness.results.folder import CALLS, FACTS, HISTORY, new_folder, write_json
from harness.results.spool import Spool
from harness.seam.operations import SELECT_VALUE
from harness.servers import keyspace, postgres
from harness.workload.faults import Firing

# Nothing ends or expires by itself while a test runs.
TTL = timedelta(minutes=10)
SETTINGS = {"warmup": "0s", "duration": "1h", "ttl": "10m", "rate": "max", "keys": 4, "nodes": 2, "db_connections": 2}
SETTINGS |= {"strategies.lease.lease_ttl": "10m", "strategies.version_guard.tombstone_ttl": "10m"}
PATIENCE_SECONDS = 60


def reading(item=0):
    return 0, PAGE if is_page(item) else READ, item, False


def writing(product=0, kind=WRITE):
    return 0, kind, product, False


async def until(condition):
    while not condition():
        await asyncio.sleep(0.002)


class Held:
    """An operation that waits at a call to the database."""

    def __init__(self):
        self.reached, self.released = asyncio.Event(), asyncio.Event()
        self.task = None

    async def wait_here(self):
        self.reached.set()
        await self.released.wait()

    async def finish(self):
        self.released.set()
        await self.task


class ScriptedUsers(Users):
    def __init__(self, *args):
        super().__init__(*args)
        self.scripts, self._arrivals = [], self

    def of(self, number):
        return self.scripts[number]

    def start(self, *arrivals):
        self.scripts.append(arrivals)
        return asyncio.create_task(self.run(len(self.scripts) - 1))


class ChosenFaults(ActiveFaults):
    def always_draw(self, chance):
        self._chance = lambda: chance


class Play:
    """Timers, polls and a feed's events wait until the test lets them go. Each operation has a new user."""

    def __init__(self, servers, folder, strategy, settings):
        sets = [f"{key}={value}" for key, value in (SETTINGS | settings).items()]
        (run,) = plan.make([strategy], ["quiet"], sets).runs
        self._servers, self._folder, self.workload = servers, new_folder(folder, "forced"), run.workload
        self.addresses, self.layout = servers.addresses, Layout(new_run_name(), self.workload)
        self.spec = run.spec
        self._holds, self._evictions, self._consumer = {}, [], None
        self._timers_due, self._delivering, self._may_connect = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._delivered, self._connections_of_feed = set(), 0

    async def read(self, item=0):
        await self.users.start(reading(item))

    async def write(self, product=0):
        await self.users.start(writing(product))

    async def write_externally(self, product=0):
        await self.users.start(writing(product, EXTERNAL_WRITE))

    async def hold(self, arrival, *, before=None, after=None):
        """Start an operation, and return once it waits before or after this one of operations.STEPS."""
        held = self._holds[("before", before) if before else ("after", after)] = Held()
        held.task = self.users.start(arrival)
        await held.reached.wait()
        return held

    async def fill_late(self, item=0):
        """The classic race: a load's answer comes only after a whole write."""
        reader = await self.hold(reading(item), after=SELECT_VALUE)
        await self.write()
        await reader.finish()

    async def run_delayed_work(self):
        self._timers_due.set()
        await until(lambda: not any(node.tasks.pending for node in self.fleet.nodes))
        self._timers_due.clear()
        if (node := self.fleet.nodes[0]).strategy.poll_interval:
            self._clock.epoch_ns += 60 * 10**9  # queued jobs are due by the time of day
            with node.entered():
                await node.strategy.poll()

    async def deliver(self, events):
        """Let the feed's consumer work until it has handled so many in all."""
        self._delivering.set()
        await until(lambda: len(self._delivered) >= events)
        self._delivering.clear()

    async def age_entries(self, time):
        """Redis's only clock for an entry is its TTL, so shortening that makes time pass."""
        for key in await keyspace.scan(self.redis, f"*{self.layout.name}*"):
            if (left := await self.redis.pttl(key)) > 0:
                await self.redis.pexpire(key, left - time // timedelta(milliseconds=1))

    async def evict(self, key):
        assert await self.redis.delete(key)
        self._evictions.append((monotonic_ns(), key.encode()))

    @contextlib.contextmanager
    def failing_calls(self, chance=0.0):
        """The workload's fault acts inside the block, and draws this number for each call."""
        kind, firing = self.workload.faults[0].behaviour, self._firing()
        self._faults.fired.append(firing)
        self._active.always_draw(chance)
        self._active.begin(kind, firing)
        yield
        self._active.end(kind, firing)
        firing.end_ns = monotonic_ns()

    async def crash_the_node(self):
        await self.workload.faults[0].behaviour.strike(self._firing(), self._faults)

    @contextlib.asynccontextmanager
    async def feed_outage(self):
        firing, connections = self._firing(), self._connections_of_feed
        self._may_connect.clear()
        await self.workload.faults[0].behaviour.strike(firing, self._faults)
        yield
        self._may_connect.set()
        await until(lambda: self._connections_of_feed > connections)
        firing.end_ns = monotonic_ns()

    async def memory(self):
        peeker = PeekingNode(self.spec, self.workload, self.layout, self.addresses)
        await peeker.connect()
        try:
            return await memory.in_redis(self.redis, f"*{self.layout.name}*", peeker)
        finally:
            await peeker.connections.close()

    async def judge(self):
        """Ends the play."""
        if self._consumer:
            self._consumer.check_alive()
            self._consumer.stop_delivering()
        spool = Spool(self._folder, self.workload)
        self._recorder.wire += await self.fleet.proxy.take()
        spool.add(0, self._recorder.take())
        facts = self._facts(spool, await self.database.fetchval(tables.COUNT_COMMITS))
        add_library_calls(facts.observed, spool, [self._start_ns], self.layout, self.workload)
        spool.finish([self._start_ns], self._evictions, self._start_ns)
        write_json(self._folder / FACTS, facts.model_dump(mode="json"))
        return Judged(self._folder)

    async def open(self, cleanup):
        name, workload = self.layout.name, self.workload
        self.database = await postgres.connect(self.addresses.postgres, name, f"{name}_control")
        cleanup.push_async_callback(self.database.close)
        cleanup.push_async_callback(postgres.remove_run, self.database, name)
        self.redis = await cleanup.enter_async_context(keyspace.client(self.addresses.redis, name))
        cleanup.push_async_callback(keyspace.remove, self.redis, f"*{name}*")
        await postgres.create_schema(self.database, self.layout)
        if workload.replica:
            self.addresses = cleanup.enter_context(self._servers.replica(workload.replica.delay))

        self._clock, self._active = Clock(), ChosenFaults("")
        self._recorder = Recorder(self.layout, bool(workload.maxmemory))
        job = TakeJob(name, workload, self.spec, 0, self._clock.epoch_ns)
        self.fleet = Fleet(job, self.addresses, self._clock, self._recorder, self._active)
        cleanup.push_async_callback(self.fleet.proxy.close)
        self._take_over_nodes(cleanup)
        with self.fleet.outsider.entered():
            await self.fleet.outsider.strategy.setup()
            self._feed = self.fleet.outsider.strategy.feed()
        if self._feed:
            await self._start_consumer()
        await self.fleet.start()
        self.users = ScriptedUsers(workload, 0, self._clock, self._recorder, self.fleet, self.fleet.settle)
        self._faults = Faults(workload, self._clock, self._active, self.fleet, self.users, self._consumer)
        self._start_ns = monotonic_ns()
        self.users.begin(Window(self._start_ns, self._start_ns, self._start_ns + 3600 * 10**9))

    def _take_over_nodes(self, cleanup):
        build = self.fleet.build

        def build_held(*args, **options):
            node = build(*args, **options)
            call_db = node.call_db

            async def held_call(step, *call):
                await self._pass("before", step)
                result = await call_db(step, *call)
                await self._pass("after", step)
                return result

            async def after(delay, function, arguments):
                await self._timers_due.wait()
                await node.attempt(function, arguments)

            node.call_db, node.after, node.keep_polling = held_call, after, lambda: None
            cleanup.push_async_callback(node.die)
            return node

        self.fleet.build = build_held

    async def _pass(self, *place):
        if held := self._holds.pop(place, None):
            await held.wait_here()

    async def _start_consumer(self):
        node = self.fleet.build(CONSUMER, db_connections=1)
        self._consumer = Consumer(node, self.addresses.postgres, self._clock, self._recorder)
        on_changes, stream = node.strategy.on_changes, self._consumer.feed.stream

        async def held_changes(events):
            await self._delivering.wait()
            await on_changes(events)
            self._delivered.update(event.write_id for event in events)

        async def held_stream(emit, connected):
            def count():
                connected()
                self._connections_of_feed += 1

            await self._may_connect.wait()
            await stream(emit, count)

        node.strategy.on_changes, self._consumer.feed.stream = held_changes, held_stream
        self._may_connect.set()
        await self._consumer.start()

    def _firing(self):
        now = monotonic_ns()
        return Firing(0, 0, now, now, self.workload.faults[0].share or 0, {})

    def _facts(self, spool, commits):
        """What only the master's probes or a timed window could tell is zero."""
        for firing in self._faults.fired:
            firing.start_ns, firing.end_ns = firing.start_ns - self._start_ns, firing.end_ns - self._start_ns
        recorder, used_cache = self._recorder, self._recorder.commands > 0 or self.fleet.proxy.is_used
        worker = dict.fromkeys(("busy", "wanted", "blocked", "loop_lag_p99_ms", "loop_lag_max_ms", "pending_timers"), 0)
        worker |= {"commands": recorder.commands, "queries": recorder.queries, "used_cache": used_cache}
        worker |= {"errors": list(recorder.errors.values()), "firings": self._faults.fired, "stalled_ns": 0}
        worker |= {"drained": True, "feed_heard_all": True, "own_connection": False}
        worker |= {"used_proxy": self.fleet.proxy.is_used}
        worker |= {"code_files": {}, "foreign_files": []}
        sizes = dict.fromkeys(("keys", "cache_bytes", "overhead_bytes", "entries_seen", "table_rows"), 0)
        observed = {"workers": [worker], "commits": commits, "operations": spool.operations, "calls": spool.calls}
        observed |= {"memory": sizes | {"retained_wal_bytes": None, "evictions": None}, "memory_series": []}
        observed |= {"sampled": {"samples": 0, "cached": 0, "behind": 0, "stuck": 0, "error": None}, "serial": None}
        observed |= {"clock_doubt_ns": 0}
        return Facts(
            format=FORMAT, history_format=FORMAT, strategy=self.spec.name, code="", code_files={},
            workload="forced", sweep={}, repeat=1, command="", started="", machine={}, versions={},
            config=self.workload, problems=[], observed=observed, has_feed=bool(self._feed),
            feed_sees_external_writes=self._feed and self._feed.sees_external_writes,
            promises=[(each.guarantee, sorted(each.despite)) for each in self.fleet.outsider.strategy.promises],
        )  # fmt: skip


class Judged:
    def __init__(self, folder):
        self.summary = verify(folder)
        self.figures = self.summary.figures
        self.history, self.calls = pd.read_parquet(folder / HISTORY), pd.read_parquet(folder / CALLS)
        self.reads = self.history.query("op in ('read', 'page')").sort_values("start_ns")
        self.writes = self.history.query("op in ('write', 'external_write')").sort_values("start_ns")
        self.versions_read = list(self.reads.version.dropna())
        self.causes = dict(+Counter(dict(self.figures.stale.causes)))


def force(servers, folder, strategy, script, settings=None):
    """Run `script(play)`, and return what the checker makes of it."""

    async def main():
        play = Play(servers, folder, strategy, settings or {})
        async with contextlib.AsyncExitStack() as cleanup, asyncio.timeout(PATIENCE_SECONDS):
            await play.open(cleanup)
            await script(play)
            return await play.judge()

    return uvloop.run(main())
