"""Redis behind a tier in the node's memory, which a write clears last. Right on one node only."""

import asyncio
from collections import defaultdict

from harness import Strategy


class Planted(Strategy):
    def __init__(self):
        self.slots, self.writing = {}, defaultdict(asyncio.Lock)

    async def read(self, query):
        if slot := self.slots.setdefault(query.key, []):
            return slot[0]
        if not (value := await self.cache.get(query.key)):
            value = await query.load()
            await self.cache.set(query.key, value, nx=True, px=self.ttl)
        slot.append(value)  # if a write has dropped the slot, this does no harm
        return value

    async def write(self, change):
        async with self.writing[change.key]:
            value = await change.commit()
            await self.cache.set(change.key, value, px=self.ttl)
            self.slots.pop(change.key, None)
