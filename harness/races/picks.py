"""Decisions that come up inside a step, where code cannot be held: a random draw, a page of SCAN, a replica's lag."""

from collections.abc import Callable

Picked = tuple[int, ...]


class Picks:
    """A step is first taken with option 0 of each decision, and then again for each of the others."""

    def __init__(self, on_pick: Callable[[int], None] = lambda _: None) -> None:
        self._on_pick = on_pick
        self.prescribe(())

    def prescribe(self, given: Picked) -> None:
        self._given = given
        self._options: list[int] = []

    def pick(self, options: int) -> int:
        if options < 2:
            return 0
        place = len(self._options)
        self._options.append(options)
        option = self._given[place] if place < len(self._given) else 0
        self._on_pick(option)
        return option

    def others(self) -> list[Picked]:
        """The ways that branch off beyond what was prescribed.

        >>> picks = Picks()
        >>> picks.pick(2), picks.pick(3), picks.others()
        (0, 0, [(1,), (0, 1), (0, 2)])
        """
        taken = (*self._given, *[0] * (len(self._options) - len(self._given)))
        return [
            (*taken[:place], option)
            for place in range(len(self._given), len(self._options))
            for option in range(1, self._options[place])
        ]
