"""Caches in the node's memory, and a write tells every node."""

from harness import Strategy


class Planted(Strategy):
    async def start(self):
        self.slots, subscription = {}, self.cache.pubsub(ignore_subscribe_messages=True)
        await subscription.subscribe(f"{self.prefix}written")
        self.spawn(self.forget, subscription)

    async def forget(self, subscription):
        async for message in subscription.listen():
            self.slots.pop(message["data"].decode(), None)

    async def read(self, query):
        if slot := self.slots.setdefault(query.key, []):
            return slot[0]
        value = await query.load()
        slot.append(value)
        return value

    async def write(self, change):
        await change.commit()
        await self.cache.publish(f"{self.prefix}written", change.key)
