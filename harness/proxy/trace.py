"""What a proxy writes down of each call. It cannot see whose call it is, so it notes what may tell later."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Protocol
from zlib import crc32

from redis.exceptions import NoScriptError

from harness.model.kinds import NONE
from harness.proxy.link import Flight
from harness.proxy.loads import Loads
from harness.proxy.postgres_link import PostgresFlight
from harness.proxy.redis_link import RedisFlight
from harness.results.records import (
    APPLIED,
    FAILED,
    MISSED,
    NO_LOAD,
    PRIMARY,
    PUBLISHES,
    REFUSED,
    REPLICA,
    UNCLEAR,
    WireKind,
    pack_wire,
)
from harness.seam.commands import CHANGE_NOTHING, DELETES, SCRIPTS, keys_of, without_transaction
from harness.seam.wire import Command

HINTS = 3
_LOOKS = CHANGE_NOTHING | {"GETEX", "JSON.GET", "JSON.MGET"}
_WITHOUT_A_KEY = frozenset(("MULTI", "EXEC", "DISCARD", "WATCH", "UNWATCH", "TIME", "SCAN", "KEYS", "WAIT"))
_ON_A_FIELD = frozenset(("HGET", "HSET", "HSETNX", "HDEL", "HEXISTS", "HINCRBY"))
_VARYING = re.compile(rb"[\w-]*\d[\w-]*|(?<=:)[^:]*$")
_COMPARED = re.compile(r"(?:=|\bIN\s*\()\s*(?:E?'((?:[^']|'')*)'|(-?\d+))", re.IGNORECASE)


class Recogniser(Protocol):
    """What is known of a target's keys and values."""

    loads: Loads | None

    def subjects_named(self, text: bytes) -> Sequence[int]:
        """Those that a key or a message may be about."""

    def subjects_given(self, parameter: bytes) -> Sequence[int]:
        """Those that a parameter of a statement may stand for."""

    def write_in(self, parts: Sequence[Any]) -> int:
        """The id of the write whose value is among these, or NONE."""


def result_of(command: Command, reply: Any) -> int:
    name = command[0]
    if isinstance(reply, Exception):
        return FAILED
    if (reply is None and name == "SET" and "GET" not in command[3:]) or (reply == 0 and name == "SETNX"):
        return REFUSED
    if name in SCRIPTS and not reply:
        return UNCLEAR
    return MISSED if name in DELETES and not reply else APPLIED


class Trace:
    def __init__(self, recogniser: Recogniser) -> None:
        self.rows = bytearray()
        self._recogniser = recogniser
        self._about = lru_cache(maxsize=200_000)(self._about_key)

    def note(self, node: int, flight: Flight, handed_ns: int, is_lost: bool = False) -> None:
        """`handed_ns` is when its client had the answer. A call that `is_lost` was never answered."""
        sent_ns = flight.sent_ns or (flight.asked_ns if flight.is_message else handed_ns)
        times = flight.asked_ns, sent_ns, flight.answered_ns or handed_ns, handed_ns
        if isinstance(flight, RedisFlight):
            rows = self._message(flight, is_lost) if flight.is_message else self._commands(flight, is_lost)
        else:
            assert isinstance(flight, PostgresFlight)
            rows = self._statements(flight)
        for kind, result, source, name, shape, key, hints, write_id in rows:
            self.rows += pack_wire(kind, result, source, node, name.encode(), shape, key, *hints, write_id, *times)

    def _commands(self, flight: RedisFlight, is_lost: bool) -> Iterator[tuple[Any, ...]]:
        commands = flight.commands
        if is_lost:  # one that was on its way is run all the same
            pairs = [(command, b"?" if flight.sent_ns else ConnectionError()) for command in commands]
        else:
            pairs = without_transaction(commands, flight.replies) if commands[-1][0] != "EXEC" or commands[1:] else []
        for command, reply in pairs:
            name = command[0]
            if name in _WITHOUT_A_KEY or name.endswith("SUBSCRIBE") or isinstance(reply, NoScriptError):
                continue
            is_a_look, keys = name in _LOOKS, _keys(command)
            kind = WireKind.LOOK if is_a_look else WireKind.CHANGE
            if is_a_look:
                found = reply if isinstance(reply, list) and name == "MGET" else [reply] * len(keys)
                results = [MISSED if each in (None, []) or isinstance(each, Exception) else APPLIED for each in found]
            else:
                results = [result_of(command, reply)] * len(keys)
            write_id = NONE if is_a_look else self._recogniser.write_in(command[1:])
            form = crc32(command[1][:200] if name in SCRIPTS and command[1:] else name.encode())
            for key, result in zip(keys, results, strict=False):
                digest, pattern, hints = self._about(key)
                yield kind, result, NO_LOAD, name, crc32(pattern, form), digest, hints, write_id

    def _message(self, flight: RedisFlight, is_lost: bool) -> Iterator[tuple[Any, ...]]:
        data = flight.replies[0][-1]
        for text in data if isinstance(data, list) else [data or b""]:
            digest, _, hints = self._about(text[:1000])
            write_id = self._recogniser.write_in([text])
            yield WireKind.MESSAGE, FAILED if is_lost else APPLIED, NO_LOAD, "", 0, digest, hints, write_id

    def _statements(self, flight: PostgresFlight) -> Iterator[tuple[Any, ...]]:
        recogniser, no_hints = self._recogniser, _padded(())
        for value in flight.committed:
            yield WireKind.COMMIT, APPLIED, PRIMARY, "", 0, 0, no_hints, recogniser.write_in([value.encode()])
        loads = [each for each in flight.statements if recogniser.loads and recogniser.loads.is_one(each.sql)]
        if loads and flight.answered_ns and not flight.error:
            given = [parameter for each in loads for parameter in [*each.parameters, *_literals(each.sql)]]
            hints = [subject for each in given if each for subject in recogniser.subjects_given(each)]
            source = REPLICA if getattr(flight.link, "is_to_a_replica", False) else PRIMARY
            rows = flight.rows
            write_id = recogniser.write_in(rows[0]) if len(rows) == 1 else NONE
            shape = crc32(_COMPARED.sub("", loads[0].sql).encode())
            yield WireKind.LOAD, APPLIED if len(rows) < 2 else UNCLEAR, source, "", shape, 0, _padded(hints), write_id

    def _about_key(self, key: bytes) -> tuple[int, bytes, tuple[int, ...]]:
        """Its digest, what it has in common with keys of its kind, and whom it may be about."""
        return crc32(key), _VARYING.sub(b"", key[:200]), _padded(self._recogniser.subjects_named(key))


def _keys(command: Command) -> Sequence[bytes]:
    """A hash's field counts as part of the key, and a message as a key. A command without any has an empty one."""
    name = command[0]
    if (name in _ON_A_FIELD or name in PUBLISHES) and len(command) > 2:
        return [command[2][:1000] if name in PUBLISHES else command[1] + b" " + command[2]]
    try:
        return keys_of(command) or [b""]
    except (ValueError, IndexError):  # Redis has refused it too
        return []


def _literals(sql: str) -> list[bytes]:
    return [(text.replace("''", "'") or number).encode() for text, number in _COMPARED.findall(sql)]


def _padded(hints: Sequence[int]) -> tuple[int, ...]:
    return (*dict.fromkeys(hints), *[NONE] * HINTS)[:HINTS]
