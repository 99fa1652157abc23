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

from harness.base import limits
from harness.base.errors import BadInput, Exit, Failure
from harness.load import messages, same_servers
from harness.load.generator import Generator
from harness.load.service_generator import ServiceGenerator
from harness.load.strategy_generator import StrategyGenerator
from harness.results.records import Batch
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
        self._runner.register_message("request", self._on_request)
        self._runner.register_message("leave", self._on_leave)
        self._tell("hello", version("stalebench"))

    def serve(self) -> NoReturn:
        while self._silent_seconds < (_SILENT_SECONDS_IN_A_RUN if self._generator else _SILENT_SECONDS_WHEN_IDLE):
            gevent.sleep(_TICK_SECONDS)
            self._silent_seconds += _TICK_SECONDS  # counted, not timed: a stall of this process is not the master's
            if why := limits.out_of_files() or self._blocked():
                self._tell("failed", redact(why))
        print("its master stopped answering", flush=True)
        os._exit(Exit.INVALID)

    def _on_heartbeat(self, **_: object) -> None:
        self._silent_seconds = 0

    def _on_request(self, msg: Any, **_: object) -> None:
        self._silent_seconds = 0
        match request := messages.decode(*msg.data):
            case messages.ReadClock():
                self._tell("answer", (request.name, monotonic_ns()))
            case messages.SpawnUsers():
                gevent.spawn(self._spawn_users, request)
            case _:
                asyncio.run_coroutine_threadsafe(self._answer_on_the_loop(request), self._loop)

    def _spawn_users(self, request: messages.SpawnUsers) -> None:
        while (missing := request.count - self._runner.user_count) > 0:
            self._runner.spawn_users({"Session": min(missing, _USERS_AT_ONCE)})
            gevent.sleep(0)  # queued behind them, so they have all started afterwards; heartbeats pass meanwhile
        self._runner.spawning_complete(request.count)
        self._tell("answer", (request.name, None))

    def _on_leave(self, msg: Any, **_: object) -> None:
        has_more_runs = msg.data
        os._exit(ANOTHER_RUN if has_more_runs else Exit.FINE)

    async def _answer_on_the_loop(self, request: messages.Request[Any]) -> None:
        try:
            answer = request.encode_answer(await self._carry_out(request))
        except Failure as failure:
            self._tell_from_the_loop("refused" if isinstance(failure, BadInput) else "failed", redact(str(failure)))
        except BaseException as error:
            frames = "".join(traceback.format_tb(error.__traceback__)[-2:])
            self._tell_from_the_loop("failed", redact(f"{type(error).__name__}: {error}\n{frames}"))
        else:
            self._tell_from_the_loop("answer", (request.name, answer))

    async def _carry_out(self, request: messages.Request[Any]) -> object:
        match request:
            case messages.TakeMark(run_name, mark):
                await same_servers.take_mark(self._addresses, run_name, mark)
            case messages.TakeJob():
                self._generator = StrategyGenerator(request, self._addresses, self._send_records)
            case messages.TakeServiceJob():
                self._generator = ServiceGenerator(request, self._addresses, self._send_records)
            case _:
                assert self._generator
                return await self._generator.answer(request)
        return None

    def _send_records(self, batch: Batch) -> None:
        self._tell_from_the_loop("records", tuple(batch))

    def _tell(self, kind: str, content: Any) -> None:
        self._runner.send_message(kind, content)

    def _tell_from_the_loop(self, kind: str, data: Any) -> None:
        self._hub.loop.run_callback_threadsafe(gevent.spawn, self._tell, kind, data)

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
