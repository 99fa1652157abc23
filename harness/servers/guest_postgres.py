"""Being a guest on a user's own PostgreSQL: checks before load starts, and cleaning up after a killed run."""

import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import asyncpg

from harness.base.errors import Failure
from harness.catalog.plan import Run
from harness.feed import Feed
from harness.model.layout import RUN_NAME
from harness.servers import postgres, postgres_removal
from harness.servers.talking import talking_to
from harness.workload.faults import Damage
from harness.workload.schema import Workload

_HARNESS_CONNECTIONS = 1 + 2 + 4  # the master's own, the sampler's, and the serial replay's
_BESIDE_A_FEED = 2  # the consumer's node, and the slot warden
_FACTS = """
WITH others AS (
    SELECT datid, usesysid FROM pg_stat_activity
    WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
)
SELECT quote_ident(current_user) AS role, quote_ident(datname) AS database, pg_is_in_recovery() AS standby,
    has_database_privilege(datname, 'CREATE') AS creates,
    (SELECT min(quote_ident(pubname)) FROM pg_publication WHERE puballtables) AS publication,
    current_setting('wal_level') AS wal_level,
    rolsuper OR rolreplication OR EXISTS (
        SELECT FROM pg_roles AS amazon WHERE amazon.rolname = 'rds_replication' AND pg_has_role(amazon.oid, 'MEMBER')
    ) AS replicates,
    current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots) AS slots,
    current_setting('max_wal_senders')::int - (SELECT count(*) FROM pg_stat_replication) AS senders,
    current_setting('synchronous_standby_names') LIKE '%*%' AS waits_for_any_standby,
    CASE WHEN NOT rolsuper THEN
        nullif(rolconnlimit, -1) - (SELECT count(*) FROM others WHERE usesysid = pg_roles.oid)
    END AS free_for_role,
    CASE WHEN NOT rolsuper THEN
        nullif(datconnlimit, -1) - (SELECT count(*) FROM others WHERE datid = pg_database.oid)
    END AS free_in_database,
    current_setting('max_connections')::int - (SELECT count(*) FROM others) - (
        SELECT sum(setting::int) FROM pg_settings WHERE name LIKE '%reserved_connections'
    ) AS free_on_server
FROM pg_roles, pg_database WHERE rolname = session_user AND datname = current_database()
"""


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
    facts = await connection.fetchrow(_FACTS)
    role, database = facts["role"], facts["database"]
    feeds = [(run, run.feed) for run in runs]
    needs = {
        "this is a standby; name the primary": not facts["standby"],
        f"{role} cannot create a schema. Fix: GRANT CREATE ON DATABASE {database} TO {role}": facts["creates"],
        postgres.would_publish(facts["publication"]): not facts["publication"],
    }
    wanted = max(connections_needed(run.workload, feed) for run, feed in feeds)
    limits = {
        f"the CONNECTION LIMIT of role {role}": facts["free_for_role"],
        f"the CONNECTION LIMIT of database {database}": facts["free_in_database"],
        "max_connections": facts["free_on_server"],
    }
    for limit, free in limits.items():
        if free is not None:
            shortage = f"the run needs {wanted} connections, and {limit} leaves {max(0, free)}"
            needs[f"{shortage}. Fix: raise it, or lower nodes or db_connections"] = wanted <= free
    if decoding := ", ".join(dict.fromkeys(run.spec.name for run, feed in feeds if feed and feed.logical)):
        needs |= {
            f"{decoding} needs wal_level=logical. Fix: ALTER SYSTEM SET wal_level = logical, and restart": (
                facts["wal_level"] == "logical"
            ),
            f"{decoding} needs to replicate. Fix: ALTER ROLE {role} REPLICATION, or on Amazon RDS "
            f"GRANT rds_replication TO {role}": facts["replicates"],
            f"{decoding} needs a free replication slot. Fix: raise max_replication_slots": facts["slots"] > 0,
            f"{decoding} needs a free WAL sender. Fix: raise max_wal_senders": facts["senders"] > 0,
            f"{decoding} could become a synchronous standby, which all of your commits would wait for. "
            "Fix: name your standbys in synchronous_standby_names, without *": not facts["waits_for_any_standby"],
        }
    if unmet := [need for need, met in needs.items() if not met]:
        raise Failure("\n".join(f"PostgreSQL: {need}" for need in unmet))


def connections_needed(workload: Workload, feed: Feed | None) -> int:
    crashes = len(workload.faults_doing(Damage.DEAD_WRITERS))  # a successor connects beforehand
    # Each worker has one more pool, for external writes and for settling the commits that got no answer.
    outside = workload.db_connections if crashes or workload.mix.external_write else 1
    under_load = (workload.nodes + crashes) * workload.db_connections + workload.workers * outside
    return under_load + _HARNESS_CONNECTIONS + (feed.connections + _BESIDE_A_FEED if feed else 0)


async def clean(url: str) -> list[str]:
    """Remove what killed runs left, and name each thing. A live run keeps a connection named after it."""
    removed = []
    async with _postgres(url) as connection:
        schemas = await postgres_removal.marked_schemas(connection)
        live = {row[0] for row in await connection.fetch("SELECT application_name FROM pg_stat_activity")}
        names = {match[0] for match in map(RUN_NAME.match, schemas) if match}
        for name in sorted(name for name in names if f"{name}_control" not in live):
            try:
                async for thing in postgres_removal.removals(connection, name):
                    removed.append(thing)
            except (Failure, asyncpg.InsufficientPrivilegeError, asyncpg.LockNotAvailableError) as reason:
                print(f"Kept in PostgreSQL: {name}: {reason}", file=sys.stderr)  # the other runs can still go
    return removed
