"""Whether a run's figures describe the strategy, and not a struggling generator or a broken history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from harness.base.units import nanoseconds
from harness.results import code
from harness.results.facts import Facts, Observed
from harness.results.figures import Figures
from harness.results.records import NEVER_STARTED, UNSETTLED
from harness.results.summary import FaultReview
from harness.verify.history import History
from harness.workload.faults import Damage
from harness.workload.schema import Workload

MAX_LAG_P99_MS = 50
MAX_BUSY = 0.9
MAX_BLOCKED = 0.1
MIN_DELIVERED = 0.95
MAX_QUEUED = 0.25
_QUICK_NS = 5_000_000
_GRACE_NS = 250_000_000
_REMEDY = "lower rate, add workers, or free the machine's cores"


@dataclass(frozen=True)
class Pace:
    """How well the load kept to its schedule."""

    blocked: float = 0  # share of the time
    wanted: float = 0  # share of the time that a worker ran or waited for a core
    lag_p99_ms: float = 0
    delivered: float = 1  # share of the operations that started in time
    queued: float = 0  # share that found their user still busy
    own_waiting_ns: float = 0  # the mean of an operation, without injected stalls

    @classmethod
    def of(cls, workload: Workload, observed: Observed, history: History, figures: Figures) -> Self:
        deadline_ns = nanoseconds(workload.warmup + workload.duration) + _GRACE_NS
        ran = history.outcome != NEVER_STARTED
        late = history.measured & (~ran | (history.start_ns > deadline_ns))
        waiting_ns = np.sum(history.end_ns[ran] - history.start_ns[ran]) - sum(w.stalled_ns for w in observed.workers)
        return cls(
            blocked=max(worker.blocked for worker in observed.workers),
            wanted=max(worker.wanted for worker in observed.workers),
            lag_p99_ms=max(figures.generator.loop_lag_p99_ms, figures.generator.lag_ms.p99 or 0),
            delivered=1 - int(late.sum()) / max(1, int(history.measured.sum())),
            queued=figures.ops.queued or 0,
            own_waiting_ns=waiting_ns / max(1, int(ran.sum())),
        )


def overload(workload: Workload, pace: Pace) -> str | None:
    if pace.blocked > MAX_BLOCKED:
        return f"the event loop was blocked {pace.blocked:.0%} of the time; a strategy must await, not sleep or block"
    if workload.rate == "max":
        return None  # a busy loop is the point
    if pace.wanted > MAX_BUSY:
        share = f"{pace.wanted:.0%} of the time"
        return f"the generator was overloaded: a worker ran or waited for a core {share}; {_REMEDY}"
    if pace.lag_p99_ms > MAX_LAG_P99_MS:
        lag = f"{pace.lag_p99_ms:.0f} ms at the 99th percentile"
        return f"the generator lagged by {lag} (the limit is {MAX_LAG_P99_MS}); {_REMEDY}"
    has_few_users = workload.users < workload.ample_users
    advice = f"raise users to {workload.ample_users:,}" if has_few_users else "raise users"
    # With ample users, it takes a strategy that waits long to hold them up, and that is a result.
    if pace.delivered < MIN_DELIVERED and (has_few_users or pace.own_waiting_ns < _QUICK_NS):
        shortfall = f"only {pace.delivered:.0%} of the asked load was delivered"
        return f"{shortfall}, as each user waits for one operation at a time; {advice} or lower rate"
    if pace.queued > MAX_QUEUED and has_few_users:
        return f"{pace.queued:.0%} of the operations had to wait for their user's previous one; {advice} or lower rate"
    return None


def problems(
    facts: Facts, observed: Observed, history: History, figures: Figures, faults: Sequence[FaultReview], pace: Pace
) -> list[str]:
    found = [
        *facts.problems,
        *_gaps_in_the_history(facts.config, observed, history, figures),
        *_other_code_or_memory(facts, observed),
        *_missed_injections(facts.config, observed, faults),
        _saturation(facts.config, observed, figures, pace) or overload(facts.config, pace),
    ]
    return list(dict.fromkeys(filter(None, found)))


def _saturation(workload: Workload, observed: Observed, figures: Figures, pace: Pace) -> str | None:
    """A service that waits for Redis to come back falls behind too, and that is a result."""
    if not observed.service or workload.rate == "max" or workload.faults_doing(Damage.FAILED_COMMANDS):
        return None
    served = figures.ops.per_second
    if pace.delivered >= MIN_DELIVERED and (pace.queued <= MAX_QUEUED or served >= MIN_DELIVERED * workload.rate):
        return None
    if workload.users < workload.ample_users or not served:
        return None
    return (
        f"the service did not keep up: it served {served:,.0f} of {workload.rate:,.0f} operations a second, so the "
        f"figures would be those of its queue; try --set rate={float(f'{served / 2:.1g}'):g}"
    )


def _gaps_in_the_history(workload: Workload, observed: Observed, history: History, figures: Figures) -> Iterator[str]:
    recorded, unsettled = len(np.unique(history.commits.row)), int((history.outcome == UNSETTLED).sum())
    if not recorded <= observed.commits <= recorded + unsettled:
        yield f"the history is incomplete: PostgreSQL committed {observed.commits} writes, and it has {recorded}"
    if len(history.op) != observed.operations:
        yield f"the history has {len(history.op)} operations, and the run made {observed.operations}"
    if not figures.ops.reads:
        yield "no read returned a value"
    if not figures.ops.writes and workload.mix.write + workload.mix.external_write:
        yield "no write succeeded"


def _other_code_or_memory(facts: Facts, observed: Observed) -> Iterator[str]:
    seen = dict(facts.code_files)
    for worker in observed.workers:
        for name in code.differing(seen, worker.code_files):
            yield f"{name} changed while the command ran, or differs between machines"
        for path in worker.foreign_files:
            yield f"it opened {path}, which belongs to the other revision; find files from __file__"
        seen |= worker.code_files
    several_nodes = facts.config.nodes > 1 or facts.config.faults_doing(Damage.DEAD_WRITERS)
    if observed.serial and observed.serial.shares_memory and several_nodes:
        yield (
            "a new node returned a value without asking PostgreSQL, although Redis was empty, so the nodes share a "
            "file, a server, or memory in a standard or compiled module; keep a node's state in your own modules"
        )


def _missed_injections(workload: Workload, observed: Observed, faults: Sequence[FaultReview]) -> Iterator[str]:
    for_the_cache = sorted({fault.kind for fault in workload.faults_doing(Damage.FAILED_COMMANDS)})
    if workload.delays.cache.share:
        for_the_cache.append("delays.cache")
    if observed.own_connection and for_the_cache:
        yield f"{' and '.join(for_the_cache)} cannot reach the strategy's own connection to Redis"
    for fault in faults:
        if fault.status == "never fired" and not (observed.own_connection and fault.kind in for_the_cache):
            yield f"the fault {fault.kind} never fired; check its at, for and share"
