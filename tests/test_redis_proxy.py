"""A client gets from Redis through the proxy what it gets without it, and the tap is told the truth."""

import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import hiredis
import pytest
import redis
import trustme
from proxied import NotingTap, proxy, received
from redis.backoff import NoBackoff
from redis.retry import Retry
from support import wait_until

from harness.proxy.redis_link import RedisLink
from harness.seam.commands import without_transaction
from harness.servers import install
from harness.servers.embedded import free_port

LARGE = b"\r\n$3\r\n" * 600_000
with_and_without_holds = pytest.mark.parametrize("holds", [False, True], ids=["passed", "held"])


@contextmanager
def client(url, protocol=2):
    with redis.Redis.from_url(url, protocol=protocol, retry=Retry(NoBackoff(), 0), socket_timeout=20) as opened:
        yield opened


@pytest.fixture
def url(addresses):
    """A database of its own."""
    url = urlsplit(addresses.redis)._replace(path="/5").geturl()
    yield url
    with client(url) as admin:
        admin.flushdb()


def dial(url):
    parts = urlsplit(url)
    connection = socket.create_connection((parts.hostname, parts.port), timeout=20)
    connection.sendall(f"AUTH {parts.password}\r\nSELECT 5\r\n".encode())
    assert connection.recv(10, socket.MSG_PEEK) and connection.makefile("rb", 0).readline() == b"+OK\r\n"
    assert connection.makefile("rb", 0).readline() == b"+OK\r\n"
    return connection


def pipelines(one, other):
    pipe = one.pipeline(transaction=False)
    for number in range(50):
        pipe.set(number, number).get(number).lpush(number, 1).hset("hash", number, 1.5).zadd("set", {number: 0.5})
    yield pipe.hgetall("hash").zrange("set", 0, 3, withscores=True).get("none").execute(raise_on_error=False)


def transactions(one, other):
    yield one.pipeline().set("a", 1).incr("a").lpush("a", 1).execute(raise_on_error=False)
    with pytest.raises(redis.ResponseError) as refused:
        one.pipeline().set("a", 5).execute_command("GET").execute()
    yield refused.value
    with one.pipeline() as pipe, pytest.raises(redis.WatchError):
        pipe.watch("a")
        yield pipe.get("a"), other.incr("a")
        pipe.multi()
        pipe.set("a", 9).execute()
    yield one.get("a")


def scripts(one, other):
    one.script_flush()
    script = one.register_script("redis.setresp(3); return {KEYS[1], {1, {}}, {map={a=1}}, {double=1.5}, true}")
    yield script(["key"]), script(["key"], client=one.pipeline()).execute()


def messages(one, other):
    with one.pubsub() as bus:
        bus.subscribe("a", "b")
        bus.psubscribe("c*")
        yield [bus.get_message(timeout=20) for _ in range(3)]
        yield [other.publish(channel, LARGE if channel == "b" else "message") for channel in ("a", "b", "cc")]
        bus.ping("hello")
        bus.punsubscribe()
        yield [bus.get_message(timeout=20) for _ in range(5)]


def blocking(one, other):
    yield one.blpop("queue", 0.01)
    waiter = one.connection_pool.get_connection()
    waiter.send_command("BLPOP", "queue", 0)
    wait_until(lambda: other.info("clients")["blocked_clients"])
    yield other.rpush("queue", "job"), waiter.read_response()


def large_values(one, other):
    yield one.set("large", LARGE), one.mget("large", "large")
    yield one.rpush("list", *range(20_000)), one.lrange("list", 0, -1)


@with_and_without_holds
@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("play", [pipelines, transactions, scripts, messages, blocking, large_values])
def test_redis_py_notices_no_proxy(url, play, protocol, holds):
    def outcome(through):
        with client(through, protocol) as one, client(url) as other:
            other.flushdb()
            return repr(list(play(one, other)))

    with proxy(RedisLink, url, tap := NotingTap(holds)) as proxied:
        is_same = outcome(proxied) == outcome(url)  # too long for pytest to show
    assert is_same
    assert len(tap.messages) == (3 if play is messages else 0)


