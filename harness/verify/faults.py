"""What each fault hit, which stale reads it caused, and how long those outlasted it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from harness.base.units import format_duration, nanoseconds
from harness.model.versioned import Column
from harness.results import records
from harness.results.summary import FaultReview, FiringReview
from harness.verify.analysis import Analysis
from harness.verify.causes import code_of
from harness.workload.faults import Damage, Firing
from harness.workload.schema import Fault, Workload

_RECONNECTING_NS = 100_000_000


def review(analysis: Analysis) -> list[FaultReview]:
    if not analysis.workload.faults:
        return []
    blame, reviews = _Blame(analysis), []
    for place, fault in enumerate(analysis.workload.faults):
        by_number: dict[int, list[Firing]] = {}
        for worker in analysis.observed.workers:
            for firing in worker.firings:
                if firing.fault == place:
                    by_number.setdefault(firing.number, []).append(firing)
        firings = [blame.review(fault.behaviour.damage, parts) for _, parts in sorted(by_number.items())]
        if total := sum((Counter(firing.hit) for firing in firings), Counter[str]()):
            reviews.append(FaultReview(kind=fault.kind, status="fired", hit=total, firings=firings))
        elif _lacks_target(fault, analysis):
            reviews.append(FaultReview(kind=fault.kind, status="not applicable", hit={}, firings=[]))
        else:
            reviews.append(FaultReview(kind=fault.kind, status="never fired", hit={}, firings=[]))
    return reviews


class _Blame:
    """Staleness that merely came at the time of a fault is not the fault's."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._history = analysis, analysis.history
        stale, calls = analysis.stale, analysis.calls
        by_cause = stale.assign(at=self._history.start_ns[stale.row]).groupby(["episode", "write", "cause"])["at"]
        self._spells = by_cause.agg(reads="size", last_ns="max").reset_index()
        self._write = self._spells.write.to_numpy()
        self._failed_calls = calls[calls.result == records.FAILED]
        self._lost_timers = calls[calls.call == records.LOST_TIMER]

    def review(self, damage: Damage, parts: Sequence[Firing]) -> FiringReview:
        """`parts` are the same firing on each worker."""
        analysis, window_ns = self._analysis, nanoseconds(self._analysis.workload.warmup)
        began, ended = min(part.start_ns for part in parts), max(part.end_ns for part in parts)
        caused = self._spells[self._caused(damage, began, ended)]
        last_ns = int(caused.last_ns.to_numpy().max(initial=ended))
        return FiringReview(
            start_s=round((began - window_ns) / 1e9, 3),
            end_s=round((ended - window_ns) / 1e9, 3),
            hit=sum((Counter(part.hit) for part in parts), Counter[str]()),
            stale_reads=int(caused.reads.sum()),
            stale_after_ms=round((last_ns - ended) / 1e6, 1) if ended < analysis.end_ns else None,
            stale_at_the_end=bool(analysis.episodes.open[caused.episode].any()),
        )

    def _caused(self, damage: Damage, began: int, ended: int) -> Column:
        if damage is Damage.DEAD_WRITERS:
            return self._cut_off(records.CRASHED, began, ended) | self._lost_work(self._lost_timers, began, ended)
        if damage is Damage.LATE_EVENTS:
            return self._event_held_up(began, ended)
        if damage is Damage.FAILED_COMMANDS:
            failed = self._failed_calls
            caused = self._cut_off(records.FAULT, began, ended) | self._lost_work(failed, began, ended)
            if failed.done_ns[failed.actor == records.CONSUMER].between(began, ended).any():
                caused |= self._event_held_up(began, ended)
            queued_jobs = failed.subject[(failed.actor == records.BACKGROUND) & failed.done_ns.between(began, ended)]
            subject = self._analysis.episodes.subject[self._spells.episode].to_numpy()
            return caused | (np.isin(subject, queued_jobs) & (self._history.end_ns[self._write] <= ended))
        return np.zeros(len(self._write), bool)

    def _has_cause(self, *names: str) -> Column:
        return np.isin(self._spells.cause, [code_of(name) for name in names])

    def _cut_off(self, outcome: int, began: int, ended: int) -> Column:
        """The write ended this way during the fault, before it had invalidated."""
        history, write = self._history, self._write
        struck = (history.outcome[write] == outcome) & (history.start_ns[write] <= ended)
        return struck & (history.end_ns[write] >= began) & self._has_cause("invalidation_lost", "unknown")

    def _lost_work(self, calls: pd.DataFrame, began: int, ended: int) -> Column:
        """One of these calls was for the write, and would have ended its staleness."""
        struck = np.isin(self._history.write_id[self._write], calls.write_id[calls.done_ns.between(began, ended)])
        return struck & ~self._has_cause("lagging_replica", "guard_evicted")

    def _event_held_up(self, began: int, ended: int) -> Column:
        if (events := self._analysis.events) is None:
            return np.zeros(len(self._write), bool)
        committed = self._history.commit_ns[events.row]
        late = ~events.lost & (committed <= ended) & (events.handled_ns >= began)
        lost = events.lost & (committed >= began - _RECONNECTING_NS) & (committed <= ended + _RECONNECTING_NS)
        struck = np.isin(self._write, events.row[late | lost])
        return struck & self._has_cause("invalidation_pending", "invalidation_lost", "unknown")


def _lacks_target(fault: Fault, analysis: Analysis) -> bool:
    if fault.behaviour.damage is Damage.LATE_EVENTS:
        return not analysis.facts.has_feed
    observed = analysis.observed
    uses_redis = observed.own_connection or any(worker.used_cache for worker in observed.workers)
    return fault.behaviour.damage is Damage.FAILED_COMMANDS and not uses_redis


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
