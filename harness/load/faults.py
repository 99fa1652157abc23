"""Fires a workload's faults on schedule and notes what each one hit."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from random import Random
from time import monotonic_ns
from typing import TYPE_CHECKING

from harness.config import Fault
from harness.load.node import LoadNode
from harness.units import nanoseconds

if TYPE_CHECKING:
    from harness.load.generator import Generator


@dataclass(eq=False)
class Firing:
    fault: int  # its place in the workload's list
    number: int
    start_ns: int
    end_ns: int
    share: float
    hit: dict[str, int] = field(default_factory=dict)

    def count(self, what: str, amount: int = 1) -> None:
        self.hit[what] = self.hit.get(what, 0) + amount


class Faults:
    def __init__(self, generator: Generator) -> None:
        self.fired: list[Firing] = []
        self._generator = generator
        self._active: dict[str, list[Firing]] = {"cache_errors": [], "cache_outage": [], "rollback": []}
        self._random = Random(f"{generator.workload.seed}:faults:{generator.index}").random
        self._crashes = 0

    async def run(self) -> None:
        faults = self._generator.workload.faults
        await asyncio.gather(*(self._follow(place, fault) for place, fault in enumerate(faults)))

    def cache_failure(self) -> tuple[bool, bool]:
        """Whether a command fails before it reaches Redis, or after it took effect."""
        for firing in self._active["cache_outage"]:
            firing.count("commands")
            return True, False
        for firing in self._active["cache_errors"]:
            if (chance := self._random()) < firing.share:
                before = chance < firing.share / 2
                firing.count("commands before Redis" if before else "commands after Redis")
                return before, not before
        return False, False

    def rolls_back(self) -> bool:
        for firing in self._active["rollback"]:
            if self._random() < firing.share:
                firing.count("writes")
                return True
        return False

    async def _follow(self, place: int, fault: Fault) -> None:
        generator = self._generator
        for number, offset in enumerate(fault.starts(generator.workload.duration)):
            start_ns = generator.window_ns + nanoseconds(offset)
            end_ns = generator.end_ns
            if fault.lasts is not None:
                end_ns = min(end_ns, start_ns + nanoseconds(fault.lasts))
            firing = Firing(place, number, start_ns, end_ns, fault.share or 0)
            if fault.kind == "node_crash":
                await self._crash(firing, (place + number) % generator.workload.nodes)
                continue
            await generator.clock.until(start_ns)
            self.fired.append(firing)
            if fault.kind != "feed_outage":
                self._active[fault.kind].append(firing)
                await generator.clock.until(end_ns)
                self._active[fault.kind].remove(firing)
            elif generator.consumer:
                firing.count("connections", await generator.consumer.cut_off(end_ns))

    async def _crash(self, firing: Firing, number: int) -> None:
        generator = self._generator
        numbers = [node.number for node in generator.nodes]
        if number not in numbers:
            return  # another worker's node
        self._crashes += 1
        await generator.clock.until(firing.start_ns - 200_000_000)
        successor = LoadNode(generator, number, life=self._crashes)
        await successor.start()  # beforehand, so that the other operations never wait for it
        await generator.clock.until(firing.start_ns)
        place = numbers.index(number)
        victim, generator.nodes[place] = generator.nodes[place], successor
        firing.start_ns = monotonic_ns()
        self.fired.append(firing)
        firing.count("nodes")
        firing.count("timers", len(victim.tasks.pending))
        firing.count("operations", len(generator.users.crash(victim)))
        await victim.die()
        successor.keep_polling()
        await asyncio.gather(*generator.users.settling)
        firing.end_ns = monotonic_ns()
