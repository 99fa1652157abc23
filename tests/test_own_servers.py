"""Being a guest: on the oldest servers that we claim, over TLS, as a user with few rights."""

import asyncio
import json
import os
import re
import shutil
import socket
import ssl
from contextlib import closing
from urllib.parse import quote, urlsplit

import psutil
import psycopg2
import pytest
import redis
from postgres_host import LEFTOVERS, PASSWORD, Host
from support import HEAVY, bench, run_arguments, stalebench, start_long_run, wait_until

from harness.base.errors import BadInput, Failure
from harness.catalog import plan
from harness.model.layout import Layout, new_run_name
from harness.servers import guest_postgres, install, postgres
from harness.servers.addresses import check_url, redact
from harness.servers.embedded import free_port
from harness.servers.postgres_url import SESSION_SETTINGS

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


@pytest.fixture(scope="module")
def host(supervisor):
    return Host(supervisor, [install.binaries(supervisor, ("postgresql==14.1", "redis-server==6.2.5"))])


@pytest.fixture(scope="module")
def both(host):
    """An environment that names the host's Redis too."""
    admin = redis.Redis.from_url(host.servers.addresses.redis, protocol=2)
    admin.execute_command("ACL", "SETUSER", "guest", "on", f">{PASSWORD}", "~stalebench_*", "+@all", "-flushall")
    return host.env | {"STALEBENCH_REDIS": f"redis://{host.login}:{urlsplit(host.servers.addresses.redis).port}"}


def assert_no_password(text):
    assert "s3cr" not in text
    assert "Pa55" not in text


def refusal(url, strategy="delete_after"):
    """What the check before load says; nothing if it passes."""
    try:
        asyncio.run(guest_postgres.check(url, plan.make([strategy], ["quiet"]).runs))
    except Failure as failure:
        return str(failure)
    return ""


def in_session(url, work, schema="pg_catalog"):
    async def run():
        connection = await postgres.connect(url, schema)
        try:
            return await work(connection)
        finally:
            await connection.close()

    return asyncio.run(run())


def abandoned_run(host):
    layout = Layout(new_run_name(), plan.make(["ttl_only"], ["quiet"], ["keys=3"]).runs[0].workload)
    in_session(host.url, lambda connection: postgres.create_schema(connection, layout), layout.name)
    return layout.name


def test_a_run_stays_in_its_place_and_cleans_up(host, both, tmp_path):
    faults = "[{kind: feed_outage, at: 200ms, for: 200ms}, {kind: cache_outage, at: 600ms, for: 100ms}]"
    leaky = tmp_path / "leaky.py"
    leaky.write_text(
        "from strategies.no_cache import NoCache\n"
        "class Leaky(NoCache):\n"
        "    async def read(self, query):\n"
        "        if query.key.endswith(':1'): raise ValueError(self.redis_url)\n"
        "        return await self.cache.get(query.key) or await query.load()\n"
    )
    result = bench(tmp_path, ["guarded_cdc"], {"faults": faults}, env=both)
    summary = result["guarded_cdc"]
    assert (summary["versions"]["postgres"], summary["versions"]["redis"]) == ("PostgreSQL 14.1", "Redis 6.2.5")
    assert [fault["status"] for fault in summary["faults"]] == ["fired", "fired"]
    leak = bench(tmp_path / "leak", [leaky], {"duration": "300ms"}, env=both, valid=False)
    assert "ValueError: redis://guest:***@" in leak.output
    host.assert_untouched()
    assert_no_password(result.output + leak.output)
    for path in [*result.folder.rglob("*.*"), *leak.folder.rglob("*.*")]:
        assert_no_password(path.read_text(errors="replace"))


def test_clean_removes_a_killed_run_and_spares_a_live_one(host, tmp_path):
    command = start_long_run(tmp_path, ["cdc_wal"], env=host.env)
    for child in psutil.Process(command.pid).children(recursive=True):
        assert_no_password(" ".join(child.cmdline()))
    assert stalebench("clean", env=host.env).stdout == "Nothing to remove.\n"
    assert len(host.sql(LEFTOVERS)) == 3
    command.kill()
    command.communicate()
    host.await_no_guest()
    assert "Removed from PostgreSQL: schema stalebench_" in stalebench("clean", env=host.env).stdout
    host.assert_untouched()


