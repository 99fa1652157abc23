"""Commit, then put the new value in the cache.

Promises only that the TTL bounds the age. Two writers can reach the cache in the opposite order of their commits,
and a slow reader can overwrite the new value with the one it loaded.
"""

from harness import WITHIN_TTL, Change, Strategy


class UpdateOnWrite(Strategy):
    promises = (WITHIN_TTL,)

    async def write(self, change: Change) -> None:
        value = await change.commit()
        await self.cache.set(change.key, value, px=self.ttl)
        if pages := change.keys[1:]:  # a writer does not know their new content
            await self.cache.delete(*pages)
