"""Being a guest on a user's own Redis: checks before load starts, a run's mark, and cleaning up after a killed run."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from redis.exceptions import ResponseError

from harness.base.errors import Failure
from harness.catalog.plan import Run
from harness.model.layout import RUN_NAME, as_text, new_run_name
from harness.servers import keyspace
from harness.servers.talking import talking_to

# A mark's key does not contain its run's name, so the memory figures leave it out and the guard protects it.
_MARK_PREFIX = "stalebench_mark:"
_MARK = b"A stalebench run owns the keys that contain its name. `stalebench clean` removes them once it has ended."


@asynccontextmanager
async def _redis(url: str) -> AsyncIterator[Any]:
    with talking_to("Redis"):
        async with keyspace.client(url, "stalebench") as redis:
            yield redis


async def check(url: str, runs: Sequence[Run]) -> None:
    async with _redis(url) as redis:
        try:
            check_settings(await redis.info())
            await _try_commands(redis)
        except ResponseError as error:
            raise Failure(f"Redis: {error}. Fix: give its user the ACL rule in docs/own-redis.md") from None


def check_settings(info: dict[str, Any]) -> None:
    if tuple(map(int, str(info["redis_version"]).split(".")[:2])) < (6, 2):
        raise Failure("Redis: stalebench needs version 6.2 or later")
    if info.get("cluster_enabled"):
        raise Failure("Redis: cluster mode is not supported")
    if info.get("role") != "master":
        raise Failure("Redis: this server is not a primary. Fix: use the primary's address")
    if info.get("maxmemory") != 0:
        raise Failure(
            f"Redis: its maxmemory is {info.get('maxmemory_human', 'not reported')}, so a run could evict your keys or "
            "make your writes fail. Fix: use a Redis with maxmemory 0, or leave out --redis for the embedded one"
        )


async def _try_commands(redis: Any) -> None:
    key = f"{new_run_name()}:probe"
    await redis.set(key, 1, px=1000)
    await redis.eval("return 1", 1, key)
    await redis.memory_usage(key)
    await redis.scan(count=1)
    await redis.command_getkeys("GET", key)
    await redis.delete(key)


async def mark(redis: Any, run_name: str) -> None:
    await redis.set(_mark_key(run_name), _MARK)


async def is_marked(redis: Any, run_name: str) -> bool:
    # MGET, because GET fails on a key of another type.
    return await redis.mget(_mark_key(run_name)) == [_MARK]


def _mark_key(run_name: str) -> str:
    return run_name.replace("stalebench_", _MARK_PREFIX)


async def remove_run(redis: Any, run_name: str) -> int:
    """Returns how many keys the run had. The mark goes last, so that `clean` can finish an interrupted removal."""
    count = await keyspace.remove(redis, f"*{run_name}*")
    await redis.delete(_mark_key(run_name))
    return count


async def clean(url: str) -> list[str]:
    """Remove what killed runs left. A live run keeps a connection named after it, and is left alone."""
    async with _redis(url) as redis:
        marks = await keyspace.scan(redis, f"{_MARK_PREFIX}*")
        live = {client["name"] for client in await redis.client_list()}
        return [
            f"the mark of {name} and {await remove_run(redis, name):,} keys that contain that name"
            for name in sorted(as_text(key).replace(_MARK_PREFIX, "stalebench_") for key in marks)
            if RUN_NAME.fullmatch(name) and f"{name}_control" not in live and await is_marked(redis, name)
        ]
