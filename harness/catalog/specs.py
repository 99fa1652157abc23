"""Finding, loading and building strategies."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from harness.base.errors import BadInput, suggest
from harness.base.units import plain_name
from harness.catalog.modules import SHIPPED, Modules
from harness.catalog.sources import Sources
from harness.catalog.tree import Tree
from harness.strategy import HOOKS, Host, Strategy, Wrapper, attach, is_async
from harness.workload import loading
from harness.workload.schema import Workload


@dataclass(frozen=True)
class Spec:
    """A strategy with its options. It carries the source, so that it can travel to a worker."""

    name: str
    path: str
    source: str
    tree: Tree
    options: dict[str, Any]
    base: Spec | None = None
    has_plain_hooks: bool = False

    @property
    def is_synchronous(self) -> bool:
        """It or its base has a hook that is not `async def`, and so runs in threads."""
        return self.has_plain_hooks or bool(self.base and self.base.is_synchronous)

    @cached_property
    def headline(self) -> str:
        modules = _describing(self)
        module_doc = modules.run_file(self.path, self.source).__doc__
        return (module_doc or self.kind_in(modules).__doc__ or "").strip().split("\n")[0]

    @property
    def digests(self) -> dict[str, str]:
        """Of the code that describing it has run so far."""
        return dict(_describing(self).sources.digests)

    def all_options(self) -> dict[str, dict[str, Any]]:
        """Its own options and its base's, as a workload's `strategies` section."""
        return {self.name: self.options} | (self.base.all_options() if self.base else {})

    def import_anew(self, sources: Sources | None = None) -> Modules:
        modules, spec = Modules(self.tree, sources), self
        while True:
            spec.kind_in(modules)
            if spec.base is None:
                return modules
            spec = spec.base

    def kind_in(self, modules: Modules) -> type[Strategy]:
        if self.path not in modules.strategies:
            modules.strategies[self.path] = _kind(self.path, self.source, modules)
        return modules.strategies[self.path]

    def describe(self, workload: Workload) -> Strategy:
        """An object without a node. It can tell its promises, its feed and what it lacks."""
        return self.build(workload, _describing(self))

    def build(
        self, workload: Workload, modules: Modules, node: Host | None = None,
        adapt: Callable[[type[Strategy]], type[Strategy]] = lambda kind: kind,
    ) -> Strategy:  # fmt: skip
        with modules.entered():
            kind = adapt(self.kind_in(modules))
            strategy = kind.__new__(kind)
            strategy.options = kind.Options.model_validate(self.options)
            strategy.ttl = workload.ttl
            if isinstance(strategy, Wrapper) and self.base:
                strategy.base = self.base.build(workload, modules, node, adapt)
            if node:
                attach(strategy, node)
        return strategy


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("[!_.]*.py"))}


def find(name: str) -> Path:
    if name.lower().endswith(".py") or "/" in name:
        return Path(name).expanduser()
    known = {plain_name(stem): path for stem, path in shipped().items()}
    if found := known.get(plain_name(name)):
        return found
    raise BadInput(f"unknown strategy {name}; {suggest(plain_name(name), known)}")


def name_of(path: Path) -> str:
    return plain_name(path.stem)


def specify(
    path: Path, workload: Workload, origin: str, tree: Tree | None = None, outer: tuple[Path, ...] = ()
) -> Spec:
    """With a `tree`, the file of that revision is taken."""
    tree = tree or Tree.around(path)
    file = tree.own(path.resolve())
    try:
        source = decode_source(file.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise BadInput(f"{path}: {getattr(error, 'strerror', error)}") from None
    spec = Spec(path.stem, str(file), source, tree, {})
    modules, section = _describing(spec), f"strategies.{name_of(path)}"
    kind, given = spec.kind_in(modules), workload.strategies.get(name_of(path), {})
    try:
        with modules.entered():
            options = loading.validate(kind.Options, given, origin, section).model_dump(mode="json", by_alias=True)
    except BadInput:
        raise
    except (Exception, SystemExit) as error:
        raise BadInput(f"{path}: its Options failed: {error!r}") from None
    spec = replace(spec, options=options, has_plain_hooks=not all(is_async(getattr(kind, hook)) for hook in HOOKS))
    if not issubclass(kind, Wrapper):
        return spec
    try:
        base_path = find(options["base"])
    except BadInput as error:
        raise BadInput(f"{origin}: {section}.base: {error}") from None
    if base_path in (*outer, path):
        raise BadInput(f"{origin}: {section}.base: the strategy would wrap itself")
    base = specify(base_path, workload, origin, tree.including([base_path.resolve().parent]), (*outer, path))
    return replace(spec, base=base, tree=base.tree)


_described: dict[tuple[str, str, Tree], Modules] = {}


def _describing(spec: Spec) -> Modules:
    """The copy that the command itself asks for options and promises."""
    key = spec.path, spec.source, spec.tree
    if key not in _described:
        _described[key] = Modules(spec.tree, is_guest=True)
    return _described[key]


def _kind(path: str, source: str, modules: Modules) -> type[Strategy]:
    try:
        module = modules.run_file(path, source)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f"line {lines[-1]}: " if lines else ""
        raise BadInput(f"{path} does not import: {place}{type(error).__name__}: {error}") from None
    found = {
        kind
        for kind in vars(module).values()
        if inspect.isclass(kind) and kind.__module__ == module.__name__ and issubclass(kind, Strategy)
    }
    if len(found) != 1:
        raise BadInput(f"{path} must define one subclass of harness.Strategy, and defines {len(found)}")
    kind = found.pop()
    if inspect.isabstract(kind):
        raise BadInput(f"{path}: {kind.__name__} needs `async def write(self, change)` or a plain `def`")
    for name in HOOKS:
        hook = getattr(kind, name)
        if not callable(hook) or inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook):
            raise BadInput(f"{path}: {kind.__name__}.{name} must be `async def` or `def`, without `yield`")
    return kind
