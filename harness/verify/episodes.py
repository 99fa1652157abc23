"""The worst episodes, as timelines of who did what when."""

from typing import Any

import numpy as np
import pandas as pd

from harness import records
from harness.records import CAUSES, NONE
from harness.verify.history import History

WORST = 8
_WRITES_SHOWN = 3


def worst(stale: pd.DataFrame, history: History, calls: pd.DataFrame) -> list[dict[str, Any]]:
    """Those that lasted longest. An episode's cause is that of its last read."""
    oldest = stale.loc[stale.groupby("episode").age_ns.idxmax()].nlargest(WORST, "age_ns")
    return [_episode(last, stale[stale.episode == last.episode], history, calls) for last in oldest.itertuples()]


def _episode(last: Any, reads: pd.DataFrame, history: History, calls: pd.DataFrame) -> dict[str, Any]:
    events: list[tuple[int, str, str]] = []
    commits = history.commits
    newer = commits[(commits.subject == last.subject) & (commits.version > last.version)]
    newer = newer[history.commit_ns[newer.row] < history.start_ns[last.row]]
    newer = newer[np.argsort(newer.version)[:_WRITES_SHOWN]]
    for row, version in zip(newer.row, newer.version, strict=True):
        who = _who(
            "script" if history.op[row] == records.EXTERNAL_WRITE else "writer", history.user[row], history.node[row]
        )
        outcome = records.OUTCOMES[history.outcome[row]]
        events.append((history.commit_ns[row], who, f"commits v{version}"))
        events.append((history.end_ns[row], who, "returns" if outcome == "ok" else f"ends: {outcome}"))

    related = calls[calls.subject == last.subject]
    shown = related.write_id.isin(history.write_id[newer.row]) & (related.call != records.DELIVER)
    shown |= (related.call == records.EVICT) & related.done_ns.between(
        history.commit_ns[last.write], history.end_ns[last.row]
    )
    if last.fill != NONE:
        fill = calls.loc[last.fill]
        shown |= related.index == last.fill
        shown |= (related.call == records.LOAD) & (related.user == fill.user) & (related.sent_ns == fill.loaded_ns)
    for call in related[shown].head(16).itertuples():
        events.append((call.done_ns, _who(records.ACTORS[call.actor], call.user, call.node), _describe(call)))

    for row in dict.fromkeys([reads.row[reads.age_ns.idxmin()], last.row]):
        note = f" (the last of {len(reads)})" if row == last.row and len(reads) > 1 else ""
        who = _who("reader", history.user[row], history.node[row])
        events.append((history.start_ns[row], who, f"gets stale v{last.version}{note}"))
    zero = history.commit_ns[last.write]
    return {
        "key": f"{'category' if last.subject % 2 else 'product'} {last.subject // 2}",
        "version": int(last.version),
        "reads": len(reads),
        "age_ms": round(last.age_ns / 1e6, 3),
        "cause": list(CAUSES)[last.cause],
        "events": [
            {"ms": round(int(at - zero) / 1e6, 2), "who": who, "what": what} for at, who, what in sorted(events)
        ],
    }


def _who(actor: str, user: int, node: int) -> str:
    return actor + (f" {user}" if user != NONE else "") + (f" on node {node}" if node >= 0 else "")


def _describe(call: Any) -> str:
    if call.call == records.LOAD:
        return f"loads v{call.version} from the {records.SOURCES[call.source]}"
    if call.call == records.LOST_TIMER:
        return "loses a timer with its node"
    if call.call == records.EVICT:
        return "evicts one of its keys"
    stored = f" v{call.version}" if call.version != NONE else ""
    return f"{call.command}{stored}" + (" fails" if call.result == records.FAILED else " in Redis")
