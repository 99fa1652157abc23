"""The CI gate: validity, promises and thresholds, and regressions against a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.errors import Exit
from harness.report import compare, words
from harness.report.compare import Group, Metric
from harness.store.folder import Summary

_EXACT = {
    f"serial.{step}.{kind}": f"{what} per {step}"
    for step in ("hit", "miss", "write")
    for kind, what in (("commands", "Redis commands"), ("queries", "database queries"))
}
_ENTRY_BYTES = "serial.entry_bytes"
_ALLOCATOR_SLACK = 1.1  # a number in a key's name can tip it into the next size class


@dataclass(frozen=True)
class Check:
    subject: str
    name: str
    code: Exit
    detail: str

    @property
    def passed(self) -> bool:
        return self.code == Exit.FINE


@dataclass
class Verdict:
    checks: list[Check] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def code(self) -> Exit:
        return max((check.code for check in self.checks), default=Exit.FINE)


def judge(runs: Sequence[Summary], baseline: Sequence[Summary] | None = None) -> Verdict:
    verdict = Verdict(warnings=compare.warnings([*runs, *(baseline or ())]))
    old_groups = [group for table in compare.tables(baseline or ()) for group in table.groups]
    unmatched = list(old_groups)
    for table in compare.tables(runs):
        for group in table.groups:
            subject = f"{group.label} on {table.title}"
            verdict.checks += _own_checks(subject, group)
            if baseline is None or not group.valid_runs:
                continue
            if (old := _counterpart(group, old_groups)) is None:
                detail = "the baseline has no run of this strategy with these workload settings"
                verdict.checks.append(Check(subject, "baseline", Exit.BROKEN, detail))
            elif not old.valid_runs:
                verdict.checks.append(Check(subject, "baseline", Exit.INVALID, f"it is invalid: {old.problems[0]}"))
            else:
                unmatched = [other for other in unmatched if other is not old]
                verdict.checks += _regressions(subject, group, old)
                if min(len(group.valid_runs), len(old.valid_runs)) < 3:
                    verdict.warnings.append(f"{subject}: with fewer than 3 repeats a side, only gross changes show.")
    verdict.warnings += [
        f"{old.label} on {old.first['workload']} of the baseline was not compared." for old in unmatched
    ]
    return verdict


def exit_code(runs: Sequence[Summary]) -> Exit:
    """Of `run` and `report`. They show the errors of a strategy that promises nothing; only the gate fails on those."""
    if not all(run["valid"] for run in runs):
        return Exit.INVALID
    return Exit.BROKEN if any(map(compare.breaches, runs)) else Exit.FINE


def _own_checks(subject: str, group: Group) -> list[Check]:
    checks = [Check(subject, "valid", Exit.INVALID, problem) for problem in group.problems]
    checks = checks or [Check(subject, "valid", Exit.FINE, f"{len(group.runs)} runs")]
    broken = Group(group.valid_runs).breaches
    if not group.first["promises"] and (count := sum(map(compare.raised, group.valid_runs))):
        broken.append(f"raised {count:,} errors that nothing injected")
    name = "promises and thresholds"
    return checks + (
        [Check(subject, name, Exit.BROKEN, each) for each in broken] or [Check(subject, name, Exit.FINE, "none broken")]
    )


def _counterpart(group: Group, old_groups: Sequence[Group]) -> Group | None:
    """A changed option is a change to judge. Only between namesakes do the options pick the partner."""
    same = [old for old in old_groups if all(old.first[key] == group.first[key] for key in ("strategy", "settings"))]
    for key in ("workload", "options"):
        same = [old for old in same if old.first[key] == group.first[key]] or same
    return same[0] if len(same) == 1 else None


def _regressions(subject: str, new: Group, old: Group) -> list[Check]:
    checks = []

    def add(name: str, regressed: bool, before: str, after: str) -> None:
        checks.append(Check(subject, name, Exit.BROKEN if regressed else Exit.FINE, f"from {before} to {after}"))

    for path, name in (
        _EXACT | {_ENTRY_BYTES: "bytes per entry", "serial.late_fill_sticks": "late fills that stick"}
    ).items():
        before, after = old.most(path), min(new.values(path), default=None)
        if before is not None:
            allowed = before * (_ALLOCATOR_SLACK if path == _ENTRY_BYTES else 1)
            add(name, after is None or after > allowed, words.number(before), words.number(after))
    for metric in (*compare.METRICS, _stale_age(new, old)):
        before, after = old.typical(metric.path), new.typical(metric.path)
        vanished = before is not None and after is None and not metric.path.startswith("stale.age")
        add(metric.label, vanished or compare.worse(new, old, metric), metric.show(before), metric.show(after))
    for promise in old.first["promises"]:
        status = {
            each["status"]
            for run in new.valid_runs
            for each in run["promises"]
            if each["guarantee"] == promise["guarantee"]
        }
        if promise["status"] == "held":
            add(f"promise: {promise['text']}", "held" not in status, "held", min(status, default="not made"))
    return checks


def _stale_age(new: Group, old: Group) -> Metric:
    """Losing a second delete may hardly move the rate, but the oldest value then lives for a TTL."""
    enough = min(group.typical("stale.episodes") or 0 for group in (new, old)) >= 10
    return Metric("oldest stale read", "stale.age_ms.max", words.milliseconds, 2, 250 if enough else float("inf"), 4)
