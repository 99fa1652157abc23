"""A user's own Redis: what is refused, what the guard lets through, and who is blamed when the server changes."""

import asyncio
import os
import re
from dataclasses import replace
from hashlib import sha1

import pytest
import redis
from redis.exceptions import DataError, NoPermissionError, NoScriptError, ResponseError
from support import ROOT, Result, bench, run_arguments, stalebench, start_long_run, wait_until
from test_cache import with_cache, with_node

from harness.base.errors import Failure
from harness.catalog import plan, specs
from harness.model.layout import Layout, new_run_name
from harness.probes import serial
from harness.probes.sampler import PeekingNode
from harness.seam.node import Node
from harness.servers import guest_redis, install, keyspace, postgres
from harness.servers.embedded import free_port
from harness.servers.redis_watch import RedisWatch

PACKAGES = {"6.2": ("postgresql==14.1", "redis-server==6.2.5"), "8": install.PINNED}
(ACL_RULE,) = re.findall(r"^ACL SETUSER .*", (ROOT / "docs/own-redis.md").read_text(), re.MULTILINE)
BRIEF = {"duration": "500ms", "users": 50, "rate": 200}


class Server:
    def __init__(self, supervisor, version, folder):
        self.version, self.port, self._supervisor = version, free_port(), supervisor
        program = install.binaries(supervisor, PACKAGES[version]) / "redis-server"
        self._command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--dir", folder]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.limited_url = f"redis://stalebench:secret@127.0.0.1:{self.port}"
        self.admin = redis.Redis.from_url(self.url, protocol=2)
        self._start()
        self.admin.execute_command(*ACL_RULE.split())
        self.admin.set("theirs", "kept")
        self.admin.rpush("their-list", 1, 2)
        self.admin.sadd("their-set", 1)

    def _start(self):
        self.process = self._supervisor.spawn("Redis", self._command)
        wait_until(lambda: self.process.check_alive() or "Ready to accept" in self.process.log.read_text())

    def restart(self):
        """With all its data, so that only the restart itself can be noticed."""
        self.admin.save()
        self.process.stop()
        self._start()

    def contents(self, without="\0"):
        return {key: self.admin.dump(key) for key in self.admin.scan_iter() if without.encode() not in key}


@pytest.fixture
def server(request, supervisor, tmp_path):
    server = Server(supervisor, getattr(request, "param", "8"), tmp_path)
    yield server
    server.process.stop()


on_both = pytest.mark.parametrize("server", PACKAGES, indirect=True)


@pytest.fixture
def guest(server, addresses):
    """With every right, so that only the guard is in the way."""
    return replace(addresses, redis=server.url, private="")


@pytest.fixture
def env(guest):
    return os.environ | {"STALEBENCH_POSTGRES": guest.postgres, "STALEBENCH_REDIS": guest.redis}


@pytest.mark.parametrize("policy", ["allkeys-lru", "noeviction"])
def test_a_memory_limit_is_refused_before_load(server, env, tmp_path, policy):
    server.admin.config_set("maxmemory", "100mb")
    server.admin.config_set("maxmemory-policy", policy)
    done = stalebench("run", "--out", tmp_path / "out", env=env)
    assert done.returncode == 3
    assert "its maxmemory is 100.00M" in done.stderr
    assert not (tmp_path / "out").exists()


