"""A client gets from PostgreSQL through the proxy what it gets without it, and the tap is told the truth."""

import asyncio
import contextlib
import io
import os
import select
import socket
import struct
import threading
from urllib.parse import urlsplit

import asyncpg
import psycopg
import psycopg2.extras
import pytest
from proxied import NotingTap, proxy, received
from support import wait_until
from test_proxy_parsers import TLS_REQUEST, message

from harness.proxy.postgres_link import WROTE, PostgresLink

LARGE = "Z\t" * 1_500_000
TABLE = "CREATE TEMP TABLE t (n int PRIMARY KEY, note text)"
ROWS = b"".join(b"%d\tnote\n" % number for number in range(3000))
with_and_without_holds = pytest.mark.parametrize("holds", [False, True], ids=["passed", "held"])


@pytest.fixture
def url(addresses):
    return addresses.postgres


def error_of(call, *args):
    with pytest.raises((psycopg.Error, psycopg2.Error)) as raised:
        call(*args)
    return type(raised.value), str(raised.value)


async def with_asyncpg(url):
    db, seen = await asyncpg.connect(url), []

    async def note(call):
        try:
            seen.append(await call)
        except (asyncpg.PostgresError, TimeoutError) as error:
            seen.append(error)

    await note(db.execute(f"{TABLE}; SELECT 1; SELECT 2"))
    await note(db.executemany("INSERT INTO t VALUES ($1, $2)", [(number, "x" * 2000) for number in range(200)]))
    await note(db.executemany("INSERT INTO t VALUES ($1)", [(500,), (1,), (501,)]))
    await note(db.fetch("SELECT nothing"))
    statement = await db.prepare("SELECT 6 / $1::int")
    for number in (1, 0, 2):
        await note(statement.fetchval(number))
    async with db.transaction():
        seen.append([row[0] async for row in db.cursor("SELECT n FROM t ORDER BY n", prefetch=70)])
    await note(db.copy_records_to_table("t", records=[(number, None) for number in range(1000, 4000)]))
    await note(db.copy_records_to_table("t", records=[(1, None)]))
    await note(db.copy_from_table("t", output=(copied := io.BytesIO())))
    await note(db.fetchval("SELECT pg_sleep(30)", timeout=0.05))  # it sends a cancel request
    await note(db.fetchval("SELECT $1::text", LARGE))
    await db.close()
    return seen, copied.getvalue()


def asyncpg_in_general(url):
    yield asyncio.run(with_asyncpg(url))


def psycopg_pipelines(url):
    with psycopg.connect(url, autocommit=True, prepare_threshold=1) as db:
        db.execute(TABLE)
        with db.pipeline() as pipeline:
            cursors = [db.execute("INSERT INTO t VALUES (%s) RETURNING n", [number]) for number in range(40)]
            yield [cursor.fetchall() for cursor in cursors]  # by a Flush
            pipeline.sync()

            def fail_midway(finish):
                for number in (100, 1, 101):
                    cursor = db.execute("INSERT INTO t VALUES (%s) RETURNING n", [number])
                finish(cursor)

            for finish in (lambda _: pipeline.sync(), psycopg.Cursor.fetchall):
                with pytest.raises(psycopg.Error):
                    fail_midway(finish)
                with contextlib.suppress(psycopg.errors.PipelineAborted):
                    pipeline.sync()
            with db.transaction():
                db.execute("DELETE FROM t WHERE n > %s", [5])
        yield db.execute("SELECT * FROM t ORDER BY n").fetchall()


def psycopg_copies_and_cursors(url):
    def copy(content, parameters=None, gives_up=False):
        with db.cursor().copy("COPY t FROM STDIN", parameters) as stream:
            stream.write(content)
            if gives_up:
                raise psycopg.DataError("the client gives up")

    with psycopg.connect(url, autocommit=True) as db:
        db.execute(TABLE)
        yield copy(ROWS), error_of(copy, b"x\n" + ROWS), error_of(copy, b"", None, True)
        db.pgconn.send_query_params(b"COPY t FROM STDIN", [])  # in the extended protocol
        db.wait(psycopg.generators.execute(db.pgconn))
        db.pgconn.put_copy_data(b"-1\tx\n")
        yield db.wait(psycopg.generators.copy_end(db.pgconn, None)).command_status
        with db.cursor().copy("COPY t TO STDOUT") as stream:
            yield b"".join(map(bytes, stream))
        with db.transaction(), db.cursor("named") as cursor:
            yield cursor.execute("SELECT n FROM t ORDER BY n").fetchmany(3), cursor.fetchmany(2)
        yield list(db.cursor().stream("SELECT generate_series(1, 50)")), db.execute("").statusmessage


