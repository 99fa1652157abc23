"""Being a guest on a user's own servers: checks before load starts, and cleaning up after a killed run."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import asyncpg
from redis.exceptions import RedisError

from harness.config import Workload
from harness.errors import Failure
from harness.layout import RUN_NAME, new_run_name
from harness.plan import Run
from harness.servers import keyspace, postgres
from harness.servers.embedded import ServerChoice

_SPARE_CONNECTIONS = 6  # the sampler, the consumer, settling, and so on


@contextmanager
def talking_to(server: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, RedisError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise Failure(f"{server}: {str(error) or type(error).__name__}") from None


@asynccontextmanager
async def _postgres(url: str) -> AsyncIterator[asyncpg.Connection]:
    with talking_to("PostgreSQL"):
        connection = await postgres.connect(url, "pg_catalog", "stalebench")
        try:
            yield connection
        finally:
            connection.terminate()


@asynccontextmanager
async def _redis(url: str) -> AsyncIterator[Any]:
    with talking_to("Redis"):
        async with keyspace.client(url, "stalebench") as redis:
            yield redis


async def check_fitness(choice: ServerChoice, runs: Sequence[Run]) -> None:
    if choice.postgres:
        async with _postgres(choice.postgres) as connection:
            await _check_postgres(connection, runs)
    if choice.redis:
        async with _redis(choice.redis) as redis:
            await _check_redis(redis)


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


async def _check_redis(redis: Any) -> None:
    info = await redis.info()
    if tuple(map(int, str(info["redis_version"]).split(".")[:2])) < (6, 2):
        raise Failure("Redis: stalebench needs version 6.2 or later")
    if info.get("cluster_enabled"):
        raise Failure("Redis: cluster mode is not supported")
    key = f"{new_run_name()}:probe"
    try:
        await redis.set(key, 1, px=1000)
        await redis.eval("return 1", 1, key)
        await redis.memory_usage(key)
        await redis.scan(count=1)
        await redis.delete(key)
    except RedisError as error:
        raise Failure(f"Redis: {error}. Fix: use a primary, and allow +@all -@admin on ~stalebench_*") from None


async def clean(choice: ServerChoice) -> list[str]:
    """Remove what killed runs left. A live run keeps a connection named after it, and is left alone."""
    removed = []
    if choice.postgres:
        async with _postgres(choice.postgres) as connection:
            found = await connection.fetch(
                """SELECT nspname FROM pg_namespace UNION SELECT pubname FROM pg_publication
                   UNION SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"""
            )
            live = {row[0] for row in await connection.fetch("SELECT application_name FROM pg_stat_activity")}
            for name in _abandoned([row[0].removesuffix("_serial") for row in found], live):
                await postgres.remove_run(connection, name)
                removed.append(f"PostgreSQL: {name}")
    if choice.redis:
        async with _redis(choice.redis) as redis:
            keys = [key.decode(errors="replace") for key in await keyspace.scan(redis, "*stalebench_*")]
            live = {client["name"] for client in await redis.client_list()}
            for name in _abandoned(RUN_NAME.findall(" ".join(keys)), live):
                await keyspace.remove(redis, f"*{name}*")
                removed.append(f"Redis: {name}")
    return removed


def _abandoned(names: list[str], live: set[str]) -> list[str]:
    return sorted({name for name in names if RUN_NAME.fullmatch(name) and f"{name}_control" not in live})
