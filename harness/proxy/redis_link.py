"""A connection to Redis. Each command is a flight, so what a tap sees does not depend on how bytes were split."""

from typing import Any

from harness.proxy import resp
from harness.proxy.link import Connect, Flight, Link, Tap
from harness.seam.commands import BLOCKING, SET_UP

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
                self._is_subscribed = self._is_subscribed and awaited != "RESET"
                self._answer(frame)
            else:
                self.pass_to_client(frame)

    def expects_answer(self, flight: Flight) -> bool:
        return not (isinstance(flight, RedisFlight) and flight.is_silent)

    def may_still_act(self, flight: Flight) -> bool:
        return self.awaited[0].commands[-1][0] not in BLOCKING  # it would take a job from a queue for nobody

    def _flight_of(self, command: tuple[Any, ...], frame: bytes) -> RedisFlight:
        flight, name = RedisFlight(self, frame), command[0]
        flight.commands, flight.is_free = (command,), name in SET_UP
        if name in ("EXEC", "DISCARD", "RESET") and self._transaction:
            flight.commands = (*self._transaction, command) if name == "EXEC" else (command,)
            self._transaction = []
        elif self._transaction or name == "MULTI":
            self._transaction.append(command)
            flight.is_free = True
        if name == "CLIENT" and len(command) == 3 and command[1].upper() == b"REPLY":
            self._reply_mode = command[2].upper()
            flight.is_silent = self._reply_mode in (b"OFF", b"SKIP")
        elif self._reply_mode in (b"OFF", b"SKIP"):
            flight.is_silent, self._reply_mode = True, b"ON" if self._reply_mode == b"SKIP" else b"OFF"
        return flight

    def _maybe_unasked(self, frame: bytes, awaited: str | None) -> None:
        """One SUBSCRIBE has a confirmation for each channel. The first is its answer."""
        parts = resp.value_in(frame) or [None]
        kind = parts[0] if isinstance(parts[0], bytes) else None
        if kind in _CONFIRMATIONS and frame[0] == _ARRAY:
            self._is_subscribed = parts[-1] != 0
        if kind in _MESSAGES:
            message = RedisFlight(self, b"")
            message.is_message, message.answer = True, [frame]
            self.complete(message)
        elif awaited and (kind == awaited.lower().encode() or (kind not in _CONFIRMATIONS and frame[0] == _ARRAY)):
            self._answer(frame)
        else:
            self.pass_to_client(frame)

    def _answer(self, frame: bytes) -> None:
        flight = self.awaited.popleft()
        flight.answer.append(frame)
        self.complete(flight)
