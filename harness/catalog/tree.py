"""Where a strategy's own modules and files are found: in the working tree, or in another revision's copy of it."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Self


def is_installed(path: str | Path) -> bool:
    """An environment may lie inside the project, and is still no part of it."""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


def package_around(file: Path) -> tuple[Path, str]:
    """The folder above a file's outermost package, and the name of the package that the file is in."""
    above = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    return above, ".".join(file.parent.relative_to(above).parts)


@dataclass(frozen=True)
class Tree:
    folders: tuple[str, ...] = ()  # the strategy's own, then those where its project keeps packages
    # When two revisions are compared: the root of this one, and of the one that it must not see.
    root: str = ""
    other_root: str = ""
    # Modules that were installed from this repository, each with its file there, or "" if that is not known.
    installed: tuple[tuple[str, str], ...] = ()

    @classmethod
    def around(cls, strategy: Path) -> Self:
        parents = list(strategy.resolve().parents)
        depth = next((depth for depth, folder in enumerate(parents) if (folder / ".git").exists()), 0)
        return cls().including([*parents[: depth + 1], package_around(strategy.resolve())[0], Path.cwd()])

    def including(self, projects: Sequence[Path]) -> Self:
        folders = [str(folder) for project in projects for folder in (project, project / "src")]
        return replace(self, folders=tuple(dict.fromkeys([*self.folders, *folders])))

    def is_foreign(self, path: str | Path) -> bool:
        """Whether this is a file of the other revision."""
        if not self.other_root:
            return False
        path = Path(path).resolve()
        if is_installed(path) or not path.is_relative_to(self.other_root):
            return False
        return not (path.is_relative_to(self.root) and Path(self.root).is_relative_to(self.other_root))

    def own(self, path: str | Path) -> Path:
        """This revision's counterpart of a path."""
        return self.root / Path(path).resolve().relative_to(self.other_root) if self.is_foreign(path) else Path(path)

    def move_in(self) -> None:
        """For a process that runs only this revision: relative paths and child processes find it too."""
        if self.other_root:
            os.chdir(self.own(Path.cwd()))
            os.environ["PYTHONPATH"] = os.pathsep.join(str(self.own(each)) for each in sys.path)

    def find(self, name: str, package_path: Sequence[str] | None, finders: Sequence[object]) -> ModuleSpec | None:
        """As Python would, with the project's folders added. In a comparison they win over an installed copy."""
        if package_path is None:
            package_path = [*self.folders, *sys.path] if self.other_root else [*sys.path, *self.folders]
        found = _on_path(name, [str(self.own(each)) for each in package_path] if self.other_root else package_path)
        if found and name in dict(self.installed) and is_installed(found.origin or ""):
            if not (file := dict(self.installed)[name]):
                raise ImportError(f"{name} is installed from this repository; install it with `pip install -e`")
            return _from_file(name, self.own(file))
        if found and found.origin:
            return found
        for finder in finders:  # editable installs, among others
            spec = finder.find_spec(name, package_path if "." in name else None)  # type: ignore[attr-defined]
            if spec and spec.origin and self.is_foreign(spec.origin):
                return _from_file(name, self.own(spec.origin))
            if spec:
                return spec
        return found


def _from_file(name: str, file: Path) -> ModuleSpec | None:
    return spec_from_file_location(name, file) if file.exists() else None


def _on_path(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, folders)
    if spec and spec.submodule_search_locations is not None:
        # A namespace package would otherwise look its folders up again, on sys.path.
        spec.submodule_search_locations = list(spec.submodule_search_locations)
    return spec
