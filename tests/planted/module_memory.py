"""Caches in a module, and a write clears only its own node's. Right on one node only."""

from harness import Strategy

SLOTS = {}


class Planted(Strategy):
    async def read(self, query):
        slot = SLOTS.setdefault(query.key, [])  # once a write has dropped it, filling it does no harm
        if not slot:
            slot.append(await query.load())
            return slot[-1]
        return slot[0]

    async def write(self, change):
        await change.commit()
        SLOTS.pop(change.key, None)
