"""A run's schema in PostgreSQL: creating it, its statements, and removing all that belongs to it."""

import asyncio

import asyncpg

from harness.layout import Layout
from harness.values import HEADER_SIZE

LOST_CONNECTION = (OSError, asyncpg.InterfaceError, asyncpg.PostgresConnectionError, asyncpg.OperatorInterventionError)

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


async def connect(url: str, schema: str, application: str | None = None) -> asyncpg.Connection:
    settings = {"search_path": schema, "application_name": application or schema}
    settings["default_transaction_isolation"] = "read committed"
    return await asyncpg.connect(url, server_settings=settings, timeout=10)


async def create_schema(connection: asyncpg.Connection, layout: Layout) -> None:
    await connection.execute(f"CREATE SCHEMA {layout.name}; {_TABLES}")
    await connection.execute(
        """INSERT INTO products (id, category, price, body)
           SELECT id, id % $2, id::bigint * 7919 % 100000, $3 FROM generate_series(0, $1 - 1) AS id""",
        layout.products,
        layout.categories,
        b"x" * (layout.value_size - HEADER_SIZE),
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


async def end_connections(connection: asyncpg.Connection, application_prefix: str) -> int:
    """Terminate this run's other connections of that name, and its slot's, which Debezium names itself; count them."""
    ended = await connection.fetch(
        """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
           WHERE usename = current_user AND pid <> pg_backend_pid() AND (
               starts_with(application_name, $1)
               OR pid IN (SELECT active_pid FROM pg_replication_slots WHERE slot_name = current_schema()))""",
        application_prefix,
    )
    return len(ended)


async def remove_run(connection: asyncpg.Connection, name: str) -> None:
    """Slots go first: one that is left behind can fill a disk."""
    slots = "FROM pg_replication_slots WHERE starts_with(slot_name, $1)"
    for attempts_left in reversed(range(100)):
        await end_connections(connection, name)
        await connection.execute(f"SELECT pg_terminate_backend(active_pid) {slots} AND active", name)
        try:
            await connection.execute(f"SELECT pg_drop_replication_slot(slot_name) {slots}", name)
            break
        except asyncpg.ObjectInUseError:
            if not attempts_left:
                raise
            await asyncio.sleep(0.05)
    drops = await connection.fetch(
        """SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication WHERE starts_with(pubname, $1)
           UNION ALL
           SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace WHERE starts_with(nspname, $1)""",
        name,
    )
    for (statement,) in drops:
        await connection.execute(statement)
