"""What a node's modules can remember. If that can be undone, the next replay need not import them again."""

import operator
import re
from collections.abc import Hashable
from contextlib import suppress
from datetime import timedelta
from logging import Logger
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any

from harness.catalog.modules import Modules
from harness.promise import Promise
from harness.races import heap, undo

_CONSTANT = (NoneType, str, bytes, int, float, timedelta, re.Pattern, Promise, ModuleType, Logger)
_CLASS_CELLS = ("__class__", "__classdict__")  # the class is watched by itself; Python 3.14's annotations hold its dict
_TYPE_MODULES = ("typing", "collections.abc", "__future__", "types", "enum")


class Snapshot:
    """Every namespace in a node's modules, as it was when they had been imported."""

    def __init__(self, modules: Modules, earlier: "Snapshot | None" = None) -> None:
        """An object that an `earlier` import has too is not the node's own, and is left alone."""
        self.modules = modules
        self._namespaces: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._changeable: list[Any] = []
        self._watched = 0
        self._watch_new_modules()
        self._as_imported = self._print()
        self._objects: dict[int, Any] | None = None
        self._undos: list[undo.Undo] | None = None
        with suppress(heap.Opaque):
            self._objects = heap.objects(self._changeable)
            if earlier and earlier._objects is not None:
                own = [thing for address, thing in self._objects.items() if address not in earlier._objects]
                self._undos = [step for thing in own for step in undo.of(thing)]

    def reset(self) -> bool:
        """False if the modules have to be imported again."""
        if self._print() == self._as_imported:
            return True
        if self._undos is None:
            return False
        try:
            for holder, before in self._namespaces.values():
                if not _is_same(vars(holder), before):
                    undo.rebind(holder, before)
            for step in self._undos:
                step()
        except Exception:  # a key's `__hash__` or a metaclass may refuse
            return False
        return self._print() == self._as_imported

    def _print(self) -> Hashable:
        try:
            return heap.fingerprint(self.memory()), len(self.modules.loaded)
        except heap.Opaque:
            return object()  # like no other

    def memory(self) -> list[Any]:
        """All values that can change in place, and all names that have been given another value."""
        self._watch_new_modules()
        rebound = [
            (name, value)
            for holder, before in self._namespaces.values()
            if not _is_same(vars(holder), before)
            for name, value in vars(holder).items()
            if (name not in before or before[name] is not value) and not _is_bookkeeping(name, value)
        ]
        return [*self._changeable, *rebound]

    def _watch_new_modules(self) -> None:
        for module in list(self.modules.loaded.values())[self._watched :]:
            self._watch(module)
        self._watched = len(self.modules.loaded)

    def _watch(self, holder: Any) -> None:
        if id(holder) not in self._namespaces:
            self._namespaces[id(holder)] = holder, dict(vars(holder))
            for name, value in list(vars(holder).items()):
                if not _is_bookkeeping(name, value):
                    self._sort(value)

    def _sort(self, value: Any) -> None:
        if isinstance(value, _CONSTANT) or (type(value).__module__ in _TYPE_MODULES and not _is_namespace(value)):
            return
        if isinstance(value, tuple | frozenset):
            for part in value:
                self._sort(part)
        elif isinstance(value, property):
            self._sort((value.fget, value.fset))
        elif isinstance(value, staticmethod | classmethod):
            self._sort(value.__func__)
        elif isinstance(value, FunctionType):
            self._sort_function(value)
        elif isinstance(value, type):
            if value.__module__ in self.modules.loaded:
                self._watch(value)
                self._sort(value.__bases__)
        elif not _is_from_a_common_module(value):
            self._changeable.append(value)

    def _sort_function(self, function: FunctionType) -> None:
        if function.__module__ in self.modules.loaded and id(function) not in self._namespaces:
            self._watch(function)
            self._sort((function.__defaults__, *(function.__kwdefaults__ or {}).values()))
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            self._changeable += [cell for name, cell in cells if name not in _CLASS_CELLS]


def _is_same(now: Any, before: dict[str, Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now.values(), before.values()))


def _is_namespace(value: Any) -> bool:
    return type(value).__name__ == "SimpleNamespace"


def _is_from_a_common_module(value: Any) -> bool:
    """Such as `from math import log` or `from random import randint`, or the descriptor of a slot."""
    holder = getattr(value, "__self__", None)
    is_bound = isinstance(value, BuiltinFunctionType) and isinstance(holder, ModuleType)
    return is_bound or type(holder).__module__ == "random" or type(value).__name__.endswith("_descriptor")


def _is_bookkeeping(name: str, value: Any) -> bool:
    is_special = name.startswith("__") and name.endswith("__") and not isinstance(value, FunctionType)
    return is_special or name in ("_abc_impl", "model_config") or isinstance(value, ModuleType)
