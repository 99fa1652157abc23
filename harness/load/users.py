"""Users: each makes its operations one after another and records them. This is the hot path."""

from __future__ import annotations

import asyncio
import itertools
from time import monotonic_ns
from typing import TYPE_CHECKING, Any

from harness.arrivals import Arrivals
from harness.load.node import LoadNode
from harness.records import (
    CRASHED,
    DAMAGED,
    ERROR,
    EXTERNAL_WRITE,
    FAULT,
    NEVER_STARTED,
    NO_LOAD,
    NONE,
    OK,
    OPS,
    PAGE,
    READ,
    TIMEOUT,
    UNSETTLED,
    WRITE,
    pack_operation,
)
from harness.seam.causes import cause
from harness.seam.operations import Read, Write, stamp_of
from harness.seam.tasks import owner
from harness.servers import postgres
from harness.units import nanoseconds

if TYPE_CHECKING:
    from harness.load.generator import Generator

MAX_NEVER_STARTED = 300_000  # then the rate is out of reach, and listing the rest would take for ever


class User:
    __slots__ = ("interrupted", "node", "number", "session", "start_ns", "task")

    def __init__(self, number: int) -> None:
        self.number = number
        self.session: dict[str, Any] = {}
        self.task: Any = asyncio.current_task()
        self.node: LoadNode | None = None  # of its latest operation
        self.start_ns = 0
        self.interrupted = OK


