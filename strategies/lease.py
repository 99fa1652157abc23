"""A miss takes a lease, and only the lease's holder may fill; a delete voids the lease.

After Nishtala et al., "Scaling Memcache at Facebook", NSDI 2013. Promises no stale read. A writer that dies or fails
between its commit and the delete breaks it, and so does a lagging replica, whose old row is filled under a good lease.
"""

from datetime import timedelta

from harness import WITHIN_TTL, Change, Duration, Promise, Query, Strategy

LEASE = b"lease:"
FILL = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
"""


class Lease(Strategy):
    class Options(Strategy.Options):
        lease_ttl: Duration = timedelta(seconds=1)

    promises = (Promise("never_stale", despite={"eviction", "rollback", "feed_outage"}), WITHIN_TTL)

    def __init__(self) -> None:
        self.fill = self.cache.script(FILL)

    async def read(self, query: Query) -> bytes:
        entry = await self.cache.get(query.key)
        if entry is not None and not entry.startswith(LEASE):
            return entry
        # While another reader holds the lease, load without caching. Memcache's clients wait and retry instead.
        token = LEASE + b"%x" % self.random.getrandbits(64)
        leased = entry is None and await self.take_lease(query, token)
        value = await query.load()
        if leased:
            await self.fill([query.key], [token, value, self.ttl // timedelta(milliseconds=1)])
        return value

    async def take_lease(self, query: Query, token: bytes) -> bool:
        return await self.cache.set(query.key, token, nx=True, px=self.options.lease_ttl)

    async def write(self, change: Change) -> None:
        await change.commit()
        await self.cache.delete(*change.keys)

    async def peek(self, query: Query) -> bytes | None:
        entry = await self.cache.get(query.key)
        return None if entry is None or entry.startswith(LEASE) else entry
