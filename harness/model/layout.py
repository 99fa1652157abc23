"""Items, subjects and cache keys. No other module knows how they are numbered or named.

An *item* is what one cache entry holds: a product, or one page of a category. A *subject* is what has a version: a
product, or a category. Each is one integer, so that it fits a record. With 20 categories:

    product 7               item 7, subject 14
    page 1 of category 3    item ~23 (1 * 20 + 3, complemented), subject 7 (2 * 3 + 1)

The functions on integers work on NumPy arrays too.
"""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

from harness.model.kinds import NONE

RUN_NAME = re.compile(r"stalebench_[0-9a-f]{8}")
MAX_PAGES_PER_CATEGORY = 20_000
FIRST_VERSION, FIRST_WRITE_ID = 1, 0  # of a row that nobody has written
_KEY = re.compile(r"(product|category):(\d{1,8})(?!\d)(?::page:(\d+))?")


@dataclass(slots=True)
class Group:
    """Keys that are outdated together: one product, or all pages of one category."""

    key: str
    keys: Sequence[str]
    version: int = 0  # known once the UPDATE has run


class Shape(Protocol):
    """How much data there is. A workload is one."""

    @property
    def keys(self) -> int: ...
    @property
    def categories(self) -> int: ...
    @property
    def pages_per_category(self) -> int: ...
    @property
    def page_size(self) -> int: ...
    @property
    def value_size(self) -> int: ...


def page_item(number: Any) -> Any:
    """`number` counts through the first page of every category, then through the second."""
    return ~number


def is_page(item: Any) -> Any:
    return item < 0


def place(item: Any, categories: int) -> tuple[Any, Any]:
    """A page's category and its number there."""
    page, category = divmod(~item, categories)
    return category, page


def category_of(product: Any, categories: int) -> Any:
    return product % categories


def subject(row_id: Any, is_category: Any) -> Any:
    return 2 * row_id + is_category


def row_of(subject: Any) -> tuple[Any, Any]:
    """A subject's id in its table, and whether it is a category."""
    return subject // 2, subject % 2 == 1


def subject_name(subject: int) -> str:
    row_id, is_category = row_of(subject)
    return f"{'category' if is_category else 'product'} {row_id}"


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
    return subject(int(match[2]), match[1] == "category") if match else NONE


def short_key(key: object) -> str:
    """For a diagram, whose story is about the first product."""
    return RUN_NAME.sub("", as_text(key)).removeprefix(":").replace("product:0", "key")


def family_of(key: bytes) -> tuple[bool, bool]:
    """The same for keys that are likely to be of a size: those of products, of categories, and the rest."""
    return b"product:" in key, b"category:" in key


class Layout:
    """The names of one run: its schema, its key prefix and its cache keys."""

    def __init__(self, name: str, shape: Shape) -> None:
        self.name = name
        self.prefix = f"{name}:"
        self.products = shape.keys
        self.categories = shape.categories
        self.pages = shape.pages_per_category
        self.page_size = shape.page_size
        self.value_size = shape.value_size
        self._product_prefix = f"{name}:product:"
        self._page_keys = lru_cache(maxsize=200_000 // (self.pages or 1))(self._list_page_keys)

    def key(self, item: int) -> str:
        if item >= 0:
            return f"{self._product_prefix}{item}"
        category, page = place(item, self.categories)
        return f"{self._category_key(category)}:page:{page}"

    def group_key(self, item: int) -> str:
        return self._category_key(place(item, self.categories)[0]) if is_page(item) else self.key(item)

    def pattern_for(self, product: int) -> str:
        """Matches the keys that are named after a product, in a run with at most ten."""
        return f"*{self.prefix}*product:{product}*"

    def subject(self, item: int) -> tuple[int, int]:
        """An item's subject and page number."""
        if item >= 0:
            return subject(item, False), NONE
        category, page = place(item, self.categories)
        return subject(category, True), page

    def item_in(self, key: str | bytes) -> int | None:
        """The item that a Redis key is named after, if any."""
        match = _KEY.search(as_text(key))
        if not match or (match[1] == "category" and match[3] is None):
            return None
        if match[1] == "product":
            return int(match[2]) if int(match[2]) < self.products else None
        return self._page(int(match[2]), int(match[3]))

    def outdated(self, product: int, versions: Sequence[int] = (0, 0)) -> tuple[Sequence[str], list[Group]]:
        """The keys and groups that a write to this product outdates. `versions` are its own and its category's."""
        key = self.key(product)
        groups = [Group(key, (key,), versions[0])]
        if not self.pages:
            return (key,), groups
        category = category_of(product, self.categories)
        pages = self._page_keys(category)
        return (key, *pages), [*groups, Group(self._category_key(category), pages, versions[1])]

    def _page(self, category: int, page: int) -> int:
        return page_item(page * self.categories + category)

    def _category_key(self, category: int) -> str:
        return f"{self.prefix}category:{category}"

    def _list_page_keys(self, category: int) -> tuple[str, ...]:
        return tuple(self.key(self._page(category, page)) for page in range(self.pages))
