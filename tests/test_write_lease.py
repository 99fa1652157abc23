"""write_lease's marks on a real Redis. Their only clock is a TTL, so shortening it makes time pass."""

import pytest
import redis

from strategies.write_lease import MARK, TAKE_LEASE, UNMARK

MARKS, ENTRY, LIFETIME_SECONDS = "write-lease-test:writers", "write-lease-test:entry", 100


class Key:
    def __init__(self, client):
        self.client = client

    def mark(self, writer):
        self.client.eval(MARK, 1, MARKS, 1, writer, LIFETIME_SECONDS * 1000)

    def unmark(self, writer):
        self.client.eval(UNMARK, 1, MARKS, 1, writer)

    def wait(self, seconds):
        self.client.pexpire(MARKS, self.client.pttl(MARKS) - seconds * 1000)

    def grants_a_lease(self):
        self.client.delete(ENTRY)
        return bool(self.client.eval(TAKE_LEASE, 2, ENTRY, MARKS, "token", 1000))


@pytest.fixture
def key(addresses):
    with redis.Redis.from_url(addresses.redis) as client:
        yield Key(client)
        client.delete(MARKS, ENTRY)


def test_a_dead_writers_mark_holds_for_its_lifetime_and_lapses_on_a_busy_key_too(key):
    key.mark("dead")
    granted = []
    for writer in range(4):
        key.wait(30)
        key.mark(writer)
        key.unmark(writer)
        granted.append(key.grants_a_lease())
    assert granted == [False, False, False, True]


def test_a_later_mark_outlives_the_earlier_ones(key):
    key.mark("dead")
    key.mark("done")
    key.wait(60)
    key.mark("slow")
    key.unmark("done")
    key.wait(90)
    assert not key.grants_a_lease()
    key.unmark("slow")
    assert key.grants_a_lease()
