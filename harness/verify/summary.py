"""From a history and the facts of its run to its summary."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from harness.base.units import nanoseconds
from harness.promise import Promise
from harness.results import code, thresholds
from harness.results.facts import ErrorKind, Facts, Identity, Observed, ServiceFacts
from harness.results.figures import Figures
from harness.results.summary import Curves, Summary
from harness.verify import curves, faults, figures, promises, timelines, validity
from harness.verify.analysis import Analysis
from harness.verify.history import History


def unverified(facts: Facts) -> Summary:
    """For a run whose history is incomplete. Any figure from it could be wrong, so there are none."""
    return Summary(
        **_description(facts),
        valid=False,
        problems=facts.problems or ["the run was killed before it finished"],
        figures=None,
        faults=[],
        errors=[],
        worst=[],
        curves=None,
        promises=[],
        thresholds=thresholds.judge(facts.config.thresholds, None),
        notes=[],
    )


def summarise(facts: Facts, history: History, calls: pd.DataFrame) -> Summary:
    assert facts.observed
    workload, observed = facts.config, facts.observed
    analysis = Analysis(facts, observed, history, calls)
    found, reviews, errors = figures.of(analysis), faults.review(analysis), _errors(observed)
    pace = validity.Pace.of(workload, observed, history, found)
    problems = validity.problems(facts, observed, history, found, reviews, pace)
    run = promises.VerifiedRun(
        workload,
        history,
        calls,
        found,
        errors,
        not problems,
        observed.clock_doubt_ns,
        analysis.longest_age_ns,
        has_a_cache=not observed.service or observed.service.has_a_cache,
    )
    return Summary(
        **_description(facts),
        valid=not problems,
        problems=problems,
        figures=found,
        faults=reviews,
        errors=errors,
        worst=timelines.worst(analysis.episodes, history, calls, observed.service),
        curves=Curves(
            over_time=curves.over_time(
                history, analysis.verdicts, nanoseconds(workload.warmup), nanoseconds(workload.duration)
            ),
            memory=[] if found.memory.cache_bytes is None else observed.memory_series,
            since_write=curves.since_write(history, analysis.verdicts),
            latency_ms=analysis.latency,
        ),
        promises=[run.judge(Promise(guarantee, despite)) for guarantee, despite in facts.promises],
        thresholds=thresholds.judge(workload.thresholds, found),
        notes=list(_notes(observed, found, errors, pace)),
    )


def _description(facts: Facts) -> dict[str, Any]:
    identity, workload = {name: getattr(facts, name) for name in Identity.model_fields}, facts.config
    if facts.code_files:
        ran = dict(facts.code_files)
        for worker in facts.observed.workers if facts.observed else ():
            ran |= worker.code_files
        identity |= {"code": code.fingerprint(ran), "code_files": dict(sorted(ran.items()))}
    settings = {"seed": workload.seed, "options": workload.strategies, "settings": workload.settings}
    return identity | settings | {"injected": faults.injected(workload)}


def _errors(observed: Observed) -> list[ErrorKind]:
    merged: dict[tuple[str, str], ErrorKind] = {}
    for error in (error for worker in observed.workers for error in worker.errors):
        kind = (error.traceback or error.during, error.message.partition(":")[0])
        merged.setdefault(kind, error.model_copy(update={"count": 0})).count += error.count
    return sorted(merged.values(), key=lambda error: -error.count)


def _notes(observed: Observed, found: Figures, errors: Sequence[ErrorKind], pace: validity.Pace) -> Iterator[str]:
    if pace.delivered < validity.MIN_DELIVERED:
        yield f"only {pace.delivered:.0%} of the load started in time"
    if found.stale.outlived_ttl:
        yield f"{found.stale.outlived_ttl:,} reads were stale for longer than the TTL"
    if observed.sampled.error:
        yield f"peek() failed, so the sampler saw nothing: {observed.sampled.error}"
    elif found.sampled.samples and found.sampled.cached is None:
        yield "the sampler found no entries; a strategy with its own key layout needs peek()"
    if observed.own_connection:
        yield "the strategy has its own Redis connection, which delays, faults and tracing cannot reach"
    elif observed.used_proxy:
        yield "its library's commands went through a proxy, and were matched to operations by key, value and time"
    if observed.service:
        yield from _notes_on(observed.service)
    if observed.service and observed.serial and observed.serial.write.commands is None:
        yield "it makes calls between requests, so those of one read or write could not be counted"
    if not all(worker.drained for worker in observed.workers):
        yield "timers or feed events were still pending after the drain"
    if found.memory.evictions == 0 and found.hit_ratio and not errors:
        yield "Redis evicted nothing; lower maxmemory"


def _notes_on(service: ServiceFacts) -> Iterator[str]:
    if service.is_running:
        yield "its servers are out of reach, so no delay was injected, and causes, hits and costs are not known"
    elif not service.hits_are_seen:
        yield "its SQL does not show which reads loaded their row, so the hit ratio is not known"
    if not service.has_a_cache:
        yield "it sent no command to REDIS_URL, and its reads ask the database; if that is meant, set `redis: false`"
    if service.answered_early:
        yield f"{service.answered_early:,} writes were answered before they had committed"
