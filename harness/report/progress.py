"""One live line on a terminal, and nothing when output is piped."""

import sys
import time
from collections.abc import Sequence
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

_SECONDS_BETWEEN_RUNS = 3


class Progress:
    def __init__(self, seconds: Sequence[float] = ()) -> None:
        """`seconds` is the planned length of each piece of work, if that is known."""
        self._seconds, self._place, self._title, self._began = seconds, 0, "", time.monotonic()
        self._console = Console(stderr=True)
        visible = sys.stderr.isatty() and sys.stdout.isatty()
        self._live = Live(console=self._console, auto_refresh=False, transient=True) if visible else None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def say(self, message: str) -> None:
        self._console.print(Text(message), soft_wrap=True)

    def begin(self, place: int, title: str) -> None:
        self._place, self._title, self._began = place, title, time.monotonic()
        self.show("starting")

    def show(self, status: str) -> None:
        if not self._live:
            return
        line = f"{self._title}: {status}"
        if len(self._seconds) > 1:
            planned = [seconds + _SECONDS_BETWEEN_RUNS for seconds in self._seconds[self._place :]]
            left = round(sum(planned) - min(planned[0], time.monotonic() - self._began))
            line = f"[{self._place + 1}/{len(self._seconds)}, {left // 60}:{left % 60:02} left] {line}"
        self._live.update(Text(line, no_wrap=True, overflow="ellipsis"), refresh=True)
