"""Sleeps without awaiting."""

import time

from strategies.delete_after import DeleteAfter


class Planted(DeleteAfter):
    async def write(self, change):
        time.sleep(0.02)
        await super().write(change)
