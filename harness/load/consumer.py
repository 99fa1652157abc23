"""The run's one consumer of a change feed: it reconnects the feed, adds its lag and hands events to the strategy."""

import asyncio
from collections import deque
from time import monotonic_ns
from typing import Any

from harness.base.units import nanoseconds
from harness.feed import Event
from harness.load.clock import Clock
from harness.load.node import LoadNode
from harness.load.recorder import Recorder
from harness.model.layout import subject_of
from harness.results.records import DELIVER, WAITING
from harness.seam.feeds import Delivery, PostgresSource, event_for
from harness.seam.origin import origin
from harness.servers import postgres

_MAX_KEYS = 2000  # in one batch
_RETRY_NS = 20_000_000


class Consumer:
    def __init__(self, node: LoadNode, url: str, clock: Clock, recorder: Recorder) -> None:
        with node.entered():
            feed = node.strategy.feed()
        assert feed
        self.feed, self.node, self._clock, self._recorder = feed, node, clock, recorder
        feed.source = PostgresSource(url, node.layout.name)
        self._queue: deque[tuple[int, Event]] = deque()
        self._arrived = asyncio.Event()
        self._connected = asyncio.Event()
        self._active_ns = self._away_until_ns = 0
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        connection = await self.node.primary.acquire()
        await self.feed.install(connection)
        self.node.primary.release(connection)
        await self.node.start()
        self._stream = self._start_stream()
        connected = asyncio.create_task(self._connected.wait())
        await asyncio.wait([self._stream, connected], return_when=asyncio.FIRST_COMPLETED)
        if self._stream.done():
            raise self._stream.exception() or ConnectionError("the feed ended before it had connected")
        self._tasks = [asyncio.create_task(self._keep_connected()), asyncio.create_task(self._deliver())]

    async def cut_off(self, until_ns: int) -> int:
        self._away_until_ns = max(self._away_until_ns, until_ns)
        connection = await self.node.primary.acquire()
        ended = await postgres.end_connections(connection, self.feed.source.application)
        self.node.primary.release(connection)
        await asyncio.wait([self._stream], timeout=0.05)
        self._stream.cancel()  # a feed that would reconnect by itself has to stay away too
        return ended

    def check_alive(self) -> None:
        """A consumer that died quietly would pass for a strategy that invalidates nothing."""
        for task in self._tasks:
            if task.done():
                task.result()

    def heard_all_since(self, since_ns: int) -> bool:
        quiet = monotonic_ns() - max(since_ns, self._active_ns) > nanoseconds(self.feed.quiet)
        return self._connected.is_set() and quiet

    def idle_since(self, since_ns: int) -> bool:
        return not self._queue and self.heard_all_since(since_ns)

    def stop_delivering(self) -> None:
        """Note the events that still wait, so that they are not taken for lost."""
        for task in self._tasks:
            task.cancel()
        while self._queue:
            self._record(WAITING, self._queue.popleft()[1], monotonic_ns())

    def _start_stream(self) -> asyncio.Task[None]:
        async def stream() -> None:
            await self.feed.stream(self._receive, self._on_connected)

        with self.node.entered():
            return asyncio.create_task(stream())

    def _on_connected(self) -> None:
        self._active_ns = monotonic_ns()
        self._connected.set()

    def _receive(self, *row_and_position: Any) -> None:
        self._active_ns = monotonic_ns()
        event = event_for(self.node.layout, row_and_position[:-1], row_and_position[-1])
        self._queue.append((self._active_ns + nanoseconds(self.feed.lag), event))
        self._arrived.set()

    async def _keep_connected(self) -> None:
        while True:
            await asyncio.wait([self._stream])
            self._connected.clear()
            error = None if self._stream.cancelled() else self._stream.exception()
            if error and monotonic_ns() > self._away_until_ns:
                self._recorder.error("the feed", error)
            await self._clock.sleep(_RETRY_NS)
            while monotonic_ns() < self._away_until_ns:
                await self._clock.until(self._away_until_ns)
            self._stream = self._start_stream()

    async def _deliver(self) -> None:
        while True:
            while not self._queue:
                self._arrived.clear()
                await self._arrived.wait()
            if self._queue[0][0] > monotonic_ns():
                await self._clock.until(self._queue[0][0])
            events, began_ns = self._due(), monotonic_ns()
            origin.set(batch := Delivery(events))
            try:
                with self.node.entered():
                    await self.node.strategy.on_changes(events)
            except (Exception, SystemExit) as error:
                self._recorder.error("on_changes", error)
                await self._clock.sleep(_RETRY_NS)
                continue
            finally:
                batch.over = True
            self.feed.acknowledge(events)
            for event in events:
                self._queue.popleft()
                self._record(DELIVER, event, began_ns)

    def _record(self, call: int, event: Event, began_ns: int) -> None:
        delivery = Delivery([event])
        for group in event.groups:
            subject = subject_of(group.key)
            self._recorder.call(call, delivery, self.node.number, subject, began_ns, version=group.version)

    def _due(self) -> list[Event]:
        events, keys, now = [], 0, monotonic_ns()
        for due_ns, event in self._queue:
            if due_ns > now or keys >= _MAX_KEYS:
                break
            events.append(event)
            keys += len(event.keys)
        return events
