"""What the calls show about a value inside a node: how it got there, and what became of the message to drop it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.model.kinds import NONE, WRITE
from harness.model.versioned import Column
from harness.results.records import BACKGROUND, CACHE, FAILED, IN_NODE, LOAD, MESSAGE, MISSED, OK, READER, REPLICA
from harness.verify.arrays import NEVER, earliest, first_from, first_time_from, last_up_to, pair, take_or
from harness.verify.history import History
from harness.verify.slots import Slots
from harness.verify.traces import entry_of, latest, with_their_writes

_NODE_BITS = 9
_TRANSIT_NS = 50_000_000  # from a command's reply to the message that it set off; a slower loop makes a run invalid


class Provenance(NamedTuple):
    """Each field has one entry for each stale read."""

    bringer: Column  # the row of the last read that brought the value into the node, or NONE
    load: Column  # the label of the node's last load of it, or NONE
    node_had_it: Column
    from_lagging_replica: Column


class News(NamedTuple):
    """What the node of each stale read had been told of the write."""

    message: Column  # the label of the write's message to it, or NONE
    listens: Column
    heard: Column  # it had taken that message or a later one
    lost: Column
    unreadable: Column  # it was sent only messages that name no key


class Copies:
    def __init__(self, history: History, slots: Slots, calls: pd.DataFrame, subjects: Column) -> None:
        self._history, self._slots = history, slots
        messages, calls = calls[calls.call == MESSAGE], calls[calls.subject.isin(subjects)]
        self._listening_nodes, self._unreadable = messages.node.unique(), messages[messages.subject == NONE]
        named = calls[calls.call == MESSAGE]
        self._messages = named.assign(copy=_on_node(named.subject.to_numpy(), named.node))
        self._loads = self._by_copy(calls[calls.call == LOAD])
        self._pushed = self._by_copy(named[named.version != NONE])
        commands = calls[(calls.call == CACHE) & (calls.actor != READER)]
        self._commands = with_their_writes(commands, history)
        self._jobs = commands[(commands.actor == BACKGROUND) & (commands.result != FAILED)]

        reads, commits = history.reads, history.commits
        reads = reads[(history.found_in[reads.row] != IN_NODE) & np.isin(reads.subject, subjects)]
        self._bringers = reads.row
        self._brought = self._copy(reads.subject, reads.version, reads.page, history.node[reads.row])
        self._written = self._copy(commits.subject, commits.version, NONE, history.node[commits.row])

    def provenance(self, stale: pd.DataFrame) -> Provenance:
        history, row = self._history, stale.row.to_numpy()
        copy = _on_node(entry_of(stale.episode.to_numpy(), stale.page.to_numpy()), history.node[row])
        place = last_up_to(self._brought, history.end_ns[self._bringers], copy, history.end_ns[row])
        load = latest(self._loads, "copy", "done_ns", copy, history.end_ns[row])
        pushed = latest(self._pushed, "copy", "done_ns", copy, history.end_ns[row])
        had_it = (place != NONE) | (load.label != NONE) | (pushed.label != NONE) | np.isin(copy, self._written)
        lagging = (load.source == REPLICA) & (load.sent_ns > history.commit_ns[stale.write])
        return Provenance(take_or(self._bringers, place, NONE), *(c.to_numpy() for c in (load.label, had_it, lagging)))

    def news(self, stale: pd.DataFrame, bringer: Column) -> News:
        history, messages, row = self._history, self._messages, stale.row.to_numpy()
        node, start_ns = history.node[row], history.start_ns[row]
        copy, (from_ns, until_ns) = _on_node(stale.subject.to_numpy(), node), self._when_sent(stale)
        place = first_from(messages["copy"], messages.sent_ns, copy, from_ns)
        place[take_or(messages.sent_ns.to_numpy(), place, NEVER) > until_ns] = NONE  # that one is for something else
        # Redis tells of a key when it goes. If the write found it gone, the message that counts is that earlier one.
        missed = self._commands[self._commands.result == MISSED]
        found_gone = np.isin(stale.write, missed.write) & (place == NONE) & (bringer != NONE)
        earlier = last_up_to(messages["copy"], messages.sent_ns, copy, from_ns)
        came_after_the_copy = take_or(messages.sent_ns.to_numpy(), earlier, -NEVER) > history.end_ns[bringer]
        taken_ns = take_or(np.where(messages.result == FAILED, NEVER, messages.done_ns), earlier, -NEVER)
        place = np.where(found_gone & came_after_the_copy & (taken_ns > start_ns), earlier, place)

        lost_ns = np.where(messages.result == FAILED, np.maximum(messages.sent_ns, messages.done_ns), NEVER)
        taken = latest(messages[messages.result != FAILED], "copy", "done_ns", copy, start_ns)
        unreadable_ns = first_time_from(self._unreadable.node, self._unreadable.sent_ns, node, from_ns)
        return News(
            message=take_or(messages.index.to_numpy(), place, NONE),
            listens=np.isin(node, self._listening_nodes),
            heard=taken.sent_ns.to_numpy() >= from_ns,
            lost=take_or(lost_ns, place, NEVER) <= start_ns,
            unreadable=(place == NONE) & (unreadable_ns != NEVER),
        )

    def _when_sent(self, stale: pd.DataFrame) -> tuple[Column, Column]:
        """The span in which a message can be the write's. It does not name its write, but follows a command for it."""
        history, write, subject = self._history, stale.write.to_numpy(), stale.subject.to_numpy()
        commands, commit_ns = self._commands, history.commit_ns[write]
        # Deleting a key that is not there tells nobody.
        telling = commands[~commands.result.isin([FAILED, MISSED]) & (commands.done_ns >= commands.commit_ns)]
        asked, of = pair(write, subject), pd.Series(pair(telling.write.to_numpy(), telling.subject.to_numpy()))
        from_ns, until_ns = earliest(telling.sent_ns, of, asked), -earliest(-telling.done_ns, of, asked)

        # Without a traced command, a script may have sent it while the write lasted, or else the next background job.
        untraced = (history.op[write] == WRITE) & ~np.isin(write, commands.write)
        job_ns = first_time_from(self._jobs.subject, self._jobs.done_ns, subject, commit_ns)
        returned_ns = np.where(history.outcome[write] == OK, history.end_ns[write], -NEVER)
        until_ns = np.where(untraced, np.where(job_ns == NEVER, returned_ns, job_ns), until_ns)
        return np.where(from_ns == NEVER, commit_ns, from_ns), until_ns + _TRANSIT_NS

    def _by_copy(self, calls: pd.DataFrame) -> pd.DataFrame:
        columns = (calls[name].to_numpy() for name in ("subject", "version", "page", "node"))
        return calls[["source", "sent_ns", "done_ns"]].assign(copy=self._copy(*columns))

    def _copy(self, subject: Column, version: Column, page: Column | int, node: Column) -> Column:
        return _on_node(entry_of(self._slots.of(subject, version), np.asarray(page)), node)


def _on_node(thing: Column, node: Column) -> Column:
    """One number for both. The negative numbers of what is no node come out above those of all nodes."""
    return pair(thing, np.asarray(node, np.int64) % (1 << _NODE_BITS), _NODE_BITS)
