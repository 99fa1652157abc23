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
from harness.load.node import LoadNode
from harness.load.recorder import Recorder
from harness.load.users import MAX_NEVER_STARTED, Users
from harness.seam.node import NOBODY, cause
from harness.servers.addresses import Addresses
from harness.units import nanoseconds

DRAIN_SECONDS = 5
OUTSIDER, CONSUMER = -2, -3  # in the place of a node's number


class Generator:
    def __init__(self, job: dict[str, Any], addresses: Addresses, send: Callable[[str, Any], None]) -> None:
        self.addresses, self._send = addresses, send
        self.index: int = job["index"]
        self.workload = Workload.model_validate(job["workload"])
        self.spec = Spec.from_dict(job["spec"])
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

    async def set_up(self) -> None:
        """On the first worker only."""
        await self.outsider.strategy.setup()
        if feed := self.outsider.strategy.feed():
            node = LoadNode(self, CONSUMER, connections=1)
            self.consumer = Consumer(feed, node, self.addresses.postgres, self.clock, self.recorder)
            await self.consumer.start()

    async def start_nodes(self) -> None:
        self.nodes += [
            LoadNode(self, number) for number in range(self.index, self.workload.nodes, self.workload.workers)
        ]
        await asyncio.gather(*(node.start() for node in self.nodes))
        if self.workload.mix.external_write:
            await self.outsider.primary.fill()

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
        return health | counts | {"pending_timers": sum(len(node.timers) for node in self.nodes)}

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
        if self.users.never_started > MAX_NEVER_STARTED:
            problems.append("the generator was overloaded, and was stopped early; lower rate or add workers")
        return problems

    async def drain(self) -> dict[str, Any]:
        """Let timers fire and the feed catch up, within a bound, and hand in the last records."""
        began = monotonic_ns()
        while monotonic_ns() - began < DRAIN_SECONDS * 1e9 and not self._drained(began):
            await asyncio.sleep(0.01)
        return {"drained": self._drained(began)} | await self.hand_in()

    async def hand_in(self) -> dict[str, Any]:
        self._send("records", self.recorder.take())
        return {
            "errors": list(self.recorder.errors.values()),
            "firings": [asdict(firing) for firing in self.faults.fired],
            "own_connection": any(node.left_seam for node in self.nodes),
            "stalled_ns": self.recorder.stalled_ns,
            "used_cache": self.recorder.commands > 0,
        }

    async def replay_serially(self) -> dict[str, Any] | None:
        cause.set(NOBODY)
        for node in self.nodes:
            node.cancel_background()
        replay = asyncio.create_task(serial.replay(self.spec, self.workload, self.layout.name, self.addresses))
        await asyncio.wait([replay], timeout=5)
        # If it fails, the run's own errors say what is wrong with the strategy.
        return replay.result() if replay.done() and not replay.exception() else None

    def _drained(self, since_ns: int) -> bool:
        return not any(node.timers for node in self.nodes) and (not self.consumer or self.consumer.idle_since(since_ns))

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
