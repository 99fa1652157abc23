"""`version_guard`, with the WAL burying every version a second time.

Promises no stale read after the application's own writes. External writes and lost tombstones are healed within the
feed's lag. A WAL event can arrive before its row is visible; a plain delete would then let the old row back in, but
the event's tombstone refuses it. An evicted tombstone breaks it.
"""

import asyncio
from collections.abc import Sequence
from datetime import timedelta

from harness import Duration, Event, Feed
from strategies.feeds.wal import WalFeed
from strategies.version_guard import VersionGuard


class GuardedCdc(VersionGuard):
    class Options(VersionGuard.Options):
        lag: Duration = timedelta()

    def feed(self) -> Feed:
        return WalFeed(self.options.lag)

    async def on_changes(self, events: Sequence[Event]) -> None:
        # The WAL is in commit order, so a group's last event has its highest version.
        groups = list({group.key: group for event in events for group in event.groups}.values())
        for attempts_left in reversed(range(5)):  # only the failed ones again, or a large batch might never pass
            outcomes = await asyncio.gather(*map(self.bury, groups), return_exceptions=True)
            groups = [group for group, failure in zip(groups, outcomes, strict=True) if failure]
            if groups and not attempts_left:
                raise next(filter(None, outcomes))
