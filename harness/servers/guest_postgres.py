"""Being a guest on a user's own PostgreSQL: checks before load starts, and cleaning up after a killed run."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import asyncpg

from harness.config import Workload
from harness.errors import Failure
from harness.layout import RUN_NAME
from harness.plan import Run
from harness.servers import postgres
from harness.servers.talking import talking_to

_SPARE_CONNECTIONS = 6  # the sampler, the consumer, settling, and so on


@asynccontextmanager
async def _postgres(url: str) -> AsyncIterator[asyncpg.Connection]:
    with talking_to("PostgreSQL"):
        connection = await postgres.connect(url, "pg_catalog", "stalebench")
        try:
            yield connection
        finally:
            connection.terminate()


async def check(url: str, runs: Sequence[Run]) -> None:
    async with _postgres(url) as connection:
        await _check_postgres(connection, runs)


async def _check_postgres(connection: asyncpg.Connection, runs: Sequence[Run]) -> None:
    facts = await connection.fetchrow(
        """SELECT quote_ident(current_user) AS role, quote_ident(current_database()) AS database,
                  has_database_privilege(current_database(), 'CREATE') AS creates, pg_is_in_recovery() AS standby,
                  rolsuper OR rolreplication AS replicates, current_setting('wal_level') AS wal_level,
                  current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots) AS slots,
                  least(nullif(rolconnlimit, -1),
                        current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
                        - (SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL)) AS connections
           FROM pg_roles WHERE rolname = current_user"""
    )
    role = facts["role"]
    wanted = max(_connections(run.workload) for run in runs)
    needs = {
        "stalebench needs version 14 or later": connection.get_server_version().major >= 14,
        "this is a standby; name the primary": not facts["standby"],
        f"{role} cannot create a schema. Fix: GRANT CREATE ON DATABASE {facts['database']} TO {role}": facts["creates"],
        f"the run needs {wanted} connections and {facts['connections']} are free. Fix: lower nodes or db_connections": (
            wanted <= facts["connections"]
        ),
    }
    feeds = {run.spec.name: run.spec.build(run.workload).feed() for run in runs}
    if decoding := ", ".join(name for name, feed in feeds.items() if feed and feed.logical):
        needs |= {
            f"{decoding} needs wal_level=logical. Fix: ALTER SYSTEM SET wal_level = logical, and restart": (
                facts["wal_level"] == "logical"
            ),
            f"{decoding} needs to replicate. Fix: ALTER ROLE {role} REPLICATION": facts["replicates"],
            f"{decoding} needs a free replication slot. Fix: raise max_replication_slots": facts["slots"] > 0,
        }
    if unmet := [need for need, met in needs.items() if not met]:
        raise Failure("\n".join(f"PostgreSQL: {need}" for need in unmet))


def _connections(workload: Workload) -> int:
    """External writers have a pool of their own, and a crashed node's successor connects beforehand."""
    pools = workload.nodes + len(workload.conditions & {"external_write", "node_crash"})
    return pools * workload.db_connections + _SPARE_CONNECTIONS


async def clean(url: str) -> list[str]:
    """Remove what killed runs left. A live run keeps a connection named after it, and is left alone."""
    async with _postgres(url) as connection:
        found = await connection.fetch(
            """SELECT nspname FROM pg_namespace UNION SELECT pubname FROM pg_publication
               UNION SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"""
        )
        live = {row[0] for row in await connection.fetch("SELECT application_name FROM pg_stat_activity")}
        names = {row[0].removesuffix("_serial") for row in found}
        abandoned = sorted(name for name in names if RUN_NAME.fullmatch(name) and f"{name}_control" not in live)
        for name in abandoned:
            await postgres.remove_run(connection, name)
    return abandoned
