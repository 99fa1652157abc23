"""summary.json: a run's figures and verdicts."""

from typing import Any, Literal

from pydantic import model_serializer, model_validator

from harness.promise import Promise
from harness.results.facts import ErrorKind, Identity
from harness.results.figures import Figures, Record, all_null
from harness.workload.schema import Settings


class FiringReview(Record):
    start_s: float
    end_s: float
    hit: dict[str, int]
    stale_reads: int | None  # that it caused
    stale_after_ms: float | None
    stale_at_the_end: bool


class FaultReview(Record):
    kind: str
    status: Literal["fired", "never fired", "not applicable"]
    hit: dict[str, int]
    firings: list[FiringReview]


class Moment(Record):
    ms: float
    who: str
    what: str


class Episode(Record):
    key: str
    version: int
    reads: int
    age_ms: float
    cut_short: bool | None
    cause: str
    events: list[Moment]


class OverTime(Record):
    seconds: list[float]
    ops_per_second: list[float]
    errors_per_second: list[float]
    stale_rate: list[float | None]


class SinceWrite(Record):
    up_to_ms: list[int]
    reads: list[int]
    stale: list[int]


class LatencyCurves(Record):
    percentiles: list[float]
    read: list[float | None]
    write: list[float | None]


class Curves(Record):
    over_time: OverTime
    memory: list[tuple[float, int]]
    since_write: SinceWrite
    latency_ms: LatencyCurves


class PromiseVerdict(Record):
    guarantee: str
    despite: list[str]
    text: str
    status: Literal["held", "broken", "unproven", "not applicable"]
    why: str
    breaches: int

    @model_validator(mode="after")
    def _worded_for_today(self) -> "PromiseVerdict":
        """An old "whatever fails" says nothing of the kinds of fault that came later."""
        self.text = str(Promise(self.guarantee, self.despite))
        return self


class ThresholdVerdict(Record):
    figure: str
    rule: str
    value: float | None
    cut_short: bool  # the value is only a lower bound
    held: bool


class Summary(Identity):
    valid: bool
    problems: list[str]
    seed: int
    options: dict[str, dict[str, Any]]
    settings: Settings
    injected: list[str]
    figures: Figures | None  # None if the history is incomplete. In the file they stand at the top, or nulls do
    faults: list[FaultReview]
    errors: list[ErrorKind]
    worst: list[Episode]
    curves: Curves | None
    promises: list[PromiseVerdict]
    thresholds: list[ThresholdVerdict]
    notes: list[str]

    def figure(self, path: str) -> float | None:
        return self.figures.at(path) if self.figures else None

    @model_validator(mode="before")
    @classmethod
    def _gather_figures(cls, content: dict[str, Any]) -> dict[str, Any]:
        if "figures" in content:
            return content
        has_figures = content["valid"] or content["curves"] is not None
        return content | {"figures": content if has_figures else None}

    @model_serializer(mode="wrap")
    def _spread_figures(self, dump: Any) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for name, value in dump(self).items():
            content |= (value or all_null()) if name == "figures" else {name: value}
        return content
