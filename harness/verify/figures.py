"""Working out each figure. docs/figures.md defines them."""

import numpy as np

from harness.base.units import nanoseconds
from harness.model import kinds
from harness.model.versioned import Column
from harness.results import records
from harness.results.facts import Observed, SampleFacts
from harness.results.figures import (
    Behind,
    CauseCounts,
    Figures,
    GeneratorHealth,
    Memory,
    Ops,
    Sampled,
    Serial,
    ServerLoad,
    Stale,
    Times,
    Violations,
)
from harness.results.records import CAUSES, DAMAGED, NEVER_STARTED
from harness.verify import curves, episodes, feed, latency, staleness
from harness.verify.analysis import Analysis
from harness.verify.arrays import NEVER
from harness.verify.history import History
from harness.verify.interval import stale_rate_interval
from harness.workload.schema import Workload


def of(analysis: Analysis) -> Figures:
    history, observed, verdicts = analysis.history, analysis.observed, analysis.verdicts
    ops = _ops(analysis.workload, history)
    returned = history.measured & history.is_read & (history.outcome <= DAMAGED)
    hits = _count(returned & (history.source == records.NO_LOAD))
    measured = history.measured[history.reads.row]
    behind = _count(verdicts.behind & measured)
    return Figures(
        ops=ops,
        hit_ratio=None if observed.service and not observed.service.hits_are_seen else _ratio(hits, ops.reads),
        stale=_stale(analysis, ops),
        behind=Behind(reads=behind, rate=_ratio(behind, ops.reads)),
        violations=Violations(
            read_your_writes=_count(verdicts.breaks_read_your_writes & measured),
            monotonic_reads=_count(verdicts.breaks_monotonic_reads & measured),
            wrong_value=staleness.wrong_values(history, verdicts),
        ),
        sampled=_sampled(observed.sampled, hits),
        latency_ms=Times(read=curves.named(analysis.latency.read), write=curves.named(analysis.latency.write)),
        service_ms=_service(history),
        load=_server_load(analysis.workload, observed, ops),
        memory=_memory(observed, hits),
        feed=feed.figures(analysis.events, history) if analysis.events else None,
        serial=Serial.model_validate(observed.serial.model_dump()) if observed.serial else None,
        generator=_generator(observed, history),
    )


def _count(flags: Column) -> int:
    return int(np.count_nonzero(flags))


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _ops(workload: Workload, history: History) -> Ops:
    ok, measured = history.outcome <= DAMAGED, history.measured
    window_ns, duration_ns = nanoseconds(workload.warmup), nanoseconds(workload.duration)
    ended_inside = ok & (history.end_ns >= window_ns) & (history.end_ns < window_ns + duration_ns)
    errors, never_started = _count(measured & ~ok), history.outcome == NEVER_STARTED
    return Ops(
        reads=_count(measured & ok & history.is_read),
        writes=_count(measured & ok & ~history.is_read),
        errors=errors,
        timeouts=_count(measured & ((history.outcome == records.TIMEOUT) | never_started)),
        error_rate=_ratio(errors, _count(measured)),
        per_second=_count(ended_inside) * 1e9 / duration_ns,
        queued=_ratio(_count(measured & ((latency.queued_ns(history) > 0) | never_started)), _count(measured)),
    )


def _service(history: History) -> Times:
    taken, counts = history.end_ns - history.start_ns, history.measured & (history.outcome != NEVER_STARTED)
    return Times(
        read=curves.spread(taken[counts & history.is_read]),
        write=curves.spread(taken[counts & (history.op == kinds.WRITE)]),
    )


def _stale(analysis: Analysis, ops: Ops) -> Stale:
    stale, sizes = analysis.stale, analysis.episodes.reads.to_numpy()
    squares, largest = int((sizes**2).sum()), int(sizes.max(initial=0))
    bound_ns = episodes.age_bound_ns(analysis.episodes)
    by_cause = np.bincount(stale.cause, minlength=len(CAUSES)).tolist()
    return Stale(
        reads=len(stale),
        rate=_ratio(len(stale), ops.reads),
        rate_ci=stale_rate_interval(len(stale), squares, largest, ops.reads, ops.writes) if ops.reads else None,
        episodes=len(sizes),
        largest_episode=largest,
        episode_squares=squares,
        age_ms=curves.spread(stale.age_ns.to_numpy()),
        age_cut_short=bound_ns is not None,
        age_bound_ms=None if bound_ns in (None, NEVER) else round((bound_ns or 0) / 1e6, 4),
        outlived_ttl=_count(stale.age_ns > analysis.longest_age_ns),
        causes=CauseCounts(**dict(zip(CAUSES, by_cause, strict=True))),
    )


def _sampled(sampled: SampleFacts, hits: int) -> Sampled:
    if sampled.error or not sampled.samples or (hits and not sampled.cached):
        return Sampled(samples=sampled.samples, cached=None, behind=None, stuck=None)
    return Sampled(samples=sampled.samples, cached=sampled.cached, behind=sampled.behind, stuck=sampled.stuck)


def _server_load(workload: Workload, observed: Observed, ops: Ops) -> ServerLoad:
    if observed.service and observed.service.is_running:
        return ServerLoad(**dict.fromkeys(ServerLoad.model_fields))
    seconds, operations = workload.duration.total_seconds(), ops.reads + ops.writes + ops.errors
    queries, commands = sum(w.queries for w in observed.workers), sum(w.commands for w in observed.workers)
    return ServerLoad(
        db_queries_per_second=_ratio(queries, seconds),
        db_queries_per_op=_ratio(queries, operations),
        cache_commands_per_second=None if observed.own_connection else _ratio(commands, seconds),
        cache_commands_per_op=None if observed.own_connection else _ratio(commands, operations),
    )


def _memory(observed: Observed, hits: int) -> Memory:
    memory = observed.memory
    if observed.service:
        seen = {} if observed.service.is_running else memory.model_dump(include={"keys", "cache_bytes", "evictions"})
        return Memory(**dict.fromkeys(Memory.model_fields) | seen)
    keys_lie_elsewhere = not memory.keys and (observed.own_connection or observed.used_proxy)
    entries_unseen = observed.sampled.error or (hits and not memory.entries_seen)
    return Memory(
        keys=None if keys_lie_elsewhere else memory.keys,
        cache_bytes=None if keys_lie_elsewhere else memory.cache_bytes,
        overhead_bytes=None if entries_unseen else memory.overhead_bytes,
        table_rows=memory.table_rows,
        retained_wal_bytes=memory.retained_wal_bytes,
        evictions=memory.evictions,
        pending_timers=sum(worker.pending_timers for worker in observed.workers),
    )


def _generator(observed: Observed, history: History) -> GeneratorHealth:
    return GeneratorHealth(
        lag_ms=curves.spread(history.lag_ns[history.measured & (history.outcome != NEVER_STARTED)]),
        busy=max(worker.busy for worker in observed.workers),
        loop_lag_p99_ms=max(worker.loop_lag_p99_ms for worker in observed.workers),
        loop_lag_max_ms=max(worker.loop_lag_max_ms for worker in observed.workers),
        clock_doubt_ms=observed.clock_doubt_ns / 1e6,
    )
