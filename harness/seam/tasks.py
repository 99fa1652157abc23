"""A node's timers and tasks, however they were started: they die with it, and their errors are shown."""

from __future__ import annotations

import asyncio
import traceback
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

from harness.catalog.modules import is_a_nodes, running
from harness.seam.origin import BACKGROUND_WORK, Origin, origin

Work = Coroutine[Any, Any, Any]
_SECONDS_TO_COLLECT = 1  # a task's error is its own code's business if that asks for it so soon


class Tasks:
    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self.on_lost: Callable[[Origin], None] = lambda _: None
        self.timers: set[asyncio.Task[Any]] = set()
        self._on_error = on_error
        self.alive: dict[asyncio.Task[Any], Origin] = {}
        self._failed: set[asyncio.Task[Any]] = set()
        self._ended = False
        self._loop = asyncio.get_running_loop()
        self._loop.set_task_factory(_make_task)
        self._loop.set_exception_handler(self._on_loop_error)  # the nodes of one loop all report to one place

    @property
    def pending(self) -> list[asyncio.Task[Any]]:
        """Timers, and tasks that an operation left behind. A listener that runs for the node's life is neither."""
        return [task for task, reason in self.alive.items() if reason.over or task in self.timers]

    def started_by(self, reason: Origin) -> list[asyncio.Task[Any]]:
        return [task for task, other in self.alive.items() if other is reason]

    def start(self, work: Work, is_timer: bool = False, **options: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(_without_exit(work), loop=self._loop, **options)
        self.alive[task] = origin.get()
        if is_timer:
            self.timers.add(task)
        task.add_done_callback(self._forget, context=Context())
        task.add_done_callback(lambda _: work.close())  # quietly, if it was cancelled before it began
        if self._ended:  # a callback of the loop's has outlived the node
            self._lose(task)
        return task

    def end(self) -> None:
        self._ended = True
        self.report_errors()
        for task in self.alive:
            self._lose(task)

    def report_errors(self) -> None:
        for task in list(self._failed):
            self._report(task)

    def _lose(self, task: asyncio.Task[Any]) -> None:
        if task.cancel() and self.alive[task] is not BACKGROUND_WORK:
            self.on_lost(self.alive[task])

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self.alive[task]
        self.timers.discard(task)
        if failed_unnoticed(task):
            self._failed.add(task)
            self._loop.call_later(_SECONDS_TO_COLLECT, self._report, task)

    def _on_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """A callback raised, or a future such as that of `gather` was dropped with its error."""
        error = context.get("exception")
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)] if error else []
        if error and any(is_a_nodes(frame) or frame.f_code is _without_exit.__code__ for frame in frames):
            self._on_error(error)
        else:
            loop.default_exception_handler(context)

    def _report(self, task: asyncio.Task[Any]) -> None:
        self._failed.discard(task)
        if failed_unnoticed(task) and (error := task.exception()):
            self._on_error(error)


def failed_unnoticed(task: asyncio.Task[Any]) -> bool:
    """asyncio keeps this to itself, and tells only when the task is collected, which may be never."""
    return task._log_traceback


def _make_task(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
    modules = running.get()
    start = modules and modules.start_task
    return start(work, **options) if start else asyncio.Task(work, loop=loop, **options)


async def _without_exit(work: Work) -> Any:
    """SystemExit in a task would stop the event loop."""
    try:
        return await work
    except SystemExit as end:
        raise RuntimeError(f"sys.exit({end.code!r}) was called").with_traceback(end.__traceback__) from None
