"""One worker's share of a run, on its event loop. It answers the master's requests."""

import asyncio
import gc
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from time import monotonic_ns
from typing import Any

from harness.base.units import nanoseconds
from harness.load import loop_health, messages
from harness.load.clock import Clock
from harness.load.consumer import Consumer
from harness.load.faults import Faults, Mortals
from harness.load.policy import ActiveFaults
from harness.load.recorder import Recorder
from harness.load.schedule import Window
from harness.load.users import MAX_NEVER_STARTED, Nodes, Settler, Users
from harness.model.layout import Layout
from harness.results.facts import EndFacts, LoopHealth, SerialFacts, WindowFacts
from harness.results.records import Batch
from harness.workload.schema import Workload


class Generator(ABC):
    def __init__(self, run_name: str, workload: Workload, index: int, send_records: Callable[[Batch], None]) -> None:
        self.alive_ns = monotonic_ns()
        self._workload, self._index, self._send_records = workload, index, send_records
        self._clock = Clock()
        self._recorder = Recorder(Layout(run_name, workload), bool(workload.maxmemory))
        self._active_faults = ActiveFaults(f"{workload.seed}:faults:{index}")
        self._consumer: Consumer | None = None
        self._user_tasks: list[asyncio.Task[None]] = []
        self._first_user: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    async def answer(self, request: messages.Request[Any]) -> object:
        match request:
            case messages.SetUp():
                await self._set_up()
            case messages.StartNodes():
                await self._start_nodes()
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
                await self._hand_in()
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

    def _serve(self, nodes: Nodes, mortals: Mortals | None, settler: Settler | None = None) -> None:
        self._users, self._mortals = (
            Users(self._workload, self._index, self._clock, self._recorder, nodes, settler),
            mortals,
        )
        self._housekeeping = asyncio.create_task(self._keep_house())

    async def _set_up(self) -> None:
        pass

    @abstractmethod
    async def _start_nodes(self) -> None: ...

    @abstractmethod
    async def _watch(self, window: Window, measuring: Awaitable[LoopHealth]) -> WindowFacts: ...

    @abstractmethod
    def _problems(self) -> Iterator[str]:
        """What has happened to the nodes that the workload did not ask for."""

    @abstractmethod
    async def _drain(self) -> EndFacts: ...

    async def _replay_serially(self) -> SerialFacts | None:
        return None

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
            self._workload, self._clock, self._active_faults, self._mortals, self._users, self._consumer
        )
        self._firing = asyncio.create_task(self._faults.run(window, is_first_worker=self._index == 0))
        self._users.begin(window)
        return await self._watch(window, measuring)

    async def _finish_operations(self) -> list[str]:
        patience = 2 * self._workload.timeout.total_seconds() + 1  # for its turn, and then to run
        done, stuck = await asyncio.wait([*self._user_tasks, self._firing], timeout=patience)
        for task in done:
            task.result()
        await asyncio.gather(*self._users.settling)
        problems = list(self._problems())
        if stuck:
            problems.append(f"{len(stuck)} users' operations ignored their timeout, so the history is incomplete")
        if self._users.never_started > MAX_NEVER_STARTED:
            problems.append("the generator was overloaded, and was stopped early; lower rate or add workers")
        return problems

    async def _hand_in(self) -> None:
        self._send_records(self._recorder.take())

    async def _keep_house(self) -> None:
        sharing, beat = loop_health.LockSharing(), 0
        while True:
            await self._clock.sleep(50_000_000)
            self.alive_ns, beat = monotonic_ns(), beat + 1
            if beat % 5 == 0:
                self._users.time_out()
            if beat % 5 == 0 or len(self._recorder.operations) > 100_000:
                await self._hand_in()
            sharing.step_aside_if_busy()
