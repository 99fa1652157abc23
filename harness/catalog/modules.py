"""Each node imports its own copy of the strategy and of all that it imports, as a process of its own would.

A module's code imports through its own `__builtins__`, so it only ever holds its node's copies. `sys.modules`, where
pickle and importlib look, holds stand-ins that lead to the copy of whichever node is running.
"""

from __future__ import annotations

import builtins
import contextlib
import copy
import linecache
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, resolve_name
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any
from zlib import crc32

import strategies
from harness.catalog.environment import keeping_apart
from harness.catalog.sources import Sources
from harness.catalog.tree import Tree, is_installed, package_around
from harness.results.code import digest

SHIPPED = Path(strategies.__file__).parent

# The harness hands a strategy objects of these, or runs on them, so there can be only one copy.
_COMMON = {
    *sys.stdlib_module_names,
    "__main__", "harness", "redis", "asyncpg", "pydantic", "annotated_types", "typing_extensions", "typing_inspection",
    "locust",
}  # fmt: skip
_compiled_libraries: set[str] = set()  # the same holds for these, as they are met

running: ContextVar[Modules | None] = ContextVar("running", default=None)


class Modules:
    def __init__(self, tree: Tree, sources: Sources | None = None, is_guest: bool = False) -> None:
        """A guest is in a process that also serves other strategies."""
        _install_hooks()
        self.tree, self.sources = tree, sources or Sources(tree)
        self.loaded: dict[str, Any] = {}
        self.strategies: dict[str, Any] = {}  # the class in each strategy file
        self.compiled: set[str] = set()  # the compiled libraries that it has asked for
        self.start_task: Callable[..., Any] | None = None  # its node's, so that tasks of its code belong to that node
        self._environment: dict[str, str] | None = {} if is_guest else None
        self._finders: list[Any] = []  # that its modules have installed, as six does
        self._files: set[str] = set()  # of the strategies themselves
        self._builtins = ModuleType("builtins")
        vars(self._builtins).update(vars(builtins), __import__=self._import, __modules__=self)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """For code that does not wait. The current folder and the environment are the whole process's."""
        with running_on(self), contextlib.ExitStack() as stack:
            if self.tree.other_root:
                stack.enter_context(contextlib.chdir(self.tree.own(Path.cwd())))
            if self._environment is not None:
                stack.enter_context(keeping_apart(self._environment))
            yield

    def run_file(self, path: str, source: str) -> ModuleType:
        """A strategy's file, whose source may have come from another machine."""
        name = f"strategy_{crc32(path.encode()):08x}"
        if name not in self.loaded:
            module = ModuleType(name)
            module.__file__, module.__package__ = path, package_around(Path(path))[1]
            self._files.add(path)
            self.sources.note_module(Path(path).name, path, digest(source.encode()))
            linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
            with self.entered():
                self._execute(name, module, _compiled(source, path))
        return self.loaded[name]

    def load(self, name: str) -> Any:
        if name in self.loaded:
            return self.loaded[name]
        parent_name, _, child = name.rpartition(".")
        parent = self.load(parent_name) if parent_name else None
        if name not in self.loaded:  # a package may import its children
            with running_on(self):
                self._load(name, getattr(parent, "__path__", []) if parent else None)
            if parent:
                setattr(parent, child, self.loaded[name])
        return self.loaded[name]

    def find(self, name: str, package_path: Sequence[str] | None) -> ModuleSpec | None:
        finders = [each for each in (*sys.meta_path, *self._finders) if each not in (_Hook, PathFinder)]
        if name == "strategies":  # ours, joined with the project's folders of that name
            spec = self.tree.find(name, [str(SHIPPED.parent)], ())
            if spec and spec.submodule_search_locations:
                folders = [self.tree.own(folder) for folder in self.tree.folders]
                neighbours = [str(folder) for folder in folders[:1] if folder.name == name]
                theirs = [str(folder / name) for folder in folders]
                spec.submodule_search_locations = [*neighbours, *spec.submodule_search_locations, *theirs]
            return spec
        spec = self.tree.find(name, package_path, finders)
        if spec and spec.origin in self._files and package_path is None:  # it may be named after its library
            return Tree().find(name, None, finders) or spec
        return spec

    def is_common(self, name: str) -> bool:
        top = name.partition(".")[0]
        if top in self.loaded or top in _COMMON:
            return top not in self.loaded
        if top in _compiled_libraries or _is_compiled_library(self.find(top, None)):
            _compiled_libraries.add(top)
            self.compiled.add(top)
        return top in self.compiled

    def _load(self, name: str, package_path: Sequence[str] | None) -> None:
        spec = self.find(name, package_path)
        if spec is None:
            alias = sys.modules.get(name)  # a package may have registered it by hand
            if alias is None or package_path is None or type(alias) is _StandIn:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            self.loaded[name] = alias
            return
        code = None
        if isinstance(spec.loader, SourceFileLoader):
            with running_on(None):
                code, content_digest = _read(spec.loader.path, Path(spec.loader.path).stat().st_mtime_ns)
            self.sources.note_module(name, spec.loader.path, content_digest)
        elif type(sys.modules.get(name)) is _StandIn:
            del sys.modules[name]  # a loader of another kind may look there first
        self._execute(name, module_from_spec(spec), code)

    def _execute(self, name: str, module: Any, code: CodeType | None) -> None:
        self.loaded[name] = module
        stand_in = sys.modules.get(name)
        if type(stand_in) is not _StandIn:
            stand_in = sys.modules[name] = _StandIn(name, stand_in or module)
        try:
            if code:
                module.__builtins__ = vars(self._builtins)
                exec(code, vars(module))
            else:
                module.__spec__.loader.exec_module(module)
        except BaseException:
            del self.loaded[name]
            if _fallbacks[name] is module:
                del sys.modules[name]
            raise
        for finder in [each for each in sys.meta_path if type(each).__module__ == name]:
            sys.meta_path.remove(finder)
            self._finders.append(finder)
        if sys.modules.get(name, stand_in) is not stand_in:  # it put another object in its own place
            self.loaded[name] = _behind(sys.modules[name])
        sys.modules[name] = stand_in

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if level:
            name = resolve_name("." * level + name, globals.get("__package__") or "")
        if name == "builtins":
            return self._builtins
        if self.is_common(name):
            with running_on(None):
                return builtins.__import__(name, None, None, fromlist)
        module = self.load(name)
        if not fromlist:
            return self.loaded[name.partition(".")[0]]
        for part in getattr(module, "__all__", ()) if "*" in fromlist else fromlist:
            is_child = hasattr(module, "__path__") and not hasattr(module, part)
            if is_child and self.find(f"{name}.{part}", module.__path__):
                self.load(f"{name}.{part}")
        return module


