"""The explorer's own way to a service's Redis, in all its numbered databases."""

import re
from collections.abc import Awaitable
from typing import Any

from harness.races.services import clocks
from harness.servers.addresses import Addresses
from harness.service import cache
from harness.service.cache import Key

_JITTER = 0.25
_COUNTERS = re.compile(rb"(?:rdb_changes_since_last_save|expired_keys):(\d+)")
_EACH_KEY = """
local found = {}
for database in string.gmatch(redis.call('INFO', 'keyspace'), 'db([0-9]+):') do
    redis.call('SELECT', database)
    for _, key in ipairs(redis.call('KEYS', '*')) do found[#found + 1] = %s end
end
return found
"""
_IN_A_DATABASE = "redis.call('SELECT', ARGV[1]) return redis.call(ARGV[2], unpack(ARGV, 3))"


class Cache:
    def __init__(self, addresses: Addresses) -> None:
        self._redis = cache.client(addresses)
        self._redis.response_callbacks.pop("INFO")  # parsing all of it would take longer than a step

    async def close(self) -> None:
        await self._redis.aclose()

    async def counters(self) -> tuple[int, int]:
        """Its changes and lapsed keys so far. It has sent all messages about those before it answers."""
        changes, lapses = _COUNTERS.findall(await self._redis.execute_command("INFO"))
        return int(changes), int(lapses)

    async def keys(self) -> dict[Key, int]:
        """With the milliseconds that each has left, or -1."""
        found = await self._redis.eval(_EACH_KEY % "{database, key, redis.call('PTTL', key)}", 0)
        return {Key(int(database), name): left for database, name, left in found}

    async def empty(self) -> None:
        """Key by key, since FLUSHALL would send tracking clients a message that they may never meet otherwise."""
        await self._redis.eval(_EACH_KEY % "redis.call('DEL', key)", 0)

    async def remove(self, key: Key) -> None:
        await self._send(key, "DEL")

    async def age(self, seconds: float) -> None:
        """As if all had been stored that long ago: TTLs are shorter, and the times in strings and hashes earlier."""
        for key, left_ms in (await self.keys()).items():
            # TTLs are often jittered, so a key that is near its end gets its last second, in every replay alike.
            age = left_ms / 1000 - 1 if abs(left_ms / 1000 - seconds) < _JITTER * seconds else seconds
            kind = await self._send(key, "TYPE")
            if kind == b"string" and (value := await self._send(key, "GET")) != clocks.earlier(value, age):
                await self._send(key, "SET", clocks.earlier(value, age), "KEEPTTL")
            fields = await self._send(key, "HGETALL") if kind == b"hash" else []
            for name, value in zip(fields[::2], fields[1::2], strict=True):
                await self._send(key, "HSET", name, clocks.earlier(value, age))
            if left_ms >= 0:
                await self._send(key, "PEXPIRE", round(left_ms - age * 1000))

    def _send(self, key: Key, command: str, *arguments: object) -> Awaitable[Any]:
        return self._redis.eval(_IN_A_DATABASE, 0, key.database, command, key.name, *arguments)
