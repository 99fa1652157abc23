"""A PostgreSQL that stands for a user's own: with TLS, a table of theirs, and a role with few rights."""

import os
import signal
from contextlib import contextmanager
from urllib.parse import quote, urlsplit

import psutil
import psycopg2
import trustme
from support import wait_until

from harness.servers.embedded import ServerChoice, Servers

PASSWORD = "s3cr/et@Pa55"
LEFTOVERS = """
SELECT nspname::text FROM pg_namespace WHERE nspname LIKE 'stalebench%'
UNION ALL SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication
"""


class Host:
    def __init__(self, supervisor, bin_folders=()):
        self.supervisor, self.servers = supervisor, Servers(supervisor, ServerChoice(bin_folders=bin_folders))
        self.servers.wait()
        self.process = self.servers.processes[-1]
        self.port = urlsplit(self.servers.addresses.postgres).port
        self._connect()
        self.sql(f"CREATE ROLE guest LOGIN REPLICATION PASSWORD '{PASSWORD}'; CREATE ROLE nobody LOGIN PASSWORD 'x1y2'")
        self.sql("GRANT CREATE ON DATABASE postgres TO guest; CREATE TABLE products AS SELECT 'kept' AS theirs")

        self.authority, self.folder = trustme.CA(), supervisor.folder / f"host-{self.port}"
        self.folder.mkdir(mode=0o755)
        self.ca, self.pem = self.folder / "ca.pem", self.folder / "server.pem"
        self.authority.cert_pem.write_to_path(self.ca)
        postgres = psutil.Process(self.process.pid)
        self.owner = (postgres.uids().real, postgres.gids().real) if os.geteuid() == 0 else None
        (rules,) = self.sql("SHOW hba_file")[0]
        with open(rules, "w") as file:  # noqa: PTH123
            file.write("host all all 127.0.0.1/32 scram-sha-256\n")
        for setting in (f"ssl_cert_file = '{self.pem}'", f"ssl_key_file = '{self.pem}'", "ssl = on"):
            self.sql(f"ALTER SYSTEM SET {setting}")
        self.new_certificate()

        self.login = f"guest:{quote(PASSWORD, safe='')}@127.0.0.1"
        self.url = self.url_with(f"sslmode=verify-ca&sslrootcert={self.ca}")
        self.env = os.environ | {"STALEBENCH_POSTGRES": self.url}

    def url_with(self, options):
        return f"postgresql://{self.login}:{self.port}/postgres?{options}"

    def new_certificate(self):
        self.authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.pem)
        self.pem.chmod(0o600)
        if self.owner:
            os.chown(self.pem, *self.owner)
        self.reload()

    def reload(self):
        before = self.sql("SELECT pg_conf_load_time()")
        self.sql("SELECT pg_reload_conf()")
        wait_until(lambda: self.sql("SELECT pg_conf_load_time()") != before)

    def sql(self, statement):
        with self._admin.cursor() as cursor:
            cursor.execute(statement)
            return cursor.description and cursor.fetchall()

    @contextmanager
    def changed(self, change, undo):
        self.sql(change)
        try:
            yield
        finally:
            self.sql(undo)

    @contextmanager
    def down(self):
        command = psutil.Process(self.process.pid).cmdline()
        os.kill(self.process.pid, signal.SIGINT)  # a fast shutdown, as `pg_ctl restart` makes
        wait_until(lambda: self.process.poll() is not None)
        yield
        self.process = self.supervisor.spawn("PostgreSQL", command, {"LC_ALL": "C"}, self.owner, signal.SIGQUIT)
        wait_until(lambda: "ready to accept" in self.process.log.read_text())
        self._connect()

    def await_no_guest(self):
        wait_until(lambda: not self.sql("SELECT 1 FROM pg_stat_activity WHERE usename = 'guest'"))

    def assert_untouched(self):
        assert self.sql(LEFTOVERS) == []
        assert self.sql("SELECT schemaname::text FROM pg_tables WHERE tableowner = 'guest'") == []
        assert self.sql("SELECT * FROM products") == [("kept",)]

    def _connect(self):
        self._admin = psycopg2.connect(self.servers.addresses.postgres)
        self._admin.autocommit = True