def is_a_nodes(frame: FrameType) -> bool:
    return "__modules__" in frame.f_builtins


@contextlib.contextmanager
def running_on(modules: Modules | None) -> Iterator[None]:
    token = running.set(modules)
    try:
        yield
    finally:
        running.reset(token)


@cache
def _compiled(source: str | bytes, path: str) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


@cache
def _read(path: str, modified_ns: int) -> tuple[CodeType | None, str]:
    """A project's bytecode is not trusted: it misses an edit of the same length within a second."""
    source = Path(path).read_bytes()
    return SourceFileLoader("", path).get_code("") if is_installed(path) else _compiled(source, path), digest(source)


def _is_compiled_library(spec: ModuleSpec | None) -> bool:
    """Compiled code cannot be loaded twice, and holds on to the Python modules around it."""
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    return any(is_installed(place) and _has_compiled_code(place) for place in places)


@cache
def _has_compiled_code(place: str) -> bool:
    return any(file.name.endswith(tuple(EXTENSION_SUFFIXES)) for file in (Path(place), *Path(place).rglob("*")))


_fallbacks: dict[str, Any] = {}  # what a stand-in leads to outside any node


class _StandIn(ModuleType):
    def __init__(self, name: str, fallback: Any) -> None:
        super().__init__(name)
        _fallbacks[name] = fallback

    def __getattribute__(self, attribute: str) -> Any:
        # An import asks for `__spec__`. Code that merely walks through sys.modules must not load everything.
        return getattr(_behind(self, load=attribute == "__spec__" or not attribute.startswith("__")), attribute)

    def __setattr__(self, attribute: str, value: Any) -> None:
        setattr(_behind(self), attribute, _behind(value))

    def __delattr__(self, attribute: str) -> None:
        delattr(_behind(self), attribute)


def _behind(stand_in: Any, load: bool = True) -> Any:
    if type(stand_in) is not _StandIn:
        return stand_in
    name = ModuleType.__getattribute__(stand_in, "__name__")
    modules = running.get() or sys._getframe(2).f_builtins.get("__modules__")  # a thread has no context
    if modules and load and name not in modules.loaded:
        with contextlib.suppress(ModuleNotFoundError):
            modules.load(name)
    return modules.loaded.get(name, _fallbacks[name]) if modules else _fallbacks[name]


class _Hook:
    """Hands `importlib.import_module` over to the running node."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        modules = running.get()
        spec = copy.copy(modules.find(name, path)) if modules and not modules.is_common(name) else None
        if spec:
            spec.loader = cls  # type: ignore[assignment]
        return spec

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(placeholder: ModuleType) -> None:
        modules = running.get()
        assert modules
        del sys.modules[placeholder.__name__]
        modules.load(placeholder.__name__)


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (modules := running.get()) and isinstance(arguments[0], str | Path):
        with running_on(None):
            modules.sources.note_opened(str(arguments[0]), arguments[2])


@cache
def _install_hooks() -> None:
    sys.meta_path.insert(0, _Hook)
    sys.addaudithook(_on_audit)
