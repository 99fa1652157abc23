"""A Locust worker for one run. Locust has the main thread; the users' coroutines share an event loop in another."""

import asyncio
import logging
import os
import sys
import threading
import traceback
from importlib.metadata import version
from time import monotonic_ns
from typing import Any, NoReturn

import gevent
import uvloop
from gevent.event import Event
from locust import User, task
from locust.env import Environment
from locust.runners import WorkerRunner

from harness import limits
from harness.errors import Exit, Failure
from harness.load import same_servers
from harness.load.generator import Generator
from harness.servers.addresses import Addresses, redact
from harness.servers.processes import ANOTHER_RUN

_BLOCKED_SECONDS = 10
_BLOCKED_SECONDS_PER_USER = 1e-4  # all users wake in one turn of the loop when a run begins
_TICK_SECONDS = 0.5
# How long the master may be silent. During a run this is less than the 10 s after which it gives a worker up.
_SILENT_SECONDS_IN_A_RUN, _SILENT_SECONDS_WHEN_IDLE = 5, 60
_USERS_AT_ONCE = 1000


class _Runner(WorkerRunner):
    @property
    def user_classes_count(self) -> dict[str, int]:
        """Locust's own walks all users every few seconds, and holds the interpreter lock against the load."""
        return {"Session": self.user_count}


class Worker:
    def __init__(self, host: str, port: int) -> None:
        self._addresses = Addresses.from_environment()
        self._generator: Generator | None = None
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._hub = gevent.get_hub()
        self._silent_seconds = 0.0
        worker = self

        class Session(User):
            @task
            def run_on_the_loop(self) -> None:
                assert worker._generator
                worker._loop.call_soon_threadsafe(worker._generator.add_user)
                Event().wait()

        environment = Environment(user_classes=[Session])
        environment.events.heartbeat_received.add_listener(self._on_heartbeat)
        self._runner = environment.runner = _Runner(environment, host, port)
        self._runner.register_message("call", self._on_call)
        self._runner.register_message("leave", self._on_leave)
        self._runner.send_message("hello", {"version": version("stalebench")})

    def serve(self) -> NoReturn:
        while self._silent_seconds < (_SILENT_SECONDS_IN_A_RUN if self._generator else _SILENT_SECONDS_WHEN_IDLE):
            gevent.sleep(_TICK_SECONDS)
            self._silent_seconds += _TICK_SECONDS  # counted, not timed: a stall of this process is not the master's
            if why := limits.out_of_files() or self._blocked():
                self._runner.send_message("failed", {"why": redact(why)})
        print("its master stopped answering", flush=True)
        os._exit(Exit.INVALID)

    def _on_heartbeat(self, **_: object) -> None:
        self._silent_seconds = 0

    def _on_call(self, msg: Any, **_: object) -> None:
        self._silent_seconds = 0
        method, args = msg.data["method"], msg.data["args"]
        if method == "clock":
            self._runner.send_message("answer", {"result": monotonic_ns()})
        elif method == "spawn_users":
            gevent.spawn(self._spawn_users, *args)
        else:
            asyncio.run_coroutine_threadsafe(self._answer(method, args), self._loop)

    def _spawn_users(self, count: int) -> None:
        while (missing := count - self._runner.user_count) > 0:
            self._runner.spawn_users({"Session": min(missing, _USERS_AT_ONCE)})
            gevent.sleep(0)  # queued behind them, so they have all started afterwards; heartbeats pass meanwhile
        self._runner.spawning_complete(count)
        self._runner.send_message("answer", {"result": None, "method": "spawn_users"})

    def _on_leave(self, msg: Any, **_: object) -> None:
        os._exit(ANOTHER_RUN if msg.data["more"] else Exit.FINE)

    async def _answer(self, method: str, args: list[Any]) -> None:
        try:
            if method == "take_job":
                self._generator, result = Generator(args[0], self._addresses, self._send), None
                self._generator.clock.epoch_ns = args[0]["epoch_ns"]
            elif method == "take_mark":
                result = await same_servers.take_mark(self._addresses, *args)  # type: ignore[func-returns-value]
            else:
                result = await getattr(self._generator, method)(*args)
        except Failure as failure:
            self._send("failed", {"why": redact(str(failure))})
        except BaseException as error:
            frames = "".join(traceback.format_tb(error.__traceback__)[-2:])
            self._send("failed", {"why": redact(f"{type(error).__name__}: {error}\n{frames}")})
        else:
            self._send("answer", {"result": result, "method": method})

    def _send(self, kind: str, data: Any) -> None:
        self._hub.loop.run_callback_threadsafe(gevent.spawn, self._runner.send_message, kind, data)

    def _blocked(self) -> str | None:
        seconds = (monotonic_ns() - self._generator.alive_ns) / 1e9 if self._generator else 0
        if seconds < _BLOCKED_SECONDS + _BLOCKED_SECONDS_PER_USER * self._runner.user_count:
            return None
        stack = "".join(traceback.format_stack(sys._current_frames()[self._thread.ident or 0])[-2:])
        return f"its event loop has been blocked for {seconds:.0f} s; await instead of blocking\n{stack}"


if __name__ == "__main__":
    logging.getLogger().addHandler(logging.NullHandler())  # Locust warns of the CPU use that the run reports itself
    try:
        Worker(sys.argv[1], int(sys.argv[2])).serve()
    except ConnectionError:
        os._exit(Exit.INVALID)
