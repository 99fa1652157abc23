"""A trigger sends NOTIFY, and a listener deletes.

Promises only that the TTL bounds the age. It sees every writer, a moment late. The late fill remains, and whatever is
committed while the listener is away is lost.
"""

from harness import Feed
from strategies._feed_deletes import FeedDeletes
from strategies.feeds.notify import NotifyFeed


class CdcNotify(FeedDeletes):
    def feed(self) -> Feed:
        return NotifyFeed(self.options.lag)