def psycopg2_in_general(url):
    with contextlib.closing(psycopg2.connect(url)) as db, db.cursor() as cursor:
        cursor.execute(f"{TABLE}; DO $$ BEGIN RAISE NOTICE 'hello'; END $$")
        cursor.copy_expert("COPY t FROM STDIN", io.BytesIO(ROWS))
        db.commit()
        yield db.notices, error_of(cursor.execute, "SELECT 1; SELECT 1 / 0"), error_of(cursor.execute, "SELECT 1")
        db.rollback()
        cursor.copy_expert("COPY t TO STDOUT", copied := io.BytesIO())
        cursor.execute("SELECT %s", [LARGE])
        yield copied.getvalue(), cursor.fetchall()
        large = db.lobject()  # by function calls
        yield large.write(b"abc"), large.seek(0), large.read()
        db.rollback()
        yield error_of(cursor.execute, "SELECT pg_terminate_backend(pg_backend_pid())")[0]


def a_replication_stream(url):
    name, factory = f"proxied_{os.getpid()}", psycopg2.extras.LogicalReplicationConnection
    with contextlib.closing(psycopg2.connect(url, connection_factory=factory)) as db, db.cursor() as cursor:
        name += f"_{db.get_backend_pid()}"
        cursor.execute(f"CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput")
        cursor.start_replication(name, options={"proto_version": 1, "publication_names": "none", "messages": "on"})
        with psycopg.connect(url, autocommit=True) as other:
            for text in ("first", "second"):
                other.execute("SELECT pg_logical_emit_message(true, 'test', %s::text)", [text])
                while not (change := cursor.read_message()) or not change.payload.endswith(text.encode()):
                    assert change or select.select([db], [], [], 20)[0]
                cursor.send_feedback(flush_lsn=change.data_start, reply=True)
                yield text


@with_and_without_holds
@pytest.mark.parametrize(
    "play",
    [asyncpg_in_general, psycopg_pipelines, psycopg_copies_and_cursors, psycopg2_in_general, a_replication_stream],
)
def test_clients_notice_no_proxy(url, play, holds):
    with proxy(PostgresLink, url, tap := NotingTap(holds)) as proxied:
        is_same = repr(list(play(proxied))) == repr(list(play(url)))  # too long for pytest to show
    assert is_same
    unanswered = [flight.statements for flight in tap.calls if flight.statements and not flight.answered_ns]
    assert len(unanswered) == (play is psycopg2_in_general)


def test_the_tap_sees_statements_rows_errors_and_what_was_written(url):
    with proxy(PostgresLink, url, tap := NotingTap(holds=True)) as proxied, psycopg.connect(proxied) as db:
        db.add_notice_handler((notices := []).append)
        for text in ("a", "b"):
            db.execute("SELECT %s::text", [text], prepare=True)
        db.execute(f"DO $$ BEGIN RAISE INFO '{WROTE}7'; END $$")
        db.commit()
        error_of(db.execute, "SELECT 1 / 0")
    _, first, second, write, commit, _, failed, *_ = [flight for flight in tap.calls if not flight.is_free]
    for flight, text in ((first, b"a"), (second, b"b")):
        assert [(each.sql, each.parameters) for each in flight.statements] == [("SELECT $1::text", [text])]
        assert flight.rows == [[text]]
    assert (write.wrote, write.committed, write.in_transaction, notices) == (("7",), (), True, [])
    assert (commit.committed, commit.in_transaction, failed.error) == (("7",), False, "division by zero")


def test_a_sync_that_commits_is_not_free(url):
    tap = NotingTap()
    with proxy(PostgresLink, url, tap) as proxied, psycopg.connect(proxied, autocommit=True) as db, db.pipeline():
        db.execute("SELECT 1").fetchall()
    assert [flight.request[:1] for flight in tap.calls if not flight.is_free] == [b"P", b"S"]