def test_clean_lists_what_has_the_mark_and_spares_lookalikes(host):
    name, theirs, renamed = abandoned_run(host), "stalebench_20270104", "stalebench_20270105"
    host.sql(f"ALTER SCHEMA {abandoned_run(host)} RENAME TO {renamed}")
    host.sql(f"CREATE SCHEMA {theirs} AUTHORIZATION guest CREATE TABLE products (id int)")
    for each in (name, theirs):
        host.sql(f"CREATE PUBLICATION {each} FOR TABLE {each}.products; ALTER PUBLICATION {each} OWNER TO guest")
        host.sql(f"SELECT pg_create_logical_replication_slot('{each}', 'pgoutput')")
    lines = stalebench("clean", env=host.env).stdout.splitlines()
    assert lines == [
        f"Removed from PostgreSQL: {kind} {name}" for kind in ("replication slot", "publication", "schema")
    ]
    assert sorted(host.sql(LEFTOVERS)) == [(theirs,), (theirs,), (theirs,), (renamed,)]
    host.sql(f"SELECT pg_drop_replication_slot('{theirs}')")
    host.sql(f"DROP PUBLICATION {theirs}; DROP SCHEMA {theirs}, {renamed} CASCADE")


@pytest.mark.parametrize(
    ("theirs", "undo"),
    [
        ("CREATE VIEW mine AS TABLE {}.products", "DROP VIEW mine"),
        ("CREATE TABLE mine (id int REFERENCES {}.products)", "DROP TABLE mine"),
        ("CREATE TABLE mine (copy {}.products[])", "DROP TABLE mine"),
        ("CREATE TABLE mine () INHERITS ({}.products)", "DROP TABLE mine"),
        ("CREATE STATISTICS mine ON id, price FROM {}.products", "DROP STATISTICS mine"),
        ("CREATE TABLE {0}.mine (); GRANT ALL ON {0}.mine TO guest", "DROP TABLE {}.mine"),
    ],
)
def test_removal_never_cascades_into_a_users_objects(host, capsys, theirs, undo):
    name = abandoned_run(host)
    host.sql(f"SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')")
    with host.changed(theirs.format(name), undo.format(name)):  # undoing fails if it has gone
        assert asyncio.run(guest_postgres.clean(host.url)) == [f"replication slot {name}"]
        assert "mine" in capsys.readouterr().err
        with pytest.raises(Failure, match=r"would also drop your .*mine"):  # a run's own clean-up
            in_session(host.url, lambda connection: postgres.remove_run(connection, name))
    assert asyncio.run(guest_postgres.clean(host.url)) == [f"schema {name}"]


def test_whatever_a_strategy_makes_in_its_schema_goes_with_it(host):
    name = abandoned_run(host)
    objects = """
        CREATE TYPE mood AS ENUM ('a'); CREATE DOMAIN small AS int CHECK (VALUE < 9); CREATE EXTENSION citext;
        CREATE TABLE queue (id serial PRIMARY KEY, product int REFERENCES products, m mood, s small, t citext);
        CREATE TABLE parts (id int GENERATED ALWAYS AS IDENTITY) PARTITION BY HASH (id); CREATE INDEX ON parts (id);
        CREATE TABLE part PARTITION OF parts FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE VIEW due AS TABLE queue; CREATE MATERIALIZED VIEW copy AS TABLE due;
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER t AFTER UPDATE OF price ON products FOR EACH ROW EXECUTE FUNCTION f();
    """
    in_session(host.url, lambda connection: connection.execute(objects), name)
    assert asyncio.run(guest_postgres.clean(host.url)) == [f"schema {name}"]


def test_a_publication_of_all_tables_is_refused(host, tmp_path):
    with host.changed("CREATE PUBLICATION everything FOR ALL TABLES", "DROP PUBLICATION everything"):
        done = stalebench("run", "--out", tmp_path / "out", env=host.env)
        with pytest.raises(Failure, match="publication everything"):  # as if it had been made after the check
            abandoned_run(host)
    assert done.returncode == 3
    assert "the publication everything would send the run's tables" in done.stderr
    assert not (tmp_path / "out").exists()
    host.assert_untouched()


def test_a_feed_must_not_become_a_synchronous_standby(host):
    with host.changed(
        "ALTER SYSTEM SET synchronous_standby_names = '*'", "ALTER SYSTEM RESET synchronous_standby_names"
    ):
        host.reload()
        refusals = refusal(host.url, "cdc_wal"), refusal(host.url)
    host.reload()
    assert "synchronous_standby_names" in refusals[0]
    assert not refusals[1]


