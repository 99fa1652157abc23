"""A connection to Redis. Each command is a flight, so what a tap sees does not depend on how bytes were split."""

from collections import defaultdict
from typing import Any

from harness.proxy import resp
from harness.proxy.link import Connect, Flight, Link, Tap
from harness.seam.commands import SET_UP

_SUBSCRIPTIONS = frozenset(f"{kind}{verb}" for kind in ("", "P", "S") for verb in ("SUBSCRIBE", "UNSUBSCRIBE"))
_CONFIRMATIONS = frozenset(name.lower().encode() for name in _SUBSCRIPTIONS)
_MESSAGES = (b"message", b"pmessage", b"smessage", b"invalidate")
_PUSH, _ARRAY = b">*"


class RedisFlight(Flight):
    is_silent = False  # the client has turned replies off

    @property
    def replies(self) -> list[Any]:
        """One for each command, as the seam in Python has them. A message has one too."""
        reply = resp.value_in(self.answer[0]) if self.answer else b"?"
        return [b"OK", *[b"QUEUED"] * (len(self.commands) - 2), reply] if len(self.commands) > 1 else [reply]


class RedisLink(Link):
    def __init__(self, node: int, tap: Tap, connect: Connect) -> None:
        super().__init__(node, tap, connect)
        self._commands, self._replies = resp.Frames(from_a_client=True), resp.Frames()
        self._transaction: list[tuple[Any, ...]] = []
        self._is_subscribed = False  # in RESP2, where only that tells a message from a reply
        self._channels: dict[str, set[bytes]] = defaultdict(set)  # by the command that subscribes to them
        self._reply_mode = b"ON"

    def from_client(self, data: bytes) -> None:
        for frame in self._commands.feed(data):
            if command := resp.command_in(frame):
                self.ask(self._flight_of(command, frame))

    def from_server(self, data: bytes) -> None:
        for frame in self._replies.feed(data):
            awaited = self.awaited[0].commands[-1][0] if self.awaited else None
            is_special = self._is_subscribed or awaited in _SUBSCRIPTIONS
            if frame[0] == _PUSH or (is_special and frame[0] == _ARRAY):
                self._maybe_unasked(frame, awaited)
            elif awaited:
                if awaited == "RESET":
                    self._is_subscribed, self._channels = False, defaultdict(set)
                self._answer(frame)
            else:
                self.pass_to_client(frame)

    def expects_answer(self, flight: Flight) -> bool:
        return not (isinstance(flight, RedisFlight) and flight.is_silent)

    def _flight_of(self, command: tuple[Any, ...], frame: bytes) -> RedisFlight:
        flight, name = RedisFlight(self, frame), command[0]
        flight.commands, flight.is_free = (command,), name in SET_UP
        if name in ("EXEC", "DISCARD", "RESET") and self._transaction:
            flight.commands = (*self._transaction, command) if name == "EXEC" else (command,)
            self._transaction = []
        elif self._transaction or command == ("MULTI",):
            if not self._transaction or name not in ("MULTI", "WATCH"):  # Redis refuses these, and queues nothing
                self._transaction.append(command)
            flight.is_free = True
        if name == "CLIENT" or self._reply_mode != b"ON":
            flight.is_silent = self._silences(command)
        return flight

    def _silences(self, command: tuple[Any, ...]) -> bool:
        """Follows CLIENT REPLY."""
        before, words = self._reply_mode, [word.upper() for word in command[:4]]
        mode = words[2] if len(words) == 3 and words[:2] == ["CLIENT", b"REPLY"] else None
        if mode == b"ON" or command == ("RESET",):
            self._reply_mode = b"ON"
            return before == b"SKIP" and mode is None
        is_off = b"OFF" in (before, mode)
        self._reply_mode = b"OFF" if is_off else b"SKIP" if mode == b"SKIP" else b"ON"
        return is_off or b"SKIP" in (before, mode)

    def _maybe_unasked(self, frame: bytes, awaited: str | None) -> None:
        parts = resp.value_in(frame) or [None]
        kind = parts[0] if isinstance(parts[0], bytes) else None
        if kind in _MESSAGES:
            message = RedisFlight(self, b"")
            message.is_message, message.answer = True, [frame]
            self.complete(message)
        elif kind in _CONFIRMATIONS:
            self._confirm(frame, parts[0].decode().upper(), parts[1], awaited)
        elif awaited and frame[0] == _ARRAY:
            self._answer(frame)
        else:
            self.pass_to_client(frame)

    def _confirm(self, frame: bytes, name: str, channel: bytes, awaited: str | None) -> None:
        """A command has a confirmation for each channel that it names, or else for each that it leaves."""
        channels = self._channels[name.replace("UN", "")]
        channels.discard(channel) if "UN" in name else channels.add(channel)
        self._is_subscribed = frame[0] == _ARRAY and any(self._channels.values())
        if name != awaited:
            self.pass_to_client(frame)
            return
        flight = self.awaited[0]
        named = len(flight.commands[-1]) - 1
        if len(flight.answer) + 1 < named or (not named and channels):
            flight.answer.append(frame)
        else:
            self._answer(frame)

    def _answer(self, frame: bytes) -> None:
        flight = self.awaited.popleft()
        flight.answer.append(frame)
        self.complete(flight)
