"""However a strategy's code asks for the time or for chance, the explorer answers. Other code gets the real thing.

What would reach beyond the process is noticed, and ends the search.
"""

import _thread
import ctypes
import datetime
import gc
import os
import random
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from hashlib import shake_128
from typing import Any
from unittest.mock import patch
from zlib import crc32

from harness.catalog.modules import is_a_nodes
from harness.races.actors import Actor, acting
from harness.races.chance import FEW
from harness.races.clock import monotonic_us
from harness.races.loop import place_in_code

_BEYOND_THE_SEAM = {
    "socket.connect": "it opens a connection",
    "socket.sendto": "it sends a datagram",
    "socket.getaddrinfo": "it opens a connection",
    "sqlite3.connect": "it opens an SQLite database",
    "subprocess.Popen": "it starts a process",
    "os.system": "it starts a process",
    "mmap.__new__": "it maps memory",
}


@contextmanager
def replaced() -> Iterator[None]:
    _listen()
    with ExitStack() as stack:
        for holder, name, answer in _answers():
            stack.enter_context(patch.object(holder, name, _for_actors(getattr(holder, name), answer)))
        stack.enter_context(_dates_by_the_clock())
        yield


def _for_actors(real: Callable[..., Any], answer: Callable[..., Any]) -> Callable[..., Any]:
    def either(*args: Any, **options: Any) -> Any:
        actor = acting.get()
        is_for_a_log = actor and sys._getframe(1).f_globals.get("__name__") == "logging"
        result = answer(actor, real, *args, **options) if actor and not is_for_a_log else NotImplemented
        return real(*args, **options) if result is NotImplemented else result

    return either


def _answers() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    yield time, "time", lambda actor, _: _now_us(actor) / 1e6
    yield time, "time_ns", lambda actor, _: _now_us(actor) * 1000
    for name in ("monotonic", "perf_counter"):
        yield time, name, lambda actor, _: monotonic_us(_now_us(actor), actor.node) / 1e6
        yield time, f"{name}_ns", lambda actor, _: monotonic_us(_now_us(actor), actor.node) * 1000
    yield time, "clock_gettime", lambda actor, _, clock: _named_clock_us(actor, clock) / 1e6
    yield time, "clock_gettime_ns", lambda actor, _, clock: _named_clock_us(actor, clock) * 1000
    for name in ("gmtime", "localtime", "ctime"):
        yield time, name, lambda actor, real, at=None: real(_now_us(actor) / 1e6 if at is None else at)
    yield time, "strftime", lambda actor, real, form, at=None: real(form, at or time.localtime())

    yield time, "sleep", lambda actor, *_: actor.surroundings.cannot_explore("it blocks its node with time.sleep")
    yield threading.Thread, "start", _note_thread
    yield _thread, "start_new_thread", _note_thread
    yield os, "getpid", _process_id
    yield os, "urandom", lambda actor, _, size: actor.surroundings.chance.random_bytes(actor.name, size)
    yield uuid, "uuid1", lambda actor, *_: uuid.uuid4()
    yield random, "random", _fraction
    yield random, "getrandbits", lambda actor, real, bits: _below(actor, real, 2**bits)
    yield random, "choices", _choices
    yield random, "expovariate", _exponential
    yield random.Random, "expovariate", _unless_seeded(_exponential)
    for kind in (random.Random, random.SystemRandom):
        yield kind, "random", _unless_seeded(_fraction)
        yield kind, "getrandbits", _unless_seeded(lambda actor, real, bits: _below(actor, real, 2**bits))
        yield kind, "_randbelow", _unless_seeded(_below)
    yield random.SystemRandom, "randbytes", lambda actor, real, _, size: os.urandom(size)
    yield random.Random, "choices", _unless_seeded(_choices)
    yield random.Random, "seed", _note_seed


def _note_thread(actor: Actor, *_: Any) -> Any:
    actor.surroundings.cannot_explore("it starts a thread, which the seam cannot see")
    return NotImplemented


def _process_id(actor: Actor, _real: Any) -> Any:
    return 2 + crc32(actor.node.encode()) % 4_000_000 if is_a_nodes(sys._getframe(2)) else NotImplemented


def hash_on(node: str, thing: Any) -> int:
    """Python hashes text differently in each process."""
    caller = sys._getframe(1)
    is_text = any(isinstance(part, str | bytes) for part in (thing if type(thing) is tuple else [thing]))
    if is_text and is_a_nodes(caller) and caller.f_code.co_name != "__hash__":
        return int.from_bytes(shake_128(f"{node} {thing!r}".encode()).digest(8), signed=True)
    return _real_hash(thing)


