"""What each fault hit, and how long staleness outlasted it."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from harness.config import Fault, Workload
from harness.records import LOST_TIMER
from harness.units import format_duration, nanoseconds
from harness.verify.history import History

_NEAR_THE_END_NS = 500_000_000


def review(
    workload: Workload, facts: dict[str, Any], history: History, stale: pd.DataFrame, calls: pd.DataFrame
) -> list[dict[str, Any]]:
    last_reads = stale.assign(at=history.start_ns[stale.row]).groupby("write")["at"].max()
    write, last_read = last_reads.index.to_numpy(), last_reads.to_numpy()
    lost_timers = calls[calls.call == LOST_TIMER]
    end_of_run = nanoseconds(workload.warmup + workload.duration)
    window_ns, reviews = nanoseconds(workload.warmup), []
    for place, fault in enumerate(workload.faults):
        by_number: dict[int, list[dict[str, Any]]] = {}
        for worker in facts["workers"]:
            for firing in worker["firings"]:
                if firing["fault"] == place:
                    by_number.setdefault(firing["number"], []).append(firing)
        firings, total = [], Counter[str]()
        for _, parts in sorted(by_number.items()):
            began, ended = min(part["start_ns"] for part in parts), max(part["end_ns"] for part in parts)
            hit = sum((Counter(part["hit"]) for part in parts), Counter())
            total += hit
            # Its staleness is that of the writes under way while it lasted, and of those whose timers it killed.
            struck = (history.start_ns[write] <= ended) & (history.end_ns[write] >= began)
            struck |= np.isin(history.write_id[write], lost_timers.write_id[lost_timers.sent_ns.between(began, ended)])
            last_ns = int(last_read[struck].max(initial=ended))
            firings.append(
                {
                    "start_s": round((began - window_ns) / 1e9, 3),
                    "end_s": round((ended - window_ns) / 1e9, 3),
                    "hit": dict(hit),
                    "stale_after_ms": round((last_ns - ended) / 1e6, 1) if ended < end_of_run else None,
                    "stale_at_the_end": last_ns > max(ended, end_of_run - _NEAR_THE_END_NS),
                }
            )
        status = "fired" if total else "not applicable" if _lacks_target(fault, facts) else "never fired"
        reviews.append({"kind": fault.kind, "status": status, "hit": dict(total), "firings": firings if total else []})
    return reviews


def _lacks_target(fault: Fault, facts: dict[str, Any]) -> bool:
    if fault.kind == "feed_outage":
        return not facts["has_feed"]
    uses_redis = any(worker["used_cache"] or worker["own_connection"] for worker in facts["workers"])
    return fault.kind in ("cache_errors", "cache_outage") and not uses_redis


def injected(workload: Workload) -> list[str]:
    """All that the workload does to the system, in words."""
    phrases = [
        f"{delay.share * 100:g}% of {name} calls stall {format_duration(delay.min)}-{format_duration(delay.max)}"
        for name, delay in (("database", workload.delays.db), ("cache", workload.delays.cache))
        if delay.share
    ]
    for fault in workload.faults:
        times = {"at": fault.at, "for": fault.lasts, "every": fault.every}
        words = [f"{word} {format_duration(time)}" for word, time in times.items() if time is not None]
        phrases.append(" ".join([fault.kind, *([f"{fault.share * 100:g}%"] if fault.share else []), *words]))
    if workload.maxmemory:
        phrases.append(f"Redis has room for {workload.maxmemory:,} bytes ({workload.eviction})")
    if workload.replica:
        phrases.append(f"loads read a replica that is {format_duration(workload.replica.delay)} behind")
    return phrases
