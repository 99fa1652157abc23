"""Caches the new value before it is committed."""

from harness import Strategy


class Planted(Strategy):
    async def write(self, change):
        async with change.transaction():
            await self.cache.set(change.key, change.value, px=self.ttl)