# Each ECHO shows that no answer has gone to the wrong call.
DIALOGUES = {
    "inline": r"""SET k "a\x41\n\" b"; GET k;; set k 'it\'s'; get k; ECHO a\b"c d"; ECHO ''; $3; NONSENSE""",
    "confirmations": "SUBSCRIBE a b a; SUBSCRIBE c; UNSUBSCRIBE a b c d; ECHO 1; UNSUBSCRIBE; ECHO 2; SUBSCRIBE",
    "all channels": "SUBSCRIBE a b; PSUBSCRIBE p; UNSUBSCRIBE; PING; PUNSUBSCRIBE; RPUSH l message 1; LRANGE l 0 -1",
    "shards": "SSUBSCRIBE a b; UNSUBSCRIBE; PING; GET k; SUNSUBSCRIBE a b; ECHO 1",
    "silence": "CLIENT REPLY SKIP; ECHO no; ECHO 1; CLIENT REPLY OFF; CLIENT REPLY SKIP; ECHO no; ECHO no; "
    "CLIENT REPLY WHAT; ECHO no; CLIENT REPLY ON; ECHO 2; CLIENT REPLY WHAT; ECHO 3",
    "reset": "CLIENT REPLY OFF; RESET; AUTH PASSWORD; SUBSCRIBE a; RESET; AUTH PASSWORD; ECHO 1",
    "transactions": "EXEC; MULTI; MULTI; SET k 1; EXEC; MULTI; WATCH k; GET k; EXEC; MULTI; SET k 2; DISCARD; GET k",
    "tracking": "CLIENT TRACKING ON; GET k; SET k 1; ECHO 1; GET k; MULTI; DEL k; EXEC; ECHO 2",
}


@with_and_without_holds
@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("dialogue", DIALOGUES)
def test_the_same_bytes_and_each_answer_with_its_call(url, dialogue, protocol, holds):
    lines = DIALOGUES[dialogue].replace("PASSWORD", urlsplit(url).password).split(";")
    request = "\r\n".join([f"HELLO {protocol}", "FLUSHDB", *lines, "ECHO end", "QUIT", ""]).encode()

    def outcome(through):
        with dial(through) as connection:
            connection.sendall(request)
            return received(connection).partition(b"+OK\r\n")[2]  # HELLO tells the connection's number

    with proxy(RedisLink, url, tap := NotingTap(holds)) as proxied:
        assert outcome(proxied) == outcome(url) != b""
    for flight in tap.calls:
        name, *words = flight.commands[-1]
        assert flight.answered_ns
        without_transaction(flight.commands, flight.replies)  # it raises unless they pair up
        if name == "ECHO":
            assert flight.replies == ([b"?"] if words == [b"no"] else words)
    if dialogue == "inline":
        stored = [flight.commands[0][2] for flight in tap.calls if flight.commands[0][0] == "SET"]
        assert stored == [flight.replies[0] for flight in tap.calls if flight.commands[0][0] == "GET"]
    assert len(tap.messages) == (2 if (dialogue, protocol) == ("tracking", 3) else 0)


def test_a_shard_channel_outlasts_the_other_subscriptions(url):
    with proxy(RedisLink, url, tap := NotingTap()) as proxied, dial(proxied) as listener, client(url) as other:
        listener.sendall(b"SSUBSCRIBE a\r\nUNSUBSCRIBE\r\n")
        wait_until(lambda: len(tap.ends) == 4)
        other.spublish("a", "news")
        wait_until(lambda: tap.messages)


@with_and_without_holds
@pytest.mark.parametrize("after_redis", [False, True])
def test_a_failed_call_breaks_the_connection_after_the_earlier_answers(url, after_redis, holds):
    tap = NotingTap(holds)
    tap.fails = lambda flight: flight.commands[-1][0] == "DECR" and bool(flight.answered_ns) == after_redis
    with proxy(RedisLink, url, tap) as proxied, dial(proxied) as connection, client(url) as other:
        connection.sendall(b"INCR a\r\nINCR a\r\nDECR b\r\nECHO never\r\n")
        assert received(connection) == b":1\r\n:2\r\n"
        assert other.exists("b") == after_redis


def test_a_call_without_an_answer_can_fail_too(url):
    tap = NotingTap()
    tap.fails = lambda flight: flight.is_silent and flight.answered_ns
    with proxy(RedisLink, url, tap) as proxied, dial(proxied) as connection:
        connection.sendall(b"CLIENT REPLY OFF\r\n")
        assert received(connection) == b""


