"""One connection through a proxy. Its tap may hold a call or an answer for any time, and their order never changes."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from struct import error as StructError
from time import monotonic_ns
from typing import Any, Protocol

Connect = Callable[[asyncio.Protocol], Awaitable[Any]]  # attaches the protocol to a new connection to the server


class Flight:
    """One call with its answer; or a message, which a server sends unasked."""

    is_free = False  # it sets the connection up or prepares a later call, and neither reads nor changes data
    is_message = False
    sent_ns = answered_ns = 0
    commands: Sequence[tuple[Any, ...]] = ()  # to Redis; an EXEC comes with its whole transaction
    statements: Sequence[Any] = ()  # to PostgreSQL
    _may_go = _may_return = _breaks = False

    def __init__(self, link: "Link", request: bytes) -> None:
        self.link, self.request, self.asked_ns = link, request, monotonic_ns()
        self.answer: list[bytes] = []  # the server's messages

    def send(self) -> None:
        """To the server, once all earlier calls of its connection have gone."""
        self._may_go = True
        self.link.move_requests()

    def hand_over(self) -> None:
        """To the client, once it has all earlier answers."""
        self._may_return = True
        self.link.move_answers()

    def fail(self) -> None:
        """In place of either. The client gets all earlier answers, and then its connection breaks."""
        self._breaks = True
        if self.answered_ns and not self.is_message and not self.link.expects_answer(self):
            self.link.break_after_answers()
        else:
            self.hand_over() if self.answered_ns else self.send()


class Tap(Protocol):
    """Decides what becomes of each flight. It must in the end let it go on, or fail it."""

    def asked(self, flight: Flight) -> None: ...

    def answered(self, flight: Flight) -> None:
        """Also for a call whose client has gone; and, without `asked`, for a message and for the end of a COPY."""

    def lost(self, flight: Flight) -> None:
        """Its connection ended before it was answered. Unless it has a `sent_ns`, the server never got it."""


class Link(asyncio.Protocol):
    """The client's side. A subclass knows the protocol: it makes flights, and tells when they are answered."""

    def __init__(self, node: int, tap: Tap, connect: Connect) -> None:
        self.node, self._tap, self._connect = node, tap, connect
        self.awaited: deque[Flight] = deque()  # sent, and not yet answered
        self._unsent: deque[Flight] = deque()
        self._unreturned: deque[Flight] = deque()
        self._client: Any = None
        self._server: Any = None
        self._is_busy = False  # with a piece of data, after which all that may move does so in one write
        self._is_breaking = self._server_has_gone = False
        self.is_closed = False  # the client will send no more

    def from_client(self, data: bytes) -> None:
        raise NotImplementedError

    def from_server(self, data: bytes) -> None:
        raise NotImplementedError

    def expects_answer(self, flight: Flight) -> bool:
        raise NotImplementedError

    def ask(self, flight: Flight) -> None:
        if not self._server_has_gone:
            self._unsent.append(flight)
        _tell(self._tap.asked, flight)
        if self._server_has_gone:
            _tell(self._tap.lost, flight)

    def complete(self, flight: Flight) -> None:
        flight.answered_ns = monotonic_ns()
        self._unreturned.append(flight)
        _tell(self._tap.answered, flight)

    def pass_to_client(self, content: bytes) -> None:
        """What is no business of the tap's."""
        self._unreturned.append(flight := Flight(self, b""))
        flight.answer.append(content)
        flight.hand_over()

    def move_requests(self) -> None:
        if self._is_busy or self._server is None:
            return
        unsent, requests = self._unsent, []
        unanswered: list[Flight] = []
        while unsent and unsent[0]._may_go and not self._is_breaking:
            if unsent[0]._breaks:
                self._is_breaking = True
                break
            flight = unsent.popleft()
            flight.sent_ns = monotonic_ns()
            requests.append(flight.request)
            (self.awaited if self.expects_answer(flight) else unanswered).append(flight)
        _write(self._server, requests)
        for flight in unanswered:
            flight.answered_ns = flight.sent_ns
            self._tap.answered(flight)
        if self._is_breaking or self.is_closed:
            self._end_if_done()

    def move_answers(self) -> None:
        if self._is_busy:
            return
        unreturned, answers = self._unreturned, []
        while unreturned and unreturned[0]._may_return and not unreturned[0]._breaks:
            answers += unreturned.popleft().answer
        _write(self._client, answers)
        if unreturned and unreturned[0]._breaks:
            self._break_off()
        if self._is_breaking or self.is_closed:
            self._end_if_done()

    def break_after_answers(self) -> None:
        self._is_breaking = True
        self.move_answers()

    def abort(self) -> None:
        """Both ways, at once."""
        self._break_off()
        if self._server:
            self._server.abort()

    def connection_made(self, transport: Any) -> None:
        self._client = transport
        if self.is_closed:  # aborted in the moment between its acceptance and this
            transport.close()
        else:
            self._connecting = asyncio.ensure_future(self._reach_server())

    def data_received(self, data: bytes) -> None:
        self._take(self.from_client, data)

    def eof_received(self) -> bool:
        self.connection_lost(None)
        return True  # it may still be listening

    def connection_lost(self, error: Exception | None) -> None:
        """What the client has sent is on its way, as in a network, even if the client has died since."""
        self.is_closed = True
        self._end_if_done()

    async def _reach_server(self) -> None:
        try:
            await self._connect(_ServerSide(self))
        except OSError:
            self._server_gone()

    def _take(self, handle: Callable[[bytes], None], data: bytes) -> None:
        self._is_busy = True
        try:
            handle(data)
        except (ValueError, IndexError, StructError, RecursionError):  # a server would hang up too
            self.abort()
        finally:
            self._is_busy = False
        if self._unsent:
            self.move_requests()
        if self._unreturned or self._is_breaking:
            self.move_answers()

    def _break_off(self) -> None:
        self._is_breaking = self.is_closed = True
        if self._client:
            self._client.close()

    def _end_if_done(self) -> None:
        # A flight without a request is the end of a COPY, which waits for the client.
        if self._is_breaking and not self._unreturned and not (self.awaited and self.awaited[0].request):
            self._break_off()
        if self.is_closed and self._server and (self._is_breaking or not self._unsent):
            _hang_up(self._server)

    def _server_gone(self) -> None:
        """The client still gets the answers that there are."""
        lost = [*self.awaited, *self._unsent]
        self._is_breaking = self._server_has_gone = True
        if self.awaited and self.awaited[0].answer:  # the server's last words
            self.pass_to_client(b"".join(self.awaited[0].answer))
        self.awaited.clear()
        self._unsent.clear()
        self._server = None
        for flight in lost:
            self._tap.lost(flight)
        self._end_if_done()


class _ServerSide(asyncio.Protocol):
    def __init__(self, link: Link) -> None:
        self._link = link

    def connection_made(self, transport: Any) -> None:
        self._link._server = transport
        self._link.move_requests()

    def data_received(self, data: bytes) -> None:
        self._link._take(self._link.from_server, data)

    def connection_lost(self, error: Exception | None) -> None:
        self._link._server_gone()


def _tell(tap: Callable[[Flight], None], flight: Flight) -> None:
    try:
        tap(flight)
    except Exception as error:  # it must not pass for a client's bad input, which ends a connection quietly
        raise RuntimeError("a proxy's tap failed") from error


def _hang_up(transport: Any) -> None:
    """The server answers what it has got, gives up what would wait for the client, and then closes."""
    if not transport.is_closing():
        with contextlib.suppress(OSError):
            transport.write_eof() if transport.can_write_eof() else transport.close()


def _write(transport: Any, pieces: list[bytes]) -> None:
    if pieces and not transport.is_closing():
        transport.write(pieces[0] if len(pieces) == 1 else b"".join(pieces))