class Users:
    def __init__(self, generator: Generator) -> None:
        self.all: list[User] = []
        self.settling: set[asyncio.Task[None]] = set()
        self.never_started = 0
        self._busy: set[User] = set()
        self._generator, self._recorder = generator, generator.recorder
        self._arrivals = Arrivals(generator.workload)
        self._timeout_ns = nanoseconds(generator.workload.timeout)
        self._write_ids = itertools.count(generator.index + 1, generator.workload.workers)

    async def run(self, number: int) -> None:
        generator, recorder, user = self._generator, self._recorder, User(number)
        self.all.append(user)
        nodes, until, closed_loop = generator.nodes, generator.clock.until, generator.workload.rate == "max"
        operations, turn = self._arrivals.of(number), number
        await generator.begun.wait()
        due = free = generator.start_ns
        if closed_loop:
            await until(due)
        for gap, kind, item, read_back in operations:
            start = monotonic_ns()
            due = start if closed_loop else due + gap
            if due >= generator.end_ns:
                return
            if due > start:
                await until(due)
                start = monotonic_ns()
            elif start - due > self._timeout_ns:
                await self._give_up(user, kind, item, due)
                free = monotonic_ns()
                continue
            turn += 1  # as behind a load balancer
            node, lag = nodes[turn % len(nodes)], start - (due if due > free else free)
            calls = recorder.commands + recorder.queries
            if kind == READ or kind == PAGE:  # noqa: SIM109
                free = await self._read(user, node, kind, item, due, start, lag)
            else:
                free = await self._write(user, node, kind, item, due, start, lag)
                if read_back:
                    turn, start = turn + 1, monotonic_ns()
                    back_due, node = start if closed_loop else free, nodes[turn % len(nodes)]
                    free = await self._read(user, node, READ, item, back_due, start, start - back_due)
            if calls == recorder.commands + recorder.queries:
                await asyncio.sleep(0)  # it did no I/O, and must not keep the loop to itself

    def time_out(self) -> None:
        too_old = monotonic_ns() - self._timeout_ns
        for user in self._busy:
            if user.start_ns < too_old:
                self._interrupt(user, TIMEOUT)

    def crash(self, node: LoadNode) -> list[User]:
        victims = [user for user in self._busy if user.node is node]
        for user in victims:
            self._interrupt(user, CRASHED)
        return victims

    @staticmethod
    def _interrupt(user: User, outcome: int) -> None:
        user.interrupted = outcome
        user.task.cancel()

    async def _read(self, user: User, node: LoadNode, kind: int, item: int, due: int, start: int, lag: int) -> int:
        query = Read(node, item, user.number, user.session)
        cause.set(query)
        node.enter()
        user.node, user.start_ns = node, start
        self._busy.add(user)
        version = write_id = page = NONE
        try:
            value = await node.strategy.read(query)
            end = monotonic_ns()
            if stamp := stamp_of(value, item):
                outcome, (_, version, write_id) = OK, stamp
            else:
                outcome = DAMAGED
        except BaseException as error:
            end, outcome = monotonic_ns(), self._failed(user, kind, error)
        query.over = True
        self._busy.remove(user)
        if user.interrupted:
            outcome, version, write_id = self._resume(user), NONE, NONE
        if item < 0:
            item, page = node.layout.place(item)
        self._recorder.operations += pack_operation(
            kind, outcome, query.source, node.number, user.number, item, page, version, NONE, write_id,
            due, start, NONE, end, lag,
        )  # fmt: skip
        if outcome > DAMAGED:
            await asyncio.sleep(0)  # a call can fail without ever waiting
        return end

    async def _write(self, user: User, node: LoadNode, kind: int, product: int, due: int, start: int, lag: int) -> int:
        if kind == EXTERNAL_WRITE:
            node = self._generator.outsider
        change = Write(node, product, next(self._write_ids), user.number, user.session)
        cause.set(change)
        node.enter()
        user.node, user.start_ns = node, start
        self._busy.add(user)
        try:
            await (node.strategy.write(change) if kind == WRITE else change.commit())
            change.check_committed()
            end, outcome = monotonic_ns(), OK
        except BaseException as error:
            end, outcome = monotonic_ns(), self._failed(user, kind, error)
        change.over = True
        self._busy.remove(user)
        if user.interrupted:
            outcome = self._resume(user)
        if change.in_doubt:
            owner.set(None)  # settling must outlive the node
            task = asyncio.create_task(self._settle(change, node, kind, outcome, due, start, end, lag))
            self.settling.add(task)
            task.add_done_callback(self.settling.discard)
        else:
            self._record_write(change, node, kind, outcome, due, start, end, lag)
        if outcome:
            await asyncio.sleep(0)
        return end

    def _record_write(
        self, change: Write, node: LoadNode, kind: int, outcome: int, due: int, start: int, end: int, lag: int
    ) -> None:
        version, category_version = (NONE, NONE) if change.commit_ns == NONE else change.versions
        self._recorder.operations += pack_operation(
            kind, outcome, NO_LOAD, node.number, change.user, change.product, NONE, version,
            category_version if node.layout.pages else NONE, change.write_id,
            due, start, change.commit_ns, max(end, change.commit_ns), lag,
        )  # fmt: skip

    async def _settle(self, change: Write, node: LoadNode, kind: int, outcome: int, *times: int) -> None:
        """Ask the database whether a commit whose answer never came took effect."""
        try:
            async with asyncio.timeout(3):
                pool = self._generator.outsider.primary
                while await pool.run("fetch", postgres.END_BACKEND, change.in_doubt):
                    await asyncio.sleep(0.001)
                if row := await pool.run("fetchrow", postgres.FIND_WRITE, change.write_id):
                    change.versions, change.commit_ns = tuple(row), monotonic_ns()
        except postgres.LOST_CONNECTION:
            outcome = UNSETTLED
        self._record_write(change, node, kind, outcome, *times)

    def _failed(self, user: User, kind: int, error: BaseException) -> int:
        if isinstance(error, GeneratorExit):
            raise error
        if user.interrupted != CRASHED:
            self._recorder.error(OPS[kind], error)
        return FAULT if self._recorder.is_injected(error) else ERROR

    @staticmethod
    def _resume(user: User) -> int:
        outcome, user.interrupted = user.interrupted, OK
        while user.task.uncancel():
            pass
        return outcome

    async def _give_up(self, user: User, kind: int, item: int, due: int) -> None:
        key, page = (item, NONE) if item >= 0 else self._generator.layout.place(item)
        self._recorder.operations += pack_operation(
            kind, NEVER_STARTED, NO_LOAD, NONE, user.number, key, page, NONE, NONE, NONE,
            due, NONE, NONE, monotonic_ns(), NONE,
        )  # fmt: skip
        self.never_started += 1
        if self.never_started > MAX_NEVER_STARTED:
            self._generator.end_ns = 0
        if self.never_started % 256 == 0:
            await asyncio.sleep(0)
