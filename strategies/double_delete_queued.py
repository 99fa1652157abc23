"""Double delete whose second delete is a delayed job in Redis, which any node picks up.

Promises only that the TTL bounds the age. The job is queued atomically with the first delete, so it survives its
node. A fill that takes longer than the delay still wins, as does a death between the commit and the first delete.
"""

from datetime import timedelta

from harness import WITHIN_TTL, Change, Duration, Strategy

# A claimed job is postponed, not removed, so it comes up again if its node dies.
CLAIM = """
local jobs = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, ARGV[2])
for _, job in ipairs(jobs) do redis.call('ZADD', KEYS[1], ARGV[1] + 0.25, job) end
return jobs
"""
BATCH = 100


class DoubleDeleteQueued(Strategy):
    class Options(Strategy.Options):
        delay: Duration = timedelta(milliseconds=500)

    promises = (WITHIN_TTL,)
    poll_interval = timedelta(milliseconds=50)

    def __init__(self) -> None:
        self.queue = f"{self.prefix}delayed-deletes"
        self.claim = self.cache.script(CLAIM)

    async def write(self, change: Change) -> None:
        await change.commit()
        job = " ".join([f"{self.random.getrandbits(48):012x}", *change.keys])
        due = self.now() + self.options.delay.total_seconds()
        await self.cache.pipeline().delete(*change.keys).zadd(self.queue, {job: due}).execute()

    async def poll(self) -> None:
        while jobs := await self.claim([self.queue], [self.now(), BATCH]):
            keys = dict.fromkeys(key for job in jobs for key in job.split()[1:])
            await self.cache.pipeline().delete(*keys).zrem(self.queue, *jobs).execute()
            if len(jobs) < BATCH:
                break
