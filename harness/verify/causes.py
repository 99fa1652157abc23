"""Why each stale read was stale, from the calls that passed through the seam.

For a stale read, the *fill* is the last command before it that stored its value, and an *invalidation* is a command
on the same subject made for a write with a higher version.
"""

import numpy as np
import pandas as pd

from harness.model import kinds
from harness.model.kinds import NONE
from harness.model.layout import MAX_PAGES_PER_CATEGORY
from harness.model.versioned import Column
from harness.results import records
from harness.results.records import APPLIED, CACHE, CAUSES, FAILED, OK, READER, REPLICA, WRITER
from harness.verify.feed import Events
from harness.verify.history import History
from harness.verify.staleness import NEVER, Verdicts

_DELETES = ("DEL", "UNLINK", "GETDEL")
_SCRIPTS = ("EVAL", "EVALSHA", "FCALL")


def stale_reads(history: History, verdicts: Verdicts) -> pd.DataFrame:
    """The measured stale reads, each with the write that first outdated its value."""
    chosen = verdicts.stale & history.measured[history.reads.row]
    reads, slot = history.reads[chosen], verdicts.slot[chosen]
    write = history.commits.row[verdicts.superseded_by[slot]].astype(np.int32)
    columns = {"row": reads.row, "subject": reads.subject, "version": reads.version, "episode": slot, "write": write}
    return pd.DataFrame(
        columns | {"age_ns": history.start_ns[reads.row] - history.end_ns[write], "page": reads.page}, copy=False
    )


def add_causes(
    stale: pd.DataFrame, history: History, verdicts: Verdicts, calls: pd.DataFrame, events: Events | None
) -> None:
    """Adds the columns `cause`, a place in CAUSES, and `fill`, a label in `calls` or NONE."""
    evidence = _Evidence(history, verdicts, calls, stale.subject.unique(), events)
    step = 500_000  # bounds the memory
    parts = [evidence.explain(stale[first : first + step]) for first in range(0, len(stale) or 1, step)]
    stale["cause"], stale["fill"] = (np.concatenate(columns) for columns in zip(*parts, strict=True))


def _latest(events: pd.DataFrame, group: str, time: str, groups: Column, times: Column) -> pd.DataFrame:
    """For each group and time, the last event of that group up to then. Where there is none, `label` is NONE."""
    order = np.argsort(times, kind="stable")
    asked = pd.DataFrame({"in": groups[order].astype(np.int64), "at": times[order].astype(np.int64)})
    known = pd.DataFrame(
        {"in": events[group].to_numpy(np.int64), "at": events[time].to_numpy(np.int64), "place": np.arange(len(events))}
    ).sort_values("at")
    place = np.empty(len(times), np.int64)
    place[order] = pd.merge_asof(asked, known, on="at", by="in")["place"].fillna(NONE)
    columns = {"label": events.index, **{name: events[name] for name in events.select_dtypes("integer")}}
    return pd.DataFrame(
        {name: np.append(np.asarray(column, np.int64), NONE)[place] for name, column in columns.items()}
    )


