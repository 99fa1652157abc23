"""What a worker writes down: operations, the calls that explain them, counts and errors."""

import re
import traceback
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic_ns
from typing import Any
from zlib import crc32

from redis.exceptions import NoScriptError, OutOfMemoryError

from harness.load.policy import Counts
from harness.model import values
from harness.model.kinds import NONE
from harness.model.layout import Layout, as_text, row_of, subject_of
from harness.proxy.trace import result_of
from harness.results.facts import ErrorKind
from harness.results.records import (
    APPLIED,
    CACHE,
    FAILED,
    MESSAGE,
    PUBLISHES,
    READER,
    REDIS,
    Batch,
    pack_call,
)
from harness.seam.commands import CHANGE_NOTHING, DELETES, keys_of, without_transaction
from harness.seam.node import Injected
from harness.seam.operations import Write
from harness.seam.origin import Origin
from harness.seam.wire import Command
from harness.servers.addresses import redact

_MAX_ERROR_KINDS, _LONGEST_CHAIN = 20, 10
_KEYS_TOLD_APART = 8  # of one product, in one delete
_STORED = [b"OK"]
_HARNESS = str(Path(__file__).parents[1])
_BETWEEN_KEYS = re.compile(r"[\s,;|\"'\x00-\x1f]+")


class _FromRedis(Origin):
    actor = REDIS


class Recorder(Counts):
    def __init__(self, layout: Layout, memory_is_limited: bool) -> None:
        self.layout, self._memory_is_limited = layout, memory_is_limited
        self.operations = bytearray()
        self.calls = bytearray()
        self.wire = bytearray()
        self.requests = 0  # to a service
        self.proxy_breaks_connections: Callable[[], bool] = lambda: False  # just now, for a fault
        self.errors: dict[tuple[Any, ...], ErrorKind] = {}

    def take(self) -> Batch:
        batch = Batch(bytes(self.operations), bytes(self.calls), bytes(self.wire))
        self.operations.clear()
        self.calls.clear()
        self.wire.clear()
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
                self.call(CACHE, by, node, subject, sent_ns, page, stamp[1], "SET", digest(key))
            return
        for command, reply in without_transaction(commands, replies or [None] * len(commands)):
            name = command[0]
            if name in CHANGE_NOTHING:
                continue
            keys = keys_of(command)
            result = FAILED if replies is None else result_of(command, reply)
            if isinstance(reply, NoScriptError):
                continue  # the script follows in full
            if name in PUBLISHES:
                for subject in self._subjects_in(command[1:]) if by.actor != READER else ():
                    self.call(CACHE, by, node, subject, sent_ns, command=name, result=result)
                continue
            if name in DELETES:
                for subject, key in self._deleted(by, keys) if by.actor != READER else ():
                    self.call(CACHE, by, node, subject, sent_ns, NONE, NONE, name, key, result)
                continue
            stamp = next(filter(None, map(values.find, reversed(command[-6:]))), None)
            if stamp:
                subject, page = self.layout.subject(stamp[0])
                self.call(
                    CACHE, by, node, subject, sent_ns, page, stamp[1], name, digest(keys[0] if keys else ""), result
                )
            if by.actor != READER:
                others = dict(zip(map(subject_of, reversed(keys)), reversed(keys), strict=True))
                for other, key in others.items():
                    if other != NONE and not (stamp and other == subject):
                        self.call(CACHE, by, node, other, sent_ns, NONE, NONE, name, digest(key), result)

    def message(self, node: int, message: Sequence[Any], arrived_ns: int, result: int, done_ns: int) -> None:
        """One row for each subject that it names, or one without a subject."""
        *_, channel, data = message
        subjects = self._subjects_in([channel, *data] if isinstance(data, list) else [channel, data])
        stamp = values.find(data)
        for subject in subjects or [NONE]:
            carried, page = self.layout.subject(stamp[0]) if stamp else (NONE, NONE)
            version = stamp[1] if stamp and carried == subject else NONE
            self.call(MESSAGE, _FromRedis(), node, subject, arrived_ns, page, version, result=result, done_ns=done_ns)

    def _subjects_in(self, parts: Sequence[Any]) -> set[int]:
        """Those whose keys or values are in a message or its channel."""
        words = (word for part in parts for word in _BETWEEN_KEYS.split(as_text(part)) if ":" in word)
        carried = {self.layout.subject(stamp[0])[0] for part in parts if (stamp := values.find(part))}
        return carried | set(map(subject_of, words)) - {NONE}

    def _deleted(self, by: Origin, keys: Sequence[Any]) -> list[tuple[int, int]]:
        """Subjects, each with a key's digest. A category's many pages take one row, with 0 for the key."""
        by_subject: dict[int, list[Any]] = {}
        for key in keys:
            by_subject.setdefault(subject_of(key), []).append(key)
        if (unnamed := by_subject.pop(NONE, None)) and isinstance(by, Write):  # hashed or misspelt, and meant for it
            by_subject.setdefault(self.layout.subject(by.item)[0], []).extend(unnamed)
        return [
            (subject, key)
            for subject, own in by_subject.items()
            for key in ([0] if len(own) > (1 if row_of(subject)[1] else _KEYS_TOLD_APART) else map(digest, own))
        ]

    def is_injected(self, error: BaseException) -> bool:
        if isinstance(error, Injected) or (self._memory_is_limited and isinstance(error, OutOfMemoryError)):
            return True
        return self.proxy_breaks_connections() and _comes_from_a_connection(error)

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


def _comes_from_a_connection(error: BaseException | None) -> bool:
    """Each library has errors of its own, and may wrap those of its client."""
    for _ in range(_LONGEST_CHAIN):
        if any("Connection" in kind.__name__ for kind in type(error).__mro__):
            return True
        if error is None or type(error).__module__ == "builtins":  # such as a slip in the code that handles a failure
            break
        error = error.__cause__ or error.__context__
    return False


def digest(key: object) -> int:
    return crc32((key if type(key) is str else as_text(key)).encode())
