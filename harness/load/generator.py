"""One worker's share of a run, on its event loop. It answers the master's requests."""

import asyncio
import gc
from collections.abc import Callable
from time import monotonic_ns
from typing import Any

from harness.base.units import nanoseconds
from harness.load import loop_health, messages
from harness.load.clock import Clock
from harness.load.consumer import Consumer
from harness.load.faults import Faults
from harness.load.fleet import Fleet
from harness.load.node import CONSUMER, LoadNode
from harness.load.policy import ActiveFaults
from harness.load.recorder import Recorder
from harness.load.users import MAX_NEVER_STARTED, Users, Window
from harness.model.layout import Layout
from harness.probes import serial
from harness.results.facts import EndFacts, SerialFacts, WindowFacts
from harness.results.records import Batch
from harness.servers.addresses import Addresses

DRAIN_SECONDS = 5


class Generator:
    def __init__(self, job: messages.TakeJob, addresses: Addresses, send_records: Callable[[Batch], None]) -> None:
        job.spec.tree.move_in()
        self.alive_ns = monotonic_ns()
        self._job, self._workload, self._addresses, self._send_records = job, job.workload, addresses, send_records
        self._clock = Clock()
        self._clock.epoch_ns = job.epoch_ns
        self._recorder = Recorder(Layout(job.run_name, job.workload), bool(job.workload.maxmemory))
        self._active_faults = ActiveFaults(f"{job.workload.seed}:faults:{job.index}")
        self._fleet = Fleet(job, addresses, self._clock, self._recorder, self._active_faults)
        self._users = Users(job.workload, job.index, self._clock, self._recorder, self._fleet)
        self._consumer: Consumer | None = None
        self._user_tasks: list[asyncio.Task[None]] = []
        self._first_user: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._housekeeping = asyncio.create_task(self._keep_house())

    async def answer(self, request: messages.Request[Any]) -> object:
        match request:
            case messages.SetUp():
                await self._set_up()
            case messages.StartNodes():
                await self._fleet.start()
            case messages.CountUsers():
                return len(self._user_tasks)
            case messages.NumberUsers(first):
                await self._number_users(first)
            case messages.RunWindow(start_ns):
                return await self._run_window(start_ns)
            case messages.FinishOperations():
                return await self._finish_operations()
            case messages.Drain():
                return await self._drain()
            case messages.HandIn():
                self._hand_in()
            case messages.ReplaySerially():
                return await self._replay_serially()
            case _:
                raise TypeError(f"{request.name} is not for a generator")
        return None

    def add_user(self) -> None:
        """Locust has spawned a user."""

        async def run(place: int) -> None:
            await self._users.run(await self._first_user + place)

        self._user_tasks.append(asyncio.create_task(run(len(self._user_tasks))))

    async def _set_up(self) -> None:
        outsider = self._fleet.outsider
        with outsider.entered():
            await outsider.strategy.setup()
            has_feed = outsider.strategy.feed() is not None
        if has_feed:
            node = self._fleet.build(CONSUMER, db_connections=1)
            self._consumer = Consumer(node, self._addresses.postgres, self._clock, self._recorder)
            await self._consumer.start()

    async def _number_users(self, first: int) -> None:
        self._first_user.set_result(first)
        while self._users.ready < len(self._user_tasks):
            await asyncio.sleep(0)
        gc.freeze()  # a full collection over all of this would stall the loop
        gc.set_threshold(20_000, 50, 1000)

    async def _run_window(self, start_ns: int) -> WindowFacts:
        measured_ns = start_ns + nanoseconds(self._workload.warmup)
        window = Window(start_ns, measured_ns, measured_ns + nanoseconds(self._workload.duration))
        measuring = asyncio.create_task(loop_health.measure(self._clock, window.measured_ns, window.end_ns))
        self._faults = Faults(
            self._workload, self._clock, self._active_faults, self._fleet, self._users, self._consumer
        )
        self._firing = asyncio.create_task(self._faults.run(window, is_first_worker=self._job.index == 0))
        self._users.begin(window)
        for node in self._fleet.nodes:
            node.keep_polling()
        await self._clock.until(window.measured_ns)
        commands, queries = self._recorder.commands, self._queries
        return WindowFacts(
            **dict(await measuring),
            commands=self._recorder.commands - commands,
            queries=self._queries - queries,
            pending_timers=sum(len(node.tasks.pending) for node in self._running),
        )

    async def _finish_operations(self) -> list[str]:
        patience = 2 * self._workload.timeout.total_seconds() + 1  # for its turn, and then to run
        done, stuck = await asyncio.wait([*self._user_tasks, self._firing], timeout=patience)
        for task in done:
            task.result()
        await asyncio.gather(*self._users.settling)
        if self._consumer:
            self._consumer.check_alive()
        problems = []
        if stuck:
            problems.append(f"{len(stuck)} users' operations ignored their timeout, so the history is incomplete")
        if any(node.connections.dropped for node in self._running):
            problems.append("a connection to Redis broke while it was in use, which the workload did not ask for")
        if self._users.never_started > MAX_NEVER_STARTED:
            problems.append("the generator was overloaded, and was stopped early; lower rate or add workers")
        return problems

    async def _drain(self) -> EndFacts:
        """Let timers fire and the feed catch up, within a bound, and hand in the last records."""
        began, consumer, recorder = monotonic_ns(), self._consumer, self._recorder
        while monotonic_ns() - began < DRAIN_SECONDS * 1e9 and not self._is_drained(began):
            await asyncio.sleep(0.01)
        drained, heard_all = self._is_drained(began), not consumer or consumer.heard_all_since(began)
        if consumer:
            consumer.stop_delivering()
        gc.collect()  # a dropped future tells of its error only then
        for node in self._running:
            node.tasks.report_errors()
            node.close_inboxes()
        self._hand_in()
        return EndFacts(
            drained=drained,
            feed_heard_all=heard_all,
            errors=list(recorder.errors.values()),
            firings=self._faults.fired,
            own_connection=recorder.left_seam,
            stalled_ns=recorder.stalled_ns,
            used_cache=recorder.commands > 0,
            code_files=self._fleet.sources.digests,
            foreign_files=sorted(self._fleet.sources.foreign),
        )

    def _hand_in(self) -> None:
        self._send_records(self._recorder.take())

    async def _replay_serially(self) -> SerialFacts:
        for node in self._running:
            node.tasks.end()
        return await serial.replay(self._job.spec, self._workload, self._job.run_name, self._addresses)

    @property
    def _running(self) -> list[LoadNode]:
        return [*self._fleet.nodes, self._consumer.node] if self._consumer else self._fleet.nodes

    @property
    def _queries(self) -> int:
        return self._recorder.queries + (self._consumer.feed.source.queries if self._consumer else 0)

    def _is_drained(self, since_ns: int) -> bool:
        feed_is_idle = not self._consumer or self._consumer.idle_since(since_ns)
        return feed_is_idle and not any(node.tasks.pending or node.awaits_messages for node in self._running)

    async def _keep_house(self) -> None:
        sharing, beat = loop_health.LockSharing(), 0
        while True:
            await self._clock.sleep(50_000_000)
            self.alive_ns, beat = monotonic_ns(), beat + 1
            if beat % 5 == 0:
                self._users.time_out()
            if beat % 5 == 0 or len(self._recorder.operations) > 100_000:
                self._hand_in()
            sharing.step_aside_if_busy()
