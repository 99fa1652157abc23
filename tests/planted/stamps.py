"""An entry counts only if its load began after the last write was announced."""

from harness import Strategy


class Planted(Strategy):
    async def clock(self):
        return self.now()

    async def peek(self, query):
        value, loaded, written = await self.cache.hmget(query.key, "value", "loaded", "written")
        return value if value and float(loaded) > float(written or 0) else None

    async def read(self, query):
        if value := await self.peek(query):
            return value
        loaded, value = await self.clock(), await query.load()
        await self.cache.hset(query.key, mapping={"value": value, "loaded": loaded})
        return value

    async def write(self, change):
        await change.commit()
        await self.cache.hset(change.key, "written", await self.clock())
