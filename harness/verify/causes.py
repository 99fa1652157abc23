"""Why each stale read was stale, from the calls that passed through the seam.

To add a cause: name it in `records.CAUSES`, give `_Clues` what shows it, and put a line into `_rules`.
"""

import numpy as np
import pandas as pd

from harness.model import kinds
from harness.model.kinds import NONE
from harness.model.versioned import Column
from harness.results.records import CAUSES, IN_NODE, IN_SHARED_LOAD, NO_LOAD, REPLICA, WRITER
from harness.verify import dead_work
from harness.verify.arrays import NEVER
from harness.verify.copies import Copies
from harness.verify.fates import Fates
from harness.verify.feed import Events
from harness.verify.history import History
from harness.verify.staleness import Verdicts
from harness.verify.traces import Traces

_READS_AT_A_TIME = 500_000  # bounds the memory


def stale_reads(history: History, verdicts: Verdicts) -> pd.DataFrame:
    """The measured stale reads. `write` is the row of the write that first outdated the value; `episode` its slot."""
    chosen = verdicts.stale & history.measured[history.reads.row]
    reads, slot = history.reads[chosen], verdicts.slot[chosen]
    write = history.commits.row[verdicts.superseded_by[slot]].astype(np.int32)
    columns = {
        "row": reads.row,
        "subject": reads.subject,
        "version": reads.version,
        "episode": slot,
        "write": write,
        "age_ns": history.start_ns[reads.row] - history.end_ns[write],
        "page": reads.page,
    }
    return pd.DataFrame(columns, copy=False)


def add_causes(
    stale: pd.DataFrame, history: History, verdicts: Verdicts, calls: pd.DataFrame, events: Events | None,
    dead: pd.DataFrame | None = None, traced: bool = True,
) -> None:  # fmt: skip
    """Adds `cause`, a place in CAUSES, and the evidence, which may be NONE: `fill`, `load` and `message` are labels in
    `calls`, and `bringer` is the row of the read that brought the value into the node.

    `dead` is the dead work. `traced` says that all the strategy's commands were recorded.
    """
    traces = Traces(history, verdicts.slots, calls[calls.subject.isin(stale.subject.unique())])
    fates = Fates(history, calls, traces, events, dead_work.nothing() if dead is None else dead)
    in_node = np.isin(history.found_in[stale.row], [IN_NODE, IN_SHARED_LOAD])
    copies = Copies(history, verdicts.slots, calls, stale.subject[in_node].unique()) if in_node.any() else None
    cause = np.empty(len(stale), np.int8)
    fill, load, message, bringer = np.full((4, len(stale)), NONE, np.int32)
    for first in range(0, len(stale), _READS_AT_A_TIME):
        part = slice(first, first + _READS_AT_A_TIME)
        clues = _Clues(stale[part], history, traces, fates)
        cause[part], fill[part] = _first_that_applies(_rules(clues, traced)), clues.fill
        if copies and len(local := first + np.flatnonzero(in_node[part])):
            copy = _CopyClues(stale.iloc[local], history, copies, clues.invalidation_failed_or_died[local - first])
            cause[local], fill[local] = _first_that_applies(_rules_for_copies(copy, traced)), NONE
            load[local], message[local], bringer[local] = copy.value.load, copy.news.message, copy.value.bringer
    stale["cause"], stale["fill"] = cause, fill
    stale["load"], stale["message"], stale["bringer"] = load, message, bringer


def code_of(cause: str) -> int:
    return list(CAUSES).index(cause)


