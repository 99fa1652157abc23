"""A fingerprint of what a node has in memory, down to where each of its coroutines stands.

Schedules that leave a node with the same fingerprint leave it with the same future, in whatever order they got there.
"""

import asyncio
import datetime
import dis
import gc
import re
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextvars import Context, ContextVar
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from logging import Logger
from random import Random
from types import (
    AsyncGeneratorType,
    BuiltinFunctionType,
    CellType,
    CodeType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
    NoneType,
    TracebackType,
)
from typing import Any
from uuid import UUID
from weakref import ReferenceType

from redis.asyncio import ConnectionPool

from harness.catalog.modules import is_a_nodes
from harness.model.layout import Group
from harness.seam.cache import Batch
from harness.seam.messages import Listener
from harness.seam.operations import Operation

address_of = object.__hash__  # unlike `id`, it does not call the audit hooks
_MAX_OBJECTS = 20_000
_VALUES = (
    NoneType, str, bytes, int, float, datetime.timedelta, datetime.date, datetime.tzinfo, Decimal, UUID, Enum, range,
    re.Pattern, type, CodeType,
)  # fmt: skip
_WITHOUT_STATE = (
    ModuleType, FrameType, TracebackType, Context, Logger, ConnectionPool,
    asyncio.AbstractEventLoop, type(threading.Lock()), type(threading.RLock()),
)  # fmt: skip
_PART_OF_AWAIT = ("RESUME", "JUMP_BACKWARD_NO_INTERRUPT", "END_SEND")
_FRAMES = {CoroutineType: "cr_frame", GeneratorType: "gi_frame", AsyncGeneratorType: "ag_frame"}
# Of the harness's objects, a strategy can change or observe only these parts.
_PARTS = {
    Operation: ("key", "session", "source", "over", "versions", "value", "recorded", "in_doubt", "holds_lock"),
    Batch: ("command_stack", "watching", "explicit_transaction"),
    Listener: ("delivered", "channels", "patterns", "shard_channels"),
    Group: ("key", "version"),
}
_KNOWN_TO_SHOW_ALL = re.compile(
    r"object|cell|SimpleNamespace|partial|_lru_cache_wrapper|_lru_list_elem|FutureIter|Task(Step|Wakeup)MethWrapper|"
    r"async_generator_\w+|coroutine_wrapper|dict_(keys|values|items)|mappingproxy|method-wrapper|enumerate|zip|map|filter"
)


class Opaque(Exception):
    """Some object keeps its state where it cannot be seen."""


def fingerprint(roots: Iterable[Any]) -> Hashable:
    """Objects are numbered as they are met, so it shows which are one and the same, but not where they lie."""
    return _walk(roots)[0]


def objects(roots: Iterable[Any]) -> dict[int, Any]:
    """All that a fingerprint looks into, by address."""
    return {address: thing for address, (_, thing) in _walk(roots)[1].items()}


def _walk(roots: Iterable[Any]) -> tuple[Hashable, dict[int, tuple[int, Any]]]:
    found: list[Any] = []
    numbers: dict[int, tuple[int, Any]] = {}
    waiting = list(roots)
    while waiting:
        thing = waiting.pop()
        kind: Any = type(thing)
        if kind is str or kind is bytes or thing is None:
            found.append(thing)
        elif (parts_of := _way_into(kind)) is None:
            found.append(_value(kind, thing))
        elif parts_of is _nothing:
            found += kind.__name__, 0
        elif (address := address_of(thing)) in numbers:
            found.append((numbers[address][0],))
        else:
            if kind is not tuple:
                numbers[address] = len(numbers), thing
            parts = parts_of(thing)
            found += kind.__name__, len(parts)
            waiting += parts
            if len(found) > _MAX_OBJECTS:
                raise Opaque
    return tuple(found), numbers


def _value(kind: type, thing: Any) -> Hashable:
    """Each replay may have classes of its own."""
    if kind is CodeType:
        return address_of(thing)
    if issubclass(kind, (int, float, Enum)):
        return repr(thing), kind.__name__
    return thing.__qualname__ if issubclass(kind, type) else thing