@pytest.mark.skipif(not PGBOUNCER, reason="needs PgBouncer")
@pytest.mark.parametrize(
    "ignored",
    ["", ",".join(["search_path", "default_transaction_isolation", *SESSION_SETTINGS])],
    ids=["strict", "lax"],
)
@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_pooler_is_refused_before_anything_is_created(host, supervisor, mode, ignored):
    port, settings, users = free_port(), host.folder / "pgbouncer.ini", host.folder / "users"
    users.write_text(f'"guest" "{PASSWORD}"\n')
    settings.write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={host.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_file = {users}\npool_mode = {mode}\ndefault_pool_size = 1\n"
        f"ignore_startup_parameters = {ignored}\n"
    )
    pooler = supervisor.spawn("PgBouncer", [PGBOUNCER, settings], user=host.owner)
    wait_until(lambda: pooler.check_alive() or "process up" in pooler.log.read_text())
    url = f"postgresql://{host.login}:{port}/postgres"
    assert "connection pooler" in refusal(url)
    with closing(psycopg2.connect(url)) as next_client, next_client.cursor() as cursor:
        cursor.execute("SELECT current_setting('tcp_keepalives_idle') = '30', count(*) FROM pg_prepared_statements")
        assert cursor.fetchone() == (False, 0)
    pooler.stop()
    host.assert_untouched()


def test_missing_rights_are_reported_with_the_fix_before_load(host, tmp_path):
    url = f"postgresql://nobody:x1y2@127.0.0.1:{host.port}/postgres"
    done = stalebench("run", "-s", "cdc_wal", "--postgres", url, "--out", tmp_path / "out", env=host.env)
    assert done.returncode == 3
    assert "GRANT CREATE ON DATABASE postgres TO nobody" in done.stderr
    assert "ALTER ROLE nobody REPLICATION" in done.stderr
    assert not (tmp_path / "out").exists()
    with host.changed("CREATE ROLE rds_replication", "DROP ROLE rds_replication"):
        assert "needs to replicate" in refusal(url, "cdc_wal")
        host.sql("GRANT rds_replication TO nobody")
        assert "needs to replicate" not in refusal(url, "cdc_wal")


@pytest.mark.parametrize("limited", ["ROLE guest", "DATABASE postgres"])
def test_a_connection_limit_counts_the_connections_of_others(host, limited):
    host.await_no_guest()
    limit = guest_postgres.connections_needed(plan.make(["ttl_only"], ["quiet"]).runs[0].workload, None)
    limit += limited.startswith("DATABASE")  # the test's own
    with host.changed(f"ALTER {limited} CONNECTION LIMIT {limit}", f"ALTER {limited} CONNECTION LIMIT -1"):
        assert not refusal(host.url)
        with closing(psycopg2.connect(host.url)):
            assert f"CONNECTION LIMIT of {limited.lower()}" in refusal(host.url)


def test_a_strict_server_and_libpqs_options_are_no_obstacle(host, tmp_path):
    """With no more connections than the check asks for, and timeouts that are shorter than the run's pauses."""
    options = "channel_binding=require&sslmode=require&connect_timeout=5&keepalives=1&keepalives_idle=20"
    options += "&gssencmode=disable&application_name=mine&client_encoding=UTF8&options=-c%20work_mem%3D8MB"
    env = host.env | {"STALEBENCH_POSTGRES": host.url_with(options)}
    settings = HEAVY | {"workers": 2, "mix": "{read: 80, write: 10, external_write: 10}", "duration": "1s"}
    settings |= {"faults": "[{kind: node_crash, at: 400ms}, {kind: feed_outage, at: 100ms, for: 100ms}]"}
    timeouts = ("idle_session", "idle_in_transaction_session", "statement", "lock", "wal_sender")
    strict = "".join(f"ALTER ROLE guest SET {name}_timeout = '40ms';" for name in timeouts)
    lenient = "ALTER ROLE guest RESET ALL; ALTER ROLE guest CONNECTION LIMIT -1"
    with host.changed("ALTER ROLE guest CONNECTION LIMIT 9", lenient):
        refused = stalebench(*run_arguments(tmp_path / "out", ["guarded_cdc"], settings), env=env)
        limit = int(re.search(r"the run needs (\d+) connections", refused.stderr)[1])
        host.sql(f"{strict} ALTER ROLE guest CONNECTION LIMIT {limit}")
        summary = bench(tmp_path, ["guarded_cdc"], settings, env=env)["guarded_cdc"]
    assert [error for error in summary["errors"] if not error["injected"]] == []
    assert summary["serial"]["late_fill_sticks"] == 0
    host.assert_untouched()


