"""What a run broke."""

from harness.results import words
from harness.results.summary import Summary

MAX_TIMEOUT_SHARE = 0.01


def unexpected_errors(run: Summary) -> int:
    return sum(error.count for error in run.errors if not error.injected and not error.timeout)


def allows_timeouts(run: Summary) -> bool:
    """A workload that puts a limit of its own on them."""
    return any(each.figure in ("ops.timeouts", "ops.errors", "ops.error_rate") for each in run.thresholds)


def _timeout_share(run: Summary) -> float:
    ops = run.figures and run.figures.ops
    return ops.timeouts / max(1, ops.reads + ops.writes + ops.errors) if ops else 0


def breaches(run: Summary) -> list[str]:
    """What a run broke: promises, thresholds, and the unspoken promise to return the right value."""
    found = [f"broke its promise: {each.text}" for each in run.promises if each.status == "broken"]
    if run.promises and (count := unexpected_errors(run)):
        found.append(f"raised {count:,} errors that nothing injected, so its promise is unproven")
    if (run.promises or run.thresholds) and _timeout_share(run) > MAX_TIMEOUT_SHARE and not allows_timeouts(run):
        found.append(f"let {words.percent(_timeout_share(run))} of the operations time out, so the rest prove little")
    if wrong := run.figure("violations.wrong_value"):
        found.append(f"returned {wrong:,} wrong values")
    for each in run.thresholds:
        if not each.held:
            found.append(f"broke a threshold: {each.figure} is {words.threshold_value(each)}, and must be {each.rule}")
    return found
