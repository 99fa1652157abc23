"""Locust's master, and calls to its workers. Everything here waits through gevent."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import gevent
import locust.runners
from gevent.event import Event
from locust import User, task
from locust.env import Environment

from harness.base import interrupts
from harness.base.errors import BadInput, Failure
from harness.load.messages import Answer, CountUsers, NumberUsers, ReadClock, Request, SpawnUsers
from harness.results.records import Batch

_CLOCK_READINGS = 25
_FIRST_WAIT_SECONDS = 600  # a person is starting the workers
_RETURN_SECONDS = 30


class Session(User):
    """The master only counts users. The workers' class of this name runs them."""

    @task
    def run_on_a_worker(self) -> None:
        raise NotImplementedError


class _Runner(locust.runners.MasterRunner):
    def start(self, *_: Any, **__: Any) -> None:
        """Locust calls this to deal the users out anew as workers come and go. Only `spawn_users` may deal them."""


@dataclass(frozen=True)
class Offset:
    """A worker's clock minus the master's lies between these two."""

    low: int = 0
    high: int = 0

    @property
    def middle(self) -> int:
        return (self.low + self.high) // 2

    def widened(self, other: "Offset") -> "Offset":
        return Offset(min(self.low, other.low), max(self.high, other.high))


class Master:
    def __init__(self, host: str, port: int) -> None:
        logging.getLogger().addHandler(logging.NullHandler())
        locust.runners.HEARTBEAT_LIVENESS = 10  # seconds; a busy worker is not a lost one
        self.environment = Environment(user_classes=[Session])
        try:
            self.runner = self.environment.runner = _Runner(self.environment, host, port)
        except (SystemExit, locust.exception.RPCError):
            raise BadInput(
                f"cannot listen on {host}:{port}; is the address this machine's, and the port free?"
            ) from None
        self.port: int = self.runner.server.port
        self.workers: list[str] = []
        self.on_records: Callable[[int, Batch], None] = lambda *_: None
        self.on_wait: Callable[[], None] = lambda: None
        self._waiting: dict[str, str] = {}  # workers that have said hello, with their versions
        self._returning: int | None = None  # how many remote workers the next run can count on
        self._answers: dict[tuple[str, str], Any] = {}
        self._failure: Failure | None = None
        self._news = Event()
        self._checked = 0.0
        for kind in ("hello", "answer", "records", "failed", "refused"):
            self.runner.register_message(kind, self._on_message)

    def wait(
        self, done: Callable[[], object], seconds: float | None, what: str, watch_for_failure: bool = True
    ) -> None:
        """`watch_for_failure` is off only to collect what is left of a run that has already failed."""
        began = time.monotonic()
        while not done():
            if watch_for_failure:
                self._check()
            if seconds is not None and time.monotonic() - began > seconds:
                raise Failure(f"{what} did not finish within {seconds:.0f} s")
            self._news.wait(0.02)
            self._news.clear()

    def enlist(self, count: int, remote: bool) -> None:
        if remote:
            self._await_remote(count)
        else:
            self.wait(lambda: len(self._ready()) >= count, 120, "starting the workers")
        self.workers = list(self._waiting)[:count]
        theirs, ours = {self._waiting.pop(worker) for worker in self.workers}, version("stalebench")
        if theirs != {ours}:
            raise Failure(f"a worker has stalebench {max(theirs - {ours})}, and the master has {ours}")

    def ask_each(
        self, requests: Sequence[Request[Answer]], seconds: float | None = 120, watch_for_failure: bool = True
    ) -> list[Answer]:
        """One request for each worker, or for the first few."""
        asked = dict(zip(self.workers, requests, strict=False))
        for worker, request in asked.items():
            self._send(worker, request)
        what = f"the workers' request {requests[0].name}"
        self.wait(lambda: all((w, r.name) in self._answers for w, r in asked.items()), seconds, what, watch_for_failure)
        return [request.decode_answer(self._answers.pop((worker, request.name))) for worker, request in asked.items()]

    def ask_all(
        self, request: Request[Answer], seconds: float | None = 120, watch_for_failure: bool = True
    ) -> list[Answer]:
        return self.ask_each([request] * len(self.workers), seconds, watch_for_failure)

    def spawn_users(self, users: int) -> None:
        shares = [len(range(place, users, len(self.workers))) for place in range(len(self.workers))]
        self.runner.stats.clear_all()
        self.runner.update_state(locust.runners.STATE_RUNNING)
        self.ask_each([SpawnUsers(share) for share in shares], seconds=300)
        self.check_users(users)
        self.ask_each([NumberUsers(sum(shares[:place])) for place in range(len(shares))])

    def check_users(self, asked: int) -> None:
        if (running := sum(self.ask_all(CountUsers()))) != asked:
            raise Failure(f"the workers ran {running:,} users, and the workload asks for {asked:,}")

    def offsets(self) -> list[Offset]:
        return [self._offset(worker) for worker in self.workers]

    def dismiss(self, more: bool) -> None:
        """Workers serve one run each, so that no run inherits a strategy's state."""
        if self.workers:
            self._returning = len(self._ready()) + sum(map(self._is_alive, self.workers))
        for worker in self.workers if more else [*self.workers, *self._waiting]:
            self._tell(worker, "leave", more)
            with contextlib.suppress(KeyError):
                del self.runner.clients[worker]
        self.runner.stop(send_stop_to_client=False)
        self.runner.update_state(locust.runners.STATE_STOPPED)
        self.workers, self._answers, self._failure = [], {}, None
        gevent.sleep(0.01)

    def forget_waiting(self) -> None:
        for worker in self._waiting:
            self.runner.clients.pop(worker, None)
        self._waiting.clear()

    def _await_remote(self, count: int) -> None:
        """After the first run, nobody waits for a worker that is known to be lost."""
        first = self._returning is None
        coming = count if self._returning is None else min(count, self._returning)
        deadline = time.monotonic() + (_FIRST_WAIT_SECONDS if first else _RETURN_SECONDS)
        self.wait(lambda: len(self._ready()) >= coming or time.monotonic() > deadline, None, "waiting for workers")
        self._returning = came = len(self._waiting)
        if came < count:
            how = f"connected within {_FIRST_WAIT_SECONDS} s" if first else "are left for this run"
            raise Failure(f"only {came} of {count} workers {how}; start `stalebench worker` on each load machine")

    def _ready(self) -> dict[str, str]:
        self._waiting = {worker: theirs for worker, theirs in self._waiting.items() if self._is_alive(worker)}
        return self._waiting

    def _is_alive(self, worker: str) -> bool:
        return worker in self.runner.clients and self.runner.clients[worker].state != locust.runners.STATE_MISSING

    def _offset(self, worker: str) -> Offset:
        lows, highs, request = [], [], ReadClock()
        for _ in range(_CLOCK_READINGS):
            sent = time.monotonic_ns()
            self._send(worker, request)
            self.wait(lambda: (worker, request.name) in self._answers, 30, "reading a worker's clock")
            reading = self._answers.pop((worker, request.name))
            lows.append(reading - time.monotonic_ns())
            highs.append(reading - sent)
        return Offset(*sorted((max(lows), min(highs))))

    def _send(self, worker: str, request: Request[Any]) -> None:
        self._tell(worker, "request", (request.name, request.encode()))

    def _tell(self, worker: str, kind: str, content: Any) -> None:
        self.runner.send_message(kind, content, worker)

    def _check(self) -> None:
        interrupts.check()
        if self._failure or time.monotonic() - self._checked > 0.2:
            self._checked = time.monotonic()
            self.on_wait()  # first: a dead server is the cause of what the workers then report
        if self._failure:
            raise self._failure
        for place, worker in enumerate(self.workers):
            if not self._is_alive(worker):
                raise Failure(f"worker {place + 1} was lost: it stopped sending heartbeats")

    def _on_message(self, msg: Any, **_: object) -> None:
        worker = msg.node_id
        if msg.type == "hello":
            self._waiting[worker] = msg.data
        elif worker not in self.workers:
            return
        elif msg.type == "answer":
            name, answer = msg.data
            self._answers[worker, name] = answer
        elif msg.type == "failed":
            self._failure = self._failure or Failure(f"worker {self.workers.index(worker) + 1}: {msg.data.rstrip()}")
        elif msg.type == "refused":
            self._failure = self._failure or BadInput(msg.data)
        else:
            try:
                self.on_records(self.workers.index(worker), Batch(*msg.data))
            except OSError as error:
                self._failure = Failure(f"the history could not be written: {error.strerror}")
        self._news.set()