_real_hash = hash


def _now_us(actor: Actor) -> int:
    return actor.surroundings.read_clock(actor)


def _named_clock_us(actor: Actor, clock: int) -> int:
    return _now_us(actor) if clock == time.CLOCK_REALTIME else monotonic_us(_now_us(actor), actor.node)


@contextmanager
def _dates_by_the_clock() -> Iterator[None]:
    """These classes read the time in C, and refuse new attributes. A subclass in their place would not do, since
    pydantic and pickle know them by identity."""
    answers: list[tuple[type, str, Callable[..., Any]]] = [
        (datetime.datetime, "now", _now),
        (datetime.datetime, "utcnow", lambda kind: kind.now(datetime.UTC).replace(tzinfo=None)),
        (datetime.date, "today", lambda kind: kind.fromtimestamp(time.time())),
    ]
    with ExitStack() as stack:
        for kind, name, answer in answers:
            (attributes,) = gc.get_referents(vars(kind))
            stack.callback(_put, kind, attributes, name, attributes[name])
            _put(kind, attributes, name, classmethod(answer))
        yield


def _now(kind: type[datetime.datetime], tz: datetime.tzinfo | None = None) -> datetime.datetime:
    return kind.fromtimestamp(time.time(), tz)


def _put(kind: type, attributes: dict[str, Any], name: str, value: Any) -> None:
    attributes[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def _fraction(actor: Actor, _real: Any) -> float:
    return actor.surroundings.chance.fraction(actor.name, place_in_code())


def _exponential(actor: Actor, _real: Any, lambd: float = 1) -> float:
    """Far below its mean, or far out in its tail."""
    return (0.001, 20)[actor.surroundings.chance.one_of(actor.name, place_in_code(), 2)] / lambd


def _below(actor: Actor, _real: Any, outcomes: int) -> int:
    caller = sys._getframe(1)
    while caller.f_globals is globals() and caller.f_back:
        caller = caller.f_back
    if caller.f_globals is vars(random) and caller.f_code.co_name in ("choice", "sample", "shuffle"):
        return _index(actor, outcomes, caller.f_locals.get("seq", caller.f_locals.get("population")))
    return actor.surroundings.chance.below(actor.name, place_in_code(), outcomes)


def _choices(actor: Actor, _real: Any, population: Any, weights: Any = None, *, k: int = 1, **_: Any) -> list[Any]:
    possible = [each for place, each in enumerate(population) if weights is None or weights[place]]
    return [possible[_index(actor, len(possible), population)] for _ in range(k)]


def _index(actor: Actor, outcomes: int, population: Any) -> int:
    chance = actor.surroundings.chance
    if outcomes <= FEW:
        return chance.one_of(actor.name, place_in_code(), outcomes)
    if not isinstance(population, str | bytes):  # letters make a token
        actor.surroundings.cannot_explore(f"it chooses at random among more than {FEW} things")
    return chance.token(actor.name, outcomes)


def _note_seed(actor: Actor, real: Any, generator: random.Random, seed: Any = None, *_: Any, **__: Any) -> Any:
    vars(generator).update(is_seeded=seed is not None, seeded_by=actor.name)
    return NotImplemented


def _unless_seeded(answer: Callable[..., Any]) -> Callable[..., Any]:
    """A generator that the code has just seeded is no chance. One that lasts may be at the start of its numbers, the
    same on each node, or anywhere in them."""

    def method(actor: Actor, real: Any, generator: random.Random, *args: Any, **options: Any) -> Any:
        notes = vars(generator)
        if notes.get("is_seeded") and notes["seeded_by"] not in (actor.name, None):
            notes.update(is_seeded=actor.surroundings.chance.is_at_its_seed(), seeded_by=None)
        return NotImplemented if notes.get("is_seeded") else answer(actor, real, *args, **options)

    return method


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    writes_a_file = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and ".pyc" not in str(arguments[0])
    if (writes_a_file or event in _BEYOND_THE_SEAM) and (actor := acting.get()):
        actor.surroundings.cannot_explore(
            f"{_BEYOND_THE_SEAM.get(event, 'it writes a file')}, which the seam cannot see"
        )


@cache
def _listen() -> None:
    sys.addaudithook(_on_audit)
