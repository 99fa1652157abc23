"""Child processes, started through the supervisor."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from harness.base import interrupts
from harness.base.errors import Failure

ANOTHER_RUN = 75  # a worker's exit code when its master has more runs


def open_to_all(path: Path) -> bool:
    return all(folder.stat().st_mode & 0o001 for folder in (path, *path.resolve().parents))


def module_command(module: str, *arguments: str) -> list[str]:
    # -P keeps the current folder, which may have a harness.py or strategies/ of its own, off the import path.
    return [sys.executable, "-P", "-m", module, *arguments]


class Supervisor:
    def __init__(self, inside: Path | None = None) -> None:
        """One that runs under another has its folder `inside` that one's, in case it is killed."""
        # As root, PostgreSQL runs as another user, who must be able to reach its folder.
        reachable = os.geteuid() != 0 or open_to_all(Path(tempfile.gettempdir()))
        self.folder = Path(tempfile.mkdtemp(prefix="stalebench-", dir=inside or (None if reachable else "/tmp")))
        self.folder.chmod(0o711)
        self.private = self.folder / "private"
        self.private.mkdir(mode=0o700)
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")), str(self.folder)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True, text=True,
        )  # fmt: skip
        self.pid = self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """It returns when its children, and all that those have started, are gone."""
        with contextlib.suppress(BrokenPipeError):
            self._process.communicate()

    def spawn(
        self,
        name: str,
        argv: Sequence[str | Path],
        env: Mapping[str, str | None] | None = None,
        user: tuple[int, int] | None = None,
        stop_signal: int = signal.SIGKILL,
        cwd: Path | None = None,
        log: Path | None = None,
    ) -> "Process":
        """`env` is added to our own environment, and None takes a variable away."""
        log = log or self.private / f"{next(self._numbers)}.log"
        variables = {name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        pid = self.ask(
            "spawn", argv=[str(word) for word in argv], env=variables, log=str(log),
            cwd=str(cwd or (self.folder if user else Path.cwd())), user=user, stop_signal=stop_signal,
        )  # fmt: skip
        return Process(self, name, pid, log)

    def ask(self, command: str, **arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        with self._lock:
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps([command, arguments]), file=self._process.stdin, flush=True)
            reply = json.loads(self._process.stdout.readline() or '{"error": "the supervisor has died"}')
        if "error" in reply:
            raise Failure(f"could not {command} a process: {reply['error']}")
        return reply["result"]


@dataclass
class Process:
    supervisor: Supervisor
    name: str
    pid: int
    log: Path

    def poll(self) -> int | None:
        return self.supervisor.ask("poll", pid=self.pid)

    def stop(self) -> None:
        self.supervisor.ask("stop", pid=self.pid)

    def check_alive(self) -> None:
        if (code := self.poll()) is not None:
            raise self._failure(code)

    def finish(self) -> None:
        while (code := self.poll()) is None:
            interrupts.check()
            time.sleep(0.01)
        self.stop()
        if code:
            raise self._failure(code)

    def ending(self, code: int) -> str:
        return f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}"

    def _failure(self, code: int) -> Failure:
        last_words = self.log.read_text(errors="replace").strip().splitlines()[-6:]
        return Failure("\n  ".join([f"{self.name} {self.ending(code)}", *last_words]))