@lru_cache(maxsize=4096)
def _way_into(kind: Any) -> Callable[[Any], list[Any]] | None:
    """How to list an object's parts; None for a plain value."""
    if issubclass(kind, _VALUES):
        return None
    if kind in (tuple, list, deque):
        return list
    if issubclass(kind, dict):
        return lambda thing: [*thing, *dict.values(thing), *getattr(thing, "__dict__", {}).values()]
    if kind in (set, frozenset):
        return lambda thing: sorted(thing, key=lambda each: repr(each) if isinstance(each, _VALUES) else "")
    if kind in _FRAMES:
        return lambda thing: _frame_parts(last := _last_try(thing), getattr(last, _FRAMES[kind]))
    for special, names in _PARTS.items():
        if special in kind.__mro__:
            return partial(_named_parts, names)
    if issubclass(kind, Random):  # unless it is seeded, the explorer decides its draws
        return lambda thing: [hash(thing.getstate()[1]), thing.seeded_by] if vars(thing).get("is_seeded") else []
    if kind is ContextVar:
        return _default_of
    if issubclass(kind, _WITHOUT_STATE) or kind.__module__.startswith("harness."):
        return _nothing
    return _object_parts


def _nothing(thing: Any) -> list[Any]:
    return []


def _default_of(variable: ContextVar[Any]) -> list[Any]:
    """All tasks share it."""
    return gc.get_referents(variable)


def _named_parts(names: tuple[str, ...], thing: Any) -> list[Any]:
    return [getattr(thing, name, None) for name in names]


def _last_try(coroutine: Any) -> Any:
    """After `return await` of itself, nothing is left of a function's earlier tries."""
    while type(coroutine) is CoroutineType and getattr(coroutine.cr_await, "cr_code", None) is coroutine.cr_code:
        if not (coroutine.cr_frame and _returns_next(coroutine.cr_code, coroutine.cr_frame.f_lasti)):
            break
        coroutine = coroutine.cr_await
    return coroutine


@lru_cache(maxsize=256)
def _returns_next(code: CodeType, offset: int) -> bool:
    rest = (each.opname for each in dis.get_instructions(code) if each.offset > offset)
    return next(name for name in rest if name not in _PART_OF_AWAIT) == "RETURN_VALUE"


def _frame_parts(coroutine: Any, frame: FrameType | None) -> list[Any]:
    if frame is None:
        return []
    if frame.f_code is Operation.perform.__code__:  # its start differs with the order, and no strategy sees it
        return [frame.f_lasti, frame.f_locals["self"], coroutine.cr_await]
    if frame.f_code.co_name == "sleep" and not is_a_nodes(frame):  # its timer says how long, and jitter is no change
        return [coroutine.cr_await]
    names = " ".join(sorted(frame.f_locals))  # their order depends on when they were first asked for
    skipped = frame.f_locals, frame
    held = [each for each in gc.get_referents(coroutine) if each is not skipped[0] and each is not skipped[1]]
    return [frame.f_lasti, names, *held]


def _object_parts(thing: Any) -> list[Any]:
    if isinstance(thing, FunctionType):
        return [thing.__code__, *(thing.__closure__ or ()), *(thing.__defaults__ or ())]
    if isinstance(thing, MethodType | BuiltinFunctionType):
        return [thing.__name__, thing.__self__]
    if isinstance(thing, asyncio.Future):
        is_stopping = isinstance(thing, asyncio.Task) and thing.cancelling()
        name = thing.get_name() if isinstance(thing, asyncio.Task) else ""
        held = [each for each in gc.get_referents(thing) if each is not name]
        return [thing.done(), thing.cancelled(), is_stopping, *held]
    if isinstance(thing, asyncio.Handle):
        return [thing.cancelled(), *(each for each in gc.get_referents(thing) if not isinstance(each, float))]
    if isinstance(thing, asyncio.Timeout):
        return [thing.expired()]
    if isinstance(thing, BaseException):
        return list(thing.args)
    if isinstance(thing, ReferenceType):
        return [thing()]
    if isinstance(thing, threading.local):
        return [vars(thing)]
    if isinstance(thing, CellType) or _shows_all(type(thing)):
        attributes = [vars(thing)] if hasattr(thing, "__dict__") else []  # asking changes what the next line finds
        return attributes + gc.get_referents(thing)
    try:
        return list(thing.__reduce__()[1:])  # iterators, counters and the like
    except (TypeError, AttributeError):
        raise Opaque from None


def _shows_all(kind: type) -> bool:
    """The garbage collector sees all state of a class that is written in Python, and of a few others."""
    compiled = [base for base in kind.__mro__ if "__dict__" not in vars(base) and "__slots__" not in vars(base)]
    compiled = [base for base in compiled if base.__flags__ & _IMMUTABLE_TYPE and base not in (tuple, list, set, deque)]
    return all(_KNOWN_TO_SHOW_ALL.fullmatch(base.__name__) for base in compiled)


_IMMUTABLE_TYPE = 1 << 8  # the flag of a type that is written in C
