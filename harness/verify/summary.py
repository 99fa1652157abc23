"""From a history and the facts of its run to summary.json."""

from typing import Any

import numpy as np
import pandas as pd

from harness import records, thresholds
from harness.config import Workload
from harness.records import CAUSES, DAMAGED, NEVER_STARTED, WRITE
from harness.units import nanoseconds
from harness.verify import causes, curves, episodes, faults, promises, staleness, validity
from harness.verify.history import Column, History
from harness.verify.interval import stale_rate_interval
from harness.verify.staleness import Verdicts

Section = dict[str, Any]
_IDENTITY = ("format", "strategy", "code", "workload", "sweep", "repeat", "command", "started", "machine", "versions")
_EXPIRY_SLACK_NS = 2_000_000  # Redis counts whole milliseconds


def unverified(workload: Workload, facts: Section) -> Section:
    """For a run whose history is incomplete. Any figure from it could be wrong, so there are none."""
    summary = _frame(workload, facts, facts["problems"] or ["the run was killed before it finished"])
    for path in sorted(thresholds.FIGURES):
        *sections, name = path.removesuffix(".0").removesuffix(".1").split(".")
        holder = summary
        for section in sections:
            holder = holder.setdefault(section, {})
        holder[name] = None
    empty: Section = {name: [] for name in ("faults", "errors", "notes", "worst", "promises")}
    return summary | empty | {"curves": None, "thresholds": thresholds.judge(workload.thresholds, summary)}


def summarise(workload: Workload, facts: Section, history: History, calls: pd.DataFrame) -> Section:
    verdicts = staleness.check(history, facts["clock_doubt_ns"])
    stale = causes.stale_reads(history, verdicts)
    causes.add_causes(stale, history, verdicts, calls, facts["has_feed"])
    workers, ops = facts["workers"], _ops(workload, history)
    returned = history.measured & history.is_read & (history.outcome <= DAMAGED)
    hits = int((returned & (history.source == records.NO_LOAD)).sum())
    latency, service, longest_service_ns = _times(history)
    age_bound_ns = nanoseconds(workload.ttl) + longest_service_ns + _EXPIRY_SLACK_NS + facts["clock_doubt_ns"]

    memory = _memory(facts, hits)
    summary = _frame(workload, facts, [])
    summary |= {
        "ops": ops,
        "hit_ratio": _ratio(hits, ops["reads"]),
        "stale": _stale(stale, ops, age_bound_ns),
        **_reads(history, verdicts, ops["reads"]),
        "sampled": _sampled(facts["sampled"], hits),
        "latency_ms": {kind: curves.named(curve) for kind, curve in latency.items()},
        "service_ms": service,
        "load": _load(workload, workers, ops),
        "memory": memory,
        "feed": _feed(history, calls) if facts["has_feed"] else None,
        "serial": facts["serial"],
        "generator": {
            "lag_ms": curves.spread(history.lag_ns[history.measured & (history.outcome != NEVER_STARTED)]),
            **{name: max(w[name] for w in workers) for name in ("busy", "loop_lag_p99_ms", "loop_lag_max_ms")},
            "clock_doubt_ms": facts["clock_doubt_ns"] / 1e6,
        },
        "faults": faults.review(workload, facts, history, stale, calls),
        "errors": _errors(workers),
        "worst": episodes.worst(stale, history, calls),
        "curves": {
            "over_time": curves.over_time(history, verdicts, *map(nanoseconds, (workload.warmup, workload.duration))),
            "memory": [] if memory["cache_bytes"] is None else facts["memory_series"],
            "since_write": curves.since_write(history, verdicts),
            "latency_ms": {"percentiles": list(curves.PERCENTILES)} | {k: list(c.values()) for k, c in latency.items()},
        },
    }
    summary["problems"] = validity.problems(workload, facts, history, summary)
    summary["valid"] = not summary["problems"]
    summary["promises"] = promises.judge(facts["promises"], workload, history, summary)
    summary["thresholds"] = thresholds.judge(workload.thresholds, summary)
    return summary | {"notes": _notes(facts, summary, validity.share_delivered(workload, history))}


