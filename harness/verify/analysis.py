"""The checker's findings about one run, which its figures, faults and timelines all draw on."""

import pandas as pd

from harness.base.units import nanoseconds
from harness.model.kinds import WRITE
from harness.results.facts import Facts, Observed
from harness.results.records import NEVER_STARTED
from harness.results.summary import LatencyCurves
from harness.verify import causes, curves, dead_work, episodes, feed, latency, staleness
from harness.verify.history import History

_EXPIRY_SLACK_NS = 2_000_000  # Redis counts whole milliseconds


class Analysis:
    def __init__(self, facts: Facts, observed: Observed, history: History, calls: pd.DataFrame) -> None:
        self.facts, self.observed, self.history, self.calls = facts, observed, history, calls
        self.workload = workload = facts.config
        self.end_ns = nanoseconds(workload.warmup + workload.duration)
        ttl_ns = nanoseconds(workload.ttl)

        self.verdicts = staleness.check(history, observed.clock_doubt_ns)
        self.events = feed.follow(facts, history, calls)
        self.dead_work = dead_work.find(workload, observed, history, calls)
        self.stale = causes.stale_reads(history, self.verdicts)
        traced = observed.is_traced
        causes.add_causes(self.stale, history, self.verdicts, calls, self.events, self.dead_work, traced)
        self.episodes = episodes.gather(self.stale)
        expires = observed.serial.entry_expires if observed.serial else None
        episodes.add_endings(self.episodes, history, self.verdicts, calls, ttl_ns, self.end_ns, traced, expires)

        self.latency = _latency_curves(history)
        longest_service_ns = (history.end_ns - history.start_ns).max(where=history.outcome != NEVER_STARTED, initial=0)
        self.longest_age_ns = ttl_ns + int(longest_service_ns) + _EXPIRY_SLACK_NS + observed.clock_doubt_ns


def _latency_curves(history: History) -> LatencyCurves:
    """Failed operations count too, or a timeout would improve the percentiles."""
    taken = latency.latency_ns(history)
    return LatencyCurves(
        percentiles=list(curves.PERCENTILES),
        read=curves.percentiles(taken[history.measured & history.is_read]),
        write=curves.percentiles(taken[history.measured & (history.op == WRITE)]),
    )
