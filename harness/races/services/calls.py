"""What a flight is to the search: whether it can change anything, and what stays the same from one row to the next."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from harness.proxy.link import Flight
from harness.proxy.postgres_link import PostgresFlight
from harness.proxy.redis_link import RedisFlight
from harness.races.sql import ENDS_A_TRANSACTION, LOCKS_OR_WRITES, OF_THE_SESSION, parts_of
from harness.seam.commands import BLOCKING, CHANGE_NOTHING, SCRIPTS, keys_of

DATABASE, ANY_KEY = b"\0database", b"\0any key"  # they stand beside Redis's keys

_WORD_BEFORE_A_BRACKET = re.compile(r'(\w+)"?\s*\(')
_PURE = re.compile(
    "select|from|join|on|using|where|and|or|not|in|any|all|as|exists|cast|count|min|max|sum|coalesce|lower|upper|"
    "version|current_schema|current_database|current_setting|to_regtype|(row_)?to_jsonb?|jsonb?_(agg|build_object)"
)
_OF_THE_CATALOGUE = re.compile(r"(select|with)\b.*\bfrom (pg_catalog\.)?pg_(type|namespace|attribute|class|range)\b")
_SUBSCRIBES = ("SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE")


def sql_of(flight: Flight) -> list[str]:
    return [part for statement in flight.statements for part in parts_of(statement.sql)]


@lru_cache(maxsize=4096)
def _only_reads(part: str) -> bool:
    calls_only_pure = all(map(_PURE.fullmatch, _WORD_BEFORE_A_BRACKET.findall(part)))
    is_a_plain_select = part.startswith("select") and calls_only_pure and not LOCKS_OR_WRITES.search(part)
    return is_a_plain_select or bool(OF_THE_SESSION.match(part) or _OF_THE_CATALOGUE.match(part))


def may_change(flight: Flight) -> bool:
    if flight.commands:
        return any(command[0] not in CHANGE_NOTHING for command in flight.commands)
    return not flight.statements or not all(map(_only_reads, sql_of(flight)))


def concerns_nobody_else(flight: Flight, has_a_snapshot_to_take: bool, has_changes: bool) -> bool:
    """Of SQL. Any SELECT may take a transaction's snapshot, and its end matters if it has changes."""

    def is_private(part: str) -> bool:
        if ENDS_A_TRANSACTION.match(part):
            return not has_changes
        if not part.startswith(("select", "with")):
            return bool(OF_THE_SESSION.match(part))
        reads_no_data = _OF_THE_CATALOGUE.match(part) or (_only_reads(part) and " from " not in part)
        return bool(reads_no_data) and not has_a_snapshot_to_take

    return all(map(is_private, sql_of(flight)))


def begins(flight: Flight) -> bool:
    return any(part.startswith(("begin", "start transaction")) for part in sql_of(flight))


def is_of_the_catalogue(flight: Flight) -> bool:
    return all(map(_OF_THE_CATALOGUE.match, sql_of(flight)))


def blocks(flight: Flight) -> bool:
    """It waits inside Redis, so its answer is like a message."""
    name, *arguments = flight.commands[0] if flight.commands else ("",)
    return name in BLOCKING and (not name.startswith("X") or b"BLOCK" in map(bytes.upper, arguments))


def asks_for_messages(flight: Flight) -> bool:
    if not flight.commands:
        return any(part.startswith("listen ") for part in sql_of(flight))
    name, *arguments = flight.commands[0]
    return name in _SUBSCRIBES or blocks(flight) or (name == "CLIENT" and b"TRACKING" in map(bytes.upper, arguments))


def is_a_script(flight: Flight) -> bool:
    return any(command[0] in SCRIPTS for command in flight.commands)


def shape(flight: Flight) -> tuple[str, ...]:
    return tuple(f"{command[0]} {len(keys_of(command))}" for command in flight.commands) or tuple(sql_of(flight))


def touched(flight: Flight) -> list[bytes]:
    if not flight.commands:
        return [DATABASE]
    keys = [key for command in flight.commands for key in keys_of(command)]
    return keys if keys or not is_a_script(flight) else [ANY_KEY]


def identity(flight: Flight) -> tuple[Any, ...]:
    """The same for a call that is made again."""
    return shape(flight), *touched(flight)


def reply(flight: Flight) -> Any:
    if isinstance(flight, RedisFlight):
        return flight.replies[-1]
    assert isinstance(flight, PostgresFlight)
    return RuntimeError(flight.error) if flight.error else flight.rows


def carried(flight: Flight) -> Iterator[bytes]:
    for command in flight.commands:
        yield from command[2:] if command[0] in SCRIPTS else command[1:]
    for statement in flight.statements:
        yield statement.sql.encode()
        yield from filter(None, statement.parameters)
