"""Whether a run's figures describe the strategy, and not a struggling generator or a broken history."""

from typing import Any

import numpy as np

from harness.config import Workload
from harness.records import NEVER_STARTED, UNSETTLED
from harness.units import nanoseconds
from harness.verify.history import History

MAX_LAG_P99_MS = 50
MAX_BUSY = 0.9
MAX_BLOCKED = 0.1
MIN_DELIVERED = 0.95
_QUICK_NS = 5_000_000
_GRACE_NS = 250_000_000
_REMEDY = "lower rate, add workers, or free the machine's cores"


def problems(workload: Workload, facts: dict[str, Any], history: History, summary: dict[str, Any]) -> list[str]:
    found = list(facts["problems"])
    recorded, unsettled = int((history.commits.subject % 2 == 0).sum()), int((history.outcome == UNSETTLED).sum())
    if not recorded <= facts["commits"] <= recorded + unsettled:
        found.append(
            f"the history is incomplete: PostgreSQL committed {facts['commits']} writes, and it has {recorded}"
        )
    if len(history.op) != facts["operations"]:
        found.append(f"the history has {len(history.op)} operations, and the run made {facts['operations']}")
    if not summary["ops"]["reads"]:
        found.append("no read returned a value")
    if not summary["ops"]["writes"] and workload.mix.write + workload.mix.external_write:
        found.append("no write succeeded")
    for fault in summary["faults"]:
        if fault["status"] == "never fired":
            own = any(worker["own_connection"] for worker in facts["workers"])
            why = "faults cannot reach a strategy's own connection" if own else "check its at, for and share"
            found.append(f"the fault {fault['kind']} never fired; {why}")
    if overload := _overload(workload, facts["workers"], history, summary["generator"]):
        found.append(overload)
    return found


def share_delivered(workload: Workload, history: History) -> float:
    deadline_ns = nanoseconds(workload.warmup + workload.duration) + _GRACE_NS
    late = history.measured & ((history.outcome == NEVER_STARTED) | (history.start_ns > deadline_ns))
    return 1 - int(late.sum()) / max(1, int(history.measured.sum()))


def _overload(workload: Workload, workers: list[dict[str, Any]], history: History, generator: dict[str, Any]) -> str:
    if (blocked := max(worker["blocked"] for worker in workers)) > MAX_BLOCKED:
        return f"the event loop was blocked {blocked:.0%} of the time; a strategy must await, not sleep or block"
    if workload.rate == "max":
        return ""  # a busy loop is the point
    if (wanted := max(worker["wanted"] for worker in workers)) > MAX_BUSY:
        return f"the generator was overloaded: a worker ran or waited for a core {wanted:.0%} of the time; {_REMEDY}"
    if (lag := max(generator["loop_lag_p99_ms"], generator["lag_ms"]["p99"] or 0)) > MAX_LAG_P99_MS:
        return f"the generator lagged by {lag:.0f} ms at the 99th percentile (the limit is {MAX_LAG_P99_MS}); {_REMEDY}"
    if (delivered := share_delivered(workload, history)) >= MIN_DELIVERED:
        return ""
    shortfall = f"only {delivered:.0%} of the asked load was delivered"
    ran = history.outcome != NEVER_STARTED
    own_waiting_ns = np.sum(history.end_ns[ran] - history.start_ns[ran]) - sum(w["stalled_ns"] for w in workers)
    if own_waiting_ns < _QUICK_NS * ran.sum():
        return f"{shortfall}, as each user waits for one operation at a time; raise users or lower rate"
    return ""  # the strategy's own waiting held the users up, and that is a result
