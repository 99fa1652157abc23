"""A service's private database: its truth table, and the ledger that gives the order of commits."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple
from urllib.parse import urlsplit

import asyncpg

from harness.base.errors import BadInput, suggest
from harness.catalog.service_file import Truth
from harness.proxy.postgres_link import WROTE
from harness.servers.addresses import Addresses
from harness.service.rows import BASE, RESERVED, Rows, plain, whole

MAX_ROWS = 2_000_000
_TABLES = """
SELECT class.oid, nspname, relname, relkind::text, pg_table_is_visible(class.oid) AS is_visible,
    format('%I.%I', nspname, relname) AS quoted
FROM pg_class AS class JOIN pg_namespace AS space ON space.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm') AND nspname NOT IN ('pg_catalog', 'information_schema')
ORDER BY is_visible DESC
"""
_COLUMNS = """
SELECT attname, quote_ident(attname) AS quoted,
    format_type(coalesce(nullif(typbasetype, 0), atttypid), greatest(atttypmod, typtypmod)) AS type
FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
"""
# A row's lock is held until the commit, so for each key the entries are in the order of commits.
_LEDGER = f"""
CREATE SCHEMA stalebench;
CREATE TABLE stalebench.ledger (place bigserial PRIMARY KEY, key text, value text);
CREATE FUNCTION stalebench.note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $stalebench$ BEGIN
    IF TG_OP = 'INSERT' OR NEW.{{column}} IS DISTINCT FROM OLD.{{column}} THEN
        INSERT INTO stalebench.ledger (key, value) VALUES (NEW.{{key}}::text, NEW.{{column}}::text);
        RAISE INFO '{WROTE}%', NEW.{{column}};
    END IF;
    RETURN NULL;
END $stalebench$;
CREATE TRIGGER stalebench AFTER INSERT OR UPDATE ON {{table}} FOR EACH ROW EXECUTE FUNCTION stalebench.note();
"""
_ROLLBACKS = """
CREATE FUNCTION stalebench.refuse() RETURNS trigger LANGUAGE plpgsql AS $stalebench$ BEGIN
    IF NEW.value::numeric > {base} AND NEW.value::numeric % 2 = 1 THEN
        RAISE 'injected: the transaction was rolled back';
    END IF;
    RETURN NULL;
