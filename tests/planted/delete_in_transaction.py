"""Deletes after the UPDATE, but before the commit."""

from harness import Strategy


class Planted(Strategy):
    async def write(self, change):
        async with change.transaction():
            await self.cache.delete(*change.keys)
