"""What a workload does to one node's calls. The seam in Python and the seam on the wire both ask here."""

from random import Random

from harness.base.units import nanoseconds
from harness.load.clock import Clock
from harness.workload.faults import KINDS, CacheFailure, Damage, FaultKind, Firing
from harness.workload.schema import Delay, Workload

_RECONNECTING_NS = 10**9


class Counts:
    commands = queries = stalled_ns = 0


class ActiveFaults:
    """The faults that act on a worker's calls just now."""

    def __init__(self, seed: str) -> None:
        self._firings: list[tuple[FaultKind, Firing]] = []
        self._chance = Random(seed).random
        self._broke_calls_until_ns = 0

    def begin(self, kind: FaultKind, firing: Firing) -> None:
        self._firings.append((kind, firing))
        if kind.damage is Damage.FAILED_COMMANDS:
            self._broke_calls_until_ns = max(self._broke_calls_until_ns, firing.end_ns + _RECONNECTING_NS)
        self._firings.sort(key=lambda each: list(KINDS).index(each[0].name))

    def end(self, kind: FaultKind, firing: Firing) -> None:
        self._firings.remove((kind, firing))

    def broke_calls_since(self, start_ns: int) -> bool:
        return start_ns < self._broke_calls_until_ns

    def cache_failure(self) -> CacheFailure | None:
        for kind, firing in self._firings:
            if failure := kind.cache_failure(firing, self._chance):
                return failure
        return None

    def loses_message(self) -> bool:
        return any(kind.loses_message(firing, self._chance) for kind, firing in self._firings)

    def rolls_back(self) -> bool:
        return bool(self._firings) and any(kind.rolls_back(firing, self._chance) for kind, firing in self._firings)


class _Stalls:
    def __init__(self, delay: Delay, random: Random, counts: Counts) -> None:
        self.share, self._random, self._counts = delay.share, random, counts
        self._range = nanoseconds(delay.min), nanoseconds(delay.max)

    def draw(self) -> tuple[int, int]:
        """Nanoseconds on the way there and on the way back."""
        chance = self._random.random()
        if chance >= self.share:
            return 0, 0
        stall = self._random.randint(*self._range)
        self._counts.stalled_ns += stall
        return (stall, 0) if chance < self.share / 2 else (0, stall)

    def draw_one_way(self) -> int:
        """No operation waits for this one, so it is not added up."""
        return self._random.randint(*self._range) if self._random.random() < self.share else 0


class NodePolicy:
    def __init__(
        self, workload: Workload, node: int, seed: str, clock: Clock, counts: Counts, faults: ActiveFaults
    ) -> None:
        self.node, self.clock, self.faults, self._counts = node, clock, faults, counts
        self.dead = False
        self.is_undisturbed = not workload.delays.cache.share and not workload.faults  # in its calls to Redis
        self._db_stalls = _Stalls(workload.delays.db, Random(f"{seed}:db"), counts)
        self._cache_stalls = _Stalls(workload.delays.cache, Random(f"{seed}:cache"), counts)
        self.stall_of_message_ns = _Stalls(workload.delays.cache, Random(f"{seed}:messages"), counts).draw_one_way

    def die(self) -> None:
        self.dead, self.is_undisturbed = True, False

    def stalls_for_cache(self, commands: int) -> tuple[int, int]:
        """Count a call, and say how long it is held up on the way there and on the way back."""
        self._counts.commands += commands
        return self._cache_stalls.draw() if self._cache_stalls.share else (0, 0)

    def stalls_for_database(self, statements: int) -> tuple[int, int]:
        self._counts.queries += statements
        return self._db_stalls.draw() if self._db_stalls.share else (0, 0)