END $stalebench$;
CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON stalebench.ledger INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION stalebench.refuse();
"""
_LARGEST = {"smallint": 2**15 - 1, "integer": 2**31 - 1, "real": 2**24}
_WITHOUT_A_LIMIT = ("bigint", "double precision", "numeric", "text", "character varying")
_WHOLE = ("smallint", "integer", "bigint")


def addresses_of(addresses: Addresses, name: str) -> Addresses:
    """With the private database of this name, and without options, which each driver spells in its own way."""

    def own(url: str, path: str) -> str:
        return url and urlsplit(url)._replace(path=path, query="").geturl()

    postgres, replica = own(addresses.postgres, f"/{name}"), own(addresses.replica, f"/{name}")
    return replace(addresses, postgres=postgres, replica=replica, redis=own(addresses.redis, "/0"))


@dataclass(frozen=True)
class Table:
    """The truth table as the database has it."""

    name: str
    column_name: str
    table: str  # these three are quoted for SQL
    key: str
    column: str
    key_type: str
    column_type: str

    @property
    def update(self) -> str:
        """It takes the key and the value as text."""
        value, key = f"$2::text::{self.column_type}", f"$1::text::{self.key_type}"
        return f"UPDATE {self.table} SET {self.column} = {value} WHERE {self.key} = {key}"

    @property
    def largest_value(self) -> int:
        if sized := re.fullmatch(r"(?:numeric|character varying|character)\((\d+)(?:,(\d+))?\)", self.column_type):
            return 10 ** min(18, int(sized[1]) - int(sized[2] or 0)) - 1
        if self.column_type not in (*_LARGEST, *_WITHOUT_A_LIMIT):
            raise BadInput(f"truth.column: {self.column_name} is of type {self.column_type}, and must hold a number")
        return _LARGEST.get(self.column_type, 2**53)


class Entry(NamedTuple):
    key: str
    value: str | None


class Database:
    def __init__(self, addresses: Addresses, name: str) -> None:
        self.addresses, self._cluster, self._name = addresses_of(addresses, name), addresses.postgres, name

    async def create(self) -> None:
        await self._administer(f"CREATE DATABASE {self._name}")

    async def drop(self) -> None:
        await self._administer(f"DROP DATABASE IF EXISTS {self._name} WITH (FORCE)")

    async def watch(self, truth: Truth) -> None:
        """After the service's `setup`: find the table, and start the ledger."""
        self.connection = await asyncpg.connect(self.addresses.postgres)
        self.table = table = await self._find(truth)
        await self.connection.execute(_LEDGER.format(table=table.table, key=table.key, column=table.column))

    async def rows(self, values_from: int | None, writes: int) -> Rows:
        """As they are now, with room for so many writes."""
        table = self.table
        query = f"SELECT {table.key}::text, {table.column}::text FROM {table.table} AS own ORDER BY own.{table.key}"
        found = await self.connection.fetch(f"{query} LIMIT {MAX_ROWS + 1}")
        keys, values = [row[0] for row in found], [plain(row[1]) for row in found]
        if not 0 < len(keys) <= MAX_ROWS:
            amount = f"more than the limit of {MAX_ROWS:,} rows" if keys else "no rows; it should insert $KEYS of them"
            raise BadInput(f"after setup, the table {table.name} has {amount}")
        if None in keys or len(set(keys)) < len(keys):
            raise BadInput(f"truth.key: {table.key} does not tell the rows of {table.name} apart")
        return Rows(keys, table.key_type in _WHOLE, values, _base(table, values, values_from, writes))

    async def refuse_odd_values(self, rows: Rows) -> None:
        """At the commit, as a deadlock or a serialisation failure would."""
        await self.connection.execute(_ROLLBACKS.format(base=rows.base))

    async def ledger(self) -> list[Entry]:
        """Every committed change of the column, in the order of commits for each key."""
        found = await self.connection.fetch("SELECT key, value FROM stalebench.ledger ORDER BY place")
        return [Entry(*row) for row in found]

    async def is_untouched(self) -> bool:
        """The table still has its trigger, and that has noted nothing."""
        has_trigger = "EXISTS (SELECT FROM pg_trigger WHERE tgname = 'stalebench' AND tgrelid = to_regclass($1))"
        return await self.connection.fetchval(f"SELECT {has_trigger}", self.table.table) and not await self.ledger()

    async def clear_ledger(self) -> None:
        await self.connection.execute("DELETE FROM stalebench.ledger")

    async def _administer(self, statement: str) -> None:
        connection = await asyncpg.connect(self._cluster)
        try:
            await connection.execute(statement)
        finally:
            connection.terminate()

    async def _find(self, truth: Truth) -> Table:
        tables: dict[str, asyncpg.Record] = {}
        for row in reversed(await self.connection.fetch(_TABLES)):
            tables |= {f"{row['nspname']}.{row['relname']}": row, row["quoted"]: row, row["relname"]: row}
        if not tables:
            raise BadInput("setup made no table in the database that it was given; does it use DATABASE_URL?")
        table = _named(truth.table, tables, "truth.table: after setup, there is no table")
        if table["relkind"] not in "rp":
            raise BadInput(f"truth.table: {truth.table} is a view; name the table that a write changes")
        columns = {row["attname"]: row for row in await self.connection.fetch(_COLUMNS, table["oid"])}
        key = _named(truth.key, columns, f"truth.key: {truth.table} has no column")
        column = _named(truth.column, columns, f"truth.column: {truth.table} has no column")
        quoted = table["quoted"], key["quoted"], column["quoted"]
        return Table(table["relname"], column["attname"], *quoted, key["type"], column["type"])


def _named(name: str, known: dict[str, asyncpg.Record], lack: str) -> asyncpg.Record:
    """As it is written, or as PostgreSQL would read it."""
    for spelling in (name, name.strip('"'), name.lower()):
        if spelling in known:
            return known[spelling]
    raise BadInput(f"{lack} {name}; {suggest(name, [each for each in known if '.' not in each])}")


def _base(table: Table, first_values: list[str], values_from: int | None, writes: int) -> int:
    needed, largest = 2 * writes + RESERVED + 2, table.largest_value
    first = values_from or (BASE - RESERVED if BASE + needed < largest else largest // 10)
    for taken in sorted(filter(None, map(whole, set(first_values)))):
        if first <= taken <= first + needed:
            first = taken + 1
    if first + needed > largest:
        raise BadInput(
            f"truth.column: {table.column_name} is of type {table.column_type}, and has no room for about "
            f"{needed:,} new numbers; choose a wider column or a shorter run"
        )
    return first + first % 2 + RESERVED
