"""Work that no operation waits for: a feed's deliveries, and polls."""

from collections.abc import Hashable

from harness.feed import Event
from harness.races.node import EPOCH, HeldNode
from harness.seam.node import Injected

_DAY = 86400


class Deliveries:
    def __init__(self) -> None:
        self.waiting: list[Event] = []

    async def deliver_one(self, node: HeldNode) -> None:
        try:
            await node.strategy.on_changes(self.waiting[:1])
        except Injected:
            return  # it comes again
        except (Exception, SystemExit) as error:
            node.background_failed(error)
        del self.waiting[0]


class Polls:
    """A poll is worth a step only after something has changed."""

    def __init__(self) -> None:
        self.wanted: frozenset[str] | None = None  # with the operations under way when it became so
        self.outlasted_by: frozenset[str] = frozenset()  # the same, for the poll that is running
        self._failures = 0

    def state(self) -> Hashable:
        return self.wanted, self.outlasted_by, self._failures

    async def poll_once(self, node: HeldNode) -> None:
        # Its clock is far ahead, so a job may run at any point after it was queued, as a timer may.
        node.clock = EPOCH + _DAY * (1 + self._failures)
        self.outlasted_by, self.wanted = self.wanted or frozenset(), None
        try:
            await node.strategy.poll()
        except Injected:
            self._failures += 1
            self.wanted = self.outlasted_by
        except (Exception, SystemExit) as error:
            node.background_failed(error)
        self.outlasted_by = frozenset()
        node.seen.clear()  # a poll keeps nothing in memory
