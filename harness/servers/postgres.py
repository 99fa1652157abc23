"""A run's schema in PostgreSQL."""

import asyncpg

from harness.base.errors import Failure
from harness.model import tables
from harness.model.layout import Layout
from harness.servers.postgres_removal import MARK
from harness.servers.postgres_removal import end_connections as end_connections
from harness.servers.postgres_removal import remove_run as remove_run
from harness.servers.postgres_session import LOST_CONNECTION as LOST_CONNECTION
from harness.servers.postgres_session import connect as connect
from harness.servers.postgres_session import connect_when_back as connect_when_back

END_BACKEND = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid = $1 AND application_name = current_setting('application_name')
"""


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
        await connection.execute(f"CREATE SCHEMA {name}; COMMENT ON SCHEMA {name} IS '{MARK}{name}'; {tables.CREATE}")
        # The check before load cannot foresee an event trigger that publishes new tables, or a later publication.
        published = "SELECT quote_ident(pubname) FROM pg_publication_tables WHERE schemaname = $1"
        if publication := await connection.fetchval(published, name):
            raise Failure(f"PostgreSQL: {would_publish(publication)}")
    for statement in tables.filling(layout):
        await connection.execute(*statement)


async def strategy_tables(connection: asyncpg.Connection, schema: str) -> list[str]:
    rows = await connection.fetch(
        """SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
           WHERE schemaname = $1 AND tablename <> ALL($2)""",
        schema,
        tables.NAMES,
    )
    return [row[0] for row in rows]
