"""Debezium's embedded engine reads the WAL, and a consumer deletes.

Promises only that the TTL bounds the age. As `cdc_wal`, with the delay of Debezium's own batching.
"""

from datetime import timedelta

from harness import Duration, Feed
from strategies._feed_deletes import FeedDeletes
from strategies.feeds import debezium


class CdcDebezium(FeedDeletes):
    class Options(FeedDeletes.Options):
        poll: Duration = timedelta(milliseconds=500)  # Debezium's poll.interval.ms, at its default

    def feed(self) -> Feed:
        return debezium.DebeziumFeed(self.options.lag, self.options.poll)

    def missing(self) -> str | None:
        return debezium.missing()
