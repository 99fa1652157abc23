"""Removing a run from PostgreSQL, and nothing else.

A run's schemas carry a comment as their mark. A slot cannot have one, so a slot or a publication is the run's if it is
named after a marked schema. The schemas therefore go last.
"""

import asyncio
from collections.abc import AsyncIterator

import asyncpg

from harness.base.errors import Failure

MARK = "Made by stalebench, and removed by `stalebench clean`: "  # the schema's name follows, so a renamed one is safe
WARDEN = "_warden"

_MARKED = f"SELECT nspname FROM pg_namespace WHERE obj_description(oid, 'pg_namespace') = '{MARK}' || nspname"
_TABLES = "SELECT string_agg(format('%I.%I', schemaname, tablename), ', ') FROM pg_tables WHERE schemaname = ANY($1)"
# What CASCADE would take with it, though it is not the run's. The run's are the schemas' members and their parts.
_STRANGERS = """
WITH RECURSIVE inside (classid, objid) AS (
    SELECT tableoid, oid FROM pg_namespace WHERE nspname = ANY($1)
    UNION
    SELECT part.classid, part.objid FROM pg_depend AS part
    JOIN inside ON (part.refclassid, part.refobjid) = (inside.classid, inside.objid)
    WHERE part.deptype <> 'n' OR part.refclassid = 'pg_namespace'::regclass
)
SELECT pg_describe_object(classid, objid, objsubid) FROM pg_depend
WHERE (refclassid, refobjid) IN (TABLE inside) AND (classid, objid) NOT IN (TABLE inside)
UNION
SELECT pg_describe_object(classid, objid, 0) FROM inside, pg_identify_object(classid, objid, 0) AS object
WHERE object.schema <> ALL($1) AND object.schema <> 'pg_toast'
UNION
SELECT pg_describe_object(pg_class.tableoid, pg_class.oid, 0) FROM pg_class
JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE nspname = ANY($1) AND relowner <> nspowner
ORDER BY 1
"""


async def marked_schemas(connection: asyncpg.Connection) -> list[str]:
    return sorted(row[0] for row in await connection.fetch(_MARKED))


async def end_connections(connection: asyncpg.Connection, application_prefix: str) -> int:
    """Terminate this run's other connections of that name, and its slot's, which Debezium names itself; count them."""
    ended = await connection.fetch(
        f"""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE usename = current_user AND pid <> pg_backend_pid() AND application_name <> $1 || '{WARDEN}' AND (
                starts_with(application_name, $1)
                OR pid IN (SELECT active_pid FROM pg_replication_slots WHERE slot_name = current_schema()))""",
        application_prefix,
    )
    return len(ended)


async def remove_run(connection: asyncpg.Connection, name: str) -> None:
    async for _ in removals(connection, name):
        pass


async def removals(connection: asyncpg.Connection, name: str) -> AsyncIterator[str]:
    """Removes each thing and then names it. Slots go first: one that is left behind can fill a disk."""
    await end_connections(connection, name)
    schemas = [schema for schema in await marked_schemas(connection) if schema.startswith(name)]
    if not schemas:
        return
    slots = "SELECT slot_name FROM pg_replication_slots WHERE starts_with(slot_name, $1)"
    for (slot,) in await connection.fetch(slots, name):
        await _drop_slot(connection, slot)
        yield f"replication slot {slot}"
    await end_connections(connection, name + WARDEN)
    await connection.execute("SET lock_timeout = '10s'")
    publications = "SELECT quote_ident(pubname) FROM pg_publication WHERE starts_with(pubname, $1)"
    for (publication,) in await connection.fetch(publications, name):
        await connection.execute(f"DROP PUBLICATION {publication}")
        yield f"publication {publication}"
    await _drop_schemas(connection, schemas)
    for schema in schemas:
        yield f"schema {schema}"


async def _drop_slot(connection: asyncpg.Connection, name: str) -> None:
    slot = "FROM pg_replication_slots WHERE slot_name = $1"
    for attempts_left in reversed(range(100)):
        await connection.execute(f"SELECT pg_terminate_backend(active_pid) {slot} AND active", name)
        try:
            await connection.execute(f"SELECT pg_drop_replication_slot(slot_name) {slot}", name)
            return
        except (asyncpg.ObjectInUseError, asyncpg.UndefinedObjectError):  # the warden may be dropping it too
            if not attempts_left:
                raise
            await asyncio.sleep(0.05)


async def _drop_schemas(connection: asyncpg.Connection, schemas: list[str]) -> None:
    async with connection.transaction():
        if tables := await connection.fetchval(_TABLES, schemas):
            await connection.execute(f"LOCK {tables}")  # so that no view is added after the look
        if strangers := [
            row[0].removeprefix("rule _RETURN on ") for row in await connection.fetch(_STRANGERS, schemas)
        ]:
            raise Failure(f"dropping schema {schemas[0]} would also drop your {', '.join(strangers)}")
        names = await connection.fetchval("SELECT string_agg(quote_ident(s), ', ') FROM unnest($1::text[]) s", schemas)
        await connection.execute(f"DROP SCHEMA {names} CASCADE")
