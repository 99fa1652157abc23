"""Being a guest: on the oldest servers that we claim, over TLS, as a user with few rights."""

import os
from urllib.parse import quote, urlsplit

import psutil
import psycopg2
import pytest
import redis
import trustme
from support import bench, stalebench, start_long_run, wait_until

from harness.servers import install
from harness.servers.embedded import ServerChoice, Servers, free_port

PASSWORD = "s3cr/et@Pa55"
LEFTOVERS = """
SELECT nspname::text FROM pg_namespace WHERE nspname LIKE 'stalebench%'
UNION ALL SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication
"""


class Host:
    def __init__(self, supervisor):
        programs = install.binaries(supervisor, ("postgresql==14.1", "redis-server==6.2.5"))
        servers = Servers(supervisor, ServerChoice(bin_folders=[programs]))
        servers.wait()
        self.admin = psycopg2.connect(servers.addresses.postgres)
        self.admin.autocommit = True
        self.redis = redis.Redis.from_url(servers.addresses.redis, protocol=2)
        self.redis.set("theirs", "kept")
        self.redis.execute_command(
            "ACL", "SETUSER", "guest", "on", f">{PASSWORD}", "~stalebench_*", "+@all", "-flushall"
        )
        self.sql(f"CREATE ROLE guest LOGIN REPLICATION PASSWORD '{PASSWORD}'; CREATE ROLE nobody LOGIN PASSWORD 'x1y2'")
        self.sql("GRANT CREATE ON DATABASE postgres TO guest; CREATE TABLE products AS SELECT 'kept' AS theirs")

        authority, self.certificates = trustme.CA(), supervisor.folder / "tls"
        self.certificates.mkdir(mode=0o755)
        self.ca, self.pem = self.certificates / "ca.pem", self.certificates / "server.pem"
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.pem)
        self.pem.chmod(0o600)
        os.chown(self.pem, psutil.Process(servers.processes[-1].pid).uids().real, -1)
        for setting in (f"ssl_cert_file = '{self.pem}'", f"ssl_key_file = '{self.pem}'", "ssl = on"):
            self.sql(f"ALTER SYSTEM SET {setting}")
        self.sql("SELECT pg_reload_conf()")

        self.port = urlsplit(servers.addresses.postgres).port
        login, tls = f"guest:{quote(PASSWORD, safe='')}@127.0.0.1", f"sslmode=verify-ca&sslrootcert={self.ca}"
        self.postgres_url = f"postgresql://{login}:{self.port}/postgres?{tls}"
        self.redis_url = f"redis://{login}:{urlsplit(servers.addresses.redis).port}"
        self.env = os.environ | {"STALEBENCH_POSTGRES": self.postgres_url, "STALEBENCH_REDIS": self.redis_url}

    def sql(self, statement):
        with self.admin.cursor() as cursor:
            cursor.execute(statement)
            return cursor.description and cursor.fetchall()

    def assert_untouched(self):
        assert self.sql(LEFTOVERS) == []
        assert self.sql("SELECT * FROM products") == [("kept",)]
        assert self.redis.keys() == [b"theirs"]


@pytest.fixture(scope="module")
def host(supervisor):
    return Host(supervisor)


def assert_no_password(text):
    assert "s3cr" not in text


def test_a_run_stays_in_its_place_and_cleans_up(host, tmp_path):
    faults = "[{kind: feed_outage, at: 200ms, for: 200ms}, {kind: cache_outage, at: 600ms, for: 100ms}]"
    leaky = tmp_path / "leaky.py"
    leaky.write_text(
        "from strategies.no_cache import NoCache\n"
        "class Leaky(NoCache):\n"
        "    async def read(self, query):\n"
        "        if query.key.endswith(':1'): raise ValueError(self.redis_url)\n"
        "        if query.key.endswith(':2'): await self.cache.flushdb()\n"
        "        if query.key.endswith(':3'): await self.cache.delete('theirs')\n"
        "        return await self.cache.get(query.key) or await query.load()\n"
    )
    result = bench(tmp_path, ["guarded_cdc", leaky], {"faults": faults}, env=host.env)
    summary = result["guarded_cdc"]
    assert (summary["versions"]["postgres"], summary["versions"]["redis"]) == ("PostgreSQL 14.1", "Redis 6.2.5")
    assert [fault["status"] for fault in summary["faults"]] == ["fired", "fired"]
    assert "ValueError: redis://guest:***@" in result.output
    assert "may change only keys" in result.output
    assert "may not send FLUSHDB" in result.output
    host.assert_untouched()
    assert_no_password(result.output)
    for path in result.folder.rglob("*.*"):
        assert_no_password(path.read_text(errors="replace"))


def test_clean_removes_a_killed_run_and_spares_a_live_one(host, tmp_path):
    command = start_long_run(tmp_path, ["cdc_wal"], env=host.env)
    children = psutil.Process(command.pid).children(recursive=True)
    for child in children:
        assert_no_password(" ".join(child.cmdline()))
    assert stalebench("clean", env=host.env).stdout == "Nothing to remove.\n"
    command.kill()
    command.communicate()
    wait_until(lambda: not host.sql("SELECT 1 FROM pg_stat_activity WHERE usename = 'guest'"))
    assert len(host.sql(LEFTOVERS)) == 3
    assert stalebench("clean", env=host.env).stdout.count("Removed") == 2
    host.assert_untouched()


def test_missing_rights_are_reported_with_the_fix_before_load(host, tmp_path):
    url = f"postgresql://nobody:x1y2@127.0.0.1:{host.port}/postgres"
    done = stalebench("run", "-s", "cdc_wal", "--postgres", url, "--out", tmp_path / "out", env=host.env)
    assert done.returncode == 3
    assert "GRANT CREATE ON DATABASE postgres TO nobody" in done.stderr
    assert "ALTER ROLE nobody REPLICATION" in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_wrong_password_is_not_repeated(host, tmp_path):
    done = stalebench("run", "--redis", host.redis_url.replace("Pa55", "wrong"), cwd=tmp_path, env=host.env)
    assert done.returncode == 3
    assert done.stderr.startswith("stalebench: Redis: ")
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