def test_options_reach_the_socket_and_the_session(host):
    async def look(connection):
        link = connection._transport.get_extra_info("socket")
        return link.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT), await connection.fetchval("SHOW work_mem")

    assert in_session(host.url_with("keepalives_count=4&options=-c%20work_mem%3D9MB"), look) == (4, "9MB")
    assert not refusal(f"postgresql://{host.login}/postgres?host=db.invalid&hostaddr=127.0.0.1&port={host.port}")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "Timeout" in refusal(f"postgresql://127.0.0.1:{silent.getsockname()[1]}?connect_timeout=1")


def test_a_security_option_is_enforced_or_refused(host, monkeypatch):
    assert "channel binding" in refusal(host.url_with("channel_binding=require&sslmode=disable"))
    assert "md5" in refusal(host.url_with("require_auth=md5"))
    assert "only over TLS" in refusal(host.url_with("require_auth=scram-sha-256&sslmode=disable"))
    assert "cannot obey gssencmode" in refusal(host.url_with("gssencmode=require"))
    assert "must be one of" in refusal(host.url_with("channel_binding=required"))
    assert '"sslmdoe"' in refusal(host.url_with("sslmdoe=require"))
    assert "certificate verify failed" in refusal(host.url_with("sslrootcert=system"))
    monkeypatch.setenv("SSL_CERT_FILE", str(host.ca))
    assert not refusal(host.url_with("sslrootcert=system&sslmode=verify-full"))


def test_channel_binding_holds_every_connection_to_the_certificate_that_was_bound(host):
    url = host.url_with("channel_binding=require")
    assert not refusal(url)
    host.new_certificate()
    with pytest.raises(ssl.SSLCertVerificationError):
        asyncio.run(postgres.connect(url, "pg_catalog"))


@pytest.mark.parametrize("server", ["postgres", "redis"])
@pytest.mark.parametrize(
    "rest",
    [f"guest:s3cr{odd}Pa55@127.0.0.1:1/0" for odd in ("@", "@x/", "@x?", "@x#", "/", "?", "#", "%", "[", " ", "\n")]
    + ["guest:55?s3cr=Pa55@127.0.0.1:1", "guest:s3crPa55"]
    + [f"127.0.0.1:1/0?password=s3cr{odd}" for odd in ("&Pa55", "&Pa55=1", "#Pa55", "%Pa55")],
)
def test_a_password_that_a_client_would_split_is_refused_and_not_repeated(server, rest):
    with pytest.raises(BadInput, match="percent-encode") as refused:
        check_url(server, f"{server}://{rest}")
    assert_no_password(str(refused.value))


def test_a_password_is_hidden_in_every_spelling():
    check_url("redis", "rediss://127.0.0.1?ssl_password=s3cr%5c%c3%a9+Pa55&db=1")
    plain = "s3cr\\é Pa55"
    assert (
        redact(f"{plain} {plain!r} {plain.encode()} {json.dumps(plain)} {quote(plain)}")
        == "*** '***' b'***' \"***\" ***"
    )


def test_a_wrong_password_is_not_repeated(both, tmp_path):
    for server, name in (("redis", "Redis"), ("postgres", "PostgreSQL")):
        url = both[f"STALEBENCH_{server.upper()}"].replace("Pa55", "wrong")
        done = stalebench("run", f"--{server}", url, cwd=tmp_path, env=both)
        assert done.returncode == 3
        assert done.stderr.startswith(f"stalebench: {name}: ")
        assert_no_password(done.stderr)


def test_valkey_over_tls(host, supervisor, tmp_path):
    port, program = free_port(), install.binaries(supervisor, ("valkey-server==9.1.0",)) / "valkey-server"
    tls = ["--tls-port", str(port), "--tls-cert-file", host.pem, "--tls-key-file", host.pem, "--tls-auth-clients", "no"]
    server = supervisor.spawn("Valkey", [program, "--bind", "127.0.0.1", "--port", "0", "--save", "", *tls])
    wait_until(lambda: server.check_alive() or "Ready to accept" in server.log.read_text())
    url = f"rediss://127.0.0.1:{port}/3?ssl_ca_certs={host.ca}"
    summary = bench(tmp_path, ["lease"], {"duration": "500ms"}, "--redis", url, env=host.env)["lease"]
    assert summary["versions"]["redis"] == "Valkey 9.1.0"
    assert summary["hit_ratio"] > 0 == summary["ops"]["errors"]
