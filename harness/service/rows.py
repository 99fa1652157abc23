"""A service's keys, and what the numbers in its answers mean. A write stores `base` plus its id."""

from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any

from harness.model.layout import FIRST_WRITE_ID

# It fits four bytes, and two of those are the same for a long time, so that it shows in binary formats too.
BASE = 0x2A19_0000
RESERVED = 20  # numbers below `base`, for the trial before a run


def plain(value: Any) -> str:
    """The same for 5, 5.0 and "5.00"."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return str(value)
    return f"{number.normalize():f}" if number.is_finite() and abs(number.adjusted()) < 28 else str(value)


def whole(value: Any) -> int | None:
    text = plain(value)
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 19 else None


def write_id(number: int, doomed: bool = False) -> int:
    """The database refuses to commit an odd one."""
    return 2 * number + doomed


def is_doomed(write_id: int) -> bool:
    return write_id % 2 == 1


@dataclass
class Rows:
    keys: list[str]  # by item, the most popular first
    are_numbers: bool
    first_values: list[str]  # as `plain` gives them
    base: int  # even, and above all first values that could be mistaken for a write's
    earlier_values: dict[int, list[str]] = field(default_factory=dict)  # that the cache may hold from the start

    def write_in(self, item: int, value: Any) -> int | None:
        """The id of the write that would have stored this value; None if nothing could have."""
        if type(value) is int and value > self.base and str(value) != self.first_values[item]:
            return value - self.base if value < 2**62 else None
        text = str(value) if type(value) is int else plain(value)
        if text == self.first_values[item] or text in self.earlier_values.get(item, ()):
            return FIRST_WRITE_ID
        number = whole(value)
        return number - self.base if number and number > self.base else None
