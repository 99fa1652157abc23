"""Limits on the figures of a summary."""

import operator
import re
from dataclasses import dataclass
from typing import Self

from harness.base.errors import suggest
from harness.base.units import parse_share
from harness.results.figures import FIGURES, Figures
from harness.results.summary import ThresholdVerdict

_COMPARISONS = {
    "<=": operator.le, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, ">": operator.gt, "=": operator.eq,
}  # fmt: skip


@dataclass(frozen=True)
class Threshold:
    name: str
    rule: str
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
            return cls(name, rule, path, match[1], parse_share(match[2].strip()))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def judge(self, figures: Figures | None) -> ThresholdVerdict:
        value, ceiling = (figures.at(self.path), figures.ceiling(self.path)) if figures else (None, None)
        if figures and figures.stale.rate == 0 and self.path.startswith("stale.age_ms"):
            value = ceiling = 0  # with reads and none of them stale there is no age, and so none above any limit
        held = all(each is not None and _COMPARISONS[self.comparison](each, self.limit) for each in (value, ceiling))
        return ThresholdVerdict(figure=self.name, rule=self.rule, value=value, cut_short=value != ceiling, held=held)


def judge(thresholds: dict[str, str], figures: Figures | None) -> list[ThresholdVerdict]:
    return [Threshold.parse(name, rule).judge(figures) for name, rule in thresholds.items()]
