"""Pinned conda-forge builds, installed once into a cache folder."""

import fcntl
import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from harness.base import interrupts
from harness.base.errors import Failure
from harness.servers.processes import Supervisor, module_command

PINNED = ("postgresql==18.6", "redis-server==8.8.0")


def cache_folder() -> Path:
    if chosen := os.environ.get("STALEBENCH_CACHE"):
        return Path(chosen).resolve()
    # Root's home is closed to the user that PostgreSQL runs as.
    return (
        platformdirs.site_cache_path("stalebench") if os.geteuid() == 0 else platformdirs.user_cache_path("stalebench")
    )


def binaries(supervisor: Supervisor, packages: Sequence[str] = PINNED) -> Path:
    """The bin folder that holds these packages' programs."""
    cache = cache_folder()
    prefix = cache / re.sub(r"[^\w.]+", "-", "-".join(packages))
    done = prefix / ".complete"
    if not done.exists():
        umask = os.umask(0o022)
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "install.lock").open("w") as lock:
                _acquire(lock.fileno())
                if not done.exists():
                    _fetch(supervisor, prefix, packages)
                    done.touch()
        except OSError as error:
            raise Failure(f"cannot install the servers: {error}; set STALEBENCH_CACHE to another folder") from None
        finally:
            os.umask(umask)
    return prefix / "bin"


def _acquire(lock: int) -> None:
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            interrupts.check()
            time.sleep(0.1)


def _fetch(supervisor: Supervisor, prefix: Path, packages: Sequence[str]) -> None:
    print(f"Installing {' and '.join(packages)} from conda-forge into {prefix} (once)", file=sys.stderr)
    installer = supervisor.spawn("the installer", module_command("harness.servers.fetch", str(prefix), *packages))
    began = time.monotonic()
    while sys.stderr.isatty() and installer.poll() is None:
        interrupts.check()
        stage = installer.log.read_text(errors="replace").strip().rpartition("\n")[2][:60]
        print(f"\r\x1b[K  {stage} {time.monotonic() - began:.0f}s\r", end="", file=sys.stderr)
        time.sleep(0.2)
    try:
        installer.finish()
    except Failure as error:
        interrupts.check()
        raise Failure(f"{error}\nOffline, point --server-bin at your own PostgreSQL and Redis programs.") from None
