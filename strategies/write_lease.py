"""Leases, and the writer marks the key before it commits, so that its death leaves nothing stale.

After the IQ framework (Ghandeharizadeh et al., Middleware 2014). Promises no stale read, also when the cache fails or
a node dies: a write that cannot mark does not commit. That needs `mark_ttl` to outlast the slowest commit. An evicted
mark, a lagging replica or an external write breaks it.
"""

from datetime import timedelta

from harness import WITHIN_TTL, Change, Duration, Promise, Query, RolledBack
from strategies.lease import Lease

MILLISECOND = timedelta(milliseconds=1)
TAKE_LEASE = """
if redis.call('ZCOUNT', KEYS[2], ARGV[3], '+inf') > 0 then return 0 end
return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2])
"""
# KEYS: ARGV[1] marks, then the entries. Each writer has its own deadline, so a dead one's lapses on a busy key too.
MARK = """
for place = 1, ARGV[1] do
    redis.call('ZADD', KEYS[place], ARGV[3], ARGV[2])
    redis.call('PEXPIRE', KEYS[place], ARGV[4])
end
"""
UNMARK = "for place = 1, ARGV[1] do redis.call('ZREM', KEYS[place], ARGV[2]) end "
DELETE = "for place = ARGV[1] + 1, #KEYS do redis.call('DEL', KEYS[place]) end"


class WriteLease(Lease):
    class Options(Lease.Options):
        mark_ttl: Duration = timedelta(seconds=10)

    promises = (
        Promise("never_stale", despite={"cache_errors", "cache_outage", "node_crash", "rollback", "feed_outage"}),
        WITHIN_TTL,
    )

    def __init__(self) -> None:
        super().__init__()
        self.lease_unless_marked = self.cache.script(TAKE_LEASE)
        self.mark, self.unmark = self.cache.script(MARK + DELETE), self.cache.script(UNMARK + DELETE)

    async def take_lease(self, query: Query, token: bytes) -> bool:
        arguments = [token, self.options.lease_ttl // MILLISECOND, self.now()]
        return bool(await self.lease_unless_marked([query.key, f"{query.group}:writers"], arguments))

    async def write(self, change: Change) -> None:
        marks, lifetime = [f"{group.key}:writers" for group in change.groups], self.options.mark_ttl
        keys, own = [*marks, *change.keys], [len(marks), self.random.getrandbits(63)]
        await self.mark(keys, [*own, self.now() + lifetime.total_seconds(), lifetime // MILLISECOND])
        try:
            await change.commit()
        except RolledBack:  # after any other error the commit may still land, so the mark stays until it lapses
            await self.unmark(marks, own)
            raise
        await self.unmark(keys, own)
