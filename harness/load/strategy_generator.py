"""A worker's share of a strategy's run."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Iterator
from time import monotonic_ns

from harness.load import messages
from harness.load.consumer import Consumer
from harness.load.fleet import Fleet
from harness.load.generator import Generator
from harness.load.node import CONSUMER, LoadNode
from harness.load.schedule import Window
from harness.probes import serial
from harness.results.facts import EndFacts, LoopHealth, SerialFacts, WindowFacts
from harness.results.records import Batch
from harness.servers.addresses import Addresses

DRAIN_SECONDS = 5


class StrategyGenerator(Generator):
    def __init__(self, job: messages.TakeJob, addresses: Addresses, send_records: Callable[[Batch], None]) -> None:
        job.spec.tree.move_in()
        super().__init__(job.run_name, job.workload, job.index, send_records)
        self._job, self._addresses, self._clock.epoch_ns = job, addresses, job.epoch_ns
        self._fleet = Fleet(job, addresses, self._clock, self._recorder, self._active_faults)
        self._serve(self._fleet, self._fleet, self._fleet.settle)

    async def _start_nodes(self) -> None:
        await self._fleet.start()

    async def _set_up(self) -> None:
        outsider = self._fleet.outsider
        with outsider.entered():
            await outsider.strategy.setup()
            has_feed = outsider.strategy.feed() is not None
        if has_feed:
            node = self._fleet.build(CONSUMER, db_connections=1)
            self._consumer = Consumer(node, self._addresses.postgres, self._clock, self._recorder)
            await self._consumer.start()

    async def _watch(self, window: Window, measuring: Awaitable[LoopHealth]) -> WindowFacts:
        self._fleet.proxy.begin(window)
        for node in self._fleet.nodes:
            node.keep_polling()
        await self._clock.until(window.measured_ns)
        commands, queries = self._recorder.commands, self._queries
        facts = WindowFacts(
            **dict(await measuring),
            commands=self._recorder.commands - commands,
            queries=self._queries - queries,
            pending_timers=sum(len(node.tasks.pending) for node in self._running),
        )
        wire = await self._fleet.proxy.window()
        return wire.added_to(facts) if wire else facts

    def _problems(self) -> Iterator[str]:
        if self._consumer:
            self._consumer.check_alive()
        if any(node.connections.dropped for node in self._running):
            yield "a connection to Redis broke while it was in use, which the workload did not ask for"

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
        wire = await self._fleet.proxy.end()
        await self._hand_in()
        return EndFacts(
            drained=drained,
            feed_heard_all=heard_all,
            errors=list(recorder.errors.values()),
            firings=[*self._faults.fired, *wire.firings],
            own_connection=False,
            used_proxy=self._fleet.proxy.is_used,
            stalled_ns=recorder.stalled_ns + wire.stalled_ns,
            used_cache=recorder.commands > 0 or wire.used_cache,
            code_files=self._fleet.sources.digests,
            foreign_files=sorted(self._fleet.sources.foreign),
        )

    async def _hand_in(self) -> None:
        rows = await self._fleet.proxy.take()
        self._recorder.wire += rows
        await super()._hand_in()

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
