"""A service's commands as processes: its `setup`, and its `start` once for each node."""

import asyncio
import contextlib
import os
import random
import signal
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from harness.base.errors import BadInput, Failure
from harness.catalog.service_file import expanded
from harness.catalog.services import Service
from harness.proxy.ports import Urls
from harness.servers.addresses import redact
from harness.servers.embedded import free_port
from harness.servers.processes import Supervisor
from harness.service.requests import BadAnswer, Caller
from harness.service.rows import Rows
from harness.workload.schema import Workload

_PORTS = range(12_000, 32_000)  # below those of outgoing connections, one of which could take it meanwhile
_LAST_LINES = 12
_SECONDS_TO_START, _IDLE_SECONDS, _IDLE_SECONDS_ON_ANOTHER_PORT = 120, 15, 4
_SECONDS_OF_ERRORS, _SECONDS_OF_REFUSALS, _SECONDS_FOR_A_READ = 8, 1.5, 20
_ports_given: set[int] = set()


class Instance:
    """One command with all that it starts. It has a supervisor to itself, to which even a daemon stays tied."""

    def __init__(self, service: Service, command: str, workload: Workload, urls: Urls, log: Path) -> None:
        """`command` is "setup" or "start". The folder of `log` must not outlive stalebench."""
        self.port, self._service, self._command, self._log = _unused_port(), service, command, log
        seconds = f"{workload.ttl.total_seconds():.3f}".rstrip("0").rstrip(".")
        given = {"DATABASE_URL": urls.postgres, "REPLICA_URL": urls.replica, "REDIS_URL": urls.redis}
        given |= {"PORT": str(self.port), "KEYS": str(workload.keys), "TTL_SECONDS": seconds}
        argv = ["/bin/sh", "-c", getattr(service.file, command)]
        self._supervisor = Supervisor(inside=log.parent)
        self._process = self._supervisor.spawn(command, argv, _environment(service, given), cwd=service.folder, log=log)
        self.has_opened_its_port = self._is_stopped = False

    async def finish(self) -> None:
        """For a command that ends by itself. What it leaves running is ended."""
        try:
            while (code := self._process.poll()) is None:
                await asyncio.sleep(0.02)
            if code:
                raise self.failure(self._process.ending(code))
        finally:
            await self.stop()

    async def ready(self, rows: Rows) -> Caller:
        """Once a read of the first key succeeds."""
        began = time.monotonic()
        caller = Caller(self._service.file, rows, f"http://{await self._await_port()}:{self.port}")
        self.has_opened_its_port = True
        first_answer, given = time.monotonic(), self._service.file.ready_within
        while True:
            try:
                value = await asyncio.wait_for(
                    caller.read(0, {}), given.total_seconds() if given else _SECONDS_FOR_A_READ
                )
                break
            except TimeoutError:
                raise self.failure("opened its port, but a read got no answer") from None
            except (OSError, BadAnswer) as error:
                self.check_alive(BadInput)
                is_refusal = isinstance(error, BadAnswer) and error.status < 500
                deadline = first_answer + (_SECONDS_OF_REFUSALS if is_refusal else _SECONDS_OF_ERRORS)
                if time.monotonic() > (began + given.total_seconds() if given else deadline):
                    raise self.failure(f"runs, but no read succeeds. {error}") from None
                await asyncio.sleep(0.1)
        if rows.write_in(0, value) is None:
            raise BadInput(
                f"{self._service.name}: a read of key {rows.keys[0]} returned {value!r:.60}, and truth.column has "
                f"{rows.first_values[0]}. Does read.value name that column, and does the service use DATABASE_URL, "
                "and no cache but REDIS_URL?"
            )
        self._refuse_the_other_revision()
        return caller

    def check_alive(self, kind: type[Failure] = Failure) -> None:
        """A command may go into the background and end."""
        if (code := self._process.poll()) is not None and (code or not self.processes()):
            raise self.failure(self._process.ending(code), kind)

    def failure(self, what: str, kind: type[Failure] = BadInput) -> Failure:
        with self._log.open("rb") as file:
            file.seek(max(0, self._log.stat().st_size - 20_000))
            lines = redact(file.read().decode(errors="replace")).strip().splitlines()[-_LAST_LINES:]
        said = ["Its last lines:", *(f"  {line[:300]}" for line in lines)] if lines else []
        return kind("\n  ".join([f"{self._service.name}: {self._command} {what}", *said]))

    def kill(self) -> None:
        """SIGKILL for its process group, at once. `stop` ends what has left that."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    async def stop(self) -> None:
        """It returns when all its processes are gone."""
        if not self._is_stopped:
            self._is_stopped = True
            self.kill()
            await asyncio.to_thread(self._supervisor.close)

    def processes(self) -> list[psutil.Process]:
        found = []
        for process in psutil.Process(self._supervisor.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [process] if process.status() != psutil.STATUS_ZOMBIE else []
        return found

    def cpu_seconds(self) -> float:
        return sum(sum(times[:4]) for times in self._of_each("cpu_times"))

    async def _await_port(self) -> str:
        given, began = self._service.file.ready_within, time.monotonic()
        busy_at, looked_at, used = began, began, -1.0
        while not (host := await _open_on(self.port)):
            self.check_alive(BadInput)
            await asyncio.sleep(0.02)
            if (now := time.monotonic()) < looked_at + 0.5:
                continue
            if abs((now_used := self.cpu_seconds()) - used) > 0.05:
                busy_at, used = now, now_used
            looked_at, others = now, self._listening_ports()
            has_settled = now - busy_at > (_IDLE_SECONDS_ON_ANOTHER_PORT if others else _IDLE_SECONDS)
            if now - began > given.total_seconds() if given else has_settled or now - began > _SECONDS_TO_START:
                instead = f"; it listens on {', '.join(others)}" if others else ""
                raise self.failure(
                    f"did not open $PORT ({self.port}) on loopback in {now - began:.0f} s{instead}. "
                    "If it needs longer, set ready_within."
                )
        return host

    def _listening_ports(self) -> list[str]:
        sockets = (each for found in self._of_each("net_connections") for each in found)
        return sorted({f"{each.laddr.ip}:{each.laddr.port}" for each in sockets if each.status == psutil.CONN_LISTEN})

    def _refuse_the_other_revision(self) -> None:
        """In a comparison. An absolute path would run one revision on both sides, and so pass any change."""
        tree = self._service.tree
        words = [*self._of_each("cwd"), *(word for line in self._of_each("cmdline") for word in line)]
        for word in words if tree.other_root else ():
            if word.startswith("/") and tree.is_foreign(word) and not _is_in_an_environment(Path(word)):
                raise BadInput(
                    f"{self._service.name}: start uses {word}, of the other revision; make that path relative"
                )

    def _of_each(self, question: str) -> Iterator:
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                yield getattr(process, question)()


def _is_in_an_environment(path: Path) -> bool:
    return any((folder / "pyvenv.cfg").exists() for folder in path.parents)


def _environment(service: Service, given: dict[str, str]) -> dict[str, str | None]:
    """The user's, without what would lead it past the proxies. In a comparison, Python finds this revision first."""
    ours = [name for name in os.environ if name.startswith(("STALEBENCH_", "LOCUST_SKIP"))]
    variables = dict(os.environ) | given | {"PWD": str(service.folder)}
    if service.tree.other_root:
        paths = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), *service.tree.folders]
        variables["PYTHONPATH"] = os.pathsep.join(str(service.tree.own(each)) for each in paths)
    for name, text in service.file.env.items():
        variables[name] = expanded(text, variables)
    return {"PYTHONUNBUFFERED": "1", **variables, **dict.fromkeys(ours)}


def _unused_port() -> int:
    while True:
        with contextlib.suppress(OSError):
            if (port := free_port(random.SystemRandom().choice(_PORTS))) not in _ports_given:
                _ports_given.add(port)
                return port


async def _open_on(port: int) -> str | None:
    for address, host in (("127.0.0.1", "127.0.0.1"), ("::1", "[::1]")):
        with contextlib.suppress(OSError):
            (await asyncio.open_connection(address, port))[1].close()
            return host
    return None
