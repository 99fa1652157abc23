"""What a worker writes down: operations, the calls that explain them, counts and errors."""

import traceback
from asyncio import CancelledError
from collections.abc import Sequence
from pathlib import Path
from time import monotonic_ns
from typing import Any
from zlib import crc32

from redis.exceptions import NoScriptError, OutOfMemoryError

from harness.model import values
from harness.model.kinds import NONE
from harness.model.layout import Layout, as_text, subject_of
from harness.results.facts import ErrorKind
from harness.results.records import APPLIED, CACHE, FAILED, READER, REFUSED, UNCLEAR, Batch, pack_call
from harness.seam.commands import CHANGE_NOTHING, DELETES, SCRIPTS, keys_of, without_transaction
from harness.seam.node import Injected
from harness.seam.origin import Origin
from harness.seam.wire import Command
from harness.servers.addresses import redact

_MAX_ERROR_KINDS = 20
_STORED = [b"OK"]
_HARNESS = str(Path(__file__).parents[1])


class Recorder:
    def __init__(self, layout: Layout, memory_is_limited: bool) -> None:
        self.layout, self._memory_is_limited = layout, memory_is_limited
        self.operations = bytearray()
        self.calls = bytearray()
        self.commands = self.queries = self.stalled_ns = 0
        self.left_seam = False
        self.errors: dict[tuple[Any, ...], ErrorKind] = {}

    def take(self) -> Batch:
        batch = Batch(bytes(self.operations), bytes(self.calls))
        self.operations.clear()
        self.calls.clear()
        return batch

    def call(
        self, call: int, by: Origin, node: int, subject: int, sent_ns: int,
        page: int = NONE, version: int = NONE, command: str = "", redis_key: int = 0, result: int = APPLIED,
        done_ns: int = 0,
    ) -> None:  # fmt: skip
        self.calls += pack_call(
            call, by.actor, result, by.source, node, by.user, by.write_for(subject), command.encode(), redis_key,
            subject, page, version, by.loaded_ns, sent_ns, done_ns or monotonic_ns(),
        )  # fmt: skip

    def cache_call(
        self, by: Origin, node: int, commands: Sequence[Command], replies: list[Any] | None, sent_ns: int
    ) -> None:
        """Note each command that stores a value or may invalidate one. `replies` is None if Redis never got them."""
        if len(commands) == 1 and replies == _STORED and commands[0][0] == "SET" and by.actor == READER:
            # A plain fill, which most of these calls are.
            _, key, value = commands[0][:3]
            if stamp := values.find(value):
                subject, page = self.layout.subject(stamp[0])
                self.call(CACHE, by, node, subject, sent_ns, page, stamp[1], "SET", _digest(key))
            return
        for command, reply in without_transaction(commands, replies or [None] * len(commands)):
            name = command[0]
            if name in CHANGE_NOTHING:
                continue
            keys = keys_of(command)
            result = APPLIED
            if replies is None or isinstance(reply, Exception):
                result = FAILED
            elif (reply is None and name == "SET" and "GET" not in command[3:]) or (reply == 0 and name == "SETNX"):
                result = REFUSED
            elif name in SCRIPTS and not reply:
                result = UNCLEAR
            if isinstance(reply, NoScriptError):
                continue  # the script follows in full
            stamp = None if name in DELETES else next(filter(None, map(values.find, reversed(command[-6:]))), None)
            if stamp:
                subject, page = self.layout.subject(stamp[0])
                self.call(
                    CACHE, by, node, subject, sent_ns, page, stamp[1], name, _digest(keys[0] if keys else ""), result
                )
            if by.actor != READER:
                others = dict(zip(map(subject_of, reversed(keys)), reversed(keys), strict=True))
                for other, key in others.items():
                    if other != NONE and not (stamp and other == subject):
                        self.call(CACHE, by, node, other, sent_ns, NONE, NONE, name, _digest(key), result)

    def is_injected(self, error: BaseException) -> bool:
        return isinstance(error, Injected) or (self._memory_is_limited and isinstance(error, OutOfMemoryError))

    def error(self, during: str, error: BaseException) -> None:
        """Count it, and keep the traceback of the first of its kind."""
        kind = (during, type(error), *[line for _, line in traceback.walk_tb(error.__traceback__)][-3:])
        if kind not in self.errors and len(self.errors) >= _MAX_ERROR_KINDS:
            kind = next(reversed(self.errors))
        if kind not in self.errors:
            frames = [each for each in traceback.extract_tb(error.__traceback__) if _HARNESS not in each.filename]
            what = "timed out" if isinstance(error, CancelledError) else f"{type(error).__name__}: {error}"
            self.errors[kind] = ErrorKind(
                during=during,
                message=redact(what)[:500],
                traceback=redact("".join(traceback.format_list(frames[:8]))),
                injected=self.is_injected(error),
                timeout=isinstance(error, CancelledError),
                count=0,
            )
        self.errors[kind].count += 1


def _digest(key: object) -> int:
    return crc32(as_text(key).encode())