def _frame(workload: Workload, facts: Section, problems: list[str]) -> Section:
    settings = workload.model_dump(mode="json", exclude={"strategies", "thresholds", "seed"})
    return {name: facts[name] for name in _IDENTITY} | {
        "valid": not problems,
        "problems": problems,
        "seed": workload.seed,
        "options": workload.strategies,
        "settings": settings,
        "injected": faults.injected(workload),
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _ops(workload: Workload, history: History) -> Section:
    ok, measured = history.outcome <= DAMAGED, history.measured
    window_ns, duration_ns = nanoseconds(workload.warmup), nanoseconds(workload.duration)
    ended_inside = ok & (history.end_ns >= window_ns) & (history.end_ns < window_ns + duration_ns)
    errors = int((measured & ~ok).sum())
    return {
        "reads": int((measured & ok & history.is_read).sum()),
        "writes": int((measured & ok & ~history.is_read).sum()),
        "errors": errors,
        "timeouts": int((measured & ((history.outcome == records.TIMEOUT) | (history.outcome == NEVER_STARTED))).sum()),
        "error_rate": _ratio(errors, int(measured.sum())),
        "per_second": int(ended_inside.sum()) * 1e9 / duration_ns,
    }


def _times(history: History) -> tuple[Section, Section, int]:
    """Failed operations count too, or a timeout would improve the percentiles."""
    started, latency, service = history.outcome != NEVER_STARTED, {}, {}
    for kind, chosen in (("read", history.is_read), ("write", history.op == WRITE)):
        rows = chosen & history.measured
        latency[kind] = curves.percentiles((history.end_ns - history.due_ns)[rows])
        service[kind] = curves.spread((history.end_ns - history.start_ns)[rows & started])
    return latency, service, int((history.end_ns - history.start_ns).max(where=started, initial=0))


def _stale(stale: pd.DataFrame, ops: Section, age_bound_ns: int) -> Section:
    sizes = stale.episode.value_counts().to_numpy()
    squares, largest = int((sizes**2).sum()), int(sizes.max(initial=0))
    interval = stale_rate_interval(len(stale), squares, largest, ops["reads"], ops["writes"]) if ops["reads"] else None
    return {
        "reads": len(stale),
        "rate": _ratio(len(stale), ops["reads"]),
        "rate_ci": interval,
        "episodes": len(sizes),
        "largest_episode": largest,
        "episode_squares": squares,
        "age_ms": curves.spread(stale.age_ns.to_numpy()),
        "outlived_ttl": int((stale.age_ns > age_bound_ns).sum()),
        "causes": dict(zip(CAUSES, np.bincount(stale.cause, minlength=len(CAUSES)).tolist(), strict=True)),
    }


def _reads(history: History, verdicts: Verdicts, reads: int) -> Section:
    measured = history.measured[history.reads.row]

    def count(flags: Column) -> int:
        return int((flags & measured).sum())

    return {
        "behind": {"reads": count(verdicts.behind), "rate": _ratio(count(verdicts.behind), reads)},
        "violations": {
            "read_your_writes": count(verdicts.breaks_read_your_writes),
            "monotonic_reads": count(verdicts.breaks_monotonic_reads),
            "wrong_value": staleness.wrong_values(history, verdicts),
        },
    }


def _sampled(sampled: Section, hits: int) -> Section:
    blind = sampled["error"] or not sampled["samples"] or (hits and not sampled["cached"])
    return {"samples": sampled["samples"]} | {
        name: None if blind else sampled[name] for name in ("cached", "behind", "stuck")
    }


def _load(workload: Workload, workers: list[Section], ops: Section) -> Section:
    seconds, operations = workload.duration.total_seconds(), ops["reads"] + ops["writes"] + ops["errors"]
    counts = {"db_queries": sum(worker["queries"] for worker in workers)}
    if not any(worker["own_connection"] for worker in workers):
        counts["cache_commands"] = sum(worker["commands"] for worker in workers)
    return {
        f"{name}_per_{unit}": _ratio(counts[name], amount) if name in counts else None
        for name in ("db_queries", "cache_commands")
        for unit, amount in (("second", seconds), ("op", operations))
    }


def _memory(facts: Section, hits: int) -> Section:
    memory = facts["memory"] | {"pending_timers": sum(worker["pending_timers"] for worker in facts["workers"])}
    entries_seen = memory.pop("entries_seen")
    if facts["sampled"]["error"] or (hits and not entries_seen):
        memory["overhead_bytes"] = None
    if not memory["keys"] and any(worker["own_connection"] for worker in facts["workers"]):
        memory["cache_bytes"] = memory["keys"] = None  # its keys lie outside the run's prefix
    return memory


def _feed(history: History, calls: pd.DataFrame) -> Section:
    deliveries = calls[(calls.call == records.DELIVER) & (calls.subject % 2 == 0)]
    rows = history.commits.row[history.commits.subject % 2 == 0]
    done = deliveries.groupby("write_id").done_ns.min().reindex(history.write_id[rows]).to_numpy()
    rows, done = rows[~np.isnan(done)], done[~np.isnan(done)].astype(np.int64)
    committed = history.commit_ns[rows]
    backlog = np.arange(1, len(rows) + 1) - np.searchsorted(np.sort(done), np.sort(committed), "right")
    lag = np.maximum(done - committed, 0)[history.measured[rows]]  # an event can overtake the commit's confirmation
    return {"events": len(lag), "lag_ms": curves.spread(lag), "backlog_max": int(backlog.max(initial=0))}


def _errors(workers: list[Section]) -> list[Section]:
    merged: dict[tuple[str, str], Section] = {}
    for error in (error for worker in workers for error in worker["errors"]):
        kind = (error["traceback"] or error["during"], error["message"].partition(":")[0])
        merged.setdefault(kind, error | {"count": 0})["count"] += error["count"]
    return sorted(merged.values(), key=lambda error: -error["count"])


def _notes(facts: Section, summary: Section, delivered: float) -> list[str]:
    notes = {
        f"only {delivered:.0%} of the load started in time; latency includes each user's backlog": (
            delivered < validity.MIN_DELIVERED
        ),
        f"{summary['stale']['outlived_ttl']:,} reads were stale for longer than the TTL": summary["stale"][
            "outlived_ttl"
        ],
        f"peek() failed, so the sampler saw nothing: {facts['sampled']['error']}": facts["sampled"]["error"],
        "the sampler found no entries; a strategy with its own key layout needs peek()": (
            summary["sampled"]["samples"] and summary["sampled"]["cached"] is None and not facts["sampled"]["error"]
        ),
        "the strategy has its own Redis connection, which delays, faults and tracing cannot reach": any(
            worker["own_connection"] for worker in facts["workers"]
        ),
        "timers or feed events were still pending after the drain": not all(w["drained"] for w in facts["workers"]),
        "Redis evicted nothing; lower maxmemory": summary["memory"]["evictions"] == 0
        and summary["hit_ratio"]
        and not summary["errors"],
    }
    return [note for note, applies in notes.items() if applies]
