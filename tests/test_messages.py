"""Pub/sub and tracking under load: messages are held up, lost, counted and traced."""

from time import monotonic_ns

import pytest
from forced import reading, until
from support import bench, write_files
from test_own_redis import BRIEF, env, guest, on_both, server  # noqa: F401  (fixtures)

from harness.probes import serial
from harness.seam.operations import SELECT_VALUE

NEAR = """
    import asyncio
    from redis.exceptions import ConnectionError
    from harness import Strategy

    class Near(Strategy):
        channel = property(lambda self: f"{self.prefix}drop")

        async def start(self):
            self.near, self.heard, self.errors, self.recovers, self.awake = {}, [], 0, True, asyncio.Event()
            self.awake.set()
            self.bus = self.cache.pubsub(ignore_subscribe_messages=True)
            await self.bus.subscribe(self.channel)
            self.spawn(self.listen)

        async def listen(self):
            while self.recovers or not self.errors:
                try:
                    async for message in self.bus.listen():
                        for key in message["data"] if isinstance(message["data"], list) else [message["data"]]:
                            self.near.pop(key.decode(), None)
                            self.heard.append(key.decode())
                        await self.awake.wait()
                except ConnectionError:
                    self.errors += 1

        async def read(self, query):
            if (value := self.near.get(query.key)) is None:
                value = self.near[query.key] = await self.fetch(query)
            return value

        async def fetch(self, query):
            return await query.load()

        async def write(self, change):
            await change.commit()
            await self.cache.publish(self.channel, change.key)
"""
TRACKING = """
    from harness import Strategy
    import near

    class Tracking(near.Near):
        channel = "__redis__:invalidate"

        async def start(self):
            await self.cache.client_tracking_on(bcast=True, prefix=[self.prefix])
            await super().start()

        async def fetch(self, query):
            return await Strategy.read(self, query)

        async def write(self, change):
            await change.commit()
            await self.cache.delete(change.key)
"""
ONE_NODE = {"nodes": 1}
OUTAGE = ONE_NODE | {"faults": "[{kind: cache_outage}]"}


@pytest.fixture
def strategies(tmp_path):
    write_files(tmp_path, {"near.py": NEAR, "tracking.py": TRACKING})
    return {name: str(tmp_path / f"{name}.py") for name in ("near", "tracking")}


@pytest.fixture
def near(strategies):
    return strategies["near"]


def only(play):
    return play.fleet.nodes[0].strategy


async def pause_listener(play):
    only(play).awake.clear()
    await play.redis.publish(only(play).channel, play.layout.key(3))
    await until(lambda: only(play).heard)


def told(judged):
    return [event.what for event in judged.summary.worst[0].events]


def test_a_message_is_pending_until_the_listener_takes_it(force, near):
    async def script(play):
        await play.read()
        await pause_listener(play)
        await play.write()
        await play.read()
        only(play).awake.set()
        await until(lambda: len(only(play).heard) == 2)
        await play.read()

    judged = force(near, script, ONE_NODE)
    assert (judged.versions_read, judged.causes) == ([1, 1, 2], {"invalidation_pending": 1})
    assert told(judged)[-2:] == ["gets stale v1 from its node's memory", "takes a message about the key"]


@pytest.mark.parametrize("client", ["multiplexed", "pool"])
def test_a_fill_after_the_message_sticks_in_the_node(force, near, client):
    async def script(play):
        reader = await play.hold(reading(), after=SELECT_VALUE)
        await play.write()
        await until(lambda: only(play).heard)
        await reader.finish()
        await play.read()

    judged = force(near, script, ONE_NODE | {"cache_client": client})
    assert judged.causes == {"local_memory": 1}
    assert told(judged).index("takes a message about the key") < told(judged).index("brings v1 into its node")


def test_held_up_messages_keep_their_order_and_do_not_queue(force, near):
    async def script(play):
        keys, began_ns = [str(number) for number in range(100)], monotonic_ns()
        for key in keys:
            await play.redis.publish(only(play).channel, key)
        await until(lambda: len(only(play).heard) == len(keys))
        assert only(play).heard == keys
        assert monotonic_ns() - began_ns < 5 * 10**9  # one after another, they would take 15 s

    judged = force(near, script, ONE_NODE | {"delays.cache": "{share: 100%, min: 100ms, max: 200ms}"})
    messages = judged.calls.query("call == 'message'")
    assert len(messages) == 100
    assert (messages.done_ns - messages.sent_ns).min() >= 100 * 10**6


