"""The repeats of one strategy, and the figures that they give together."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from statistics import median

from harness.compare.breaches import breaches
from harness.compare.metrics import STALENESS
from harness.compare.student import mean_interval
from harness.results import words
from harness.results.summary import PromiseVerdict, Summary, ThresholdVerdict
from harness.verify.interval import stale_rate_interval

_WORST_FIRST = ["broken", "unproven", "not applicable", "held"]


@dataclass(eq=False)
class Repeats:
    """The repeats of one strategy, with the same options, on one workload."""

    runs: list[Summary]
    label: str = ""
    unbeaten: bool = False

    @property
    def first(self) -> Summary:
        return self.runs[0]

    @cached_property
    def settings(self) -> str:
        return self.first.settings.model_dump_json()

    @cached_property
    def valid_runs(self) -> list[Summary]:
        return [run for run in self.runs if run.valid]

    def values(self, path: str) -> list[float]:
        return [value for run in self.valid_runs if (value := run.figure(path)) is not None]

    def total(self, path: str) -> float | None:
        return sum(values) if (values := self.values(path)) else None

    def most(self, path: str) -> float | None:
        return max(self.values(path), default=None)

    def typical(self, path: str) -> float | None:
        """The median of the repeats; for the stale rate, the rate over all their reads."""
        if not (values := self.values(path)):
            return None
        if path == STALENESS.path:
            return sum(self.values("stale.reads")) / sum(self.values("ops.reads"))
        return median(values)

    def interval(self, path: str) -> tuple[float, float] | None:
        """95%: for the stale rate from the pooled episodes, for the rest from two or more repeats."""
        values = self.values(path)
        if path == STALENESS.path and values:
            return self._stale_rate_interval()
        return mean_interval(values) if len(values) > 1 else None

    def _stale_rate_interval(self) -> tuple[float, float]:
        stale, squares, reads, writes = (
            int(sum(self.values(each))) for each in ("stale.reads", "stale.episode_squares", "ops.reads", "ops.writes")
        )
        # Runs on one seed meet the same operations and stalls, so together they count as one.
        copies = ceil(len(self.valid_runs) / len({run.seed for run in self.valid_runs}))
        largest = int(max(self.values("stale.largest_episode")))
        return stale_rate_interval(stale, squares * copies, largest * copies, reads, writes // copies)

    @property
    def oldest(self) -> str:
        """The greatest age of a stale read, in words."""
        age = self.most("stale.age_ms.max")
        runs = [run for run in self.valid_runs if run.figure("stale.age_ms.max") == age]
        return words.age(age, any(run.figure("stale.age_cut_short") for run in runs))

    @property
    def promises(self) -> dict[str, PromiseVerdict]:
        """Each promise, with its worst outcome over the valid repeats."""
        verdicts = [promise for run in self.valid_runs for promise in run.promises]
        worst_first = sorted(verdicts, key=lambda promise: _WORST_FIRST.index(promise.status))
        return {each.text: next(worst for worst in worst_first if worst.text == each.text) for each in verdicts}

    @property
    def thresholds(self) -> dict[str, list[ThresholdVerdict]]:
        found: dict[str, list[ThresholdVerdict]] = {}
        for threshold in (threshold for run in self.valid_runs for threshold in run.thresholds):
            found.setdefault(f"{threshold.figure} {threshold.rule}", []).append(threshold)
        return found

    @property
    def breaches(self) -> list[str]:
        return list(dict.fromkeys(breach for run in self.runs for breach in breaches(run)))

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(problem for run in self.runs for problem in run.problems))
