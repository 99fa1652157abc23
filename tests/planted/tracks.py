"""Leases behind a tier in the node's memory, which Redis's tracking clears."""

from strategies.lease import Lease


class Planted(Lease):
    promises = ()

    async def start(self):
        self.slots, subscription = {}, self.cache.pubsub(ignore_subscribe_messages=True)
        await self.cache.client_tracking_on(bcast=True, prefix=[self.prefix])
        await subscription.subscribe("__redis__:invalidate")
        self.spawn(self.forget, subscription)

    async def forget(self, subscription):
        async for message in subscription.listen():
            for key in message["data"]:
                self.slots.pop(key.decode(), None)

    async def read(self, query):
        if slot := self.slots.setdefault(query.key, []):
            return slot[0]
        if value := await self.peek(query):
            slot.append(value)
        return value or await super().read(query)
