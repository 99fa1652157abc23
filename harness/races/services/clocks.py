"""When a node reads its clock, as far as the times in its commands show that."""

import calendar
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
_FLOAT = re.compile(rb"\x41[\xd8-\xef].{6}", re.DOTALL)  # of seconds, as pickle and MessagePack write it
_DATE = re.compile(rb"(?:\d{4}-\d\d-\d\d([T ])|\d\d [A-Z][a-z]{2} \d{4} )\d\d:\d\d:\d\d")  # of ISO, or of HTTP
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
    return any(mark in content for mark in marks) or earlier(content, 1) != content


def _exact_times(content: bytes) -> list[float]:
    digits = ((match[1], match[2] or match[3]) for match in _DIGITS.finditer(content))
    in_digits = [float(b"%b.%b" % (whole, rest)) for whole, rest in digits if len(rest) >= _EXACT_DIGITS]
    return list(filter(_is_near, [*in_digits, *(struct.unpack(">d", each)[0] for each in _FLOAT.findall(content))]))


def _is_near(moment: float) -> bool:
    return abs(moment - time.time()) < _NEAR_SECONDS


def earlier(content: bytes, seconds: float) -> bytes:
    """With the times in it moved back, as far as they are digits, floats or dates. Its length stays the same."""

    def digits(match: re.Match[bytes]) -> bytes:
        whole = int(match[1])
        return b"%010d%b" % (whole - round(seconds), match[0][10:]) if _is_near(whole) else match[0]

    def number(match: re.Match[bytes]) -> bytes:
        (moment,) = struct.unpack(">d", match[0])
        return struct.pack(">d", moment - round(seconds)) if _is_near(moment) else match[0]

    def date(match: re.Match[bytes]) -> bytes:
        layout = f"%Y-%m-%d{match[1].decode()}%H:%M:%S" if match[1] else "%d %b %Y %H:%M:%S"
        try:
            moment = calendar.timegm(time.strptime(match[0].decode(), layout))
        except ValueError:
            return match[0]
        return time.strftime(layout, time.gmtime(moment - round(seconds))).encode() if _is_near(moment) else match[0]

    return _DATE.sub(date, _FLOAT.sub(number, _DIGITS.sub(digits, content)))
