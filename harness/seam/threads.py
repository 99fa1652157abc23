"""Runs a node's plain functions in threads, and what those have to wait for on the event loop."""

import asyncio
import contextlib
import inspect
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent import futures
from contextvars import copy_context
from queue import SimpleQueue
from types import TracebackType
from typing import Any

from harness.catalog.modules import Modules, running
from harness.seam.origin import Origin, origin
from harness.seam.tasks import Tasks

Begin = Callable[[], Awaitable[Any]]
Outcome = tuple[Any, BaseException | None]

_idle: list[SimpleQueue[Callable[[], None]]] = []  # the inboxes of threads that have nothing to do
_this_thread = threading.local()


class Threads:
    def __init__(self, modules: Modules, tasks: Tasks) -> None:
        self._modules, self._tasks = modules, tasks
        self._loop, self._loops_thread = asyncio.get_running_loop(), threading.get_ident()

    @property
    def on_loop(self) -> bool:
        return threading.get_ident() == self._loops_thread

    async def run(self, function: Callable[[], Any]) -> Any:
        result = await _Errand(self._loop).serve(function)
        return await result if inspect.iscoroutine(result) else result

    def wait_for(self, begin: Begin, owner: Origin | None = None) -> Any:
        """Block this thread until the loop has done it. A library's own thread has no origin, and takes `owner`."""
        if errand := getattr(_this_thread, "errand", None):
            return errand.ask(begin)
        answer: futures.Future[Any] = futures.Future()

        async def work() -> None:
            try:
                answer.set_result(await begin())
            except Exception as error:
                answer.set_exception(error)

        def start() -> None:
            running.set(self._modules)
            origin.set(owner or origin.get())
            self._tasks.start(work()).add_done_callback(lambda _: answer.cancel())

        self._loop.call_soon_threadsafe(start, context=copy_context())
        try:
            return answer.result()
        except futures.CancelledError:
            raise asyncio.CancelledError from None

    def open_blocks(self) -> list[Any]:
        """The async context managers that this thread is inside."""
        errand = getattr(_this_thread, "errand", None)
        return errand.open_blocks if errand else []


class _Errand:
    """One call of a plain function. The task that awaits it also makes its calls, so they have that task's origin,
    and end when it is cancelled."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.open_blocks: list[Any] = []
        self._loop, self._stopped, self._thread = loop, False, 0
        self._requests: asyncio.Queue[Begin | Outcome] = asyncio.Queue()
        self._answers: SimpleQueue[Outcome] = SimpleQueue()

    async def serve(self, function: Callable[[], Any]) -> Any:
        context = copy_context()
        _in_a_thread(lambda: context.run(self._work, function))
        try:
            while callable(request := await self._requests.get()):
                try:
                    self._answers.put((await request(), None))
                except Exception as error:
                    self._answers.put((None, error))
        except BaseException as end:
            self._stopped = True
            end.with_traceback(self._where_it_stands() or end.__traceback__)  # before the thread moves on
            self._answers.put((None, asyncio.CancelledError()))
            while self.open_blocks and not isinstance(end, GeneratorExit):
                # The thread may be stuck, and must not keep a row's lock.
                await self.open_blocks.pop().__aexit__(type(end), end, end.__traceback__)
            raise
        return _unpacked(request)

    def ask(self, begin: Begin) -> Any:
        if self._stopped:
            raise asyncio.CancelledError
        self._loop.call_soon_threadsafe(self._requests.put_nowait, begin)
        return _unpacked(self._answers.get())

    def _where_it_stands(self) -> TracebackType | None:
        """So that a timeout shows the function's own line."""
        frame, trace = sys._current_frames().get(self._thread), None
        while frame and frame.f_code is not self._work.__code__:
            trace = TracebackType(trace, frame, frame.f_lasti, frame.f_lineno)
            frame = frame.f_back
        return trace

    def _work(self, function: Callable[[], Any]) -> None:
        _this_thread.errand, self._thread = self, threading.get_ident()
        outcome: Outcome
        try:
            outcome = None if self._stopped else function(), None
        except BaseException as error:
            outcome = None, error
        _this_thread.errand, self._thread = None, 0
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._requests.put_nowait, outcome)


def _unpacked(outcome: Outcome) -> Any:
    result, error = outcome
    if error is not None:
        raise error
    return result


def _in_a_thread(work: Callable[[], None]) -> None:
    """There is no limit, or a run would measure the wait for a thread. A stuck one does not keep the process alive."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_work_off, args=[inbox], name="strategy", daemon=True).start()
    inbox.put(work)


def _work_off(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        inbox.get()()
        _idle.append(inbox)
