"""Cache-aside with dogpile.cache, a synchronous library, on its own connection to Redis.

Promises only that the TTL bounds the age. Like any delete after commit, it suffers the late fill.
"""

from dogpile.cache import make_region
from dogpile.cache.api import NO_VALUE

from harness import WITHIN_TTL, Change, Query, Strategy


class DogpileDeleteAfter(Strategy):
    promises = (WITHIN_TTL,)

    def __init__(self) -> None:
        seconds = max(1, int(self.ttl.total_seconds()))  # its Redis backend takes whole seconds
        self.region = make_region().configure(
            "dogpile.cache.redis", arguments={"url": self.redis_url, "redis_expiration_time": seconds}
        )

    def read(self, query: Query) -> bytes:
        return self.region.get_or_create(query.key, query.load)

    def write(self, change: Change) -> None:
        change.commit()
        self.region.delete_multi(change.keys)

    def peek(self, query: Query) -> bytes | None:
        value = self.region.get(query.key)
        return None if value is NO_VALUE else value
