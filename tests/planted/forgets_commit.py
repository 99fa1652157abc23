"""Returns from a write without committing."""

from harness import Strategy


class Planted(Strategy):
    async def write(self, change):
        await self.cache.delete(*change.keys)
