"""The time of one schedule. It moves a little at each reading, and far only when the explorer says so."""

from collections.abc import Hashable
from zlib import crc32

from harness.races.picks import Picks

# A midnight far ahead: every unit of time turns over here, and a deadline made from it has not passed on a real Redis.
EPOCH_US = 4_102_444_800 * 10**6
_TICK_US = 10
_BEFORE_MIDNIGHT_US = 490  # all readings so far round down to the same millisecond


class Clock:
    def __init__(self, picks: Picks, shift_us: int = 0) -> None:
        self.elapsed_us = 0
        self.readings = 0
        self.is_stopped = False
        self._picks, self._start_us = picks, EPOCH_US + shift_us
        self._ticks: dict[Hashable, int] = {}
        self._is_past_midnight = False

    def state(self) -> Hashable:
        return self.elapsed_us, self._ticks.get(None, 0), self._is_past_midnight

    def details(self) -> Hashable:
        return self.elapsed_us, frozenset(self._ticks.items()), self._is_past_midnight

    def now_us(self, observer: Hashable = None) -> int:
        ticks_us = self._ticks.get(observer, 0) * _TICK_US - (0 if self._is_past_midnight else _BEFORE_MIDNIGHT_US)
        return self._start_us + self.elapsed_us + ticks_us

    def read_us(self, observer: Hashable = None, may_turn_over: bool = False) -> int:
        """Later than any earlier reading. Where nobody can compare theirs with another's, each `observer` has a count
        of their own, which keeps the order of their readings out of the state."""
        if self.is_stopped:
            return self.now_us(observer)
        self.readings += 1
        if may_turn_over and self._ticks.get(None) and not self._is_past_midnight:
            self._is_past_midnight = bool(self._picks.pick(2))  # for code that rounds to seconds or to buckets
        self._ticks[observer] = self._ticks.get(observer, 0) + 1
        return self.now_us(observer)

    def take_back(self, readings: int, elapsed_us: int) -> None:
        """Nothing came of the last readings, or of the time that passed for them."""
        self.elapsed_us = elapsed_us
        if None in self._ticks:
            self._ticks[None] -= readings

    def advance_to(self, elapsed_us: int) -> None:
        if not self.is_stopped:
            self.elapsed_us = max(self.elapsed_us, elapsed_us)


def monotonic_us(time_of_day_us: int, node: str) -> int:
    """Each machine counts from its own start."""
    return time_of_day_us - EPOCH_US + (1 + crc32(node.encode()) % 100) * 10**9