HARMFUL = """
DEL OWN theirs; MSET OWN 1 theirs 1; SET theirs OWN; RENAME OWN theirs; RENAME theirs OWN; COPY OWN theirs REPLACE;
COPY OWN OWN2 DB 1; MOVE OWN 1; SMOVE OWN:set their-set 7; LMOVE OWN:list their-list LEFT LEFT;
BLPOP OWN:no their-list 1; SORT OWN:list STORE theirs; ZUNIONSTORE theirs 1 OWN:set; BITOP NOT theirs OWN;
XGROUP CREATE stream OWN $ MKSTREAM; GETEX theirs PX 1; PUBLISH their-channel OWN; MIGRATE 127.0.0.1 PORT OWN 1 10;
SCRIPT FLUSH; FLUSHDB; FLUSHALL; SWAPDB 0 1; SELECT 1; SAVE; SLOWLOG RESET; FUNCTION FLUSH; FCALL theirs 1 OWN;
LMPOP 2 OWN:no their-list LEFT
"""
REFUSALS = "on your own Redis|may not send|not allowed from script"
HARMLESS = """
GET theirs; MEMORY USAGE OWN; OBJECT ENCODING OWN; COPY OWN OWN2 REPLACE; RENAME OWN2 OWN3;
MSET OWN theirs before:OWN 1; SORT OWN:list STORE OWN4; ZUNIONSTORE OWN5 1 OWN:set; BITOP NOT OWN6 OWN;
PUBLISH OWN:news theirs; TIME; ECHO theirs; XADD OWN:stream * a 1; XGROUP CREATECONSUMER OWN:stream group me;
SMEMBERS their-set
"""


async def prepared(cache, text, name, port=0):
    await cache.pipeline().set(name, 1).rpush(f"{name}:list", 3, 4).sadd(f"{name}:set", 7).execute()
    await cache.xgroup_create(f"{name}:stream", "group", mkstream=True)
    return [each.split() for each in text.replace("OWN", name).replace("PORT", str(port)).split(";")]


def ways_to_send(cache, command):
    spelled_out = f"return redis.call({', '.join(map(repr, command))})"

    async def by_digest():
        await cache.script_load(spelled_out)
        return await cache.evalsha(sha1(spelled_out.encode()).hexdigest(), 0)

    async def in_a_pipeline():
        batch = cache.pipeline()
        await cache.register_script(spelled_out)(client=batch)
        return await batch.execute()

    async def after_watch():
        async with cache.pipeline() as watching:
            await watching.watch("theirs")
            return await watching.execute_command(*command)

    return [
        lambda: cache.execute_command(*command),
        lambda: cache.execute_command(command[0].lower().encode(), *(word.encode() for word in command[1:])),
        lambda: cache.pipeline().ping().execute_command(*command).execute(),
        after_watch,
        lambda: cache.eval(spelled_out, 0),
        lambda: cache.script(spelled_out.replace("redis.call", "redis.pcall"))([], []),
        lambda: cache.register_script(spelled_out.encode())(),
        by_digest,
        in_a_pipeline,
    ]


