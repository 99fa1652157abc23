"""Leases, voided by a feed's events and by nothing else."""

from datetime import timedelta

from strategies.feeds import notify
from strategies.lease import Lease


class Planted(Lease):
    promises = ()

    def feed(self):
        return notify.NotifyFeed(timedelta())

    async def write(self, change):
        await change.commit()

    async def on_changes(self, events):
        await self.cache.delete(*(key for event in events for key in event.keys))
