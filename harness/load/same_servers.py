"""Proof that remote workers reach the master's servers. URLs cannot tell, as each machine has its own way to them.

The master leaves a key for each worker, which the worker must remove. So nothing is written to a wrong server, and a
replica, which would show the key, does not pass.
"""

from harness.base.errors import Failure
from harness.servers import keyspace, postgres
from harness.servers.addresses import Addresses
from harness.servers.talking import talking_to

_OTHER_REDIS = "its --redis is not the master's Redis; give both the same primary and the same database number"
_OTHER_POSTGRES = "its --postgres is not the master's PostgreSQL; give both the same primary and the same database"
# The run's schema is new and has a random name, so only a replica could have it too.
_HAS_SCHEMA = "SELECT to_regnamespace($1) IS NOT NULL AND NOT pg_is_in_recovery()"


async def leave_marks(addresses: Addresses, name: str, marks: list[str]) -> None:
    with talking_to("Redis"):
        async with keyspace.client(addresses.redis, name) as redis:
            for mark in marks:
                await redis.set(mark, 1, ex=300)


async def take_mark(addresses: Addresses, name: str, mark: str) -> None:
    """On a worker."""
    with talking_to("its --redis"):
        async with keyspace.client(addresses.redis, name) as redis:
            if not await redis.delete(mark):
                raise Failure(_OTHER_REDIS)
    with talking_to("its --postgres"):
        connection = await postgres.connect(addresses.postgres, name)
        try:
            if not await connection.fetchval(_HAS_SCHEMA, name):
                raise Failure(_OTHER_POSTGRES)
        finally:
            await connection.close()


async def check_taken(addresses: Addresses, name: str, marks: list[str]) -> None:
    """A writable replica lets a worker remove its own copy."""
    with talking_to("Redis"):
        async with keyspace.client(addresses.redis, name) as redis:
            for number, mark in enumerate(marks, 1):
                if await redis.exists(mark):
                    raise Failure(f"worker {number}: {_OTHER_REDIS}")
