"""Being a guest on a user's own Redis: checks before load starts, and cleaning up after a killed run."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from redis.exceptions import RedisError

from harness.errors import Failure
from harness.layout import RUN_NAME, new_run_name
from harness.plan import Run
from harness.servers import keyspace
from harness.servers.talking import talking_to


@asynccontextmanager
async def _redis(url: str) -> AsyncIterator[Any]:
    with talking_to("Redis"):
        async with keyspace.client(url, "stalebench") as redis:
            yield redis


async def check(url: str, runs: Sequence[Run]) -> None:
    async with _redis(url) as redis:
        await _check_redis(redis)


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


async def clean(url: str) -> list[str]:
    """Remove what killed runs left. A live run keeps a connection named after it, and is left alone."""
    async with _redis(url) as redis:
        keys = [key.decode(errors="replace") for key in await keyspace.scan(redis, "*stalebench_*")]
        live = {client["name"] for client in await redis.client_list()}
        abandoned = sorted({name for name in RUN_NAME.findall(" ".join(keys)) if f"{name}_control" not in live})
        for name in abandoned:
            await keyspace.remove(redis, f"*{name}*")
    return abandoned
