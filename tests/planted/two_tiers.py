"""Leases behind a tier in the node's memory, which a write clears last. Right on one node only."""

from strategies.lease import Lease


class Planted(Lease):
    promises = ()

    def __init__(self):
        super().__init__()
        self.slots = {}

    async def read(self, query):
        slot = self.slots.setdefault(query.key, [])  # once a write has dropped it, filling it does no harm
        if not slot:
            slot.append(await super().read(query))
            return slot[-1]
        return slot[0]

    async def write(self, change):
        await change.commit()
        await self.cache.delete(change.key)
        self.slots.pop(change.key, None)
