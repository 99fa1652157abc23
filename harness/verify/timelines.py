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
from harness.model.layout import row_of, subject_name
from harness.model.versioned import Versioned
from harness.results import records
from harness.results.facts import ServiceFacts
from harness.results.records import CAUSES
from harness.results.summary import Episode, Moment
from harness.verify.history import History

WORST = 8
_WRITES_SHOWN = 3
_CALLS_SHOWN = 14
_FROM = {records.IN_NODE: " from its node's memory", records.IN_SHARED_LOAD: " from another reader's load"}


class _Event(NamedTuple):
    at_ns: int
    who: str
    what: str


def worst(
    episodes: pd.DataFrame, history: History, calls: pd.DataFrame, service: ServiceFacts | None = None
) -> list[Episode]:
    """Those that lasted longest. An episode's cause is that of its last read."""
    return [_timeline(each, history, calls, service) for each in episodes.nlargest(WORST, "age_ns").itertuples()]


def _timeline(episode: Any, history: History, calls: pd.DataFrame, service: ServiceFacts | None) -> Episode:
    newer, related = _newer_commits(episode, history), calls[calls.subject == episode.subject]
    fill = None if episode.fill == NONE else next(related.loc[[episode.fill]].itertuples())
    commit_ns, read_start_ns = history.commit_ns[episode.write], history.start_ns[episode.row]

    # The fill was in place when the last read was answered, and a read is shown no earlier than its value was there.
    filled_ns = min(fill.done_ns, max(fill.sent_ns, history.end_ns[episode.row] - 2)) if fill else 0
    read_ns = max(read_start_ns, filled_ns + 1)
    events = [*_writes(newer, history), *_reads(episode, history, filled_ns, read_ns)]
    if fill:
        events += [_event(fill, filled_ns), *_loads(fill, related, commit_ns)]
    elif _place(episode.row, history) in (records.IN_NODE, records.IN_SHARED_LOAD):
        events += _copy(episode, history, related, commit_ns)
    wrong_key = list(CAUSES)[episode.cause] == "wrong_key"
    for call in _other_calls(episode, history, related, newer).itertuples():
        landed = call.call == records.CACHE and call.result != records.FAILED
        at_ns = _outside_fill_and_read(call, filled_ns, read_start_ns, read_ns) if landed and fill else call.done_ns
        event = _event(call, at_ns)
        if wrong_key and landed and call.redis_key not in (0, history.redis_key[episode.row]):
            event = event._replace(what=f"{event.what}, but for another key than the one that is read")
        events.append(event)

    return Episode(
        key=f"key {service.key(row_of(episode.subject)[0])}" if service else subject_name(episode.subject),
        version=episode.version,
        reads=episode.reads,
        age_ms=round(episode.age_ns / 1e6, 3),
        cut_short=episode.open,
        cause=list(CAUSES)[episode.cause],
        events=[
            Moment(ms=round(int(event.at_ns - commit_ns) / 1e6, 2), who=event.who, what=event.what)
            for event in sorted(events, key=lambda event: event.at_ns)
        ],
    )


def _newer_commits(episode: Any, history: History) -> Versioned:
    commits = history.commits
    newer = commits[(commits.subject == episode.subject) & (commits.version > episode.version)]
    newer = newer[history.commit_ns[newer.row] < history.start_ns[episode.row]]
    return newer[np.argsort(newer.version)[:_WRITES_SHOWN]]


def _loads(fill: Any, related: pd.DataFrame, commit_ns: int) -> Iterator[_Event]:
    """The load behind the fill."""
    loads = related[(related.call == records.LOAD) & (related.user == fill.user) & (related.sent_ns == fill.loaded_ns)]
    return (_load(load, commit_ns) for load in loads.itertuples())


def _load(load: Any, commit_ns: int) -> _Event:
    """If it overlaps the commit, its old value shows that it came first."""
    return _event(load, min(load.done_ns, commit_ns - 1) if load.sent_ns < commit_ns else load.done_ns)