@with_and_without_holds
def test_notifications_are_messages(url, holds):
    with proxy(PostgresLink, url, tap := NotingTap(holds)) as proxied, psycopg.connect(proxied, autocommit=True) as db:
        db.execute("LISTEN proxied")
        with psycopg.connect(url) as other:
            other.execute("NOTIFY proxied, 'a'; NOTIFY proxied, 'b'")
        assert [each.payload for each in db.notifies(timeout=20, stop_after=2)] == ["a", "b"]
    assert len(tap.messages) == 2


def test_a_cancel_request(url):
    with proxy(PostgresLink, url, NotingTap()) as proxied, psycopg.connect(proxied) as db:

        def cancel():
            with psycopg.connect(url, autocommit=True) as other:
                sleeps = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND wait_event = 'PgSleep'"
                wait_until(lambda: other.execute(sleeps, [pid]).fetchall())
            db.cancel_safe()

        pid = db.info.backend_pid
        (thread := threading.Thread(target=cancel)).start()
        assert error_of(db.execute, "SELECT pg_sleep(30)")[0] is psycopg.errors.QueryCanceled
        thread.join()


def test_tls_is_declined_and_a_wrong_password_refused(url):
    with proxy(PostgresLink, url, NotingTap()) as proxied:
        assert "does not support SSL" in error_of(psycopg.connect, f"{proxied}?sslmode=require")[1]
        assert "password authentication failed" in error_of(psycopg.connect, f"{proxied}?password=wrong")[1]
        with socket.create_connection(("127.0.0.1", urlsplit(proxied).port), timeout=20) as connection:
            connection.sendall(TLS_REQUEST)
            assert connection.recv(1) == b"N"
            connection.sendall(b"\x16\x03\x01\x02\x00")  # it goes on with TLS all the same
            assert received(connection) == b""


@with_and_without_holds
@pytest.mark.parametrize("after_server", [False, True])
def test_a_failed_commit_took_effect_only_if_the_server_got_it(url, after_server, holds):
    tap = NotingTap(holds)
    tap.fails = lambda flight: b"COMMIT" in flight.request and bool(flight.answered_ns) == after_server
    with proxy(PostgresLink, url, tap) as proxied, contextlib.closing(psycopg.connect(proxied)) as db:
        (transaction,) = db.execute("SELECT pg_current_xact_id()::text").fetchone()
        assert error_of(db.commit)[0] is psycopg.OperationalError
    with psycopg.connect(url) as other:
        (status,) = other.execute("SELECT pg_xact_status(%s::xid8)", [transaction]).fetchone()
    assert status == ("committed" if after_server else "aborted")


def test_a_failure_in_the_midst_of_a_copy(url):
    tap = NotingTap()
    tap.fails = lambda flight: flight.request[:1] == b"d"
    with proxy(PostgresLink, url, tap) as proxied, contextlib.closing(psycopg2.connect(proxied)) as db:
        db.cursor().execute(TABLE)
        error_of(db.cursor().copy_expert, "COPY t FROM STDIN", io.BytesIO(ROWS))


@with_and_without_holds
def test_a_client_may_hang_up_in_any_message(url, holds):
    extended = [message(b"P", b"\0SELECT 1\0\0\0"), message(b"B", b"\0" * 8), message(b"E", b"\0" * 5)]
    messages = [message(b"Q", f"BEGIN; {TABLE}\0".encode()), *extended, message(b"H", b""), message(b"S", b"")]
    messages += [message(b"Q", b"COPY t FROM STDIN\0"), message(b"d", b"1\tx\n"), message(b"c", b"")]
    with proxy(PostgresLink, url, NotingTap(holds)) as proxied:
        for count in range(len(messages) + 1):
            with contextlib.closing(psycopg.connect(proxied)) as db, socket.socket(fileno=os.dup(db.fileno())) as raw:
                raw.sendall(b"".join(messages[:count]) + b"Q\0\0"[: count % 4])
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", count % 2, 0))
                raw.shutdown(socket.SHUT_RDWR)
