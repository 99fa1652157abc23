"""The tap of all nodes. It holds every call that could matter to another node, and every message."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from harness.proxy.link import Flight, Link
from harness.proxy.postgres_link import PostgresFlight
from harness.races.services import calls
from harness.races.services.habits import LateCall

_ISOLATION = re.compile(rb"repeatable[\s\\]+read|serializable", re.IGNORECASE)


@dataclass
class Session:
    """On a connection to PostgreSQL."""

    in_transaction: bool = False
    is_isolated: bool = False  # it has asked for more than READ COMMITTED
    has_changes: bool = False  # or locks, which the end of its transaction would pass on
    has_own_locks: bool = False  # advisory ones, which may outlast a transaction

    @property
    def holds_locks(self) -> bool:
        return (self.in_transaction and self.has_changes) or self.has_own_locks


class Gate:
    def __init__(self) -> None:
        self.is_open = True  # then everything passes
        self.calls: list[Flight] = []  # held on their way to a server
        self.arrivals: list[Flight] = []  # answers and messages, held on their way to a node
        self.attended: set[int] = set()  # the nodes that have been given a reason to call
        self.unexpected: list[Flight] = []  # the calls of the others
        self.chores: set[tuple[Any, ...]] = set()  # calls that nodes make for ever, with no request
        self.listeners: set[int] = set()
        self.sessions: WeakKeyDictionary[Link, Session] = WeakKeyDictionary()
        self.events = 0
        self.isolates_by_default = False
        self.is_notified = False  # some node has said LISTEN
        self.may_have_loose_ends = False  # PostgreSQL has been sent something whose answer is no flight
        self._going: set[Flight] = set()
        self._released: set[Flight] = set()

    def asked(self, flight: Flight) -> None:
        self.events += 1
        if calls.asks_for_messages(flight):
            self.listeners.add(flight.link.node)
            self.is_notified |= not flight.commands
        passes = self._is_free(flight) or calls.blocks(flight) or calls.identity(flight) in self.chores
        if not passes and flight.link.node not in self.attended:
            self.unexpected.append(flight)
        if passes or self.is_open:
            self._send(flight)
        else:
            self.calls.append(flight)

    def answered(self, flight: Flight) -> None:
        self.events += 1
        self._going.discard(flight)
        if isinstance(flight, PostgresFlight) and flight.ends_with and (session := self.sessions.get(flight.link)):
            session.in_transaction = flight.in_transaction
            is_followed = flight.link.awaited or any(each.link is flight.link for each in self.calls)
            session.has_changes &= flight.in_transaction or bool(is_followed)
        is_news = flight.is_message or (calls.blocks(flight) and calls.reply(flight) is not None)
        if not self.is_open and (is_news or flight in self._released):
            self.arrivals.append(flight)
        else:
            flight.hand_over()
        self._released.discard(flight)

    def lost(self, flight: Flight) -> None:
        self.events += 1
        self._going.discard(flight)
        self._released.discard(flight)
        self.calls = [each for each in self.calls if each is not flight]

    def release(self, call: Flight) -> None:
        """Its answer will be held."""
        self.calls.remove(call)
        self._released.add(call)
        self._send(call)

    def deliver(self, arrival: Flight) -> None:
        self.arrivals.remove(arrival)
        arrival.hand_over()

    def fail(self, flight: Flight) -> None:
        """What is behind it on its connection goes with it."""
        self.calls = [each for each in self.calls if each.link is not flight.link]
        self.arrivals = [each for each in self.arrivals if each.link is not flight.link]
        flight.fail()

    def open(self) -> None:
        self.is_open = True
        while self.arrivals:
            self.deliver(self.arrivals[0])
        while self.calls:
            self._send(self.calls.pop(0))

    def check(self) -> None:
        for call in self.unexpected:
            raise LateCall(call.link.node, calls.touched(call))

    def at_a_server(self) -> list[Flight]:
        """The calls that have been let go and have no answer yet, unless a held one is in their way."""
        stopped = {call.link for call in self.calls}
        return [each for each in self._going if not calls.blocks(each) and (each.sent_ns or each.link not in stopped)]

    def _send(self, flight: Flight) -> None:
        self._going.add(flight)
        self.may_have_loose_ends |= isinstance(flight, PostgresFlight) and not flight.ends_with
        flight.send()

    def _is_free(self, flight: Flight) -> bool:
        if flight.commands:
            return flight.is_free
        session = self.sessions.setdefault(flight.link, Session(is_isolated=self.isolates_by_default))
        session.is_isolated |= bool(_ISOLATION.search(flight.request))  # also among the options of its handshake
        if flight.is_free or not flight.statements:
            return flight.is_free
        session.in_transaction |= calls.begins(flight)
        # A driver looks a type up only once, which as a step would make replays differ.
        may_take_a_snapshot = session.in_transaction and (session.is_isolated or not calls.is_of_the_catalogue(flight))
        if calls.concerns_nobody_else(flight, may_take_a_snapshot, session.has_changes or session.has_own_locks):
            return True
        session.has_changes |= calls.may_change(flight)
        session.has_own_locks |= any("advisory_lock" in part for part in calls.sql_of(flight))
        return False


def foremost(flights: Iterable[Flight], node: int) -> list[Flight]:
    """The first on each of a node's connections, in an order that does not depend on which thread was quicker."""
    first: dict[Link, Flight] = {}
    for flight in flights:
        if flight.link.node == node:
            first.setdefault(flight.link, flight)
    return sorted(first.values(), key=calls.shape)