def _copy(episode: Any, history: History, related: pd.DataFrame, commit_ns: int) -> Iterator[_Event]:
    """How the value got into the node of the last read, and the messages to that node since the commit."""
    row, bringer = episode.row, episode.bringer
    joined = _place(row, history) == records.IN_SHARED_LOAD
    from_redis = not joined and bringer != NONE and _place(bringer, history) == records.IN_REDIS
    if episode.load != NONE and not from_redis:
        yield _load(next(related.loc[[episode.load]].itertuples()), commit_ns)
    if joined:
        yield _Event(history.start_ns[row], _reader(row, history), "starts, and waits for that load")
    elif bringer != NONE:
        what = f"brings v{episode.version} into its node" + (" from Redis" if from_redis else "")
        yield _Event(history.end_ns[bringer], _reader(bringer, history), what)
    messages = related[(related.call == records.MESSAGE) & (related.node == history.node[row])]
    meanwhile = messages.sent_ns.between(commit_ns, history.start_ns[row])
    for message in messages[meanwhile | (messages.index == episode.message)].head(_WRITES_SHOWN).itertuples():
        what = "loses a message about the key" if message.result == records.FAILED else "takes a message about the key"
        yield _Event(max(message.sent_ns, message.done_ns), f"listener on node {message.node}", what)


def _place(row: int, history: History) -> int:
    return int(history.found_in[row])


def _reader(row: int, history: History) -> str:
    return _who("reader", history.user[row], history.node[row])


def _other_calls(episode: Any, history: History, related: pd.DataFrame, newer: Versioned) -> pd.DataFrame:
    """What was done or lost for the newer writes, and the evictions during the episode."""
    is_work = related.call.isin([records.CACHE, records.LOST_TIMER])
    for_writes = is_work & related.write_id.isin(history.write_id[newer.row])
    during = related.done_ns.between(history.commit_ns[episode.write], history.end_ns[episode.row])
    evictions = (related.call == records.EVICT) & during
    return related[(for_writes | evictions) & (related.index != episode.fill)].head(_CALLS_SHOWN)


def _outside_fill_and_read(command: Any, filled_ns: int, read_start_ns: int, read_ns: int) -> int:
    """When to show a command. Had one that overlaps the fill or the read run between them, the read would be fresh."""
    if command.sent_ns < filled_ns <= command.done_ns:
        return filled_ns - 1
    if command.done_ns >= read_start_ns and command.sent_ns >= filled_ns:
        return max(command.done_ns, read_ns + 1)
    return command.done_ns


def _writes(commits: Versioned, history: History) -> Iterator[_Event]:
    for row, version in zip(commits.row, commits.version, strict=True):
        actor = "script" if history.op[row] == kinds.EXTERNAL_WRITE else "writer"
        who, outcome = _who(actor, history.user[row], history.node[row]), records.OUTCOMES[history.outcome[row]]
        yield _Event(history.commit_ns[row], who, f"commits v{version}")
        yield _Event(history.end_ns[row], who, "returns" if outcome == "ok" else f"ends: {outcome}")


def _reads(episode: Any, history: History, filled_ns: int, last_ns: int) -> Iterator[_Event]:
    def read(row: int, at_ns: int, remark: str = "") -> _Event:
        place = _place(row, history)
        at_ns = history.end_ns[row] if place == records.IN_SHARED_LOAD else at_ns
        return _Event(at_ns, _reader(row, history), f"gets stale v{episode.version}{_FROM.get(place, '')}{remark}")

    first = episode.first_row
    # If the first read ended before this fill, it was served by an earlier one, which is not shown.
    if first != episode.row and history.end_ns[first] > filled_ns:
        yield read(first, max(history.start_ns[first], filled_ns + 1))
    yield read(episode.row, last_ns, f" (the last of {episode.reads})" if episode.reads > 1 else "")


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
