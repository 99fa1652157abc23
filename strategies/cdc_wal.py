"""Logical decoding streams each commit from the WAL, and a consumer deletes.

Promises only that the TTL bounds the age. It sees every writer, a moment late, and catches up after an outage. The
late fill remains.
"""

from harness import Feed
from strategies._feed_deletes import FeedDeletes
from strategies.feeds.wal import WalFeed


class CdcWal(FeedDeletes):
    def feed(self) -> Feed:
        return WalFeed(self.options.lag)
