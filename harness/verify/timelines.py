"""The worst episodes, as timelines of who did what when.

A call took effect somewhere between its sending and its reply. Calls that overlap are placed within those spans, in
the order that the stale read proves: the load before the commit, and no invalidation between the fill and the read.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness.model import kinds
from harness.model.kinds import NONE
from harness.model.layout import subject_name
from harness.model.versioned import Versioned
from harness.results import records
from harness.results.records import CAUSES
from harness.results.summary import Episode, Moment
from harness.verify.history import History

WORST = 8
_WRITES_SHOWN = 3
_CALLS_SHOWN = 14


class _Event(NamedTuple):
    at_ns: int
    who: str
    what: str


def worst(episodes: pd.DataFrame, history: History, calls: pd.DataFrame) -> list[Episode]:
    """Those that lasted longest. An episode's cause is that of its last read."""
    return [_timeline(episode, history, calls) for episode in episodes.nlargest(WORST, "age_ns").itertuples()]


def _timeline(episode: Any, history: History, calls: pd.DataFrame) -> Episode:
    commits = history.commits
    newer = commits[(commits.subject == episode.subject) & (commits.version > episode.version)]
    newer = newer[history.commit_ns[newer.row] < history.start_ns[episode.row]]
    newer = newer[np.argsort(newer.version)[:_WRITES_SHOWN]]
    related = calls[calls.subject == episode.subject]
    fill = None if episode.fill == NONE else next(related.loc[[episode.fill]].itertuples())
    zero = history.commit_ns[episode.write]

    # The fill was in place when the last read was answered, and a read is shown no earlier than its value was there.
    filled_ns = min(fill.done_ns, max(fill.sent_ns, history.end_ns[episode.row] - 2)) if fill else 0
    read_ns = max(history.start_ns[episode.row], filled_ns + 1)
    events = [*_writes(newer, history), *_reads(episode, history, filled_ns, read_ns)]
    if fill:
        events.append(_event(fill, filled_ns))
        loads = related[(related.call == records.LOAD) & (related.user == fill.user)]
        for load in loads[loads.sent_ns == fill.loaded_ns].itertuples():
            events.append(_event(load, min(load.done_ns, zero - 1) if load.sent_ns < zero else load.done_ns))

    for_writes = related.write_id.isin(history.write_id[newer.row]) & related.call.isin(
        [records.CACHE, records.LOST_TIMER]
    )
    evictions = (related.call == records.EVICT) & related.done_ns.between(zero, history.end_ns[episode.row])
    for call in related[(for_writes | evictions) & (related.index != episode.fill)].head(_CALLS_SHOWN).itertuples():
        at_ns = call.done_ns
        if call.call == records.CACHE and call.result != records.FAILED and fill:
            if call.sent_ns < filled_ns <= call.done_ns:
                at_ns = filled_ns - 1
            elif call.done_ns >= history.start_ns[episode.row] and call.sent_ns >= filled_ns:
                at_ns = max(call.done_ns, read_ns + 1)
        events.append(_event(call, at_ns))

    return Episode(
        key=subject_name(episode.subject),
        version=episode.version,
        reads=episode.reads,
        age_ms=round(episode.age_ns / 1e6, 3),
        cut_short=episode.open,
        cause=list(CAUSES)[episode.cause],
        events=[
            Moment(ms=round(int(event.at_ns - zero) / 1e6, 2), who=event.who, what=event.what)
            for event in sorted(events, key=lambda event: event.at_ns)
        ],
    )


def _writes(commits: Versioned, history: History) -> Iterator[_Event]:
    for row, version in zip(commits.row, commits.version, strict=True):
        actor = "script" if history.op[row] == kinds.EXTERNAL_WRITE else "writer"
        who, outcome = _who(actor, history.user[row], history.node[row]), records.OUTCOMES[history.outcome[row]]
        yield _Event(history.commit_ns[row], who, f"commits v{version}")
        yield _Event(history.end_ns[row], who, "returns" if outcome == "ok" else f"ends: {outcome}")


def _reads(episode: Any, history: History, filled_ns: int, last_ns: int) -> Iterator[_Event]:
    def reader(row: int) -> str:
        return _who("reader", history.user[row], history.node[row])

    what, first = f"gets stale v{episode.version}", episode.first_row
    # If the first read ended before this fill, it was served by an earlier one, which is not shown.
    if first != episode.row and history.end_ns[first] > filled_ns:
        yield _Event(max(history.start_ns[first], filled_ns + 1), reader(first), what)
    yield _Event(last_ns, reader(episode.row), f"{what} (the last of {episode.reads})" if episode.reads > 1 else what)


def _event(call: Any, at_ns: int) -> _Event:
    return _Event(at_ns, _who(records.ACTORS[call.actor], call.user, call.node), _describe(call))


def _who(actor: str, user: int, node: int) -> str:
    return actor + (f" {user}" if user != NONE else "") + (f" on node {node}" if node >= 0 else "")


def _describe(call: Any) -> str:
    if call.call == records.LOAD:
        return f"loads v{call.version} from the {records.SOURCES[call.source]}"
    if call.call == records.LOST_TIMER:
        return "loses a timer or task with its node"
    if call.call == records.EVICT:
        return "evicts one of its keys"
    stored = f" v{call.version}" if call.version != NONE else ""
    ending = {records.FAILED: "fails", records.REFUSED: "is refused"}.get(call.result, "in Redis")
    return f"{call.command}{stored} {ending}"
