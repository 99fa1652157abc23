"""A connection to PostgreSQL. A flight ends where the client may wait: at a Query, a Sync or a Flush."""

import re
from typing import NamedTuple

from harness.proxy import pgwire
from harness.proxy.link import Connect, Flight, Link, Tap

WROTE = "stalebench: wrote "  # the ledger's trigger says this and the value, and no client gets to hear it
_WROTE = WROTE.encode()
_SETS_UP = re.compile(r"\s*((SET|SHOW)\s[^;]*|--[^\n]*)?[;\s]*", re.IGNORECASE)  # or is a pool's ping
_UNKNOWN = "(prepared or declared in SQL)"
_QUERY, _SYNC, _FLUSH, _CALL, _PARSE, _BIND, _EXECUTE, _CLOSE = b"QSHFPBEC"
_PART_OF_A_FLIGHT = b"PBDEC"
_READY, _ERROR, _NOTICE, _NOTIFICATION, _ROW = b"ZENAD"
_ENDS_AN_EXECUTE, _STARTS_A_COPY = b"CIs", b"GW"


class Statement(NamedTuple):
    sql: str
    bind: bytes = b""

    @property
    def parameters(self) -> list[bytes | None]:
        return pgwire.bound(self.bind)[2] if self.bind else []


class PostgresFlight(Flight):
    ends_with = 0  # the letter of its last message, if the server answers it
    wrote: tuple[str, ...] = ()  # the values that it gave the truth's column
    committed: tuple[str, ...] = ()  # the values of a transaction that ended with it, unless that was rolled back
    in_transaction = False  # afterwards
    error: str | None = None
    _executed = 0

    @property
    def rows(self) -> list[list[bytes | None]]:
        return [pgwire.columns_in(message) for message in self.answer if message[0] == _ROW]


class PostgresLink(Link):
    is_to_a_replica = False

    def __init__(self, node: int, tap: Tap, connect: Connect) -> None:
        super().__init__(node, tap, connect)
        self._requests, self._answers = pgwire.Messages(from_a_client=True), pgwire.Messages()
        self._prepared: dict[bytes, str] = {}  # a statement's SQL comes only once
        self._portals: dict[bytes, Statement] = {}
        self._gathered: list[bytes] = []
        self._statements: list[Statement] = []
        self._uncommitted: tuple[str, ...] = ()
        self._has_logged_in = self._has_unsynced_statements = False

    def from_client(self, data: bytes) -> None:
        for message in self._requests.feed(data):
            kind = message[0]
            if pgwire.asks_for_encryption(message):
                self.pass_to_client(b"N")
                continue
            self._gathered.append(message)
            self._note(kind, message)
            if kind not in _PART_OF_A_FLIGHT:
                self._ask(kind)

    def from_server(self, data: bytes) -> None:
        for message in self._answers.feed(data):
            kind = message[0]
            if not self._has_logged_in:  # a client may send its first statement before that
                self._has_logged_in = kind == _READY
                self.pass_to_client(message)
                continue
            if kind == _READY:
                self._skip_to_sync()
            flight = self.awaited[0] if self.awaited else None
            if kind == _NOTICE and _WROTE in message and (text := pgwire.error_in(message)).startswith(WROTE):
                self._uncommitted += (text.removeprefix(WROTE),)
                if isinstance(flight, PostgresFlight):
                    flight.wrote += self._uncommitted[-1:]
            elif kind == _NOTIFICATION and not (flight and flight.answer):
                notification = PostgresFlight(self, b"")
                notification.is_message, notification.answer = True, [message]
                self.complete(notification)
            elif isinstance(flight, PostgresFlight):
                self._add_to(flight, kind, message)
            else:
                self.pass_to_client(message)

    def expects_answer(self, flight: Flight) -> bool:
        return isinstance(flight, PostgresFlight) and flight.ends_with != 0

    def _note(self, kind: int, message: bytes) -> None:
        if kind == _BIND:
            portal, name, _ = pgwire.strings_in(message, 2)
            self._portals[portal] = Statement(self._prepared.get(name, _UNKNOWN), message)
        elif kind == _EXECUTE:
            self._statements.append(self._portals.get(pgwire.strings_in(message, 1)[0], Statement(_UNKNOWN)))
        elif kind == _QUERY:
            self._statements.append(Statement(message[5:-1].decode(errors="replace")))
        elif kind == _PARSE:
            name, sql, _ = pgwire.strings_in(message, 2)
            self._prepared[name] = sql.decode(errors="replace")
        elif kind == _CLOSE:
            (self._prepared if message[5:6] == b"S" else self._portals).pop(message[6:-1], None)

    def _ask(self, last: int) -> None:
        """Of a Flush, the end of the answer is known only if it executes something."""
        flight = PostgresFlight(self, b"".join(self._gathered))
        flight.statements, flight.is_free = (
            self._statements,
            all(_SETS_UP.fullmatch(each.sql) for each in self._statements),
        )
        if last in (_QUERY, _SYNC, _CALL) or (last == _FLUSH and self._statements):
            flight.ends_with = last
        if last == _SYNC and (self._uncommitted or self._has_unsynced_statements):  # it may be what commits
            flight.is_free = False
        if flight.ends_with:
            self._has_unsynced_statements = last == _FLUSH
        self._gathered, self._statements = [], []
        self.ask(flight)

    def _add_to(self, flight: PostgresFlight, kind: int, message: bytes) -> None:
        flight.answer.append(message)
        if kind == _ROW:
            return
        if kind == _ERROR:
            flight.error = pgwire.error_in(message)
        flight._executed += kind in _ENDS_AN_EXECUTE
        if kind == _READY:
            flight.in_transaction = message[5:] != b"I"
            if not flight.in_transaction:
                flight.committed, self._uncommitted = self._uncommitted, ()
            self.complete(self.awaited.popleft())
        elif kind in _STARTS_A_COPY:
            self._let_the_client_copy(flight)
        elif flight.ends_with == _FLUSH and (kind == _ERROR or flight._executed == len(flight.statements)):
            flight.in_transaction = True
            self.complete(self.awaited.popleft())

    def _skip_to_sync(self) -> None:
        """After an error, the server answers nothing up to the next Sync."""
        while self.awaited and getattr(self.awaited[0], "ends_with", 0) == _FLUSH:
            self.complete(self.awaited.popleft())

    def _let_the_client_copy(self, flight: PostgresFlight) -> None:
        """The client has to speak before the answer ends. In the extended protocol it will send another Sync."""
        self.awaited.popleft()
        flight.in_transaction = True
        if flight.ends_with == _QUERY and flight.answer[-1][:1] == b"G":
            rest = PostgresFlight(self, b"")
            rest.is_free, rest.ends_with, rest.sent_ns = True, _QUERY, flight.sent_ns
            self.awaited.appendleft(rest)
        self.complete(flight)


class ReplicaLink(PostgresLink):
    is_to_a_replica = True
