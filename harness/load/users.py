"""Users: each makes its operations one after another. This is the hot path."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic_ns
from typing import Any, Protocol

from harness.base.units import nanoseconds
from harness.catalog.modules import running
from harness.load.clock import Clock
from harness.load.recorder import Recorder
from harness.load.schedule import Window
from harness.model.kinds import OPS, READ, READS
from harness.results.records import CRASHED, DAMAGED, OK, TIMEOUT, pack_never_started
from harness.seam.operations import Operation, Write
from harness.workload.arrivals import Arrivals
from harness.workload.schema import Workload

MAX_NEVER_STARTED = 300_000  # then the rate is out of reach, and listing the rest would take for ever


Session = dict[str, Any]
Settler = Callable[[Write], Awaitable[None]]  # finds out whether a commit that was never answered took effect


class Nodes(Protocol):
    """A worker's nodes, of a strategy or of a service."""

    @property
    def nodes(self) -> Sequence[Any]: ...
    @property
    def new_read(self) -> Callable[[Any, int, int, Session, int], Operation]: ...
    def new_write(self, node: Any, product: int, number: int, user: int, session: Session, kind: int) -> Operation: ...


class User:
    __slots__ = ("interrupted", "number", "operation", "session", "task")
    operation: Operation  # its latest

    def __init__(self, number: int) -> None:
        self.number = number
        self.session: Session = {}
        self.task: Any = asyncio.current_task()
        self.interrupted = OK


class Users:
    def __init__(
        self,
        workload: Workload,
        worker: int,
        clock: Clock,
        recorder: Recorder,
        fleet: Nodes,
        settler: Settler | None = None,
    ) -> None:
        self._settler = settler
        self.ready = 0
        self.settling: set[asyncio.Task[None]] = set()
        self.never_started = 0
        self._clock, self._recorder, self._fleet = clock, recorder, fleet
        self._arrivals = Arrivals(workload)
        self._closed_loop, self._timeout_ns = workload.rate == "max", nanoseconds(workload.timeout)
        self._write_ids = itertools.count(worker + 1, workload.workers)
        self._busy: set[User] = set()
        self._window: asyncio.Future[Window] = asyncio.get_running_loop().create_future()

    def begin(self, window: Window) -> None:
        self._window.set_result(window)

    async def run(self, number: int) -> None:
        user, recorder, busy = User(number), self._recorder, self._busy
        nodes, until, closed_loop = self._fleet.nodes, self._clock.until, self._closed_loop
        new_read, new_write = self._fleet.new_read, self._fleet.new_write
        arrivals, turn = self._arrivals.of(number), number
        self.ready += 1
        window = await self._window
        due = free = window.start_ns
        if closed_loop:
            await until(due)
        for gap, kind, item, read_back in arrivals:
            start = monotonic_ns()
            due = start if closed_loop else due + gap
            if due >= window.end_ns:
                return
            if due > start:
                await until(due)
                start = monotonic_ns()
            elif start - due > self._timeout_ns:
                await self._give_up(user, kind, item, due, window)
                free = monotonic_ns()
                continue
            own_due, lag = due, start - (due if due > free else free)
            while True:  # once, or twice to read back
                turn += 1  # as behind a load balancer
                node, calls = nodes[turn % len(nodes)], recorder.commands + recorder.queries + recorder.requests
                user.operation = operation = (
                    new_read(node, item, number, user.session, kind)
                    if kind in READS
                    else new_write(node, item, next(self._write_ids), number, user.session, kind)
                )
                busy.add(user)
                await operation.perform(start)
                busy.remove(user)
                free = operation.end_ns
                if operation.outcome > DAMAGED or user.interrupted:
                    self._record_failure(user, operation, own_due, lag)
                    await asyncio.sleep(0)  # a call can fail without ever waiting
                else:
                    recorder.operations += operation.record(own_due, lag)
                    if calls == recorder.commands + recorder.queries + recorder.requests:
                        await asyncio.sleep(0)  # it did no I/O, and must not keep the loop to itself
                if not read_back:
                    break
                kind, read_back, start = READ, False, monotonic_ns()
                own_due = start if closed_loop else free
                lag = start - own_due

    def time_out(self) -> None:
        too_old = monotonic_ns() - self._timeout_ns
        for user in self._busy:
            if user.operation.start_ns < too_old:
                _interrupt(user, TIMEOUT)

    def crash(self, node: object) -> int:
        """Returns how many operations it ended."""
        victims = [user for user in self._busy if user.operation.node is node]
        for user in victims:
            _interrupt(user, CRASHED)
        return len(victims)

    def _record_failure(self, user: User, operation: Operation, due: int, lag: int) -> None:
        if operation.error and user.interrupted != CRASHED:
            self._recorder.error(OPS[operation.kind], operation.error)
        operation.error = None  # its traceback would keep all frames alive
        if user.interrupted:
            operation.cut_off(user.interrupted)
            user.interrupted = OK
            while user.task.uncancel():
                pass
        if isinstance(operation, Write) and operation.in_doubt:
            running.set(None)  # settling must outlive the node
            task = asyncio.create_task(self._settle(operation, due, lag))
            self.settling.add(task)
            task.add_done_callback(self.settling.discard)
        else:
            self._recorder.operations += operation.record(due, lag)

    async def _settle(self, change: Write, due: int, lag: int) -> None:
        assert self._settler
        await self._settler(change)
        self._recorder.operations += change.record(due, lag)

    async def _give_up(self, user: User, kind: int, item: int, due: int, window: Window) -> None:
        self._recorder.operations += pack_never_started(kind, user.number, item, due, monotonic_ns())
        self.never_started += 1
        if self.never_started > MAX_NEVER_STARTED:
            window.end_ns = 0
        if self.never_started % 256 == 0:
            await asyncio.sleep(0)


def _interrupt(user: User, outcome: int) -> None:
    user.interrupted = outcome
    user.task.cancel()
