"""Whether processes have anything to do, as the kernel sees it. A thread that only lacks a core is not asleep."""

import os
import time
from collections.abc import Hashable, Iterable
from pathlib import Path

import psutil

_HAS_PROC = Path("/proc/self/schedstat").exists()
_SECONDS_BETWEEN_LOOKS = 0.002  # without /proc, where only the use of CPU time shows


def are_asleep(pids: Iterable[int]) -> bool:
    """One look could miss a thread that wakes another and then sleeps. So none may have run between two looks."""
    look = _threads if _HAS_PROC else _processes
    return (first := look(pids)) is not None and look(pids) == first


def _threads(pids: Iterable[int]) -> Hashable | None:
    """How much each has run; None if one could run now."""
    runs = []
    for pid in pids:
        try:
            threads = os.listdir(f"/proc/{pid}/task")  # noqa: PTH208 (pathlib takes several times as long)
        except OSError:
            continue
        for thread in threads:
            if _read(f"/proc/{pid}/task/{thread}/stat").rpartition(b") ")[2][:1] in (b"R", b"D"):
                return None
            runs.append(_read(f"/proc/{pid}/task/{thread}/schedstat"))
    return tuple(runs)


def _read(path: str) -> bytes:
    """Empty if the thread has ended."""
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            return os.read(file, 200)
        finally:
            os.close(file)
    except OSError:
        return b""


def _processes(pids: Iterable[int]) -> Hashable | None:
    time.sleep(_SECONDS_BETWEEN_LOOKS)
    try:
        return tuple((each.cpu_times(), each.num_ctx_switches()) for each in map(psutil.Process, pids))
    except psutil.Error:
        return ()
