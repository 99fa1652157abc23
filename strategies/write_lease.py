"""Leases, and the writer marks the key before it commits, so that its death leaves nothing stale.

After the IQ framework (Ghandeharizadeh et al., Middleware 2014). Promises no stale read, also when the cache fails or
a node dies: a write that cannot mark does not commit. That needs `mark_ttl` to outlast the slowest commit. An evicted
mark, a lagging replica or an external write breaks it.

Only Redis's clock counts, through a TTL. A key's writers are a sorted set of deadlines that expires at the latest of
them, so a dead writer's mark lapses on a busy key too. A deadline has meaning only beside the others in its set.
"""

from datetime import timedelta

from harness import WITHIN_TTL, Change, Duration, Promise, Query, RolledBack
from strategies.lease import Lease

MILLISECOND = timedelta(milliseconds=1)
TAKE_LEASE = """
if redis.call('ZCOUNT', KEYS[2], '-inf', '+inf') > 0 then return 0 end
return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2])
"""
LATEST = "local function latest(marks) return tonumber(redis.call('ZRANGE', marks, -1, -1, 'WITHSCORES')[2]) end"
# KEYS: ARGV[1] sets of marks, then the entries. ARGV[2] names the writer, and ARGV[3] is its mark's lifetime.
MARK = f"""{LATEST}
for place = 1, ARGV[1] do
    local marks = KEYS[place]
    local extension = math.max(0, ARGV[3] - redis.call('PTTL', marks))
    local last = latest(marks)
    redis.call('ZADD', marks, last and last + extension or 0, ARGV[2])
    redis.call('PEXPIRE', marks, ARGV[3])
end
"""
UNMARK = f"""{LATEST}
for place = 1, ARGV[1] do
    local marks = KEYS[place]
    local before = latest(marks)
    redis.call('ZREM', marks, ARGV[2])
    local after = latest(marks)
    if after and after < before then redis.call('PEXPIRE', marks, redis.call('PTTL', marks) - (before - after)) end
end
"""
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
        arguments = [token, self.options.lease_ttl // MILLISECOND]
        return bool(await self.lease_unless_marked([query.key, f"{query.group}:writers"], arguments))

    async def write(self, change: Change) -> None:
        marks = [f"{group.key}:writers" for group in change.groups]
        keys, own = [*marks, *change.keys], [len(marks), self.random.getrandbits(63)]
        await self.mark(keys, [*own, self.options.mark_ttl // MILLISECOND])
        try:
            await change.commit()
        except RolledBack:  # after any other error the commit may still land, so the mark stays until it lapses
            await self.unmark(marks, own)
            raise
        await self.unmark(keys, own)