@with_and_without_holds
def test_a_client_may_hang_up_at_any_byte(url, holds):
    request = b"".join(map(hiredis.pack_command, [("INCR", "n"), ("BLPOP", "jobs", 0), ("INCR", "n")]))
    with proxy(RedisLink, url, NotingTap(holds)) as proxied:
        for end in range(len(request) + 1):
            with dial(proxied) as connection:
                connection.sendall(request[:end])
    with client(url) as other:
        assert int(other.get("n")) == len(request) + 1 - request.index(b"*3")
        assert other.rpush("jobs", 1) == other.llen("jobs") == 1  # nobody takes it


def test_a_client_that_has_finished_speaking_gets_its_answers(url):
    with proxy(RedisLink, url, NotingTap(holds=True)) as proxied, dial(proxied) as connection:
        connection.sendall(b"PING\r\n" * 20)
        connection.shutdown(socket.SHUT_WR)
        assert received(connection) == b"+PONG\r\n" * 20


@pytest.mark.parametrize("nonsense", [b"*x\r\n", b"*1\r\n:1\r\n", b'GET "a\r\n', b"*1\r\n" * 5000 + b"_\r\n"], ids=len)
def test_nonsense_ends_the_connection(url, nonsense):
    with proxy(RedisLink, url, NotingTap()) as proxied, dial(proxied) as connection:
        connection.sendall(nonsense)
        received(connection)


def test_calls_are_lost_if_the_server_hangs_up_while_an_answer_is_held(url):
    tap, held = NotingTap(), []
    with proxy(RedisLink, url, tap) as proxied, dial(proxied) as connection:
        decide, tap._decide = tap._decide, lambda flight, go_on: held.append(go_on) if flight.answer else go_on()
        connection.sendall(b"QUIT\r\n")
        wait_until(lambda: held and tap.calls[-1].link._server_has_gone)
        tap._decide = lambda flight, _: decide(flight, held[0])
        connection.sendall(b"PING\r\n")
        assert received(connection) == b"+OK\r\n"
    assert not tap.calls[-1].sent_ns


def test_a_server_that_is_not_there():
    url = f"redis://:secret@127.0.0.1:{free_port()}"
    with proxy(RedisLink, url, NotingTap()) as proxied, client(proxied) as one, pytest.raises(redis.ConnectionError):
        one.ping()


@pytest.fixture(scope="module")
def ways_in(supervisor, tmp_path_factory):
    """URLs of a Redis whose default user has no password."""
    folder, port, authority = tmp_path_factory.mktemp("redis"), free_port(), trustme.CA()
    authority.cert_pem.write_to_path(ca := folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := folder / "own.pem")
    command = [install.binaries(supervisor, install.PINNED) / "redis-server", "--bind", "127.0.0.1", "--port", "0"]
    command += ["--tls-port", str(port), "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-ca-cert-file", ca]
    command += ["--unixsocket", folder / "s", "--save", "", "--dir", folder]
    command += ["--user", "me", "on", ">p@ss/", "~*", "+@all", "--user", "open", "on", "nopass", "~*", "+@all"]
    process = supervisor.spawn("Redis", command)
    wait_until(lambda: process.check_alive() or "Ready to accept" in process.log.read_text())
    yield {
        "tls": f"rediss://127.0.0.1:{port}/3?ssl_ca_certs={ca}&ssl_certfile={pem}&client_name=kept",
        "socket": f"unix://{folder}/s?db=3&client_name=kept",
        "user": f"unix://open@{folder}/s?db=3&client_name=kept",
        "password": f"unix://{folder}/s?db=3&client_name=kept&username=me&password=p%40ss%2F",
    }
    process.stop()


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("way", ["tls", "socket", "user", "password"])
def test_every_kind_of_url(ways_in, way, protocol):
    def identity(through):
        with client(through, protocol) as one:
            return [one.client_info()[field] for field in ("db", "user", "name", "resp")]

    with proxy(RedisLink, ways_in[way], NotingTap()) as proxied:
        assert identity(proxied) == identity(ways_in[way])
        if way != "password":
            bare = f"redis://127.0.0.1:{urlsplit(proxied).port}"
            with client(bare) as stranger, pytest.raises(redis.AuthenticationError):
                stranger.get("key")
