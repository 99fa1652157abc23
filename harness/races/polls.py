"""A strategy's polls. One is worth a step only after something has changed."""

from collections.abc import Hashable
from dataclasses import dataclass

from harness.races.clock import Clock
from harness.races.picks import Picks

_LATE_US = 3600 * 10**6


@dataclass
class _Poll:
    outlasted_by: frozenset[str]  # the operations that were under way when it became wanted
    must_be_late: bool = False  # one that looked at the clock has already found nothing to do yet
    in_vain: bool = False  # and had no other effect
    is_late: bool = False
    did_work: bool = False
    own_readings: int = 0
    clock_before: tuple[int, int] = (0, 0)  # its readings, and the time that had passed


class Polls:
    def __init__(self, clock: Clock, picks: Picks) -> None:
        self.wanted: dict[str, _Poll] = {}  # by node
        self.running: dict[str, _Poll] = {}
        self._more_to_do: set[str] = set()
        self._clock, self._picks = clock, picks

    def state(self) -> Hashable:
        wanted = frozenset((node, each.outlasted_by, each.must_be_late) for node, each in self.wanted.items())
        running = frozenset(
            (node, each.outlasted_by, each.is_late, each.did_work) for node, each in self.running.items()
        )
        return wanted, running, frozenset(self._more_to_do)

    def details(self) -> Hashable:
        return tuple(
            frozenset((node, *vars(poll).values()) for node, poll in polls.items())
            for polls in (self.wanted, self.running)
        ), self._clock.readings if self.running else 0

    def want(self, node: str, under_way: frozenset[str] | None) -> None:
        """`under_way` is None for a change that is unlikely to have queued a job."""
        if under_way is not None or node not in self.wanted:
            self.wanted[node] = _Poll(under_way or frozenset())

    def begin(self, node: str) -> None:
        self.running[node] = self.wanted.pop(node)

    def before_reading(self, node: str) -> None:
        """A job may run at any point after it was queued, as a timer may. So the poll comes at once, or far later."""
        poll = self.running[node]
        if not poll.own_readings:
            poll.clock_before = self._clock.readings, self._clock.elapsed_us
            poll.is_late = poll.must_be_late or bool(self._picks.pick(2))
            self._clock.elapsed_us += _LATE_US if poll.is_late else 0
        poll.own_readings += 1

    def end(self, node: str, failed: bool, is_forgetful: bool) -> None:
        poll = self.running.pop(node)
        readings, elapsed_us = poll.clock_before
        nobody_noticed = is_forgetful and not poll.did_work and self._clock.readings == readings + poll.own_readings
        if poll.own_readings and nobody_noticed:
            self._clock.take_back(poll.own_readings, elapsed_us)
        was_too_early = poll.own_readings > 0 and not poll.is_late
        if (failed or was_too_early) and node not in self.wanted:
            self.wanted[node] = _Poll(poll.outlasted_by, must_be_late=was_too_early, in_vain=not poll.did_work)
        if poll.did_work:
            self._more_to_do.add(node)

    def came_too_early(self, node: str) -> bool:
        """Its last poll found nothing yet, and might as well not have been."""
        return node in self.wanted and self.wanted[node].must_be_late and self.wanted[node].in_vain

    def want_the_rest(self) -> None:
        """A poll may take only so much at a time."""
        again, self._more_to_do = self._more_to_do, set()
        self.wanted |= {node: _Poll(frozenset(), must_be_late=True) for node in again}
