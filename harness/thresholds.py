"""Limits on the figures of a summary."""

import operator
import re
from dataclasses import dataclass
from typing import Any, Self

from harness.errors import suggest
from harness.records import CAUSES
from harness.units import parse_share

_SPREAD = ("p50", "p90", "p99", "p999", "max")
_SECTIONS: dict[str, Any] = {
    "ops": "reads writes errors timeouts error_rate per_second",
    "stale": "reads rate rate_ci.0 rate_ci.1 episodes largest_episode episode_squares outlived_ttl",
    "stale.causes": " ".join(CAUSES),
    "behind": "reads rate",
    "sampled": "samples cached behind stuck",
    "violations": "read_your_writes monotonic_reads wrong_value",
    "load": "db_queries_per_second cache_commands_per_second db_queries_per_op cache_commands_per_op",
    "memory": "cache_bytes overhead_bytes keys evictions pending_timers table_rows retained_wal_bytes",
    "feed": "events backlog_max",
    "generator": "busy loop_lag_p99_ms loop_lag_max_ms clock_doubt_ms",
    **{f"serial.{step}": "commands queries" for step in ("miss", "hit", "write")},
    **dict.fromkeys(("stale.age_ms", "feed.lag_ms", "generator.lag_ms"), " ".join(_SPREAD)),
    **{f"{time}.{kind}": " ".join(_SPREAD) for time in ("latency_ms", "service_ms") for kind in ("read", "write")},
}
FIGURES = {"hit_ratio", "serial.entry_bytes", "serial.late_fill_sticks"} | {
    f"{section}.{name}" for section, names in _SECTIONS.items() for name in names.split()
}
_COMPARISONS = {
    "<=": operator.le, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, ">": operator.gt, "=": operator.eq,
}  # fmt: skip


def figure(summary: dict[str, Any], path: str) -> Any:
    """The entry at a dotted path, or None if the run did not observe it."""
    found: Any = summary
    for part in path.split("."):
        if found is None:
            return None
        found = found[int(part)] if isinstance(found, list) else found.get(part)
    return found


@dataclass(frozen=True)
class Threshold:
    path: str
    comparison: str
    limit: float

    @classmethod
    def parse(cls, name: str, rule: str) -> Self:
        path = re.sub(r"\[(\d)\]", r".\1", name)
        if path not in FIGURES:
            raise ValueError(f"{name} is not a figure of summary.json; {suggest(path, FIGURES)}")
        match = re.fullmatch(rf"\s*({'|'.join(_COMPARISONS)})(.+)", rule)
        if not match:
            raise ValueError(f'{name}: {rule!r} is not a comparison; write it like "< 0.01"')
        try:
            return cls(path, match[1], parse_share(match[2].strip()))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def observed(self, summary: dict[str, Any]) -> float | None:
        # With reads and none of them stale there is no age, and so none above any limit.
        if self.path.startswith("stale.age_ms") and figure(summary, "stale.rate") == 0:
            return 0
        return figure(summary, self.path)

    def holds(self, summary: dict[str, Any]) -> bool:
        value = self.observed(summary)
        return value is not None and _COMPARISONS[self.comparison](value, self.limit)


def judge(thresholds: dict[str, str], summary: dict[str, Any]) -> list[dict[str, Any]]:
    parsed = {name: Threshold.parse(name, rule) for name, rule in thresholds.items()}
    return [
        {"figure": name, "rule": thresholds[name], "value": each.observed(summary), "held": each.holds(summary)}
        for name, each in parsed.items()
    ]
