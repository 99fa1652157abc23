"""Entries are named after a counter in Redis, and a write raises the counter with one INCR.

Promises no stale read: a late fill lands under a name that nobody asks for any more. It costs a second round trip,
and orphaned entries stay until they expire. A writer that dies or fails between its commit and the INCR breaks it.
"""

from harness import WITHIN_TTL, Change, Promise, Query, Strategy

# An evicted counter would restart at 1 and bring old entries back. So readers start counters at a random large
# number, and treat a small one, made by an INCR that found nothing, as missing.
SMALLEST = 2**32
START = f"""
local counter = redis.call('GET', KEYS[1])
if counter and tonumber(counter) >= {SMALLEST} then return counter end
redis.call('SET', KEYS[1], ARGV[1])
return ARGV[1]
"""


class VersionedKeys(Strategy):
    promises = (Promise("never_stale", despite={"eviction", "rollback", "feed_outage"}), WITHIN_TTL)

    def __init__(self) -> None:
        self.start_counter = self.cache.script(START)

    async def read(self, query: Query) -> bytes:
        counter = await self.cache.get(f"{query.group}:counter")
        if counter is None or int(counter) < SMALLEST:
            counter = await self.start_counter([f"{query.group}:counter"], [self.random.randrange(SMALLEST, 2**52)])
        key = f"{query.key}:v{int(counter)}"
        value = await self.cache.get(key)
        if value is None:
            value = await query.load()
            await self.cache.set(key, value, px=self.ttl)
        return value

    async def write(self, change: Change) -> None:
        await change.commit()
        for group in change.groups:
            await self.cache.incr(f"{group.key}:counter")

    async def peek(self, query: Query) -> bytes | None:
        counter = await self.cache.get(f"{query.group}:counter")
        return counter and await self.cache.get(f"{query.key}:v{int(counter)}")
