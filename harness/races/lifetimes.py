"""TTLs. In the real Redis every expiry is put off for ever; here is when each key would lapse."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from harness.races.clock import EPOCH_US, Clock
from harness.seam.wire import Command

NEVER_MS = 10**14
_DEADLINES_FROM_MS = EPOCH_US // 1000 - 366 * 86_400_000
NO_TTL, PUT_OFF = -1, 0

# Redis's time, and each key with its content and its real expiry, which is then put off.
FREEZE = f"""
local clock, keys, found = redis.call('TIME'), redis.call('KEYS', '*'), {{}}
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
table.sort(keys)
for place, key in ipairs(keys) do
    local left = redis.call('PTTL', key)
    local expiry = left < 0 and {NO_TTL} or left > {NEVER_MS // 2} and {PUT_OFF} or now + left
    if expiry > 0 then redis.call('PEXPIRE', key, '{NEVER_MS}') end
    found[place] = {{key, expiry, redis.call('DUMP', key)}}
end
return {{now, found}}
"""


class Lifetime(NamedTuple):
    ms: int
    deadline_us: int  # on the schedule's clock, from its start
    has_rested: bool  # since it was set there has been a moment with no operation under way
    rests_before: int  # how many such moments came before it was set
    serial: int  # how many TTLs this key has had before


class Lifetimes:
    def __init__(self) -> None:
        self.of: dict[bytes, Lifetime] = {}  # in the order in which they were set
        self._rests = 0
        self._serials: Counter[bytes] = Counter()

    def state(self, with_order: bool, with_deadlines: bool) -> Hashable:
        entries = [
            (key, *(each[:4] if with_order else each[:2] if with_deadlines else each[:1]))
            for key, each in self.of.items()
        ]
        return tuple(entries) if with_order else frozenset(entries)

    def details(self, with_order: bool) -> Hashable:
        return self.state(with_order=False, with_deadlines=True), with_order and self._rests

    def running(self) -> frozenset[tuple[bytes, int]]:
        return frozenset((key, each.serial) for key, each in self.of.items())

    def still(self, earlier: frozenset[tuple[bytes, int]]) -> frozenset[bytes]:
        """The keys whose TTL is still the same one."""
        return frozenset(key for key, serial in earlier if key in self.of and self.of[key].serial == serial)

    def left_ms(self, key: bytes, elapsed_us: int) -> int:
        return max(1, (self.of[key].deadline_us - elapsed_us) // 1000)

    def update(self, expiring: Sequence[bytes], set_now: dict[bytes, int], clock: Clock) -> None:
        """A key that has a TTL which nobody has set was renamed or copied from another."""
        before, self.of = (
            self.of,
            {key: each for key, each in self.of.items() if key in expiring and key not in set_now},
        )
        gone = [each for key, each in before.items() if key not in expiring] or list(before.values())
        self.of |= {key: gone[0] for key in expiring if key not in self.of and key not in set_now}
        for key, asked in set_now.items():
            ms = max(1, asked - clock.now_us() // 1000 if asked > _DEADLINES_FROM_MS else asked)
            self._serials[key] += 1
            self.of[key] = Lifetime(ms, clock.elapsed_us + ms * 1000, False, self._rests, self._serials[key])

    def rest(self) -> None:
        """Any amount of time may pass now without any operation being slow."""
        self._rests += 1
        self.of = {key: each._replace(has_rested=True) for key, each in self.of.items()}

    def lapsing_with(self, key: bytes) -> list[bytes]:
        """Those that were set no later, and for no longer, cannot outlive it. Any other may."""
        earlier = list(self.of)[: list(self.of).index(key) + 1]
        return [other for other in earlier if self.of[other].ms <= self.of[key].ms]

    def slowness_ms(self, key: bytes) -> int:
        """How long an operation must have lasted, if this key lapses and those that were set after it do not."""
        this, later = self.of[key], list(self.of.values())[list(self.of).index(key) :]
        in_one_go = [this.ms - other.ms for other in later if other.rests_before == this.rests_before]
        return max(in_one_go) if this.has_rested else this.ms

    def within(self, seconds: float) -> list[bytes]:
        return [key for key, each in self.of.items() if each.ms <= seconds * 1000]


def are_past(set_now: dict[bytes, int], clock: Clock) -> list[bytes]:
    """The keys whose deadline has passed on the schedule's clock, though not on the real one."""
    return [key for key, asked in set_now.items() if _DEADLINES_FROM_MS < asked <= clock.now_us() // 1000]


def asked_expiry_ms(expiry_ms: int, earliest_ms: int, latest_ms: int, commands: Sequence[Command]) -> int:
    """The TTL or deadline that was asked for, from a real expiry that was set at some moment in between.

    >>> asked_expiry_ms(6001, 1000, 1002, [("SET", "key", "value", "EX", 5)])
    5000
    """
    if expiry_ms > _DEADLINES_FROM_MS:
        earliest_ms = latest_ms = 0
    low, high = expiry_ms - latest_ms - 1, expiry_ms - earliest_ms + 1
    named = [number * unit for number in _numbers(commands) for unit in (1, 1000) if low <= number * unit <= high]
    roundest = next(high // step * step for step in (1000, 100, 10, 5, 1) if high // step * step >= low)
    return named[0] if named else roundest


def _numbers(commands: Sequence[Command]) -> Iterable[int]:
    words: Iterable[Any] = (word for command in commands for word in command)
    return (int(word) for word in words if isinstance(word, int) or (isinstance(word, str | bytes) and word.isdigit()))
