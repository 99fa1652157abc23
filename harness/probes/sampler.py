"""Compares the cache with the database while load runs, outside all delays and faults."""

import asyncio
import contextlib
from collections.abc import Awaitable, Sequence
from contextvars import ContextVar
from itertools import islice
from time import monotonic_ns
from typing import Any

from redis.exceptions import ConnectionError, ResponseError

from harness.catalog.specs import Spec
from harness.model import tables, values
from harness.model.kinds import NONE, READS
from harness.model.layout import Layout, as_text
from harness.results.facts import SampleFacts
from harness.seam.commands import CHANGE_NOTHING, SCRIPTS, keys_of, without_transaction
from harness.seam.node import Connections, Node
from harness.seam.operations import Read
from harness.seam.wire import Command, Line
from harness.servers.addresses import Addresses, redact
from harness.workload.arrivals import Arrivals
from harness.workload.schema import Workload

_ROUNDS_PER_SECOND = 10
_holders: ContextVar[dict[values.Stamp, str]] = ContextVar("holders")


class PeekingNode(Node):
    """Runs the strategy's `peek`, and notes which Redis key held the value."""

    def __init__(self, spec: Spec, workload: Workload, layout: Layout, addresses: Addresses) -> None:
        self.error: str | None = None
        super().__init__(spec, workload, layout, Connections(addresses, layout.name, 2), "peeker")

    async def connect(self) -> None:
        await self.connections.open()
        with contextlib.suppress(ResponseError):  # from Redis 7.2: a look must not save a key from eviction
            await self.wire.send([("CLIENT", "NO-TOUCH", "ON")])

    async def look(self, item: int) -> tuple[int, str | None] | None:
        """The cached version and the key that holds it, or None."""
        holders: dict[values.Stamp, str] = {}
        _holders.set(holders)
        try:
            async with asyncio.timeout(5):
                with self.entered():
                    stamp = values.find(await self.strategy.peek(Read(self, item, NONE, {})))
        except ConnectionError:
            raise
        except (Exception, SystemExit) as error:
            self.error = redact(f"{type(error).__name__}: {error}")
            return None
        return (stamp[1], holders.get(stamp)) if stamp and stamp[0] == item else None

    def call_cache(self, commands: Sequence[Command], line: Line | None = None) -> Awaitable[list[Any]]:
        for name, *_ in commands:
            if name not in CHANGE_NOTHING and name not in SCRIPTS:
                raise RuntimeError(f"peek() must not change the cache, and sent {name}")
        return self._note_holders(commands, line)

    async def _note_holders(self, commands: Sequence[Command], line: Line | None) -> list[Any]:
        replies = await self.wire.send(commands, line)
        for command, reply in without_transaction(commands, replies):
            for place, part in enumerate(reply if isinstance(reply, list) else [reply]):
                if (stamp := values.find(part)) and (keys := keys_of(command)):
                    _holders.get({})[stamp] = as_text(keys[place if command[0] == "MGET" else 0])
        return replies


class Sampler:
    def __init__(self, peeker: PeekingNode, workload: Workload) -> None:
        self._peeker, self._rate = peeker, workload.sample_rate
        reads_only = workload.mix.model_copy(update={"write": 0, "external_write": 0})
        operations = Arrivals(workload.model_copy(update={"mix": reads_only})).of(user=NONE)
        self._items = (item for _, kind, item, _ in operations if kind in READS)
        self.samples = self.cached = self.behind = self.stuck = 0

    async def run(self, start_ns: int, end_ns: int) -> None:
        follow_ups = []
        for round_, due_ns in enumerate(range(start_ns, end_ns if self._rate else 0, 10**9 // _ROUNDS_PER_SECOND), 1):
            await asyncio.sleep((due_ns - monotonic_ns()) / 1e9)
            if monotonic_ns() >= end_ns:
                break
            count = round_ * self._rate // _ROUNDS_PER_SECOND - (round_ - 1) * self._rate // _ROUNDS_PER_SECOND
            if behind := await self._sample(list(islice(self._items, count))):
                follow_ups.append(asyncio.create_task(self._follow_up(behind)))
        await asyncio.gather(*follow_ups)

    def result(self) -> SampleFacts:
        return SampleFacts(
            samples=self.samples, cached=self.cached, behind=self.behind, stuck=self.stuck, error=self._peeker.error
        )

    async def _sample(self, items: list[int]) -> list[tuple[int, int]]:
        statement = tables.versions([self._peeker.layout.subject(item)[0] for item in items])
        # The database first: the other way round, a write between the two looks would accuse a correct cache.
        truths = await asyncio.wait_for(self._peeker.primary.run("fetch", *statement), 15)
        entries = await asyncio.gather(*map(self._peeker.look, items))
        looks = zip(items, truths, entries, strict=True)
        behind = [(item, entry[0]) for item, (truth,), entry in looks if entry and entry[0] < truth]
        self.samples += len(items)
        self.cached += sum(entry is not None for entry in entries)
        self.behind += len(behind)
        return behind

    async def _follow_up(self, behind: list[tuple[int, int]]) -> None:
        await asyncio.sleep(1)
        entries = await asyncio.gather(*(self._peeker.look(item) for item, _ in behind))
        self.stuck += sum(bool(entry and entry[0] == old) for entry, (_, old) in zip(entries, behind, strict=True))
