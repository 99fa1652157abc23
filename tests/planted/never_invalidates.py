"""Claims to be fresh, and never invalidates."""

from harness import Promise, Strategy


class Planted(Strategy):
    promises = (Promise("never_stale"),)

    async def write(self, change):
        await change.commit()
