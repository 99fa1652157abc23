"""When a node reads its clock, as far as the times in its commands show that."""

import re
import struct
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.model.kinds import WRITE
from harness.proxy.link import Flight
from harness.races.habits import NewHabit
from harness.races.services import calls

_DIGITS = re.compile(rb"(?<![\w.])(\d{10})(?:\.(\d+)|((?:\d{3}){0,3}))(?![0-9A-Za-z])")
_NEAR_SECONDS = 2 * 86_400  # an expiry counts too
_EXACT_DIGITS = 4  # after the second. With fewer, a time could be from either of two steps


class Spell(NamedTuple):
    """In which a node ran."""

    cause: Hashable  # the shape of what it was told
    began: float
    ended: float


@dataclass
class Readings:
    matter: bool = False  # a write tells Redis the time, which a read could compare with its own
    _after: dict[int, set[Hashable]] = field(default_factory=dict)  # by kind of operation

    def may_follow(self, kind: int, cause: Hashable) -> bool:
        """An operation that never tells the time could read it anywhere."""
        return self.matter and cause in self._after.get(kind, [cause])

    def learn_from(self, call: Flight, kind: int, spells: Sequence[Spell]) -> None:
        content = b" ".join(calls.carried(call)) if call.commands else b""
        if not _has_a_time(content) and not any(command[0] == "TIME" for command in call.commands):
            return
        found = [[each for each in spells if each.began <= moment <= each.ended] for moment in _exact_times(content)]
        causes = {each.cause for possible in found or [[]] for each in possible or spells}
        known = self._after.setdefault(kind, set())
        is_new, self.matter = not causes <= known, self.matter or kind == WRITE
        known |= causes
        if is_new and self.matter:
            raise NewHabit


def _has_a_time(content: bytes) -> bool:
    """The present: as a date, or since 1970 in any usual unit, in digits or in binary."""
    today = time.gmtime(now := time.time())
    marks = [time.strftime("%Y-%m-%d", today).encode(), struct.pack(">HBB", *today[:3])]
    for per_second in (1, 10**3, 10**6, 10**9):
        whole = int(now * per_second)
        for number in (struct.pack(">d", now * per_second), whole.to_bytes((whole.bit_length() + 7) // 8)):
            marks += [number[:4], number[3::-1]] if len(number) == 8 else [number[:3], number[2::-1]]
    in_digits = (abs(int(match[1]) - now) < _NEAR_SECONDS for match in _DIGITS.finditer(content))
    return any(mark in content for mark in marks) or any(in_digits)


def _exact_times(content: bytes) -> list[float]:
    """In seconds: from digits, and from a float as pickle and MessagePack write it."""
    digits = ((match[1], match[2] or match[3]) for match in _DIGITS.finditer(content))
    floats = re.findall(re.escape(struct.pack(">d", time.time())[:4]) + b"....", content, re.DOTALL)
    return [
        *(float(b"%b.%b" % (whole, rest)) for whole, rest in digits if len(rest) >= _EXACT_DIGITS),
        *(struct.unpack(">d", each)[0] for each in floats),
    ]
