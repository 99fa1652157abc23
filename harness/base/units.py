"""Numbers, shares, sizes and durations as people type them."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

_NUMBER = re.compile(r"[+-]?(\d+(_\d+)*\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_DURATION_PART = re.compile(r"(\d+(?:_\d+)*\.?\d*|\.\d+)\s*([a-zµ]+)\s*")
_SECONDS = {
    name: seconds
    for seconds, names in {
        1e-6: "us µs",
        1e-3: "ms msec",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


def _decimal(value: object) -> Decimal:
    text = str(value).strip()
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{value!r} is not a number; write it like 4000, 10_000, 1e4 or 0.5")
    return Decimal(text)


def parse_number(value: object) -> float:
    return float(_decimal(value))


def parse_count(value: object) -> int:
    number = _decimal(value)
    if number != int(number):
        raise ValueError(f"{value!r} is not a whole number")
    return int(number)


def parse_share(value: object) -> float:
    text = str(value).strip()
    return float(_decimal(text[:-1]) / 100) if text.endswith("%") else parse_number(value)


def parse_size(value: object) -> int:
    number, unit = re.findall(r"(?s)^(.*?)\s*([A-Za-z]*)$", str(value).strip())[0]
    if unit.lower() not in _BYTES or not number:
        raise ValueError(f"{value!r} is not a size; write it like 200, 100KB or 2MiB")
    return parse_count(_decimal(number) * _BYTES[unit.lower()])


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    text = str(value).strip().lower()
    if text.startswith("-"):
        raise ValueError(f"{value!r} is negative")
    parts = _DURATION_PART.findall(text[:64])
    if not parts or len(text) > 64 or _DURATION_PART.sub("", text) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{value!r} is not a duration with a unit; write it like 500ms, 15s or 1m30s")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds > 366 * 86400:
        raise ValueError(f"{value!r} is longer than the limit of 366 days")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    microseconds = duration // timedelta(microseconds=1)
    size, unit = next(pair for pair in ((10**6, "s"), (10**3, "ms"), (1, "us")) if microseconds % pair[0] == 0)
    return f"{microseconds // size}{unit}"


def plain_name(name: object) -> str:
    """Names work in any letter case, and with - for _."""
    return str(name).strip().lower().replace("-", "_")


def nanoseconds(duration: timedelta) -> int:
    return duration // timedelta(microseconds=1) * 1000


NUMERIC = WithJsonSchema({"type": ["number", "string"]})
Count = Annotated[int, BeforeValidator(parse_count), NUMERIC]
Number = Annotated[float, BeforeValidator(parse_number), NUMERIC]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(parse_share), NUMERIC]
Size = Annotated[int, BeforeValidator(parse_size), NUMERIC]
Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration, when_used="json"),
    WithJsonSchema({"type": "string", "pattern": r"^([\d._]+ *[a-zµ]+ *)+$"}),
]
