"""Which operations each user makes, and when. A user's sequence depends only on the seed and the user's number."""

from array import array
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate
from math import log
from random import Random

from harness.model.kinds import OPS, PAGE, WRITE
from harness.model.layout import page_item
from harness.workload.schema import Workload


def _cumulative(weights: Iterator[float]) -> array:
    return array("d", accumulate(weights))


class Arrivals:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._mix = list(accumulate(getattr(workload.mix, op) for op in OPS))
        self._products = _cumulative(rank**-workload.skew for rank in range(1, workload.keys + 1))
        self._pages = self._products[: workload.categories * workload.pages_per_category]
        while len(self._pages) < workload.categories * workload.pages_per_category:
            self._pages.append(self._pages[-1] + (len(self._pages) + 1) ** -workload.skew)

    def of(self, user: int) -> Iterator[tuple[int, int, int, bool]]:
        """Nanoseconds since the user's previous operation was due, the kind, the item, and whether to read back."""
        workload, mix, products, pages = self._workload, self._mix, self._products, self._pages
        random = Random(f"{workload.seed}:user:{user}").random
        mean_gap = 0 if workload.rate == "max" else 1e9 * workload.users / workload.rate
        all_kinds, all_products, read_back = mix[-1], products[-1], workload.read_back
        while True:
            gap = int(-log(1 - random()) * mean_gap) if mean_gap else 0
            kind = bisect(mix, random() * all_kinds)
            if kind == PAGE:
                item = page_item(bisect(pages, random() * pages[-1]))
            else:
                item = bisect(products, random() * all_products)
            yield gap, kind, item, kind == WRITE and random() < read_back
