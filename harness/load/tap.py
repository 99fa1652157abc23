"""A workload's policy, applied to one node's calls on the wire."""

import asyncio
from collections.abc import Callable
from time import monotonic_ns

from harness.load.policy import NodePolicy
from harness.proxy.link import Flight
from harness.proxy.redis_link import RedisFlight
from harness.proxy.trace import Trace
from harness.seam.commands import CHANGE_NOTHING
from harness.workload.faults import CacheFailure


class NodeTap:
    """A failed command breaks its connection, which is all that a network can do to any client."""

    def __init__(self, trace: Trace) -> None:
        self.policy: NodePolicy | None = None  # none for a node on standby
        self.changed_ns = 0  # when it last sent Redis a command that may change something
        self._trace = trace
        self._on_the_way_back: dict[Flight, tuple[int, CacheFailure | None]] = {}
        self._soon = asyncio.get_running_loop().call_soon

    def asked(self, flight: Flight) -> None:
        if (policy := self.policy) is None or flight.is_free:
            flight.send()
            return
        if flight.commands:
            there, back = policy.stalls_for_cache(len(flight.commands))
        else:
            there, back = policy.stalls_for_database(len(flight.statements))
        self._after(there, lambda: self._send(policy, flight, back))

    def answered(self, flight: Flight) -> None:
        if (policy := self.policy) is None or (flight.is_free and not getattr(flight, "committed", ())):
            flight.hand_over()
            return
        back, failure = self._on_the_way_back.pop(flight, (0, None))
        is_lost = False
        if flight.is_message and isinstance(flight, RedisFlight):
            back, is_lost = policy.stall_of_message_ns(), policy.faults.loses_message()
        self._after(back, flight.fail if failure or is_lost else flight.hand_over)
        if any(command[0] not in CHANGE_NOTHING for command in flight.commands):
            self.changed_ns = flight.answered_ns
        # Tracing waits until the answer has gone out.
        self._soon(self._trace.note, policy.node, flight, flight.answered_ns + back, is_lost)

    def lost(self, flight: Flight) -> None:
        self._on_the_way_back.pop(flight, None)
        if self.policy and not flight.is_free:
            self._trace.note(self.policy.node, flight, monotonic_ns(), is_lost=True)

    def _send(self, policy: NodePolicy, flight: Flight, back: int) -> None:
        failure = policy.faults.cache_failure() if flight.commands else None
        if policy.dead or failure is CacheFailure.BEFORE_REDIS:
            flight.fail()
            return
        if back or failure:
            self._on_the_way_back[flight] = back, failure
        flight.send()

    def _after(self, stall_ns: int, go_on: Callable[[], None]) -> None:
        if stall_ns and self.policy:
            self.policy.clock.sleep(stall_ns).add_done_callback(lambda _: go_on())
        else:
            go_on()
