"""What the recorded calls show about the cache's entries: what filled, invalidated and evicted them.

For a stale read, the *fill* is the last command before it that stored its value, and an *invalidation* is a command
on the same subject made for a write with a higher version. A command *landed* unless it failed.
"""

import numpy as np
import pandas as pd

from harness.model.kinds import NONE
from harness.model.layout import MAX_PAGES_PER_CATEGORY
from harness.model.versioned import Column
from harness.results.records import APPLIED, BACKGROUND, CACHE, EVICT, FAILED, MISSED, PUBLISHES, READER, WRITER
from harness.verify.arrays import NEVER, earliest, last_up_to, pair, take_or
from harness.verify.history import History
from harness.verify.slots import Slots

_DELETES = ("DEL", "UNLINK", "GETDEL")
_SCRIPTS = ("EVAL", "EVALSHA", "FCALL")
_STORE_NOTHING = _DELETES + PUBLISHES


class Traces:
    def __init__(self, history: History, slots: Slots, calls: pd.DataFrame) -> None:
        self._slots = slots
        commands = calls[calls.call == CACHE]
        is_script = commands.command.isin(_SCRIPTS)
        may_have_run = commands.result.isin([APPLIED, MISSED]) | ((commands.result != FAILED) & is_script)
        self._fills = self._by_entry(commands[(commands.version != NONE) & may_have_run])
        background = commands[(commands.actor == BACKGROUND) & may_have_run]
        self._last_background_ns = background.groupby("subject").sent_ns.max()
        self._evicted_guards = _evicted_guards(commands, calls[calls.call == EVICT])

        tried = with_their_writes(commands[commands.actor != READER], history)
        landed = tried[tried.result != FAILED]
        after_commit = landed[(landed.done_ns >= landed.commit_ns) | (landed.actor != WRITER)]
        self.invalidated_after_commit = after_commit.write_id.to_numpy()  # the ids of writes
        self._failed = tried[tried.result == FAILED]
        # A message changes nothing in Redis.
        tried, landed, after_commit = (each[~each.command.isin(PUBLISHES)] for each in (tried, landed, after_commit))
        self._tried = tried[["write", "subject", "command", "redis_key"]]
        self._landed = landed[["subject", "write_version", "sent_ns", "done_ns"]]
        # For each slot, when its first invalidation was sent; and its first that did not come before the commit.
        self.first_invalidation_ns = self._first_sent(landed)
        self.first_after_commit_ns = self._first_sent(after_commit)

    def first_failure_ns(self, write: Column) -> Column:
        return earliest(self._failed.sent_ns, self._failed.write, write)

    def deleted_only_other_keys(self, write: Column, subject: Column, redis_key: Column) -> Column:
        """All that was sent for the write and this subject were deletes, of keys that are known and are not this."""
        tried = self._tried
        of, asked = pair(tried.write.to_numpy(), tried.subject.to_numpy()), pd.Index(pair(write, subject))
        is_plain = (tried.command.isin(_DELETES) & (tried.redis_key > 0)).to_numpy()
        only_deletes = asked.isin(of) & ~asked.isin(of[~is_plain])
        named = pair(tried.write.to_numpy()[is_plain], tried.redis_key.to_numpy()[is_plain])
        return (redis_key > 0) & only_deletes & ~pd.Index(pair(write, redis_key)).isin(named)

    def last_invalidation(self, subject: Column, until_ns: Column) -> pd.DataFrame:
        return latest(self._landed, "subject", "done_ns", subject, until_ns)

    def last_guard_eviction(self, subject: Column, until_ns: Column) -> pd.DataFrame:
        return latest(self._evicted_guards, "subject", "done_ns", subject, until_ns)

    def last_background_command_ns(self, subject: Column) -> Column:
        return self._last_background_ns.reindex(subject, fill_value=-NEVER).to_numpy()

    def fill(self, slot: Column, page: Column, until_ns: Column, invalidated_ns: Column) -> pd.DataFrame:
        """A script with an empty reply is taken to have stored the value only if no surer fill explains it."""
        entry = entry_of(slot, page)
        sure = latest(self._fills[self._fills.result == APPLIED], "entry", "sent_ns", entry, until_ns)
        possible = latest(self._fills, "entry", "sent_ns", entry, until_ns)
        sure_explains = (sure.label != NONE) & (sure.done_ns >= invalidated_ns)
        return sure.where(sure_explains, possible, axis="index")

    def _by_entry(self, fills: pd.DataFrame) -> pd.DataFrame:
        entry = entry_of(self._slots.of(fills.subject.to_numpy(), fills.version.to_numpy()), fills.page.to_numpy())
        return fills[["actor", "source", "result", "loaded_ns", "sent_ns", "done_ns"]].assign(entry=entry)

    def _first_sent(self, invalidations: pd.DataFrame) -> Column:
        slot = self._slots.of(invalidations.subject.to_numpy(), invalidations.write_version.to_numpy())
        return self._slots.first_time_above(slot, invalidations.sent_ns.to_numpy())


def with_their_writes(commands: pd.DataFrame, history: History) -> pd.DataFrame:
    """The commands that were made for a committed write, with its row `write`, `write_version` and `commit_ns`."""
    commits = history.commits
    writes = pd.DataFrame(
        {
            "write": commits.row,
            "write_id": commits.write_id,
            "subject": commits.subject,
            "write_version": commits.version,
            "commit_ns": history.commit_ns[commits.row],
        }
    )
    columns = ["write_id", "subject", "actor", "result", "command", "redis_key", "sent_ns", "done_ns"]
    return commands[columns].merge(writes, on=["write_id", "subject"])


def latest(calls: pd.DataFrame, group: str, time: str, groups: Column, until: Column) -> pd.DataFrame:
    """For each group and time, the last call of that group up to then, with its `label`. All is NONE if there is none.

    >>> calls = pd.DataFrame({"subject": [4, 4], "done_ns": [10, 20]}, index=[70, 71])
    >>> latest(calls, "subject", "done_ns", groups=np.array([4, 4]), until=np.array([15, 5])).to_dict("list")
    {'label': [70, -1], 'subject': [4, -1], 'done_ns': [10, -1]}
    """
    place = last_up_to(calls[group], calls[time], groups, until)
    columns = {"label": calls.index, **{name: calls[name] for name in calls.select_dtypes("integer")}}
    return pd.DataFrame({name: take_or(np.asarray(column, np.int64), place, NONE) for name, column in columns.items()})


def _evicted_guards(commands: pd.DataFrame, evictions: pd.DataFrame) -> pd.DataFrame:
    """An evicted key was a guard or a counter if an invalidation had put it there."""
    sets_a_guard = (commands.actor != READER) & (commands.version == NONE) & ~commands.command.isin(_STORE_NOTHING)
    return evictions[evictions.redis_key.isin(commands.redis_key[sets_a_guard])][["subject", "done_ns"]]


def entry_of(slot: Column, page: Column) -> Column:
    """One number for each page of each version. A product's page is NONE.

    >>> entry_of(np.array([0, 0, 1]), page=np.array([NONE, 0, NONE])).tolist() == [0, 1, MAX_PAGES_PER_CATEGORY + 1]
    True
    """
    return slot.astype(np.int64) * (MAX_PAGES_PER_CATEGORY + 1) + page + 1
