"""The names of one run: its schema, its key prefix and its cache keys.

An item is what one cache entry holds: a product's id, or the complement (~n) of a page's number over all categories.
A subject is what has a version: a product (2 * id) or a category (2 * id + 1).
"""

import re
import secrets
from collections.abc import Sequence
from functools import lru_cache

from harness.config import Workload
from harness.records import NONE
from harness.strategy import Group

RUN_NAME = re.compile(r"stalebench_[0-9a-f]{8}")
_KEY = re.compile(r"(product|category):(\d{1,8})(?!\d)(?::page:(\d+))?")


def new_run_name() -> str:
    return f"stalebench_{secrets.token_hex(4)}"


def as_text(key: object) -> str:
    if isinstance(key, str):
        return key
    return str(key, errors="replace") if isinstance(key, (bytes, bytearray, memoryview)) else str(key)


@lru_cache(maxsize=65536)
def subject_of(key: str | bytes) -> int:
    """The subject that a Redis key is about, whatever a strategy has put around the name."""
    match = _KEY.search(as_text(key))
    return 2 * int(match[2]) + (match[1] == "category") if match else NONE


class Layout:
    def __init__(self, name: str, workload: Workload) -> None:
        self.name = name
        self.prefix = f"{name}:"
        self.product_prefix = f"{name}:product:"
        self.products = workload.keys
        self.categories = workload.categories
        self.pages = workload.pages_per_category
        self.page_size = workload.page_size
        self.value_size = workload.value_size
        self._page_keys = lru_cache(maxsize=200_000 // (self.pages or 1))(self._list_page_keys)

    def place(self, item: int) -> tuple[int, int]:
        """A page's category and its number there."""
        page, category = divmod(~item, self.categories)
        return category, page

    def key(self, item: int) -> str:
        if item >= 0:
            return f"{self.product_prefix}{item}"
        category, page = self.place(item)
        return f"{self.prefix}category:{category}:page:{page}"

    def group_key(self, item: int) -> str:
        return self.key(item) if item >= 0 else f"{self.prefix}category:{self.place(item)[0]}"

    def subject(self, item: int) -> tuple[int, int]:
        """An item's subject and page number."""
        if item >= 0:
            return 2 * item, NONE
        category, page = self.place(item)
        return 2 * category + 1, page

    def item_in(self, key: str | bytes) -> int | None:
        """The item that a Redis key is named after, if any."""
        match = _KEY.search(as_text(key))
        if not match or (match[1] == "category" and match[3] is None):
            return None
        if match[1] == "product":
            return int(match[2]) if int(match[2]) < self.products else None
        return ~(int(match[3]) * self.categories + int(match[2]))

    def outdated(self, product: int, version: int = 0, category_version: int = 0) -> tuple[Sequence[str], list[Group]]:
        """The keys and groups that a write to this product outdates."""
        key = self.key(product)
        groups = [Group(key, (key,), version)]
        if not self.pages:
            return (key,), groups
        category = product % self.categories
        pages = self._page_keys(category)
        return (key, *pages), [*groups, Group(self.group_key(~category), pages, category_version)]

    def _list_page_keys(self, category: int) -> tuple[str, ...]:
        return tuple(self.key(~(page * self.categories + category)) for page in range(self.pages))
