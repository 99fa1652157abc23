"""The way of messages from Redis to one listener: they are held up, lost and traced, and never change their order."""

from collections import deque
from time import monotonic_ns
from typing import Any

from harness.load.calls import CallPolicy
from harness.results.records import APPLIED, FAILED
from harness.seam.messages import Listener, Message
from harness.seam.node import CacheFault


class Inbox:
    """A message counts as delivered when the listener takes it, since until then the node cannot have acted on it."""

    def __init__(self, listener: Listener, policy: CallPolicy) -> None:
        self._listener, self._policy = listener, policy
        self.held_up: deque[tuple[Message, int, int]] = deque()  # with when it arrived, and when it is due
        self._untaken: deque[tuple[Message, int]] = deque()
        self._losses_ns: deque[int] = deque()  # of the errors that the listener has yet to take
        self._broken_ns = 0  # of the loss whose error was the last thing that it took
        listener.on_taken = self._taken

    def receive(self, message: Message) -> None:
        """Its stall runs from now, so the stalls of messages that wait behind each other do not add up."""
        arrived_ns = monotonic_ns()
        self.held_up.append((message, arrived_ns, arrived_ns + self._policy.stall_of_message_ns()))
        if len(self.held_up) == 1:
            self._release()

    def close(self) -> None:
        """What is left is lost. If an injected error ended the listening, it was lost with that."""
        for message, arrived_ns in self._untaken:
            self._trace(message, arrived_ns, FAILED, self._broken_ns)
        for message, arrived_ns, _ in self.held_up:
            self._trace(message, arrived_ns, FAILED)
        self._untaken.clear()
        self.held_up.clear()

    def _release(self, _: object = None) -> None:
        while self.held_up and self.held_up[0][2] <= monotonic_ns():
            message, arrived_ns, _ = self.held_up.popleft()
            if self._policy.faults.loses_message():
                self._losses_ns.append(monotonic_ns())
                self._trace(message, arrived_ns, FAILED)
                self._listener.deliver(CacheFault("injected: the connection broke, and a message was lost"))
            else:
                self._untaken.append((message, arrived_ns))
                self._listener.deliver(message)
        if self.held_up:
            self._policy.clock.until(self.held_up[0][2]).add_done_callback(self._release)

    def _taken(self, reply: Any) -> None:
        self._broken_ns = self._losses_ns.popleft() if isinstance(reply, CacheFault) else 0
        if self._untaken and self._untaken[0][0] is reply:
            self._trace(*self._untaken.popleft(), APPLIED)

    def _trace(self, message: Message, arrived_ns: int, result: int, done_ns: int = 0) -> None:
        self._policy.recorder.message(self._policy.node, message, arrived_ns, result, done_ns)
