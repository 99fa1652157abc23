"""The checker's array tricks, each with a worked example. They know nothing about caches."""

import numpy as np
import pandas as pd

from harness.model.kinds import NONE
from harness.model.versioned import Column

NEVER = np.iinfo(np.int64).max // 2  # later than any time, with room to add to it


def pair(major: Column, minor: Column, minor_bits: int = 32) -> Column:
    """One number for two, which sorts by `major` and then by `minor`. `minor` must not be negative.

    >>> pair(np.array([0, 1, 1]), np.array([3, 0, 2]), minor_bits=4).tolist()
    [3, 16, 18]
    """
    return major.astype(np.int64) << minor_bits | minor


def take_or(values: Column, places: Column, missing: int) -> Column:
    """`values[places]`, with `missing` for a place that is NONE or just past the end.

    >>> take_or(np.array([10, 20]), np.array([1, NONE, 2]), missing=99).tolist()
    [20, 99, 99]
    """
    return np.append(values, missing)[places]


def min_from_here_on(values: Column) -> Column:
    """For each place, the least of its value and all later ones.

    >>> min_from_here_on(np.array([5, 2, 7, 4, 9])).tolist()
    [2, 2, 4, 4, 9]
    """
    return np.minimum.accumulate(values[::-1])[::-1]


def min_from_here_on_in_group(values: Column, group: Column, limit: int) -> Column:
    """The same, up to the end of each group. `group` must not fall, and values lie in range(limit).

    Lifting each group above all earlier ones keeps its values from ever being their minimum.

    >>> min_from_here_on_in_group(np.array([5, 7, 4, 2]), group=np.array([0, 0, 1, 1]), limit=10).tolist()
    [5, 7, 2, 2]
    """
    lift = group * limit
    return min_from_here_on(values + lift) - lift


def lift_groups(group: Column) -> Column:
    """What to add to 32-bit values so that each run of one group lies above all runs before it.

    A running maximum over the lifted values then starts afresh with each group.

    >>> (lift_groups(np.array([8, 8, 3, 5, 5])) >> 32).tolist()
    [0, 0, 1, 2, 2]
    """
    starts_a_group = np.concatenate([[False], group[1:] != group[:-1]])
    return np.cumsum(starts_a_group) << 32


def below_an_earlier(values: Column, counts: Column, floor: Column | int) -> Column:
    """Which values are below an earlier one that `counts`. `floor` stands in for the others, and is above no value.

    >>> below_an_earlier(np.array([3, 9, 4, 2]), counts=np.array([True, False, True, True]), floor=0).tolist()
    [False, False, False, True]
    """
    return values < np.maximum.accumulate(np.where(counts, values, floor))


class RoughSet:
    """A quick filter that holds all its members, and by chance a few other numbers.

    >>> RoughSet(np.array([3, 5]), buckets=10).may_hold(np.array([3, 4, 15])).tolist()
    [True, False, True]
    """

    def __init__(self, members: Column, buckets: int) -> None:
        self._marked = np.zeros(buckets, bool)
        self._marked[members % buckets] = True

    def may_hold(self, numbers: Column) -> Column:
        return self._marked[numbers % len(self._marked)]


def earliest(times: pd.Series, groups: pd.Series, asked_groups: Column) -> Column:
    """The earliest time of each asked group, or NEVER.

    >>> earliest(pd.Series([30, 20]), groups=pd.Series([7, 7]), asked_groups=np.array([7, 8])).tolist() == [20, NEVER]
    True
    """
    return times.groupby(groups.to_numpy()).min().reindex(asked_groups, fill_value=NEVER).to_numpy(np.int64)


def last_up_to(groups: Column, times: Column, asked_groups: Column, asked_times: Column) -> Column:
    """For each asked group and time, the place of that group's last event at or before that time, or NONE.

    >>> last_up_to([7, 8, 7], [10, 15, 20], asked_groups=[7, 7, 8], asked_times=[20, 19, 14]).tolist()
    [2, 0, -1]
    """
    return _nearest(groups, times, asked_groups, asked_times, "backward")


def first_from(groups: Column, times: Column, asked_groups: Column, asked_times: Column) -> Column:
    """For each asked group and time, the place of that group's first event at or after that time, or NONE.

    >>> first_from([7, 8, 7], [10, 15, 20], asked_groups=[7, 7, 8], asked_times=[10, 11, 16]).tolist()
    [0, 2, -1]
    """
    return _nearest(groups, times, asked_groups, asked_times, "forward")


def first_time_from(groups: Column, times: Column, asked_groups: Column, asked_times: Column) -> Column:
    """For each asked group and time, the time of that group's first event at or after it, or NEVER.

    >>> first_time_from([7, 8, 7], [10, 15, 20], [7, 7, 8], asked_times=[10, 11, 16]).tolist() == [10, 20, NEVER]
    True
    """
    places = first_from(groups, times, asked_groups, asked_times)
    return take_or(np.asarray(times, np.int64), places, NEVER)


def _nearest(groups: Column, times: Column, asked_groups: Column, asked_times: Column, direction: str) -> Column:
    groups, times, asked_groups, asked_times = map(np.asarray, (groups, times, asked_groups, asked_times))
    by_time, asked_by_time = np.argsort(times), np.argsort(asked_times, kind="stable")

    def table(group: Column, time: Column, order: Column) -> pd.DataFrame:
        columns = {"group": group[order], "time": time[order]}
        return pd.DataFrame({name: np.asarray(column, np.int64) for name, column in columns.items()}, copy=False)

    asked, known = table(asked_groups, asked_times, asked_by_time), table(groups, times, by_time)
    known["place"] = by_time
    found = pd.merge_asof(asked, known, on="time", by="group", direction=direction)
    places = np.empty(len(asked), np.int64)
    places[asked_by_time] = found["place"].fillna(NONE)
    return places
