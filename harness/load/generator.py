"""One worker's share of a run, on its event loop. The master calls the public coroutines in the order they stand."""

import asyncio
import gc
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from time import monotonic_ns
from typing import Any

from harness.catalog import Spec
from harness.config import Workload
from harness.layout import Layout
from harness.load import pulse, serial
from harness.load.clock import Clock
from harness.load.consumer import Consumer
from harness.load.faults import Faults
from harness.load.node import CONSUMER, OUTSIDER, LoadNode
from harness.load.recorder import Recorder
from harness.load.users import MAX_NEVER_STARTED, Users
from harness.modules import Modules
from harness.servers.addresses import Addresses
from harness.sources import Sources
from harness.units import nanoseconds

DRAIN_SECONDS = 5
_SECONDS_FOR_SPARES = 20


class Generator:
    def __init__(self, job: dict[str, Any], addresses: Addresses, send: Callable[[str, Any], None]) -> None:
        self.addresses, self._send = addresses, send
        self.index: int = job["index"]
        self.workload = Workload.model_validate(job["workload"])
        self.spec = Spec.from_dict(job["spec"])
        self.spec.tree.move_in()
        self._sources = Sources(self.spec.tree)
        self._spare_modules: list[Modules] = []
        self.layout = Layout(job["name"], self.workload)
        self.clock = Clock()
        self.recorder = Recorder(self.layout, bool(self.workload.maxmemory))
        self.faults = Faults(self)
        self.nodes: list[LoadNode] = []
        self.users = Users(self)
        self.consumer: Consumer | None = None
        self.begun = asyncio.Event()
        self.start_ns = self.window_ns = self.end_ns = 0
        self.alive_ns = monotonic_ns()
        self._user_tasks: list[asyncio.Task[None]] = []
        self._first_user: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._housekeeping = asyncio.create_task(self._keep_house())

    @cached_property
    def outsider(self) -> LoadNode:
        """The connections of scripts and admin panels, and of the harness itself. No crash touches them."""
        return LoadNode(self, OUTSIDER)

    def fresh_modules(self) -> Modules:
        return self._spare_modules.pop() if self._spare_modules else self.spec.import_anew(self._sources)

    async def set_up(self) -> None:
        """On the first worker only."""
        with self.outsider.entered():
            await self.outsider.strategy.setup()
            has_feed = self.outsider.strategy.feed() is not None
        if has_feed:
            node = LoadNode(self, CONSUMER, connections=1)
            with node.entered():
                feed = node.strategy.feed()
            assert feed
            self.consumer = Consumer(feed, node, self.addresses.postgres, self.clock, self.recorder)
            await self.consumer.start()

    async def start_nodes(self) -> None:
        for number in range(self.index, self.workload.nodes, self.workload.workers):
            self.nodes.append(LoadNode(self, number))
            await asyncio.sleep(0)  # importing may take a while
        await asyncio.gather(*(node.start() for node in self.nodes))
        outsider = self.outsider  # built now, and not in the midst of the load
        if self.workload.mix.external_write:
            await outsider.primary.fill()
        await self._import_for_successors()

    async def _import_for_successors(self) -> None:
        """Importing under load would hold up the other nodes."""
        workload, deadline = self.workload, monotonic_ns() + _SECONDS_FOR_SPARES * 10**9
        crashes = sum(len(fault.starts(workload.duration)) for fault in workload.faults if fault.kind == "node_crash")
        while len(self._spare_modules) < crashes * len(self.nodes) / workload.nodes and monotonic_ns() < deadline:
            self._spare_modules.append(self.spec.import_anew(self._sources))
            await asyncio.sleep(0)

    def add_user(self) -> None:
        """Locust has spawned a user."""

        async def run(place: int) -> None:
            await self.users.run(await self._first_user + place)

        self._user_tasks.append(asyncio.create_task(run(len(self._user_tasks))))

    async def count_users(self) -> int:
        return len(self._user_tasks)

    async def number_users(self, first: int) -> None:
        self._first_user.set_result(first)
        while len(self.users.all) < len(self._user_tasks):
            await asyncio.sleep(0)
        gc.freeze()  # a full collection over all of this would stall the loop
        gc.set_threshold(20_000, 50, 1000)

    async def run_window(self, start_ns: int) -> dict[str, Any]:
        self.start_ns, self.window_ns = start_ns, start_ns + nanoseconds(self.workload.warmup)
        self.end_ns = self.window_ns + nanoseconds(self.workload.duration)
        measuring = asyncio.create_task(pulse.measure(self.clock, self.window_ns, self.end_ns))
        self._firing = asyncio.create_task(self.faults.run())
        self.begun.set()
        for node in self.nodes:
            node.keep_polling()
        await self.clock.until(self.window_ns)
        before = self._counts()
        health = await measuring
        counts = {name: count - before[name] for name, count in self._counts().items()}
        return health | counts | {"pending_timers": sum(len(node.tasks.pending) for node in self._running)}

    async def finish_operations(self) -> list[str]:
        """Wait for operations in flight, and return what makes the history incomplete."""
        patience = 2 * self.workload.timeout.total_seconds() + 1  # for its turn, and then to run
        done, stuck = await asyncio.wait([*self._user_tasks, self._firing], timeout=patience)
        for task in done:
            task.result()
        await asyncio.gather(*self.users.settling)
        if self.consumer:
            self.consumer.check_alive()
        problems = []
        if stuck:
            problems.append(f"{len(stuck)} users' operations ignored their timeout, so the history is incomplete")
        if any(node.wire.dropped for node in self._running):
            problems.append("a connection to Redis broke with commands under way, which the workload did not ask for")
        if self.users.never_started > MAX_NEVER_STARTED:
            problems.append("the generator was overloaded, and was stopped early; lower rate or add workers")
        return problems

    async def drain(self) -> dict[str, Any]:
        """Let timers fire and the feed catch up, within a bound, and hand in the last records."""
        began = monotonic_ns()
        while monotonic_ns() - began < DRAIN_SECONDS * 1e9 and not self._drained(began):
            await asyncio.sleep(0.01)
        drained, heard_all = self._drained(began), not self.consumer or self.consumer.heard_all_since(began)
        if self.consumer:
            self.consumer.stop_delivering()
        for node in self._running:
            node.tasks.report_errors()
        return {"drained": drained, "feed_heard_all": heard_all} | await self.hand_in()

    async def hand_in(self) -> dict[str, Any]:
        self._send("records", self.recorder.take())
        return {
            "errors": list(self.recorder.errors.values()),
            "firings": [asdict(firing) for firing in self.faults.fired],
            "own_connection": self.recorder.left_seam,
            "code_files": self._sources.digests,
            "foreign_files": sorted(self._sources.foreign),
            "stalled_ns": self.recorder.stalled_ns,
            "used_cache": self.recorder.commands > 0,
        }

    async def replay_serially(self) -> dict[str, Any]:
        for node in self._running:
            node.tasks.end()
        return await serial.replay(self.spec, self.workload, self.layout.name, self.addresses)

    @property
    def _running(self) -> list[LoadNode]:
        return [*self.nodes, self.consumer.node] if self.consumer else self.nodes

    def _drained(self, since_ns: int) -> bool:
        feed_is_idle = not self.consumer or self.consumer.idle_since(since_ns)
        return feed_is_idle and not any(node.tasks.pending for node in self._running)

    def _counts(self) -> dict[str, int]:
        polls = self.consumer.feed.source.queries if self.consumer else 0
        return {"commands": self.recorder.commands, "queries": self.recorder.queries + polls}

    async def _keep_house(self) -> None:
        courtesy, beat = pulse.Courtesy(), 0
        while True:
            await self.clock.sleep(50_000_000)
            self.alive_ns, beat = monotonic_ns(), beat + 1
            if beat % 5 == 0:
                self.users.time_out()
            if beat % 5 == 0 or len(self.recorder.operations) > 100_000:
                self._send("records", self.recorder.take())
            courtesy.step_aside_if_busy()
