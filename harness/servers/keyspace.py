"""A run's keys in Redis."""

from typing import Any

from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff


def connection_pool(url: str, name: str, timeout: float | None = None) -> ConnectionPool:
    # redis-py's own retries would hide a lost delete and repeat an INCR. Retrying is a strategy's decision.
    fixed: dict[str, Any] = {"protocol": 2, "retry": Retry(NoBackoff(), 0), "decode_responses": False}
    fixed |= {"client_name": name, "socket_timeout": timeout, "socket_connect_timeout": 10, "max_connections": 10**6}
    return ConnectionPool(**{**parse_url(url), **fixed, "driver_info": None})


def client(url: str, name: str) -> Any:
    """A plain client for the harness's own work."""
    return Redis.from_pool(connection_pool(url, name, timeout=15))


async def scan(redis: Any, pattern: str) -> list[bytes]:
    cursor, keys = None, {}
    while cursor != 0:
        cursor, found = await redis.scan(cursor or 0, match=pattern, count=2000)
        keys.update(dict.fromkeys(found))  # SCAN may repeat a key
    return list(keys)


async def remove(redis: Any, pattern: str) -> int:
    """Returns how many keys there were."""
    keys = await scan(redis, pattern)
    return sum([await redis.delete(*keys[first : first + 2000]) for first in range(0, len(keys), 2000)])
