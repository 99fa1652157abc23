"""Episodes: the stale reads of one subject and one old version, and whether the run saw them end."""

import numpy as np
import pandas as pd

from harness.model.kinds import NONE
from harness.model.versioned import Column
from harness.results import records
from harness.verify.history import History
from harness.verify.staleness import NEVER, Verdicts


def gather(stale: pd.DataFrame) -> pd.DataFrame:
    """One row for each episode: that of its last read, with `reads` and `first_row`."""
    ages = stale.groupby("episode").age_ns
    last = stale.loc[ages.idxmax()].set_index("episode")
    return last.assign(reads=ages.size(), first_row=stale.row[ages.idxmin()].to_numpy())


def add_endings(
    episodes: pd.DataFrame, history: History, verdicts: Verdicts, calls: pd.DataFrame, ttl_ns: int, run_end_ns: int,
    traced: bool,
) -> None:  # fmt: skip
    """Adds `bound_ns`, the age by which the old value was gone or would have been, and `open`: not before the end."""
    last_read, outdated = history.start_ns[episodes.row], history.end_ns[episodes.write]
    has_fill = episodes.fill.to_numpy() != NONE
    filled = outdated.copy()
    filled[has_fill] = calls.done_ns.loc[episodes.fill[has_fill]]
    expiry = np.where(last_read > filled + ttl_ns * 1.05, NEVER, filled + ttl_ns)  # this one ignores its TTL

    landed = calls[(calls.call == records.CACHE) & (calls.actor != records.READER) & (calls.result != records.FAILED)]
    invalidated = _next(landed.subject, landed.sent_ns, episodes.subject, last_read)
    invalidated[~has_fill] = NEVER  # it was kept where those commands do not reach

    fresh = history.reads[~verdicts.behind & np.isin(history.reads.subject, episodes.subject.unique())]
    started, subject = history.start_ns[fresh.row], episodes.subject.to_numpy()
    read_afresh = _next(fresh.subject, started, subject, last_read)
    if (in_a_node := ~has_fill & traced).any():  # then another node's fresh read says nothing
        places = _place(fresh.subject, history.node[fresh.row]), _place(subject, history.node[episodes.row])
        read_afresh[in_a_node] = _next(places[0], started, places[1], last_read)[in_a_node]

    gone = np.minimum.reduce([expiry, invalidated, read_afresh])
    episodes["open"] = gone > run_end_ns
    episodes["bound_ns"] = np.where(gone == NEVER, NEVER, np.maximum(gone, last_read) - outdated)
    episodes["age_at_end_ns"] = run_end_ns - outdated


def age_bound_ns(episodes: pd.DataFrame) -> int | None:
    """If the end of the run cut the greatest age short, how far that could have grown; NEVER if there is no telling."""
    oldest = episodes.age_ns.max()
    overtaking = episodes[episodes.open & ((episodes.age_at_end_ns >= oldest) | (episodes.age_ns == oldest))]
    return int(overtaking.bound_ns.max()) if len(overtaking) else None


def _place(subject: Column, node: Column) -> Column:
    return subject.astype(np.int64) << 16 | node


def _next(groups: Column, times: Column, asked_groups: Column, after: Column) -> Column:
    """For each asked group, the first of its times that comes after the given one, or NEVER."""
    known = pd.DataFrame({"group": np.asarray(groups, np.int64), "time": np.asarray(times, np.int64)})
    asked = pd.DataFrame({"group": np.asarray(asked_groups, np.int64), "after": np.asarray(after, np.int64)})
    asked = asked.sort_values("after")
    found = pd.merge_asof(
        asked, known.sort_values("time"), left_on="after", right_on="time", by="group", direction="forward"
    )
    result = np.full(len(asked), NEVER)
    has_next = found.time.notna().to_numpy()
    result[asked.index[has_next]] = found.time[has_next]
    return result
