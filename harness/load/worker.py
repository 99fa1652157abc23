"""A Locust worker for one run. Locust has the main thread; the users' coroutines share an event loop in another."""

import asyncio
import logging
import os
import sys
import threading
import traceback
from argparse import Namespace
from importlib.metadata import version
from time import monotonic_ns
from typing import Any, NoReturn

import gevent
import uvloop
from gevent.event import Event
from locust import User, task
from locust.env import Environment

from harness.errors import Exit
from harness.load.generator import Generator
from harness.servers.addresses import Addresses, redact
from harness.servers.processes import ANOTHER_RUN

_BLOCKED_SECONDS = 10


class Worker:
    def __init__(self, host: str, port: int) -> None:
        self._addresses = Addresses.from_environment()
        self._generator: Generator | None = None
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._hub = gevent.get_hub()
        worker = self

        class Session(User):
            @task
            def run_on_the_loop(self) -> None:
                assert worker._generator
                worker._loop.call_soon_threadsafe(worker._generator.add_user)
                Event().wait()

        self._runner = Environment(user_classes=[Session]).create_worker_runner(host, port)
        self._runner.environment.parsed_options = Namespace()  # or Locust reads any locust.conf in this folder
        self._runner.register_message("call", self._on_call)
        self._runner.register_message("leave", self._on_leave)
        self._runner.send_message("hello", {"version": version("stalebench")})

    def serve(self) -> NoReturn:
        while len(self._runner.greenlet):
            gevent.sleep(0.5)
            self._report_if_blocked()
        os._exit(Exit.INVALID)  # the master has gone

    def _on_call(self, msg: Any, **_: object) -> None:
        if msg.data["method"] == "clock":
            self._runner.send_message("answer", {"result": monotonic_ns()})
        else:
            asyncio.run_coroutine_threadsafe(self._answer(msg.data["method"], msg.data["args"]), self._loop)

    def _on_leave(self, msg: Any, **_: object) -> None:
        os._exit(ANOTHER_RUN if msg.data["more"] else Exit.FINE)

    async def _answer(self, method: str, args: list[Any]) -> None:
        try:
            if method == "take_job":
                self._generator, result = Generator(args[0], self._addresses, self._send), None
            else:
                result = await getattr(self._generator, method)(*args)
        except BaseException as error:
            frames = "".join(traceback.format_tb(error.__traceback__)[-2:])
            self._send("failed", {"why": redact(f"{type(error).__name__}: {error}\n{frames}")})
        else:
            self._send("answer", {"result": result, "method": method})

    def _send(self, kind: str, data: Any) -> None:
        self._hub.loop.run_callback_threadsafe(gevent.spawn, self._runner.send_message, kind, data)

    def _report_if_blocked(self) -> None:
        alive_ns = self._generator.alive_ns if self._generator else 0
        if alive_ns and monotonic_ns() - alive_ns > _BLOCKED_SECONDS * 1e9:
            stack = "".join(traceback.format_stack(sys._current_frames()[self._thread.ident or 0])[-2:])
            why = f"its event loop has been blocked for {_BLOCKED_SECONDS} s; await instead of blocking\n{stack}"
            self._runner.send_message("failed", {"why": redact(why)})


if __name__ == "__main__":
    logging.getLogger().addHandler(logging.NullHandler())  # Locust warns of the CPU use that the run reports itself
    try:
        Worker(sys.argv[1], int(sys.argv[2])).serve()
    except ConnectionError:
        os._exit(Exit.INVALID)