async def lose_the_message_of_a_write(play, chance=0.0):
    """The write is over before the fault begins, and its message comes to the node only then."""
    node, kept = play.fleet.nodes[0], []
    arrived, node.message_arrived = node.message_arrived, lambda *message: kept.append(message)
    await play.write()
    await until(lambda: kept)
    node.message_arrived = arrived
    with play.failing_calls(chance):
        arrived(*kept[0])
    await until(lambda: only(play).errors or only(play).heard)


@pytest.mark.parametrize(
    ("fault", "chance", "lost"),
    [("cache_outage", 0.9, 1), ("cache_errors, share: 30%", 0.29, 1), ("cache_errors, share: 30%", 0.3, 0)],
)
def test_a_lost_message_is_an_error_to_the_listener_and_is_charged_to_the_fault(force, near, fault, chance, lost):
    async def script(play):
        await play.read()
        await lose_the_message_of_a_write(play, chance)
        await play.read()
        assert only(play).errors == lost

    judged = force(near, script, ONE_NODE | {"faults": f"[{{kind: {fault}}}]"})
    (review,) = judged.summary.faults
    assert (judged.causes, review.hit) == (({"invalidation_lost": 1}, {"messages": 1}) if lost else ({}, {}))
    assert sum(firing.stale_reads for firing in review.firings) == lost


def test_what_a_listener_misses_after_an_error_has_ended_it_is_the_faults(force, near):
    async def script(play):
        only(play).recovers = False
        await play.read(1)
        await lose_the_message_of_a_write(play)
        await play.write(1)
        await until(lambda: only(play).bus.delivered)
        await play.read(1)
        play.fleet.nodes[0].close_inboxes()

    judged = force(near, script, OUTAGE)
    assert (judged.causes, judged.summary.faults[0].firings[0].stale_reads) == ({"invalidation_lost": 1}, 1)


def test_subscribing_is_counted_and_fails_in_an_outage(force, near):
    async def script(play):
        assert play._recorder.commands == 1
        with play.failing_calls(), pytest.raises(Exception, match="injected"):
            await only(play).bus.subscribe(f"{play.layout.prefix}more")

    assert force(near, script, OUTAGE).summary.faults[0].hit == {"commands": 1}


def test_a_dead_node_gets_no_message(force, near):
    async def script(play):
        victim = play.fleet.nodes[0]
        await play.redis.publish(only(play).channel, "held up")
        await until(lambda: victim.awaits_messages)
        await play.crash_the_node()
        await play.redis.publish(only(play).channel, "later")
        await until(lambda: only(play).heard)
        assert (victim.strategy.heard, list(victim.strategy.bus.delivered)) == ([], [])
        assert play._faults.fired[0].node == 0

    settings = ONE_NODE | {"faults": "[{kind: node_crash}]", "delays.cache": "{share: 100%, min: 2s, max: 2s}"}
    assert list(force(near, script, settings).calls.query("call == 'message'").result) == ["failed", "applied"]


def test_a_subscriber_that_is_really_dropped_is_noticed(force, near):
    async def script(play):
        connections = play.fleet.nodes[0].connections
        assert not connections.dropped
        (ours,) = [each["id"] for each in await play.redis.client_list("pubsub") if each["name"] == play.layout.name]
        await play.redis.client_kill_filter(ours)
        await until(lambda: only(play).errors)
        assert connections.dropped

    force(near, script, ONE_NODE)


def test_the_serial_replay_lets_messages_arrive(force, near):
    """Were the write's message to come after the late fill, it would clear it."""

    async def script(play):
        figures = await serial.replay(play.spec, play.workload, play.layout.name, play.addresses)
        assert (figures.write.commands, figures.shares_memory, figures.late_fill_sticks) == (1, False, 1)

    force(near, script, ONE_NODE)


@on_both
def test_whole_runs_on_a_users_redis_with_the_documented_rights(server, env, strategies, tmp_path):  # noqa: F811
    settings = BRIEF | {"cache_client": "pool", "delays.cache": "{share: 50%, min: 20ms, max: 40ms}", "read_back": 1}
    result = bench(tmp_path, strategies.values(), settings, "--redis", server.limited_url, env=env)
    for name in strategies:
        assert result[name]["errors"] == []
        assert result[name]["stale"]["causes"]["invalidation_pending"] > 0
