"""A user's own servers: the checks before load starts, and `stalebench clean`."""

from collections.abc import Sequence

from harness.catalog.plan import Run
from harness.servers import guest_postgres, guest_redis
from harness.servers.embedded import ServerChoice


async def check_fitness(choice: ServerChoice, runs: Sequence[Run]) -> None:
    if choice.postgres:
        await guest_postgres.check(choice.postgres, runs)
    if choice.redis:
        await guest_redis.check(choice.redis, runs)


async def clean(choice: ServerChoice) -> list[str]:
    """What was removed, one line each."""
    removed = []
    if choice.postgres:
        removed += [f"PostgreSQL: {each}" for each in await guest_postgres.clean(choice.postgres)]
    if choice.redis:
        removed += [f"Redis: {each}" for each in await guest_redis.clean(choice.redis)]
    return removed