class _Evidence:
    def __init__(
        self, history: History, verdicts: Verdicts, calls: pd.DataFrame, subjects: Column, events: Events | None
    ) -> None:
        self._history, slots = history, verdicts.slots
        writers_calls = calls[(calls.actor == WRITER) & (calls.call == CACHE)]
        self._writers_invalidate = self._any_after_commit(self._with_their_writes(writers_calls.head(100_000)))
        calls = calls[calls.subject.isin(subjects)]
        commands = calls[calls.call == CACHE]
        may_have_run = (commands.result == APPLIED) | ((commands.result != FAILED) & commands.command.isin(_SCRIPTS))
        fills = commands[(commands.version != NONE) & may_have_run]
        entry = _entry(slots.of(fills.subject.to_numpy(), fills.version.to_numpy()), fills.page.to_numpy())
        self._fills = fills[["actor", "source", "result", "loaded_ns", "sent_ns", "done_ns"]].assign(entry=entry)

        tried = self._with_their_writes(commands[commands.actor != READER])
        landed = tried[tried.result != FAILED]
        self._landed = landed[["subject", "covers", "sent_ns", "done_ns"]]
        after_commit = landed[(landed.done_ns >= landed.commit_ns) | (landed.actor != WRITER)]

        def first_sent(events: pd.DataFrame) -> Column:
            slot = slots.of(events.subject.to_numpy(), events.covers.to_numpy())
            return slots.first_time_above(slot, events.sent_ns.to_numpy())

        self._first_landed, self._first_after_commit = first_sent(landed), first_sent(after_commit)
        # A queued job does not say which write it is for, so any background command counts as on its way.
        queued = commands[(commands.actor == records.BACKGROUND) & may_have_run]
        self._last_queued = queued.groupby("subject").sent_ns.max()
        self._invalidated = after_commit.write_id.to_numpy()
        self._reported = events.row[~events.lost] if events else np.empty(0, int)
        self._unreported = events.row[events.lost] if events else np.empty(0, int)
        self._failed = np.union1d(
            tried.write_id[tried.result == FAILED], calls.write_id[calls.call == records.LOST_TIMER]
        )

        # An evicted key was a guard or a counter if an invalidation had put it there.
        guards = commands[(commands.actor != READER) & (commands.version == NONE) & ~commands.command.isin(_DELETES)]
        evictions = calls[calls.call == records.EVICT]
        self._evicted_guards = evictions[evictions.redis_key.isin(guards.redis_key)][["subject", "done_ns"]]

    @staticmethod
    def _any_after_commit(commands: pd.DataFrame) -> bool:
        return bool((commands.sent_ns >= commands.commit_ns).any())

    def _fill_of(self, entry: Column, until: Column, invalidated_ns: Column) -> pd.DataFrame:
        """A script with an empty reply is taken to have stored the value only if no surer fill explains it."""
        sure = _latest(self._fills[self._fills.result == APPLIED], "entry", "sent_ns", entry, until)
        possible = _latest(self._fills, "entry", "sent_ns", entry, until)
        explains = (sure.label != NONE) & (sure.done_ns >= invalidated_ns)
        return sure.where(explains, possible, axis="index")

    def _with_their_writes(self, commands: pd.DataFrame) -> pd.DataFrame:
        """Adds `covers`, the version that the command's write committed."""
        history, commits = self._history, self._history.commits
        writes = pd.DataFrame(
            {
                "write_id": commits.write_id,
                "subject": commits.subject,
                "covers": commits.version,
                "commit_ns": history.commit_ns[commits.row],
            }
        )
        columns = ["write_id", "subject", "actor", "result", "sent_ns", "done_ns"]
        return commands[columns].merge(writes, on=["write_id", "subject"])

    def explain(self, stale: pd.DataFrame) -> tuple[Column, Column]:
        history = self._history
        row, subject, version, slot, write = (stale[name].to_numpy() for name in stale.columns[:5])
        start, end, write_id = history.start_ns[row], history.end_ns[row], history.write_id[write]
        last = _latest(self._landed, "subject", "done_ns", subject, start)
        fill = self._fill_of(
            _entry(slot, stale.page.to_numpy()), end, np.where(last.covers > version, last.sent_ns, NONE)
        )
        eviction = _latest(self._evicted_guards, "subject", "done_ns", subject, end)

        filled, fill_done = fill.label.to_numpy() != NONE, fill.done_ns.to_numpy()
        survived = filled & (last.covers > version) & (last.sent_ns > fill_done)
        guard_evicted = eviction.label != NONE
        late = self._first_after_commit[slot] <= fill_done
        early = self._first_landed[slot] <= fill_done
        pending = np.isin(write_id, self._invalidated) | np.isin(write, self._reported)
        # A write that died has lost nothing if writers never invalidate after their commit, or if a feed does it.
        cut_off = (history.outcome[write] != OK) & self._writers_invalidate & ~pending
        write_failed = np.isin(write_id, self._failed) | cut_off
        queued_later = self._last_queued.reindex(subject, fill_value=-NEVER).to_numpy() > start
        is_own_write = history.op[write] == kinds.WRITE

        rules = [
            (history.source[row] == REPLICA, "lagging_replica"),
            (~filled | (history.source[row] != records.NO_LOAD), "unknown"),
            (survived & guard_evicted, "guard_evicted"),
            (survived, "unknown"),
            ((fill.source == REPLICA) & (fill.loaded_ns > history.commit_ns[write]), "lagging_replica"),
            (late & guard_evicted & (eviction.done_ns > self._first_after_commit[slot]), "guard_evicted"),
            (late & (fill.actor == WRITER), "writers_reordered"),
            (late, "late_fill"),
            (write_failed, "invalidation_lost"),
            (early, "refilled_before_commit"),
            (pending | (queued_later & is_own_write), "invalidation_pending"),
            (np.isin(write, self._unreported), "invalidation_lost"),
            (self._first_landed[slot] > start, "never_invalidated"),
        ]
        names = list(CAUSES)
        conditions, causes = [np.asarray(rule) for rule, _ in rules], [names.index(name) for _, name in rules]
        return np.select(conditions, causes, names.index("unknown")).astype(np.int8), fill.label.to_numpy(np.int32)


def _entry(slot: Column, page: Column) -> Column:
    return slot.astype(np.int64) * (MAX_PAGES_PER_CATEGORY + 1) + page + 1
