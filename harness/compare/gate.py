"""The CI gate: validity, promises and thresholds, and regressions against a baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum

from harness.base.errors import Exit
from harness.compare import breaches, differences, metrics, repeats
from harness.compare.metrics import Metric
from harness.compare.pooling import Repeats
from harness.results import words
from harness.results.summary import PromiseVerdict, Summary

# Any rise counts, beyond this factor. A number in a key's name can tip an entry into the allocator's next size class.
_EXACT = {
    **{
        f"serial.{step}.{kind}": (f"{what} per {step}", 1.0)
        for step in ("hit", "miss", "write")
        for kind, what in (("commands", "Redis commands"), ("queries", "database queries"))
    },
    "serial.entry_bytes": ("bytes per entry", 1.1),
    "serial.late_fill_sticks": ("late fills that stick", 1.0),
    "serial.early_refill_sticks": ("reads before a commit that stick", 1.0),
}


class Outcome(Enum):
    HELD = "held"
    NOT_JUDGED = "not judged"
    FAILED = "FAILED"
    INVALID = "INVALID"


@dataclass(frozen=True)
class Check:
    subject: str
    name: str
    outcome: Outcome
    detail: str

    @property
    def fails(self) -> bool:
        return self.outcome in (Outcome.FAILED, Outcome.INVALID)


@dataclass
class Verdict:
    checks: list[Check] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def code(self) -> Exit:
        outcomes = {check.outcome for check in self.checks}
        return Exit.INVALID if Outcome.INVALID in outcomes else Exit.BROKEN if Outcome.FAILED in outcomes else Exit.FINE


Finding = tuple[str, Outcome, str]  # a check's name, outcome and detail


def judge(
    runs: Sequence[Summary],
    baseline: Sequence[Summary] | None = None,
    missing: Sequence[str] = (),
    newcomers: Sequence[str] = (),
) -> Verdict:
    """`missing` describes planned runs that were not made. `newcomers` are strategies that the base does not have."""
    verdict = Verdict(warnings=repeats.warnings([*runs, *(baseline or ())]))
    verdict.checks += [Check("the result", "complete", Outcome.INVALID, each) for each in missing]
    old_groups = [group for table in repeats.tables(baseline or ()) for group in table.groups]
    unmatched = list(old_groups)
    for table in repeats.tables(runs):
        for group in table.groups:
            subject, findings = f"{group.label} on {table.title}", list(_on_its_own(group))
            if baseline is not None and group.valid_runs:
                old = _counterpart(group, old_groups)
                findings += _against(group, old, group.first.strategy in newcomers)
                unmatched = [other for other in unmatched if other is not old]
                if old and 0 < min(len(group.valid_runs), len(old.valid_runs)) < 3:
                    verdict.warnings.append(f"{subject}: with fewer than 3 repeats a side, only gross changes show.")
            verdict.checks += [Check(subject, *finding) for finding in findings]
    verdict.warnings += [f"{old.label} on {old.first.workload} of the baseline was not compared." for old in unmatched]
    return verdict


def exit_code(runs: Sequence[Summary]) -> Exit:
    """Of `run` and `report`. They show the errors of a strategy that promises nothing; only the gate fails on those."""
    if not all(run.valid for run in runs):
        return Exit.INVALID
    return Exit.BROKEN if any(map(breaches.breaches, runs)) else Exit.FINE


def _held_if(held: bool) -> Outcome:
    return Outcome.HELD if held else Outcome.FAILED


def _on_its_own(group: Repeats) -> Iterator[Finding]:
    for problem in group.problems:
        yield "valid", Outcome.INVALID, problem
    if not group.problems:
        yield "valid", Outcome.HELD, f"{len(group.runs)} runs"
    if not (runs := group.valid_runs):
        return
    wrong, raised = group.total("violations.wrong_value"), sum(map(breaches.unexpected_errors, runs))
    yield "right values", _held_if(not wrong), f"returned {words.number(wrong)} wrong values"
    yield "errors", _held_if(not raised), f"raised {raised:,} errors that nothing injected"
    allowed = all(breaches.allows_timeouts(run) or not run.figure("ops.timeouts") for run in runs)
    yield "timeouts", _held_if(allowed), f"{words.number(group.total('ops.timeouts'))} operations timed out"
    for text, promise in group.promises.items():
        outcome = {"held": Outcome.HELD, "broken": Outcome.FAILED}.get(promise.status, Outcome.NOT_JUDGED)
        yield f"promise: {text}", outcome, _standing(promise)
    for name, verdicts in group.thresholds.items():
        values = ", ".join(map(words.threshold_value, verdicts))
        yield f"threshold: {name}", _held_if(all(each.held for each in verdicts)), values


def _standing(promise: PromiseVerdict) -> str:
    if promise.status == "broken":
        return f"broke its promise {promise.breaches:,} times"
    return f"{promise.status} ({promise.why})" if promise.why else promise.status


def _counterpart(group: Repeats, old_groups: Sequence[Repeats]) -> Repeats | None:
    """A changed option is a change to judge. Only between namesakes do the options pick the partner."""
    new = group.first
    same = [old for old in old_groups if old.first.strategy == new.strategy and old.settings == group.settings]
    same = [old for old in same if old.first.workload == new.workload] or same
    same = [old for old in same if old.first.options == new.options] or same
    same = [old for old in same if old.valid_runs] or same
    return same[0] if len(same) == 1 else None


def _against(new: Repeats, old: Repeats | None, is_newcomer: bool) -> Iterator[Finding]:
    if old is None and is_newcomer:
        yield "baseline", Outcome.NOT_JUDGED, "the base does not have this strategy"
    elif old is None:
        yield "baseline", Outcome.FAILED, "the baseline has no run of this strategy with these workload settings"
    elif not old.valid_runs:
        yield "baseline", Outcome.INVALID, f"it is invalid: {old.problems[0]}"
    else:
        yield from _exact_figures(new, old)
        yield from _noisy_figures(new, old)
        yield from _kept_promises(new, old)


def _change(name: str, before: float | None, after: float | None, is_worse: bool, show: words.Show) -> Finding:
    """A figure that can no longer be seen may hide anything."""
    outcome = Outcome.NOT_JUDGED if before is None else _held_if(after is not None and not is_worse)
    return name, outcome, f"from {show(before)} to {show(after)}"


def _exact_figures(new: Repeats, old: Repeats) -> Iterator[Finding]:
    for path, (name, factor) in _EXACT.items():
        before, after = old.most(path), min(new.values(path), default=None)
        is_worse = before is not None and after is not None and after > before * factor
        yield _change(name, before, after, is_worse, words.number)


def _noisy_figures(new: Repeats, old: Repeats) -> Iterator[Finding]:
    for metric in metrics.METRICS:
        before, after = old.typical(metric.path), new.typical(metric.path)
        name, outcome, detail = _change(metric.label, before, after, differences.worse(new, old, metric), metric.show)
        if metric is metrics.STALENESS and outcome is Outcome.HELD and differences.may_be_staler(new, old):
            outcome, detail = Outcome.NOT_JUDGED, f"{detail}, and the runs are too short to tell"
        yield name, outcome, detail
    # Losing a second delete may hardly move the rate, but the oldest value then lives for a TTL.
    age = Metric("oldest stale read", "stale.age_ms.max", words.milliseconds, 2, 250, 4)
    before, after = old.typical(age.path) or 0, new.typical(age.path) or 0
    if min(group.typical("stale.episodes") or 0 for group in (new, old)) >= 10 or after <= before:
        yield _change(age.label, before, after, differences.worse(new, old, age), age.show)
    else:
        yield age.label, Outcome.NOT_JUDGED, f"from {age.show(before)} to {age.show(after)}, in too few episodes"


def _kept_promises(new: Repeats, old: Repeats) -> Iterator[Finding]:
    """What held in any repeat of the baseline must hold now, and what applied must still be promised."""
    before = [promise for run in old.valid_runs for promise in run.promises if promise.status != "not applicable"]
    for guarantee, text in {promise.guarantee: promise.text for promise in before}.items():
        was = {promise.status for promise in before if promise.guarantee == guarantee}
        now = {each.status for run in new.valid_runs for each in run.promises if each.guarantee == guarantee}
        kept = "held" in now if "held" in was else bool(now - {"not applicable"})
        after = "held" if "held" in now else min(now, default="not made")
        yield f"kept promise: {text}", _held_if(kept), f"from {'held' if 'held' in was else min(was)} to {after}"
