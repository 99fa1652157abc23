"""A run's schema in PostgreSQL: creating it, and its statements."""

import asyncpg

from harness import values
from harness.errors import Failure
from harness.layout import Layout
from harness.servers.postgres_removal import MARK
from harness.servers.postgres_removal import end_connections as end_connections
from harness.servers.postgres_removal import remove_run as remove_run
from harness.servers.postgres_session import LOST_CONNECTION as LOST_CONNECTION
from harness.servers.postgres_session import connect as connect
from harness.servers.postgres_session import connect_when_back as connect_when_back

_TEXT_BYTES = 16 * 2**20  # the bodies are cut from one text, and overlap if they would need a longer one than this

_TABLES = """
CREATE TABLE categories (id int PRIMARY KEY, version int NOT NULL DEFAULT 1, write_id bigint NOT NULL DEFAULT 0)
    WITH (fillfactor = 50);
CREATE TABLE products (
    id int NOT NULL, version int NOT NULL DEFAULT 1, category_version int NOT NULL DEFAULT 1,
    write_id bigint NOT NULL DEFAULT 0, category int NOT NULL, price int NOT NULL, body bytea NOT NULL
) WITH (fillfactor = 85);
-- Filled by the statement that writes, so that a write whose answer was lost can be settled.
CREATE TABLE ledger (write_id bigint PRIMARY KEY, version int NOT NULL, category_version int NOT NULL);
"""

LOAD_PRODUCT = "SELECT version, write_id, body FROM products WHERE id = $1"
LOAD_PAGE = """
SELECT version, write_id, (
    SELECT string_agg(id || ':' || price, ',') FROM (
        SELECT id, price FROM products WHERE category = $1 ORDER BY price, id LIMIT $2 OFFSET $3
    ) AS page
) FROM categories WHERE id = $1
"""
PRODUCT_VERSION = "SELECT version FROM products WHERE id = $1"
CATEGORY_VERSION = "SELECT version FROM categories WHERE id = $1"

FIND_WRITE = "SELECT version, category_version FROM ledger WHERE write_id = $1"
END_BACKEND = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid = $1 AND application_name = current_setting('application_name')
"""

_UPDATE = """
WITH {category} product AS (
    UPDATE products SET version = version + 1, write_id = $2, price = ($2::bigint * 7919 + id) % 100000 {also}
    WHERE id = $1 RETURNING version, category_version, body
), noted AS (INSERT INTO ledger SELECT $2, version, category_version FROM product)
SELECT version, category_version, body FROM product
"""
UPDATE_PRODUCT = _UPDATE.format(category="", also="")
UPDATE_WITH_CATEGORY = _UPDATE.format(
    category="raised AS (UPDATE categories SET version = version + 1, write_id = $2 WHERE id = $3 RETURNING version),",
    also=", category_version = (SELECT version FROM raised)",
)


def aborted(error: BaseException) -> bool:
    """Whether the server has said that the statement failed. After FATAL or silence, a commit may have landed."""
    return isinstance(error, asyncpg.PostgresError) and getattr(error, "severity_en", None) == "ERROR"


def would_publish(publication: str) -> str:
    return (
        f"the publication {publication} would send the run's tables to its subscribers, which stops their "
        "replication. Fix: give stalebench a database of its own (CREATE DATABASE stalebench)"
    )


async def create_schema(connection: asyncpg.Connection, layout: Layout) -> None:
    name = layout.name
    async with connection.transaction():
        await connection.execute(f"CREATE SCHEMA {name}; COMMENT ON SCHEMA {name} IS '{MARK}{name}'; {_TABLES}")
        # The check before load cannot foresee an event trigger that publishes new tables, or a later publication.
        published = "SELECT quote_ident(pubname) FROM pg_publication_tables WHERE schemaname = $1"
        if publication := await connection.fetchval(published, name):
            raise Failure(f"PostgreSQL: {would_publish(publication)}")
    size = layout.value_size - values.HEADER_SIZE
    step = max(1, min(size, _TEXT_BYTES // layout.products))
    await connection.execute(
        """INSERT INTO products (id, category, price, body)
           SELECT id, id % $2, id::bigint * 7919 % 100000, substr($3::bytea, 1 + id * $4, $5)
           FROM generate_series(0, $1 - 1) AS id""",
        layout.products,
        layout.categories,
        values.noise((layout.products - 1) * step + size),
        step,
        size,
    )
    await connection.execute("ALTER TABLE products ADD PRIMARY KEY (id)")
    if layout.pages:
        await connection.execute("INSERT INTO categories SELECT generate_series(0, $1 - 1)", layout.categories)
        await connection.execute("CREATE INDEX ON products (category, price, id)")
    await connection.execute("VACUUM (ANALYZE) products, categories")


async def strategy_tables(connection: asyncpg.Connection, schema: str) -> list[str]:
    rows = await connection.fetch(
        """SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
           WHERE schemaname = $1 AND tablename NOT IN ('products', 'categories', 'ledger')""",
        schema,
    )
    return [row[0] for row in rows]
