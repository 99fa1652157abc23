"""What each fault hit, which stale reads it caused, and how long those outlasted it."""

from collections import Counter
from collections.abc import Sequence

from harness.base.units import format_duration, nanoseconds
from harness.results.summary import FaultReview, FiringReview
from harness.verify.analysis import Analysis
from harness.verify.blame import Blame
from harness.workload.faults import Damage, Firing
from harness.workload.schema import Fault, Workload


def review(analysis: Analysis) -> list[FaultReview]:
    if not analysis.workload.faults:
        return []
    blame, reviews = Blame(analysis), []
    for place, fault in enumerate(analysis.workload.faults):
        by_number: dict[int, list[Firing]] = {}
        for worker in analysis.observed.workers:
            for firing in worker.firings:
                if firing.fault == place:
                    by_number.setdefault(firing.number, []).append(firing)
        firings = [
            _review_firing(analysis, blame, fault.behaviour.damage, parts) for _, parts in sorted(by_number.items())
        ]
        if total := sum((Counter(firing.hit) for firing in firings), Counter[str]()):
            reviews.append(FaultReview(kind=fault.kind, status="fired", hit=total, firings=firings))
        elif _lacks_target(fault, analysis):
            reviews.append(FaultReview(kind=fault.kind, status="not applicable", hit={}, firings=[]))
        else:
            reviews.append(FaultReview(kind=fault.kind, status="never fired", hit={}, firings=[]))
    return reviews


def _review_firing(analysis: Analysis, blame: Blame, damage: Damage, parts: Sequence[Firing]) -> FiringReview:
    """`parts` are the same firing on each worker."""
    window_ns = nanoseconds(analysis.workload.warmup)
    began, ended = min(part.start_ns for part in parts), max(part.end_ns for part in parts)
    caused, after_ms = blame.caused(damage, began, ended), None
    if caused is not None and ended < analysis.end_ns:
        after_ms = round((int(caused.start_ns.to_numpy().max(initial=ended)) - ended) / 1e6, 1)
    return FiringReview(
        start_s=round((began - window_ns) / 1e9, 3),
        end_s=round((ended - window_ns) / 1e9, 3),
        hit=sum((Counter(part.hit) for part in parts), Counter[str]()),
        stale_reads=None if caused is None else len(caused),
        stale_after_ms=after_ms,
        stale_at_the_end=caused is not None and bool(analysis.episodes.open[caused.episode.unique()].any()),
    )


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
