"""The private Redis of a service, which may use any of its numbered databases."""

from typing import Any, NamedTuple
from urllib.parse import urlsplit

from harness.servers import keyspace
from harness.servers.addresses import Addresses

_NAME = "stalebench_control"


class Key(NamedTuple):
    database: int
    name: bytes


Contents = dict[Key, tuple[int, bytes]]  # each one's TTL in milliseconds or 0, and its value as DUMP gives it


def client(addresses: Addresses, database: int = 0) -> Any:
    assert addresses.private
    return keyspace.client(urlsplit(addresses.redis)._replace(path=f"/{database}").geturl(), _NAME)


async def databases_in_use(redis: Any) -> list[int]:
    return [int(name.removeprefix("db")) for name in await redis.info("keyspace")]


async def contents(addresses: Addresses) -> Contents:
    ttls, values = await _of_each_key(addresses, "PTTL"), await _of_each_key(addresses, "DUMP")
    return {key: (max(0, ttls[key]), value) for key, value in values.items() if value and key in ttls}


async def sizes(addresses: Addresses) -> dict[Key, int]:
    return {key: size for key, size in (await _of_each_key(addresses, "MEMORY USAGE")).items() if size}


async def restore(addresses: Addresses, wanted: Contents) -> None:
    async with client(addresses) as redis:
        await redis.flushall()
    for database in {key.database for key in wanted}:
        async with client(addresses, database) as redis, redis.pipeline(transaction=False) as batch:
            for key in (key for key in wanted if key.database == database):
                batch.restore(key.name, *wanted[key], replace=True)
            await batch.execute()


async def reset(addresses: Addresses) -> None:
    """As a new server is, whatever an earlier service has left."""
    async with client(addresses) as redis:
        await redis.flushall()
        await redis.script_flush()
        await redis.config_set("notify-keyspace-events", "", "maxmemory", 0)


async def _of_each_key(addresses: Addresses, command: str) -> dict[Key, Any]:
    async with client(addresses) as redis:
        databases = await databases_in_use(redis)
    found: dict[Key, Any] = {}
    for database in databases:
        async with client(addresses, database) as redis, redis.pipeline(transaction=False) as batch:
            names = await keyspace.scan(redis, "*")
            for name in names:
                batch.execute_command(command, name)
            found |= {Key(database, name): reply for name, reply in zip(names, await batch.execute(), strict=True)}
    return found
