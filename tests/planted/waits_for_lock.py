"""A miss takes a lock, and others wait for it. The writer takes it too."""

import asyncio
import contextlib

from harness import Strategy


class Planted(Strategy):
    @contextlib.asynccontextmanager
    async def lock(self, key):
        while not await self.cache.set(f"{key}:lock", 1, nx=True, px=3_600_000):
            await asyncio.sleep(0.03)
        yield
        await self.cache.delete(f"{key}:lock")

    async def read(self, query):
        async with self.lock(query.key):
            return await super().read(query)

    async def write(self, change):
        async with self.lock(change.key):
            await change.commit()
            await self.cache.delete(*change.keys)