class _Clues:
    """What is known about some stale reads. Each attribute has one entry for each read."""

    def __init__(self, stale: pd.DataFrame, history: History, traces: Traces, fates: Fates) -> None:
        row, subject, slot, write = (stale[name].to_numpy() for name in ("row", "subject", "episode", "write"))
        start_ns, end_ns = history.start_ns[row], history.end_ns[row]

        # The read itself.
        self.loaded_it_itself = history.source[row] != NO_LOAD
        self.loaded_from_replica = history.source[row] == REPLICA

        # Its fill. That may be sent up to the read's end, since the read's own GET can come as late.
        invalidation = traces.last_invalidation(subject, start_ns)
        was_invalidated = invalidation.write_version.to_numpy() > stale.version.to_numpy()
        invalidated_ns = np.where(was_invalidated, invalidation.sent_ns, NONE)
        fill = traces.fill(slot, stale.page.to_numpy(), end_ns, invalidated_ns)
        self.fill, filled_ns = fill.label.to_numpy(), fill.done_ns.to_numpy()
        self.has_fill = self.fill != NONE
        self.filled_by_a_writer = fill.actor == WRITER
        self.filled_from_lagging_replica = (fill.source == REPLICA) & (fill.loaded_ns > history.commit_ns[write])

        # Their order. A DEL sent at 11 and answered at 16 may have run before a SET that was answered at 14. So a fill
        # counts as the later one unless it was answered before the invalidation was even sent.
        self.survived_invalidation = self.has_fill & was_invalidated & (invalidated_ns > filled_ns)
        self.filled_after_any_invalidation = traces.first_invalidation_ns[slot] <= filled_ns
        self.filled_late = traces.first_after_commit_ns[slot] <= filled_ns
        self.not_invalidated_yet = traces.first_invalidation_ns[slot] > start_ns

        eviction = traces.last_guard_eviction(subject, end_ns)
        self.guard_evicted = eviction.label != NONE
        self.new_guard_evicted = self.guard_evicted & (eviction.done_ns > traces.first_after_commit_ns[slot])

        # The write. A queued job does not say which write it is for, so any background command counts as on its way.
        job_follows = (traces.last_background_command_ns(subject) > start_ns) & (history.op[write] == kinds.WRITE)
        missed_ns = fates.missed_from_ns(write)
        still_alive = (start_ns < missed_ns) & (missed_ns != NEVER)
        self.invalidation_on_its_way = fates.came_in_the_end(write) | job_follows | still_alive
        self.invalidation_failed_or_died = fates.cut_off(write) | (start_ns >= missed_ns)
        self.invalidation_may_have_died = fates.may_have_died(write)
        self.event_lost = fates.passed_over_by_the_feed(write)
        other_work = job_follows | (missed_ns != NEVER) | self.invalidation_may_have_died | self.event_lost
        self.other_key_deleted = traces.deleted_only_other_keys(write, subject, history.redis_key[row]) & ~other_work


class _CopyClues:
    """The same for reads that found their value inside their node."""

    def __init__(self, stale: pd.DataFrame, history: History, copies: Copies, invalidation_failed: Column) -> None:
        self.value = copies.provenance(stale)
        self.news = copies.news(stale, self.value.bringer)
        self.joined_a_load = (history.found_in[stale.row] == IN_SHARED_LOAD) & (self.value.load != NONE)
        self.message_never_sent = self.news.listens & invalidation_failed


def _rules_for_copies(read: _CopyClues, traced: bool) -> list[tuple[Column, str]]:
    return [
        (~read.value.node_had_it | (not traced), "unknown"),
        (read.value.from_lagging_replica, "lagging_replica"),
        (read.joined_a_load, "shared_load"),
        (read.news.heard, "local_memory"),
        (read.news.lost, "invalidation_lost"),
        (read.news.message != NONE, "invalidation_pending"),
        (read.message_never_sent, "invalidation_lost"),
        (read.news.unreadable, "unknown"),
        (read.value.node_had_it, "local_memory"),
    ]


def _rules(read: _Clues, traced: bool) -> list[tuple[Column, str]]:
    """In order: a read gets the cause of the first rule that applies to it."""
    return [
        (read.loaded_from_replica, "lagging_replica"),
        (read.other_key_deleted & traced, "wrong_key"),
        (read.loaded_it_itself | ~read.has_fill, "unknown"),
        (read.survived_invalidation & read.guard_evicted, "guard_evicted"),
        (read.survived_invalidation, "unknown"),
        (read.filled_from_lagging_replica, "lagging_replica"),
        (read.filled_late & read.new_guard_evicted, "guard_evicted"),
        (read.filled_late & read.filled_by_a_writer, "writers_reordered"),
        (read.filled_late, "late_fill"),
        (read.invalidation_failed_or_died, "invalidation_lost"),
        (read.filled_after_any_invalidation, "refilled_before_commit"),
        (read.invalidation_on_its_way, "invalidation_pending"),
        (read.event_lost, "invalidation_lost"),
        (read.invalidation_may_have_died, "unknown"),
        (read.not_invalidated_yet, "never_invalidated"),
    ]


def _first_that_applies(rules: list[tuple[Column, str]]) -> Column:
    """The code of each read's cause.

    >>> rules = [([True, False, False], "late_fill"), ([True, True, False], "never_invalidated")]
    >>> [list(CAUSES)[code] for code in _first_that_applies(rules)]
    ['late_fill', 'never_invalidated', 'unknown']
    """
    conditions, codes = [np.asarray(applies) for applies, _ in rules], [code_of(cause) for _, cause in rules]
    return np.select(conditions, codes, default=code_of("unknown"))
