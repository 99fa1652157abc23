"""Whether a run bore out what its strategy declares."""

from typing import Any

from harness.config import Workload
from harness.promise import Promise
from harness.records import TIMEOUT, WRITE
from harness.verify.history import History

_TTLS_TO_TEST_AN_AGE = 1.25


def judge(declared: list[Any], workload: Workload, history: History, summary: dict[str, Any]) -> list[dict[str, Any]]:
    conditions = workload.conditions
    if ((history.op == WRITE) & (history.outcome == TIMEOUT)).any():
        conditions.add("node_crash")  # a timeout stops a writer where it stands, as a crash does
    if workload.maxmemory and any("OutOfMemory" in error["message"] for error in summary["errors"]):
        conditions.add("cache_errors")
    return [_verdict(Promise(name, set(despite)), conditions, workload, summary) for name, despite in declared]


def _verdict(promise: Promise, conditions: set[str], workload: Workload, summary: dict[str, Any]) -> dict[str, Any]:
    counts = {
        "never_stale": summary["stale"]["reads"],
        "read_your_writes": summary["violations"]["read_your_writes"],
        "age_within_ttl": summary["stale"]["outlived_ttl"],
    }
    breaches = counts[promise.guarantee] + summary["violations"]["wrong_value"]
    too_short = workload.warmup + workload.duration < workload.ttl * _TTLS_TO_TEST_AN_AGE
    doubts = {
        "the run is invalid": not summary["valid"],
        "nothing was written": not summary["ops"]["writes"],
        "operations failed or timed out": summary["ops"]["timeouts"]
        or any(not e["injected"] for e in summary["errors"]),
        "the run is too short for its TTL": promise.guarantee == "age_within_ttl" and too_short,
    }
    why = next((doubt for doubt, applies in doubts.items() if applies), "")
    if not promise.covers(conditions):
        status, why = "not applicable", f"this run had {', '.join(sorted(conditions - set(promise.despite)))}"
    else:
        status, why = ("broken", "") if breaches else ("unproven" if why else "held", why)
    return {"guarantee": promise.guarantee, "text": str(promise), "status": status, "why": why, "breaches": breaches}
