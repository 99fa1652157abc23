"""A restarting counter, with text before the run's prefix and one key with no prefix at all."""

from harness import Promise, Strategy


class Planted(Strategy):
    promises = (Promise("never_stale", despite={"eviction"}),)

    async def read(self, query):
        query.key = f"v{int(await self.cache.get(f'counter:{query.key}') or 0)}:{query.key}"
        return await super().read(query)

    async def write(self, change):
        await change.commit()
        await self.cache.pipeline().incr(f"counter:{change.key}").set("log", bytes(100_000)).execute()
