"""Owns every server and worker, so that none outlives the command.

It runs in a session of its own and obeys JSON lines on standard input. That pipe closes however the command ends,
also by SIGKILL; then it ends its children and removes their folder. On Linux it adopts what its children
leave behind, so a daemon ends too. It imports only the standard library.
"""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
children: dict[int, tuple[subprocess.Popen[bytes], int]] = {}


def spawn(argv: list[str], env: dict[str, str], log: str, cwd: str, user: list[int] | None, stop_signal: int) -> int:
    identity: dict[str, Any] = {"user": user[0], "group": user[1], "extra_groups": []} if user else {}
    with open(log, "ab") as output:  # noqa: PTH123
        child = subprocess.Popen(
            argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output,
            start_new_session=True, **identity,
        )  # fmt: skip
    children[child.pid] = child, stop_signal
    return child.pid


def poll(pid: int) -> int | None:
    return children[pid][0].poll()


def stop(pid: int) -> None:
    child, stop_signal = children.pop(pid)
    child.send_signal(signal.SIGCONT)
    child.send_signal(stop_signal)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(10)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)  # what the child started itself
    child.wait()


def end_orphans() -> None:
    """Each one's own children become ours in turn."""
    while orphans := [int(stat.parent.name) for stat in Path("/proc").glob("[0-9]*/stat") if is_ours(stat)]:
        for pid in orphans:
            os.kill(pid, signal.SIGKILL)
        for pid in orphans:
            os.waitpid(pid, 0)


def is_ours(stat: Path) -> bool:
    try:
        return int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid()
    except (OSError, IndexError):  # it has ended meanwhile
        return False


def main(folder: str) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    commands: dict[str, Any] = {"spawn": spawn, "poll": poll, "stop": stop}
    try:
        for line in sys.stdin:
            command, arguments = json.loads(line)
            try:
                reply = {"result": commands[command](**arguments)}
            except OSError as error:
                reply = {"error": str(error)}
            os.write(1, json.dumps(reply).encode() + b"\n")
    except (BrokenPipeError, json.JSONDecodeError):
        pass  # the command died in mid-sentence
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for pid in reversed(list(children)):
            stop(pid)
        with contextlib.suppress(PermissionError):  # such as one that sudo started
            end_orphans()
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
