"""A node under load. Its calls go through a policy, and its timers run on the worker's clock."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from time import monotonic_ns
from typing import Any

from harness.base.units import nanoseconds
from harness.catalog.modules import Modules
from harness.catalog.specs import Spec
from harness.load.calls import CallPolicy
from harness.load.inbox import Inbox
from harness.load.library_proxy import LibraryPort
from harness.model.layout import Layout, subject_of
from harness.results.records import LOAD, LOST_TIMER
from harness.seam.messages import Listener, Message
from harness.seam.node import Connections, Job, Node
from harness.seam.operations import STEPS, Write
from harness.seam.origin import Origin, origin
from harness.seam.wire import Command, Line
from harness.workload.schema import Workload

OUTSIDER, CONSUMER = -2, -3  # in the place of a node's number
_RECENT_LOADS = 4096


class LoadNode(Node):
    def __init__(
        self, spec: Spec, workload: Workload, layout: Layout, connections: Connections, seed: str, modules: Modules,
        policy: CallPolicy, port: LibraryPort, on_standby: bool,
    ) -> None:  # fmt: skip
        self.number, self._port = policy.node, port
        self.on_standby = on_standby  # it will take over from a node that still has its number
        self._policy, self._clock, self._recorder = policy, policy.clock, policy.recorder
        self._send = connections.wire.send
        self._inboxes: dict[Listener, Inbox] = {}
        self.recent_loads: deque[tuple[int, bytes]] = deque(maxlen=_RECENT_LOADS)  # when each returned, and its header
        super().__init__(spec, workload, layout, connections, seed, modules)
        self.tasks.on_lost = self._note_lost

    async def start(self) -> None:
        await self.connections.open()
        with self.entered():
            await self.strategy.start()

    def take_over(self) -> None:
        self.on_standby = False
        self._port.take_over()
        self.keep_polling()

    def keep_polling(self) -> None:
        if interval := self.strategy.poll_interval:
            with self.entered():
                self.spawn(self._poll, [interval])

    async def die(self) -> None:
        self._policy.die()
        self._port.die()
        self._died_ns = monotonic_ns()
        self.close_inboxes()
        self.tasks.end()
        await asyncio.sleep(0)  # the cancellations land before the connections go
        await self.connections.close()

    def call_cache(self, commands: Sequence[Command], line: Line | None = None) -> Awaitable[list[Any]]:
        return self._policy.to_cache(self._send, commands, line)

    def call_db(self, step: str, run: Job, *args: Any) -> Awaitable[Any]:
        if step not in STEPS and (by := origin.get()).exchanges is not None:
            by.ran_own_sql = True
        return self._policy.to_database(run, args)

    def call_aside(self, name: str, run: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        return run() if self.on_standby else self._policy.aside(run)

    def message_arrived(self, listener: Listener, message: Message) -> None:
        if self.on_standby:
            listener.deliver(message)
        elif not self._policy.dead:
            if listener not in self._inboxes:
                self._inboxes[listener] = Inbox(listener, self._policy)
            self._inboxes[listener].receive(message)

    @property
    def awaits_messages(self) -> bool:
        return any(inbox.held_up for inbox in self._inboxes.values())

    def close_inboxes(self) -> None:
        for inbox in self._inboxes.values():
            inbox.close()

    def has_loaded_since(self, header: bytes, since_ns: int) -> bool:
        for returned_ns, other in reversed(self.recent_loads):
            if returned_ns <= since_ns or other == header:
                return returned_ns > since_ns
        return False

    def was_answered_since(self, since_ns: int) -> bool:
        return self.wire.answered_ns > since_ns or self._policy.answered_ns > since_ns

    def loaded(self, item: int, version: int, reader: Origin) -> None:
        subject, page = self.layout.subject(item)
        self._recorder.call(LOAD, reader, self.number, subject, reader.loaded_ns, page, version)

    def rolls_back(self) -> bool:
        return self._policy.faults.rolls_back()

    def is_injected(self, error: BaseException) -> bool:
        return self._recorder.is_injected(error)

    def now(self) -> float:
        return self._clock.now()

    async def sleep(self, delay: timedelta) -> None:
        await self._clock.sleep(nanoseconds(delay))

    def leave_seam(self) -> str:
        return super().leave_seam() if self.number == OUTSIDER else self._port.url(self.on_standby)  # it only sets up

    def background_failed(self, error: BaseException) -> None:
        self._recorder.error("background work", error)

    def _note_lost(self, reason: Origin) -> None:
        """A timer of the event loop's shows only when it falls due, and was lost at the crash all the same."""
        if self._policy.dead and isinstance(reason, Write):
            for group in reason.groups:
                self._recorder.call(
                    LOST_TIMER, reason, self.number, subject_of(group.key), self._died_ns, done_ns=self._died_ns
                )

    async def _poll(self, interval: timedelta) -> None:
        await self.sleep(interval * self.random.random())  # nodes do not start in step
        while True:
            await self.attempt(self.strategy.poll)
            await self.sleep(interval)
