"""Episodes: the stale reads of one subject and one old version, and whether the run saw them end."""

import numpy as np
import pandas as pd

from harness.model.kinds import NONE
from harness.model.versioned import Column
from harness.results import records
from harness.verify.arrays import NEVER, first_time_from, pair
from harness.verify.history import History
from harness.verify.staleness import Verdicts

_TTL_TOLERANCE = 1.05


def gather(stale: pd.DataFrame) -> pd.DataFrame:
    """One row for each episode: that of its last read, with `reads` and `first_row`.

    >>> stale = pd.DataFrame({"episode": [3, 3, 8], "row": [10, 11, 12], "age_ns": [5, 9, 2]})
    >>> gather(stale).to_dict("list")
    {'row': [11, 12], 'age_ns': [9, 2], 'reads': [2, 1], 'first_row': [10, 12]}
    """
    ages = stale.groupby("episode").age_ns
    last = stale.loc[ages.idxmax()].set_index("episode")
    return last.assign(reads=ages.size(), first_row=stale.row[ages.idxmin()].to_numpy())


def add_endings(
    episodes: pd.DataFrame, history: History, verdicts: Verdicts, calls: pd.DataFrame, ttl_ns: int, run_end_ns: int,
    traced: bool, entry_expires: bool | None,
) -> None:  # fmt: skip
    """Adds `bound_ns`, the age by which the old value was gone or would have been, and `open`: not before the end.

    `traced` says that all the strategy's commands were recorded. `entry_expires` is whether Redis was seen to drop
    an entry within the TTL; None if nobody looked.
    """
    last_read_ns, outdated_ns = history.start_ns[episodes.row], history.end_ns[episodes.write]
    seen_gone_ns = np.minimum(
        _next_invalidation_ns(episodes, calls, last_read_ns),
        _next_fresh_read_ns(episodes, history, verdicts, last_read_ns, traced),
    )
    expiry_ns = NEVER if entry_expires is False else _expiry_ns(episodes, calls, last_read_ns, outdated_ns, ttl_ns)
    episodes["open"] = np.minimum(seen_gone_ns, expiry_ns) > run_end_ns

    # Reads would have belied an expiry within the run, but not one after it. A strategy that forgets the TTL looks
    # the same until then, so that takes proof.
    expiry_is_sure = _has_fill(episodes) & (entry_expires is True)
    gone_ns = np.minimum(seen_gone_ns, np.where(expiry_is_sure, expiry_ns, NEVER))
    episodes["bound_ns"] = np.where(gone_ns == NEVER, NEVER, np.maximum(gone_ns, last_read_ns) - outdated_ns)
    episodes["age_at_end_ns"] = run_end_ns - outdated_ns


def age_bound_ns(episodes: pd.DataFrame) -> int | None:
    """If the end of the run cut the greatest age short, how far that could have grown; NEVER if there is no telling.

    An open episode counts only if it is the oldest, or had lasted as long by the end. Otherwise every run would be cut
    short, by a write in its last moments such as the second here:

    >>> episodes = pd.DataFrame({"age_ns": [50, 3], "open": [False, True], "bound_ns": [60, 900]})
    >>> age_bound_ns(episodes.assign(age_at_end_ns=[500, 4])), age_bound_ns(episodes.assign(age_at_end_ns=[500, 70]))
    (None, 900)
    """
    oldest = episodes.age_ns.max()
    overtaking = episodes[episodes.open & ((episodes.age_at_end_ns >= oldest) | (episodes.age_ns == oldest))]
    return int(overtaking.bound_ns.max()) if len(overtaking) else None


def _has_fill(episodes: pd.DataFrame) -> Column:
    return episodes.fill.to_numpy() != NONE


def _expiry_ns(
    episodes: pd.DataFrame, calls: pd.DataFrame, last_read_ns: Column, outdated_ns: Column, ttl_ns: int
) -> Column:
    has_fill, filled_ns = _has_fill(episodes), outdated_ns.copy()
    filled_ns[has_fill] = calls.done_ns.loc[episodes.fill[has_fill]]
    outlived_its_ttl = last_read_ns > filled_ns + ttl_ns * _TTL_TOLERANCE
    return np.where(outlived_its_ttl, NEVER, filled_ns + ttl_ns)


def _next_invalidation_ns(episodes: pd.DataFrame, calls: pd.DataFrame, last_read_ns: Column) -> Column:
    landed = (calls.call == records.CACHE) & (calls.actor != records.READER) & (calls.result != records.FAILED)
    landed &= ~calls.command.isin(records.PUBLISHES)
    sent_ns = first_time_from(calls.subject[landed], calls.sent_ns[landed], episodes.subject, last_read_ns)
    return np.where(_has_fill(episodes), sent_ns, NEVER)  # without a fill, it was kept where commands do not reach


def _next_fresh_read_ns(
    episodes: pd.DataFrame, history: History, verdicts: Verdicts, last_read_ns: Column, traced: bool
) -> Column:
    fresh = history.reads[~verdicts.behind & np.isin(history.reads.subject, episodes.subject.unique())]
    start_ns, subject = history.start_ns[fresh.row], episodes.subject.to_numpy()
    on_any_node = first_time_from(fresh.subject, start_ns, subject, last_read_ns)
    kept_in_a_node = ~_has_fill(episodes) & traced
    if not kept_in_a_node.any():
        return on_any_node
    # Node 0 may hold its old copy for ever, whatever node 1 returns.
    fresh_copy, stale_copy = pair(fresh.subject, history.node[fresh.row]), pair(subject, history.node[episodes.row])
    return np.where(kept_in_a_node, first_time_from(fresh_copy, start_ns, stale_copy, last_read_ns), on_any_node)
