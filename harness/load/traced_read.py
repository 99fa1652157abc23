"""A read that works out where it found its value, if it did not load it."""

from asyncio import CancelledError
from collections.abc import Iterator, Sequence
from typing import Any

from harness.load.node import LoadNode
from harness.load.recorder import digest
from harness.model.values import HEADER_SIZE
from harness.results.records import IN_NODE, IN_REDIS, IN_SHARED_LOAD, NO_LOAD
from harness.seam.commands import keys_of
from harness.seam.operations import Read
from harness.seam.origin import Exchange


class TracedRead(Read):
    node: LoadNode

    async def load(self, *, primary: bool = False) -> bytes:
        value = await Read.load(self, primary=primary)
        self.node.recent_loads.append((self.node.now_ns(), value[:HEADER_SIZE]))
        return value

    def _begin(self) -> Any:
        self.exchanges = []
        return self.node.strategy.read(self)

    def _accept(self, result: Any) -> None:
        Read._accept(self, result)
        if self.source != NO_LOAD:
            return
        if len(exchanges := self.exchanges or []) == 1:
            commands, answer = exchanges[0]
            if commands[0][0] == "GET" and len(commands) == 1 and _replies(answer)[0] is result:  # a plain hit
                self.found_in, self.redis_key = IN_REDIS, digest(commands[0][1])
                return
        self._search(result, exchanges)

    def _search(self, value: bytes, exchanges: Sequence[Exchange]) -> None:
        header, received = value[:HEADER_SIZE], 0
        for _, answer in exchanges:
            for text in _texts(_replies(answer)):
                if header in text:
                    self.found_in, self.redis_key = IN_REDIS, _only_key(exchanges)
                    return
                received += len(text)
        if self.ran_own_sql or 2 * received >= len(value):
            return  # it may have come in a form that we cannot see through, such as compressed
        if self.node.has_loaded_since(header, self.start_ns):
            self.found_in = IN_SHARED_LOAD
        elif exchanges or not self.node.was_answered_since(self.start_ns):  # else it may have shared another's call
            self.found_in = IN_NODE


def _replies(answer: Any) -> Sequence[Any]:
    if type(answer) is list:
        return answer
    try:
        return answer.result()
    except (Exception, CancelledError):  # it failed, or the read did not wait for it
        return (None,)


def _texts(replies: Sequence[Any]) -> Iterator[bytes]:
    for reply in replies:
        if isinstance(reply, bytes):
            yield reply
        elif isinstance(reply, list):
            yield from _texts(reply)


def _only_key(exchanges: Sequence[Exchange]) -> int:
    """0 if it asked for several, since deleting any one of them may be enough."""
    keys = {key for commands, _ in exchanges for command in commands for key in map(digest, keys_of(command))}
    return keys.pop() if len(keys) == 1 else 0
