"""Finding, loading and building strategies."""

from __future__ import annotations

import inspect
import linecache
import sys
import traceback
from dataclasses import dataclass, replace
from functools import cache
from hashlib import sha256
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import strategies
from harness import workloads
from harness.config import Workload
from harness.errors import BadInput, suggest
from harness.strategy import Strategy, Wrapper

if TYPE_CHECKING:
    from harness.seam.node import Node

SHIPPED = Path(strategies.__file__).parent


@dataclass(frozen=True)
class Spec:
    """A strategy with its options. It carries the source, so that it can travel to a worker."""

    name: str
    path: str
    source: str
    options: dict[str, Any]
    base: Spec | None = None

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Spec:
        return replace(cls(**fields), base=fields["base"] and cls.from_dict(fields["base"]))

    @property
    def kind(self) -> type[Strategy]:
        return _load(self.path, self.source)

    @property
    def headline(self) -> str:
        return (sys.modules[self.kind.__module__].__doc__ or self.kind.__doc__ or "").strip().split("\n")[0]

    @property
    def fingerprint(self) -> str:
        """Of its code, with that of the strategies it inherits from or wraps."""
        parents = [kind for kind in self.kind.__mro__[1:] if issubclass(kind, Strategy)]
        inherited = [kind.__module__ for kind in parents if kind not in (Strategy, Wrapper)]
        files = [getattr(sys.modules.get(name), "__file__", None) for name in inherited]
        sources = [self.source, *(Path(file).read_text(errors="replace") for file in files if file)]
        return sha256("".join([*sources, self.base.fingerprint if self.base else ""]).encode()).hexdigest()[:12]

    def all_options(self) -> dict[str, dict[str, Any]]:
        """Its own options and its base's, as a workload's `strategies` section."""
        return {self.name: self.options} | (self.base.all_options() if self.base else {})

    def build(self, workload: Workload, node: Node | None = None) -> Strategy:
        """The strategy object of a node; without a node, one that can only describe itself."""
        strategy = self.kind.__new__(self.kind)
        strategy.options = self.kind.Options.model_validate(self.options)
        strategy.ttl = workload.ttl
        if isinstance(strategy, Wrapper) and self.base:
            strategy.base = self.base.build(workload, node)
        if node:
            strategy._node, strategy.prefix, strategy.random = node, node.layout.prefix, node.random
            strategy.cache, strategy.db = node.cache, node.db
            strategy.__init__()  # type: ignore[misc]  # last, so that it can use all of the above
        return strategy


def shipped(folder: Path = SHIPPED) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("[!_.]*.py"))}


def find(name: str, folder: Path = SHIPPED) -> Path:
    if name.endswith(".py") or "/" in name:
        return Path(name).expanduser()
    known = shipped(folder)
    if found := known.get(name.replace("-", "_")):
        return found
    raise BadInput(f"unknown strategy {name}; {suggest(name, known)}")


def name_of(path: Path) -> str:
    return path.stem.replace("-", "_")


def specify(path: Path, workload: Workload, origin: str, folder: Path = SHIPPED, outer: tuple[Path, ...] = ()) -> Spec:
    try:
        source = decode_source(path.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise BadInput(f"{path}: {getattr(error, 'strerror', error)}") from None
    kind, section = _load(str(path.resolve()), source), f"strategies.{name_of(path)}"
    given = workload.strategies.get(name_of(path), {})
    options = workloads.validate(kind.Options, given, origin, section).model_dump(mode="json", by_alias=True)
    base = None
    if issubclass(kind, Wrapper):
        try:
            base_path = find(options["base"], folder)
        except BadInput as error:
            raise BadInput(f"{origin}: {section}.base: {error}") from None
        if base_path in (*outer, path):
            raise BadInput(f"{origin}: {section}.base: the strategy would wrap itself")
        base = specify(base_path, workload, origin, folder, (*outer, path))
    return Spec(path.stem, str(path.resolve()), source, options, base)


@cache
def _load(path: str, source: str) -> type[Strategy]:
    _import_beside(Path(path).parent)
    module = ModuleType(f"strategy_{Path(path).stem}_{_load.cache_info().misses}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f"line {lines[-1]}: " if lines else ""
        raise BadInput(f"{path} does not import: {place}{type(error).__name__}: {error}") from None
    found = {
        kind
        for kind in vars(module).values()
        if inspect.isclass(kind) and issubclass(kind, Strategy) and kind.__module__ == module.__name__
    }
    if len(found) != 1:
        raise BadInput(f"{path} must define one subclass of harness.Strategy, and defines {len(found)}")
    kind = found.pop()
    if inspect.isabstract(kind):
        raise BadInput(f"{path}: {kind.__name__} needs `async def write(self, change)`")
    for method in ("read", "write", "peek", "setup", "start", "poll", "on_changes"):
        if not inspect.iscoroutinefunction(inspect.unwrap(getattr(kind, method))):
            raise BadInput(f"{path}: {kind.__name__}.{method} must be `async def`")
    return kind


def _import_beside(folder: Path) -> None:
    """Let a strategy import its neighbours. In another copy of strategies/, `strategies.x` is that copy's x."""
    search = [str(SHIPPED)]
    if folder != SHIPPED and folder.name == "strategies":
        search.insert(0, str(folder))
    if folder != SHIPPED and str(folder) not in sys.path:
        sys.path.append(str(folder))  # last: a harness.py there must not win
    if search != list(strategies.__path__):
        strategies.__path__[:] = search
        for name in [name for name in sys.modules if name.startswith("strategies.")]:
            del sys.modules[name]