class TestGuard:
    @on_both
    def test_it_refuses_what_reaches_beyond_the_run(self, server, guest):
        async def test(cache, plain, name):
            commands = await prepared(cache, HARMFUL, name, server.port)
            before, their_script = server.contents(), await plain.script_load("return redis.call('DEL', 'theirs')")
            for command in commands:
                from_arguments = cache.script("return redis.call(unpack(ARGV))")
                for send in [*ways_to_send(cache, command), lambda c=command, s=from_arguments: s([], c)]:
                    with pytest.raises((DataError, ResponseError), match=REFUSALS):
                        await send()
            with pytest.raises(NoScriptError):
                await cache.evalsha(their_script, 0)
            assert server.contents() == before
            assert list(await plain.info("keyspace")) == ["db0"]
            assert await plain.script_exists(their_script) == [True]

        with_cache(guest, test)

    @on_both
    def test_it_lets_the_rest_through(self, server, guest):
        async def test(cache, plain, name):
            before = server.contents()
            for command in await prepared(cache, HARMLESS, name):
                for send in ways_to_send(cache, command):
                    await cache.set(f"{name}2", 1)
                    await send()
            assert await cache.wait(0, 1) == 0
            assert await cache.blpop([f"{name}:list"], 1) == (f"{name}:list".encode(), b"3")
            assert await cache.xreadgroup("group", "me", {f"{name}:stream": ">"})
            assert await cache.eval("return {KEYS, ARGV, redis.sha1hex('')}", 1, "k", "a", "b") == [
                [b"k"],
                [b"a", b"b"],
                sha1().hexdigest().encode(),
            ]
            assert await cache.eval("return redis.call(ARGV[1], KEYS[1], 5)", 1, name, "SET") == b"OK"
            assert await cache.eval("return redis.pcall('LPOP', KEYS[1]).err ~= nil", 1, name) == 1
            assert await cache.script_exists(await cache.script_load("return 1"), "f" * 40) == [True, False]
            if server.version == "8":
                assert await cache.lmpop(1, f"{name}:list", direction="LEFT") == [f"{name}:list".encode(), [b"4"]]
                assert await cache.eval_ro("#!lua flags=no-writes\nreturn redis.call('GET', KEYS[1])", 1, name) == b"5"
            assert server.contents(without=name) == before

        with_cache(guest, test)

    def test_its_own_questions_are_rare_and_not_counted(self, server, guest):
        class Counting(Node):
            commands = 0

            def call_cache(self, commands, connection=None):
                self.commands += len(commands)
                return super().call_cache(commands, connection)

        async def test(node, plain, name):
            for number in range(5):
                await node.cache.sort(f"{name}:{number}", store=f"{name}:sorted")
                await node.cache.eval("return redis.call('SET', KEYS[1], 1)", 1, name)
            assert node.commands == 10
            assert (await plain.info("commandstats"))["cmdstat_command|getkeys"]["calls"] == 1

        with_node(guest, test, kind=Counting)

    def test_it_covers_peek(self, server, guest, tmp_path):
        (tmp_path / "meddles.py").write_text(
            "from strategies.ttl_only import TtlOnly\n"
            "class Meddles(TtlOnly):\n"
            "    async def peek(self, query):\n"
            "        return await self.cache.eval(\"redis.call('DEL', ARGV[1])\", 1, query.key, 'theirs')\n"
        )
        (run,) = plan.make([str(tmp_path / "meddles.py")], ["quiet"]).runs

        async def look():
            peeker = PeekingNode(run.spec, run.workload, Layout(new_run_name(), run.workload), guest)
            await peeker.look(0)
            await peeker.connections.close()
            return peeker.error

        assert "on your own Redis" in asyncio.run(look())
        assert server.admin.get("theirs") == b"kept"


@on_both
class TestTheRuleInTheDocs:
    def test_each_shipped_strategy_costs_what_it_does_on_the_embedded_server(self, server, guest, addresses):
        async def costs(run, where):
            name = new_run_name()
            try:
                figures = await serial.replay(run.spec, run.workload, name, where)
            finally:
                connection = await postgres.connect(where.postgres, "pg_catalog", name)
                await postgres.remove_run(connection, name)
                await connection.close()
            return figures.model_dump(exclude={"entry_bytes"})

        # These two differ from cdc_notify only in their feeds, which take long to set up and never touch Redis.
        for run in plan.make(sorted(set(specs.shipped()) - {"cdc_debezium", "cdc_wal"}), ["quiet"]).runs:
            limited = asyncio.run(costs(run, replace(guest, redis=server.limited_url)))
            assert limited == asyncio.run(costs(run, addresses)), run.spec.name
        assert server.admin.acl_log() == []

    def test_it_allows_the_runs_channels_and_keys_and_no_others(self, server, guest):
        async def test(cache, plain, name):
            async with cache.pubsub() as listener:
                await listener.subscribe(f"{name}:news")
                assert (await listener.get_message(timeout=5))["type"] == "subscribe"
                assert await cache.publish(f"{name}:news", "hello") == 1
            assert await cache.set(f"before:{name}:key", 1)
            for command in ("DEL theirs", "PUBLISH their-channel 1", "FLUSHDB", "SCRIPT FLUSH"):
                with pytest.raises(NoPermissionError):
                    await plain.execute_command(*command.split())

        with_cache(replace(guest, redis=server.limited_url), test)

    def test_a_whole_run_leaves_nothing(self, server, env, tmp_path):
        before = server.contents()
        result = bench(tmp_path, ["double_delete_queued"], BRIEF, "--redis", server.limited_url, env=env)
        assert result["double_delete_queued"]["ops"]["errors"] == 0
        # The sampler tries CLIENT NO-TOUCH, which 6.2 does not have.
        assert [entry["object"] for entry in server.admin.acl_log()] == (["client"] if server.version == "6.2" else [])
        assert server.contents() == before

    def test_clean_removes_only_what_is_marked_and_abandoned(self, server):
        killed, live = new_run_name(), new_run_name()
        lookalikes = ["ci:artifacts:stalebench_20270104.tar.gz", "stalebench_20270104:a", "stalebench_mark:20270104"]
        server.admin.mset(dict.fromkeys([*lookalikes, f"{live}:product:1"], 1))
        server.admin.rpush("stalebench_mark:20270105", 1)

        async def mark(name):
            async with keyspace.client(server.url, name) as client:
                await guest_redis.mark(client, name)

        asyncio.run(mark(live))
        before = server.contents()
        asyncio.run(mark(killed))
        server.admin.mset({f"{killed}:product:1": 1, f"lock:{killed}:product:1": 1})
        server.admin.client_setname(f"{live}_control")
        done = stalebench("clean", "--redis", server.limited_url)
        assert done.stdout == f"Removed from Redis: the mark of {killed} and 2 keys that contain that name\n"
        assert server.contents() == before


