"""A comparison in plain sentences."""

from collections.abc import Sequence

from harness.compare.differences import worse
from harness.compare.metrics import STALENESS
from harness.compare.pooling import Repeats
from harness.compare.repeats import Table
from harness.results import words


def finding(table: Table) -> list[str]:
    """It calls a difference only where `worse` does."""
    groups = sorted(table.measured, key=lambda group: group.typical(STALENESS.path) or 0)
    wrong = [group for group in groups if group.total("violations.wrong_value")]
    groups = [group for group in groups if group not in wrong]
    sentences = [f"{_names(wrong)} returned wrong values."] if wrong else []
    if invalid := [group for group in table.groups if not group.valid_runs]:
        sentences.append(f"{_names(invalid)} had no valid run.")
    clean = [group for group in groups if not group.total("stale.reads")]
    stale = [group for group in groups if group not in clean]
    if clean:
        caveat = _errors_among(clean)
        bound = max((group.interval(STALENESS.path) or (0, 1)) for group in clean)
        sentences.append(f"{_names(clean)} served no stale read{caveat}; the true rate is {words.interval(bound)}.")
    if len(stale) == 1:
        sentences.append(f"{stale[0].label} served {_staleness(stale[0])}.")
    elif stale:
        best, worst = stale[0], stale[-1]
        peers = [group for group in stale[1:] if not worse(group, best, STALENESS)]
        lead = "Of the rest, " if clean else ""
        if worst in peers:
            rates = " to ".join(words.percent(group.typical(STALENESS.path)) for group in (best, worst))
            sentences.append(f"The data shows no difference in stale rate between {_names(stale)} ({rates}).")
        else:
            tie = f"; the data does not separate it from {_names(peers)}" if peers else ""
            sentences.append(f"{lead}{best.label} served the fewest: {_staleness(best)}{tie}.")
            sentences.append(f"{worst.label} served the most: {_staleness(worst)}.")
    return sentences


def _errors_among(groups: Sequence[Repeats]) -> str:
    if not (failed := [group for group in groups if group.total("ops.errors")]):
        return ""
    return f" ({_names(failed)} also had errors)" if len(groups) > 1 else ", but had errors"


def _staleness(group: Repeats) -> str:
    age = group.oldest if group.oldest.startswith("at least") else f"up to {group.oldest}"
    return f"{words.percent(group.typical(STALENESS.path))} stale reads, {age} old"


def _names(groups: Sequence[Repeats]) -> str:
    labels = [group.label for group in groups]
    return " and ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))
