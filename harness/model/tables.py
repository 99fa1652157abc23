"""The tables and every statement on them. A statement is its SQL followed by its arguments."""

from collections.abc import Iterator, Sequence
from typing import Any

from harness.model import values
from harness.model.kinds import NONE
from harness.model.layout import Layout, category_of, is_page, place, row_of

Statement = tuple[Any, ...]

NAMES = ("products", "categories", "ledger")
# What a feed reports of a write: these are the first columns of this table.
FEED_TABLE, FEED_COLUMNS = "products", ("id", "version", "category_version", "write_id")

CREATE = """
CREATE TABLE categories (id int PRIMARY KEY, version int NOT NULL DEFAULT 1, write_id bigint NOT NULL DEFAULT 0)
    WITH (fillfactor = 50);
CREATE TABLE products (
    id int NOT NULL, version int NOT NULL DEFAULT 1, category_version int NOT NULL DEFAULT 1,
    write_id bigint NOT NULL DEFAULT 0, category int NOT NULL, price int NOT NULL, body bytea NOT NULL
) WITH (fillfactor = 85);
-- Filled by the statement that writes, so that a write whose answer was lost can be settled.
CREATE TABLE ledger (write_id bigint PRIMARY KEY, version int NOT NULL, category_version int NOT NULL);
"""
_FILL = """
INSERT INTO products (id, category, price, body)
SELECT id, id % $2, id::bigint * 7919 % 100000, substr($3::bytea, 1 + id * $4, $5) FROM generate_series(0, $1 - 1) AS id
"""
_TEXT_BYTES = 16 * 2**20  # the bodies are cut from one text, and overlap if they would need a longer one than this

LOAD_PRODUCT = "SELECT version, write_id, body FROM products WHERE id = $1"
_LOAD_PAGE = """
SELECT version, write_id, (
    SELECT string_agg(id || ':' || price, ',') FROM (
        SELECT id, price FROM products WHERE category = $1 ORDER BY price, id LIMIT $2 OFFSET $3
    ) AS page
) FROM categories WHERE id = $1
"""
_VERSION = {False: "SELECT version FROM products WHERE id = $1", True: "SELECT version FROM categories WHERE id = $1"}
_VERSIONS = """
SELECT coalesce(products.version, categories.version)
FROM unnest($1::int[], $2::bool[]) WITH ORDINALITY AS asked (id, is_category, place)
LEFT JOIN products ON products.id = asked.id AND NOT is_category
LEFT JOIN categories ON categories.id = asked.id AND is_category
ORDER BY place
"""

_UPDATE = """
WITH {category} product AS (
    UPDATE products SET version = version + 1, write_id = $2, price = ($2::bigint * 7919 + id) % 100000 {also}
    WHERE id = $1 RETURNING version, category_version, body
), noted AS (INSERT INTO ledger SELECT $2, version, category_version FROM product)
SELECT version, category_version, body FROM product
"""
UPDATE_PRODUCT = _UPDATE.format(category="", also="")
_UPDATE_WITH_CATEGORY = _UPDATE.format(
    category="raised AS (UPDATE categories SET version = version + 1, write_id = $2 WHERE id = $3 RETURNING version),",
    also=", category_version = (SELECT version FROM raised)",
)

FIND_WRITE = "SELECT version, category_version FROM ledger WHERE write_id = $1"  # as the start of an update's row
COUNT_COMMITS = "SELECT count(*) FROM ledger"
UNDO_ALL_WRITES = (
    "WITH forgotten AS (DELETE FROM ledger) UPDATE products SET version = 1, write_id = 0 WHERE version > 1"
)
COPY_FIRST_PRODUCT = """
INSERT INTO products (id, category, price, body)
SELECT copy, category, price, body FROM products, generate_series($1::int, $2 - 1) AS copy WHERE id = 0
"""
REMOVE_COPIES = "DELETE FROM products WHERE id >= $1"


def filling(layout: Layout) -> Iterator[Statement]:
    size = layout.value_size - values.HEADER_SIZE
    step = max(1, min(size, _TEXT_BYTES // layout.products))
    yield _FILL, layout.products, layout.categories, values.noise((layout.products - 1) * step + size), step, size
    yield ("ALTER TABLE products ADD PRIMARY KEY (id)",)
    if layout.pages:
        yield "INSERT INTO categories SELECT generate_series(0, $1 - 1)", layout.categories
        yield ("CREATE INDEX ON products (category, price, id)",)
    yield ("VACUUM (ANALYZE) products, categories",)


def load(layout: Layout, item: int) -> Statement:
    if not is_page(item):
        return LOAD_PRODUCT, item
    category, page = place(item, layout.categories)
    return _LOAD_PAGE, category, layout.page_size, page * layout.page_size


def loaded(layout: Layout, item: int, row: Any) -> tuple[int, bytes]:
    """The version and the value in the row that `load` gave."""
    version, write_id, body = row
    if is_page(item):
        body = values.padded((body or "").encode(), layout.value_size - values.HEADER_SIZE, item)
    return version, values.encode(item, version, write_id, body)


def version(subject: int) -> Statement:
    row_id, is_category = row_of(subject)
    return _VERSION[is_category], row_id


def versions(subjects: Sequence[int]) -> Statement:
    """It gives one row for each."""
    rows = [row_of(subject) for subject in subjects]
    return _VERSIONS, [row_id for row_id, _ in rows], [is_category for _, is_category in rows]


def update(layout: Layout, product: int, write_id: int) -> Statement:
    if layout.pages:
        return _UPDATE_WITH_CATEGORY, product, write_id, category_of(product, layout.categories)
    return UPDATE_PRODUCT, product, write_id


def updated(product: int, write_id: int, row: Any) -> tuple[tuple[int, int], bytes]:
    """The versions and the new value in the row that `update` gave."""
    return (row[0], row[1]), values.encode(product, row[0], write_id, row[2])


def raised(layout: Layout, versions: tuple[int, int]) -> tuple[int, int]:
    """A write's versions as they are recorded. Without pages, it leaves its category's alone."""
    return versions if layout.pages else (versions[0], NONE)
