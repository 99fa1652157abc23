"""Fills under WATCH. The writer touches the key, since deleting a key that is not there trips nothing."""

import contextlib

from redis.exceptions import WatchError

from harness import Strategy


class Planted(Strategy):
    async def read(self, query):
        return await self.cache.get(query.key) or await self.fill(query)

    async def fill(self, query):
        async with self.cache.pipeline() as transaction:
            _, value = await transaction.watch(query.key), await query.load()
            transaction.multi()
            with contextlib.suppress(WatchError):
                await transaction.set(query.key, value, px=self.ttl).execute()
        return value

    async def write(self, change):
        await change.commit()
        await self.cache.pipeline().append(change.key, "!").delete(change.key).execute()
