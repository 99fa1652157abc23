"""Whether a run bore out what its strategy declares."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from harness.model import kinds
from harness.model.versioned import Column
from harness.promise import Promise
from harness.results import records
from harness.results.facts import ErrorKind
from harness.results.figures import Figures
from harness.results.summary import PromiseVerdict
from harness.verify import causes, sessions, staleness
from harness.verify.arrays import NEVER
from harness.verify.history import History
from harness.workload.schema import Workload

_TTLS_TO_TEST_AN_AGE = 1.25


@dataclass(frozen=True)
class Evidence:
    """What a run showed about one guarantee."""

    breaches: int = 0
    excused: int = 0  # further ones, after a write met with an accident that the promise does not cover
    valid: bool = True
    was_tested: bool = True  # some read could have broken it
    has_errors: bool = False  # timeouts, or errors that nothing injected
    too_short: bool = False
    has_a_cache: bool = True


def verdict(promise: Promise, conditions: Set[str], evidence: Evidence) -> PromiseVerdict:
    doubts = {
        "no read came after a write that it could have missed": not evidence.was_tested,
        "it used no cache": not evidence.has_a_cache,
        "operations failed or timed out": evidence.has_errors,
        "Redis was full and refused invalidations": evidence.excused > 0,
        "the run is too short for its TTL": evidence.too_short,
    }
    why = next((doubt for doubt, applies in doubts.items() if applies), "")
    if not promise.covers(conditions):
        status, why = "not applicable", f"this run had {', '.join(sorted(conditions - promise.despite))}"
    elif not evidence.valid:
        status, why = "unproven", "the run is invalid"
    elif evidence.breaches:
        status, why = "broken", ""
    else:
        status = "unproven" if why else "held"
    declared = {"guarantee": promise.guarantee, "despite": sorted(promise.despite), "text": str(promise)}
    return PromiseVerdict.model_validate(declared | {"status": status, "why": why, "breaches": evidence.breaches})


@dataclass(frozen=True)
class VerifiedRun:
    """As much of a run as its promises need."""

    workload: Workload
    history: History
    calls: pd.DataFrame
    figures: Figures
    errors: Sequence[ErrorKind]
    valid: bool
    doubt_ns: int
    longest_age_ns: int  # that the TTL allows
    has_a_cache: bool = True

    def judge(self, promise: Promise) -> PromiseVerdict:
        workload, figures, guarantee = self.workload, self.figures, promise.guarantee
        seen = {
            "never_stale": figures.stale.reads,
            "read_your_writes": figures.violations.read_your_writes,
            "age_within_ttl": figures.stale.outlived_ttl,
        }[guarantee]
        uncovered = [writes for name, writes in self._accidents().items() if name not in promise.despite]
        excused_writes = np.logical_or.reduce(uncovered, initial=False)
        breaches = self._breaches_without(excused_writes)[guarantee] if seen and excused_writes.any() else seen
        too_short = workload.warmup + workload.duration < workload.ttl * _TTLS_TO_TEST_AN_AGE
        evidence = Evidence(
            breaches=breaches + figures.violations.wrong_value,
            excused=seen - breaches,
            valid=self.valid,
            was_tested=self._reads_after_writes(by_their_user=guarantee == "read_your_writes"),
            has_errors=figures.ops.timeouts > 0 or any(not error.injected for error in self.errors),
            too_short=guarantee == "age_within_ttl" and too_short,
            has_a_cache=self.has_a_cache,
        )
        return verdict(promise, workload.conditions, evidence)

    def _accidents(self) -> Mapping[str, Column]:
        """The writes that met with something which the workload did not ask for, by the fault that it amounts to."""
        history, calls = self.history, self.calls
        is_write = history.op == kinds.WRITE
        accidents = {"node_crash": is_write & (history.outcome == records.TIMEOUT)}  # it stops where it stands
        if self.workload.maxmemory and any("OutOfMemory" in error.message for error in self.errors):
            refused = calls.write_id[calls.result == records.FAILED]
            accidents["cache_errors"] = is_write & np.isin(history.write_id, refused)
        return accidents

    def _breaches_without(self, writes: Column) -> Mapping[str, int]:
        """A write that never ends makes no read stale, while later writes to its key still do."""
        history = replace(self.history, end_ns=np.where(writes, NEVER, self.history.end_ns))
        verdicts = staleness.check(history, self.doubt_ns)
        stale = causes.stale_reads(history, verdicts)
        return {
            "never_stale": len(stale),
            "read_your_writes": int((verdicts.breaks_read_your_writes & history.measured[history.reads.row]).sum()),
            "age_within_ttl": int((stale.age_ns > self.longest_age_ns).sum()),
        }

    def _reads_after_writes(self, by_their_user: bool) -> bool:
        history, commits = self.history, self.history.commits
        reads = history.reads[history.measured[history.reads.row]]
        written, read = commits.subject.astype(np.int64), reads.subject.astype(np.int64)
        if by_their_user:
            written, read = sessions.session_of(history, commits), sessions.session_of(history, reads)
        first_end = pd.Series(history.end_ns[commits.row]).groupby(written).min()
        first_end_ns = first_end.reindex(read, fill_value=NEVER).to_numpy()
        return bool((first_end_ns < history.start_ns[reads.row]).any())
