"""Whether a node's modules can remember anything. If they cannot, the next replay need not import them again."""

import re
from datetime import timedelta
from types import FunctionType, ModuleType, NoneType
from typing import Any

from pydantic import BaseModel

from harness.catalog.modules import Modules
from harness.catalog.specs import Spec
from harness.promise import Promise

_CONSTANT = (NoneType, str, bytes, int, float, timedelta, re.Pattern, Promise, ModuleType)


class Snapshot:
    """Every namespace in a node's modules, as it was when they had just been imported."""

    def __init__(self, modules: Modules) -> None:
        self.modules = modules
        self._loaded = len(modules.loaded)
        self._namespaces: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._holds_only_constants = all(map(self._watch, modules.loaded.values()))

    @property
    def is_blank(self) -> bool:
        """Nothing in them can change in place, and no name has been given another value."""
        unchanged = all(vars(holder) == before for holder, before in self._namespaces.values())
        return self._holds_only_constants and unchanged and len(self.modules.loaded) == self._loaded

    def _watch(self, holder: Any) -> bool:
        if id(holder) in self._namespaces:
            return True
        self._namespaces[id(holder)] = holder, dict(vars(holder))
        return all(self._is_constant(value) for name, value in vars(holder).items() if not _is_bookkeeping(name))

    def _is_constant(self, value: Any) -> bool:
        if isinstance(value, _CONSTANT) or type(value).__module__ in ("typing", "collections.abc", "__future__"):
            return True
        if isinstance(value, tuple | frozenset):
            return all(map(self._is_constant, value))
        if isinstance(value, property):
            return self._is_constant((value.fget, value.fset))
        if isinstance(value, staticmethod | classmethod):
            return self._is_constant(value.__func__)
        if isinstance(value, FunctionType):
            return self._is_plain_function(value)
        if isinstance(value, type):
            is_ours = value.__module__ in self.modules.loaded and not issubclass(value, BaseModel)
            return not is_ours or (self._watch(value) and self._is_constant(value.__bases__))
        return type(value).__name__ == "builtin_function_or_method" and isinstance(value.__self__, ModuleType)

    def _is_plain_function(self, function: FunctionType) -> bool:
        if function.__module__ not in self.modules.loaded:
            return True
        defaults = (function.__defaults__, tuple((function.__kwdefaults__ or {}).values()))
        has_closure = set(function.__code__.co_freevars) - {"__class__"}
        return not has_closure and self._is_constant(defaults) and self._watch(function)


def _is_bookkeeping(name: str) -> bool:
    return name == "_abc_impl" or (name.startswith("__") and name.endswith("__"))


class Imports:
    """Fresh modules for each node of each replay."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._last: dict[str, Snapshot] = {}

    def for_node(self, name: str) -> Snapshot:
        if name not in self._last or not self._last[name].is_blank:
            self._last[name] = Snapshot(self._spec.import_anew())
        return self._last[name]
