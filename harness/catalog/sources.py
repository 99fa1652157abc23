"""Which code and files a strategy has used."""

import contextlib
import os
from importlib.util import source_from_cache
from pathlib import Path

from harness.catalog.tree import Tree, is_installed
from harness.results.code import digest

_HARNESS = Path(__file__).resolve().parents[1]


class Sources:
    def __init__(self, tree: Tree) -> None:
        self.digests: dict[str, str] = {}  # by module name, or by a file's folder and name
        self.foreign: set[str] = set()  # files of the other revision that it opened
        self._tree = tree
        self._folders = {tree.own(folder) for folder in tree.folders}
        self._known: set[str] = set()
        self._written: set[str] = set()

    def note_module(self, name: str, file: str, content_digest: str) -> None:
        self.digests[name] = content_digest
        if file not in self._known:
            self._known.add(file)
            if "." in name or not is_installed(file):
                self._folders.add(Path(file).parent)

    def note_opened(self, file: str, flags: int) -> None:
        """Scripts and settings count as code. What the strategy writes itself is data."""
        is_read = not flags & (os.O_WRONLY | os.O_RDWR)
        if is_read and file in self._known:
            return
        self._known.add(file)
        with contextlib.suppress(OSError, ValueError):
            path = Path(source_from_cache(file) if file.endswith(".pyc") else file).resolve()
            name = f"{path.parent.name}/{path.name}"
            if not is_read:
                self._written.add(name)
                self.digests.pop(name, None)
            elif name in self._written or path.is_relative_to(_HARNESS) or not path.is_file():
                return
            elif self._tree.is_foreign(path):
                self.foreign.add(str(path))
            elif self._belongs(path):
                self.digests[name] = digest(path.read_bytes())

    def _belongs(self, path: Path) -> bool:
        homes = self._folders.intersection(path.parents)
        return any(is_installed(home) == is_installed(path) and home.parent != home for home in homes)
