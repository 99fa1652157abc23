"""The writer leaves a tombstone with the new version, and the cache refuses older fills.

Promises no stale read, also behind a lagging replica, as long as `tombstone_ttl` outlasts the slowest fill and the
lag. A writer that dies or fails between its commit and the tombstone breaks it, and so does an evicted tombstone.
"""

from datetime import timedelta

from harness import WITHIN_TTL, Change, Duration, Group, Promise, Query, Strategy, version_of

MILLISECOND = timedelta(milliseconds=1)
FILL = """
if tonumber(ARGV[1]) < tonumber(redis.call('GET', KEYS[2]) or 0) then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
"""
# KEYS: the tombstone, then the entries. A version that has been buried before changes nothing.
BURY = """
if tonumber(ARGV[1]) <= tonumber(redis.call('GET', KEYS[1]) or 0) then return 0 end
for place = 2, #KEYS do redis.call('DEL', KEYS[place]) end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""


class VersionGuard(Strategy):
    class Options(Strategy.Options):
        tombstone_ttl: Duration = timedelta(seconds=10)

    promises = (Promise("never_stale", despite={"replica", "rollback", "feed_outage"}), WITHIN_TTL)

    def __init__(self) -> None:
        self.fill, self.bury_group = self.cache.script(FILL), self.cache.script(BURY)

    async def read(self, query: Query) -> bytes:
        value = await self.cache.get(query.key)
        if value is None:
            value = await query.load()
            keys = [query.key, f"{query.group}:tombstone"]
            if not await self.fill(keys, [version_of(value), value, self.ttl // MILLISECOND]):
                value = await query.load(primary=True)  # too old to cache, so too old to return
        return value

    async def write(self, change: Change) -> None:
        await change.commit()
        for group in change.groups:
            await self.bury(group)

    async def bury(self, group: Group) -> None:
        keys = [f"{group.key}:tombstone", *group.keys]
        await self.bury_group(keys, [group.version, self.options.tombstone_ttl // MILLISECOND])
