"""A dense numbering of versions, so that a question about one is a look-up in an array."""

import numpy as np

from harness.model.kinds import NONE
from harness.model.versioned import Column
from harness.verify.arrays import NEVER, min_from_here_on_in_group, take_or


class Slots:
    """Numbers each version of each subject. Versions above the last committed one share a slot.

    Subject 1 is written up to version 3, so its versions 0 to 3 and "above" take slots 2 to 6. All subjects that were
    never written share slots 0 and 1.

    >>> slots = Slots(subject=np.array([1, 1]), version=np.array([2, 3]), subjects=3)
    >>> slots.of(np.array([0, 2, 1, 1, 1, 1]), version=np.array([1, 1, 1, 2, 3, 9])).tolist()
    [1, 1, 3, 4, 5, 6]
    """

    def __init__(self, subject: Column, version: Column, subjects: int) -> None:
        """`subject` and `version` are those of the commits."""
        self._last_version = np.zeros(subjects, np.int32)
        np.maximum.at(self._last_version, subject, version.astype(np.int32))
        written = np.flatnonzero(self._last_version)
        block_sizes = np.concatenate([[2], self._last_version[written] + 2])
        self._first_slot = np.zeros(subjects, np.int32)
        self._first_slot[written] = np.cumsum(block_sizes)[:-1]
        self._block = np.repeat(np.arange(len(block_sizes)), block_sizes)

    def __len__(self) -> int:
        return len(self._block)

    def of(self, subject: Column, version: Column) -> Column:
        return self._first_slot[subject] + np.minimum(version, self._last_version[subject] + 1).astype(np.int32)

    def first_above(self, slot: Column, time: Column) -> Column:
        """For each slot, the earliest of these events that has a higher version of its subject, or NONE.

        Here version 3 (event 1) comes before version 2 (event 0), so it is the first to outdate version 1 as well.

        >>> subject, version = np.array([0, 0]), np.array([2, 3])
        >>> slots = Slots(subject, version, subjects=1)
        >>> first = slots.first_above(slots.of(subject, version), time=np.array([50, 40]))
        >>> first[slots.of(np.array([0, 0, 0]), version=np.array([1, 2, 3]))].tolist()
        [1, 1, -1]
        """
        count, by_time = len(time), np.argsort(time, kind="stable")
        # An event outdates the slot just below its own, and with it all lower ones. The rank `count` is "none".
        rank_of_next_version = np.full(len(self), count)
        np.minimum.at(rank_of_next_version, slot[by_time] - 1, np.arange(count))
        earliest_rank = min_from_here_on_in_group(rank_of_next_version, self._block, limit=count + 1)
        return take_or(by_time, earliest_rank, NONE)

    def first_time_above(self, slot: Column, time: Column) -> Column:
        """That event's time, or NEVER."""
        return take_or(time, self.first_above(slot, time), NEVER)
