"""The servers of one command: the user's own, or private ones on loopback with a random password."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from harness.base import interrupts
from harness.base.errors import BadInput, Failure
from harness.servers import install
from harness.servers.addresses import Addresses, check_url
from harness.servers.processes import Process, Supervisor, open_to_all
from harness.workload.schema import MAX_CONNECTIONS, MILLISECOND

_POSTGRES_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "max_connections": MAX_CONNECTIONS + 200,
    "wal_level": "logical",
    "fsync": "off",  # the data is thrown away, and a disk's noise would drown a strategy's own latency
    "jit": "off",
    "max_wal_size": "4GB",
    "checkpoint_timeout": "1h",
    "dynamic_shared_memory_type": "mmap",  # inside the data folder, so that nothing is left behind
}


@dataclass(frozen=True, repr=False)
class ServerChoice:
    postgres: str | None = None
    redis: str | None = None
    bin_folders: Sequence[Path] = ()

    def __post_init__(self) -> None:
        for server, url in (("postgres", self.postgres), ("redis", self.redis)):
            if url:
                check_url(server, url)


def free_port(wanted: int = 0) -> int:
    with socket.create_server(("127.0.0.1", wanted)) as probe:
        return probe.getsockname()[1]


class Servers:
    def __init__(self, supervisor: Supervisor, choice: ServerChoice) -> None:
        """Begins to start the servers; `wait` finishes that, so the caller can work meanwhile."""
        self.choice = choice
        self.processes: list[Process] = []
        self._supervisor = supervisor
        self._password = secrets.token_hex(16)
        self._owner = _unprivileged() if os.geteuid() == 0 else None
        self._home = supervisor.folder / f"postgres-{secrets.token_hex(2)}"
        self._ports = free_port(), free_port()
        self._initdb = None if choice.postgres else self._create_cluster()
        if not choice.redis:
            self._start_redis(self._ports[1])
        self.addresses = Addresses(
            choice.postgres or self._postgres_url(self._ports[0]),
            choice.redis or self._redis_url(self._ports[1]),
            private="" if choice.redis else "redis",
            borrowed="postgres" if choice.postgres else "",
        )

    def wait(self) -> None:
        if self._initdb:
            self._initdb.finish()
            self._initdb = None
            self._start_postgres("PostgreSQL", self._home / "primary", self._ports[0])
        if not self.choice.redis:
            self._await(lambda: "Ready to accept" in self.processes[0].log.read_text(errors="replace"))

    def check_alive(self) -> None:
        for process in self.processes:
            process.check_alive()

    def stop(self) -> None:
        while self.processes:
            self.processes.pop().stop()

    @contextmanager
    def replica(self, delay: timedelta) -> Iterator[Addresses]:
        """A streaming copy of the primary as it is now."""
        data, port = self._home / "replica", free_port()
        backup: list[str | Path] = [
            self._program("pg_basebackup"),
            "-D",
            data,
            "-h",
            "127.0.0.1",
            "-p",
            str(self._ports[0]),
        ]
        backup += ["-U", "stalebench", "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        running = len(self.processes)
        try:
            self._supervisor.spawn("pg_basebackup", backup, {"PGPASSWORD": self._password}, self._owner).finish()
            settings = {"recovery_min_apply_delay": delay // MILLISECOND, "hot_standby_feedback": "on"}
            self._start_postgres("the PostgreSQL replica", data, port, **settings)
            yield replace(self.addresses, replica=self._postgres_url(port))
        finally:
            while len(self.processes) > running:
                self.processes.pop().stop()
            shutil.rmtree(data, ignore_errors=True)

    def with_another_redis(self) -> Addresses:
        """For a process that needs a whole Redis: messages and tracking know no databases."""
        self._start_redis(port := free_port())
        self._await(lambda: "Ready to accept" in self.processes[-1].log.read_text(errors="replace"))
        return replace(self.addresses, redis=self._redis_url(port), private="redis")

    def _redis_url(self, port: int) -> str:
        return f"redis://:{self._password}@127.0.0.1:{port}"

    def _postgres_url(self, port: int) -> str:
        return f"postgresql://stalebench:{self._password}@127.0.0.1:{port}/postgres?sslmode=disable"

    def _program(self, *names: str) -> Path:
        folders = self.choice.bin_folders or [install.binaries(self._supervisor)]
        for path in (folder.resolve() / name for folder in folders for name in names):
            if path.is_file():
                return path
        raise BadInput(f"--server-bin: no {names[0]} in {', '.join(map(str, folders))}")

    def _create_cluster(self) -> Process:
        initdb = self._program("initdb")
        if self._owner and not open_to_all(initdb.parent):
            raise Failure(
                f"PostgreSQL refuses to run as root, and other users cannot enter {initdb.parent}; "
                "point STALEBENCH_CACHE or --server-bin at a folder that they can"
            )
        self._home.mkdir(mode=0o700)
        password_file = self._home / "password"
        password_file.write_text(self._password)
        if self._owner:
            for path in (self._home, password_file):
                os.chown(path, *self._owner)
        arguments = ["-U", "stalebench", "--auth=password", "--no-sync", "--locale=C", "--encoding=UTF8"]
        command: list[str | Path] = [initdb, "-D", self._home / "primary", "--pwfile", password_file, *arguments]
        return self._supervisor.spawn("initdb", command, {"LC_ALL": "C", "TZ": "UTC"}, self._owner)

    def _start_postgres(self, name: str, data: Path, port: int, **extra: object) -> None:
        settings = [f"--{key}={value}" for key, value in (_POSTGRES_SETTINGS | extra | {"port": port}).items()]
        command: list[str | Path] = [self._program("postgres"), "-D", data, *settings]
        # SIGKILL would leak shared memory.
        self.processes.append(self._supervisor.spawn(name, command, {"LC_ALL": "C"}, self._owner, signal.SIGQUIT))
        self._await(lambda: "ready to accept" in self.processes[-1].log.read_text(errors="replace"))

    def _start_redis(self, port: int) -> None:
        settings = self._supervisor.private / f"redis-{port}.conf"
        lines = ["bind 127.0.0.1", f"port {port}", f"requirepass {self._password}", 'save ""', "appendonly no"]
        settings.write_text("\n".join([*lines, f'dir "{self._supervisor.private}"', ""]))
        command = [self._program("redis-server", "valkey-server"), settings]
        self.processes.append(self._supervisor.spawn("Redis", command, {"LC_ALL": "C"}))

    def _await(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 60
        while not ready():
            interrupts.check()
            self.check_alive()
            if time.monotonic() > deadline:
                raise Failure("a server did not start within a minute")
            time.sleep(0.01)


def _unprivileged() -> tuple[int, int]:
    user = pwd.getpwnam("nobody")
    return user.pw_uid, user.pw_gid