def fail_over_and_back(server):
    server.admin.replicaof("127.0.0.1", server.port)
    server.admin.replicaof("NO", "ONE")


def evict_and_lift_the_limit(server):
    server.admin.set("session", 1, ex=100)
    server.admin.config_set("maxmemory-policy", "volatile-lru")
    server.admin.config_set("maxmemory", 1)
    wait_until(lambda: not server.admin.exists("session"))
    server.admin.config_set("maxmemory", 0)


class TestAChangingServer:
    @on_both
    @pytest.mark.parametrize(
        ("event", "words"),
        [
            (Server.restart, "restarted"),
            (fail_over_and_back, "failed over or changed"),
            (evict_and_lift_the_limit, "evicted keys"),
            (lambda server: server.admin.config_set("maxmemory", "1gb"), "was given a maxmemory"),
            (lambda server: server.admin.flushdb(), "was flushed"),
        ],
    )
    def test_an_event_between_two_looks_is_noticed(self, server, event, words):
        name = new_run_name()

        async def test():
            async with keyspace.client(server.url, name) as client:
                await guest_redis.mark(client, name)
                watch = RedisWatch(name, await client.info())
                await watch.look(client)
            event(server)
            async with keyspace.client(server.url, name) as client:
                with pytest.raises(Failure, match=words):
                    await watch.look(client)

        asyncio.run(test())

    @pytest.mark.parametrize("event", [Server.restart, lambda server: server.admin.flushall()])
    def test_it_stops_the_run_as_invalid(self, server, env, tmp_path, event):
        command = start_long_run(tmp_path / "out", ["lease"], {"sample_rate": 0}, env=env)
        event(server)
        output, _ = command.communicate(timeout=40)
        assert command.returncode == 3, output
        assert re.search(r"your Redis \w+|a server stopped answering", output)

    def test_an_event_at_the_very_end_counts_too(self, server, env, tmp_path):
        (tmp_path / "last.py").write_text(
            "import redis\n"
            "from strategies.lease import Lease\n"
            "class Last(Lease):\n"
            "    async def start(self):\n"
            f"        if '_serial' in self.prefix: redis.Redis.from_url('{server.url}').flushdb()\n"
        )
        result = bench(tmp_path, [tmp_path / "last.py"], BRIEF, valid=False, env=env)
        assert result.code == 3
        assert sum("your Redis was flushed" in problem for problem in result["last"]["problems"]) == 1


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("sys.exit(0)", "quits could not be created: SystemExit"),
        ("asyncio.get_running_loop().call_soon(sys.exit, 0)", "quits raised SystemExit(0)"),
    ],
)
def test_an_exit_from_the_samplers_object_is_one_message(env, tmp_path, statement, message):
    (tmp_path / "quits.py").write_text(
        "import asyncio, sys\n"
        "from strategies.ttl_only import TtlOnly\n"
        "class Quits(TtlOnly):\n"
        f"    def __init__(self): {statement}\n"
    )
    done = stalebench(*run_arguments(tmp_path / "out", [tmp_path / "quits.py"], BRIEF), env=env)
    assert done.returncode == 3
    assert message in Result(tmp_path / "out")["quits"]["problems"][0]
    assert "Traceback" not in done.stderr
