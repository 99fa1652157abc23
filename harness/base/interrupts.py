"""Ctrl-C and SIGTERM as a flag that waiting loops check, so that a run is saved and cleaned up in order."""

import os
import signal

from harness.base.errors import Exit, Interrupted

_signals: list[int] = []


def defer() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            signal.signal(number, _note)


def check() -> None:
    if _signals:
        raise Interrupted("interrupted")


def _note(number: int, _frame: object) -> None:
    _signals.append(number)
    if len(_signals) > 2:  # one Ctrl-C can arrive twice: from the terminal and from make or uv
        os._exit(Exit.INTERRUPTED)
