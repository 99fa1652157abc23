"""Commit, then delete; a failed delete is retried with backoff, then from a table.

Promises only that the TTL bounds the age. A failing cache no longer leaves values for a whole TTL, but the late fill
still does, and so does a writer that dies before it has deleted or queued.
"""

from datetime import timedelta

from redis.exceptions import RedisError

from harness import WITHIN_TTL, Change, Duration, Strategy


class DeleteRetry(Strategy):
    class Options(Strategy.Options):
        attempts: int = 3
        backoff: Duration = timedelta(milliseconds=5)

    promises = (WITHIN_TTL,)
    poll_interval = timedelta(milliseconds=200)

    async def setup(self) -> None:
        # Not in Redis: the queue is needed exactly when Redis is away.
        await self.db.execute("CREATE TABLE failed_deletes (id bigserial PRIMARY KEY, keys text[] NOT NULL)")

    async def write(self, change: Change) -> None:
        await change.commit()
        for attempt in range(self.options.attempts):
            if attempt:
                await self.sleep(self.options.backoff * 2 ** (attempt - 1))
            try:
                await self.cache.delete(*change.keys)
            except RedisError:
                continue
            return
        await self.db.execute("INSERT INTO failed_deletes (keys) VALUES ($1)", change.keys)

    async def poll(self) -> None:
        if jobs := await self.db.fetch("SELECT id, keys FROM failed_deletes ORDER BY id LIMIT 2000"):
            await self.cache.delete(*dict.fromkeys(key for job in jobs for key in job["keys"]))
            await self.db.execute("DELETE FROM failed_deletes WHERE id = ANY($1)", [job["id"] for job in jobs])
