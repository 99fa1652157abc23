"""Finding and loading services."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness.base.errors import BadInput
from harness.catalog.service_file import ServiceFile, expanded
from harness.catalog.tree import Tree
from harness.promise import Promise
from harness.results import code
from harness.workload import loading, yamlfile
from harness.workload.schema import Delays, Workload

_SOURCE = frozenset((
    ".py", ".js", ".mjs", ".cjs", ".ts", ".go", ".java", ".kt", ".scala", ".rb", ".php", ".rs", ".cs", ".ex", ".exs",
    ".lua", ".sql", ".sh", ".properties", ".toml", ".mod", ".gradle", ".lock",
))  # fmt: skip
_DEPENDENCY_LISTS = ("requirements.txt", "package.json", "package-lock.json", "pom.xml")
_NOT_ITS_OWN = ("node_modules", "venv", "site-packages", "vendor", "target", "build", "dist", "results", "__pycache__")
_MOST_FILES = 5000


@dataclass(frozen=True)
class Service:
    """A user's HTTP service. It stands wherever a strategy's Spec does."""

    name: str
    path: str
    file: ServiceFile
    tree: Tree

    @property
    def folder(self) -> Path:
        return Path(self.path).parent

    @property
    def is_running(self) -> bool:
        """Somebody else has started it, and we cannot reach its servers."""
        return bool(self.file.urls)

    @property
    def urls(self) -> list[str]:
        return [expanded(url, os.environ) for url in self.file.urls]

    @property
    def hosts_elsewhere(self) -> list[str]:
        hosts = dict.fromkeys(urlsplit(url).hostname or "" for url in self.urls)
        return [host for host in hosts if not _is_loopback(host)]

    @property
    def promises(self) -> list[Promise]:
        return [Promise(each.guarantee, each.despite) for each in self.file.promises]

    @cached_property
    def digests(self) -> dict[str, str]:
        """Of its file, and of the source files in its folder and below."""
        found = {Path(self.path).name: code.digest(Path(self.path).read_bytes())}
        if not self.is_running:
            files = islice(_source_files(self.folder), _MOST_FILES)
            sources = {str(file.relative_to(self.folder)): code.digest(file.read_bytes()) for file in files}
            found["its source files"] = code.fingerprint(sources)
        return found

    def all_options(self) -> dict[str, dict[str, Any]]:
        return {}

    def fitted(self, workload: Workload, origin: str) -> Workload:
        """The workload as it can be applied to this service."""
        if workload.mix.page:
            raise BadInput(f"{origin}: mix.page: a service such as {self.name} has no category pages")
        if not self.is_running:
            return workload
        if beyond_reach := sorted(workload.conditions):
            raise BadInput(
                f"{origin}: {beyond_reach[0]} needs the servers of {self.name}, which is already running; "
                "give it setup, start and truth in place of urls"
            )
        if workload.workers > 1:
            raise BadInput(f"{origin}: workers: {self.name} takes one, which keeps the writes of each key in order")
        shape = {"keys": len(self.file.keys), "nodes": len(self.file.urls), "delays": Delays()}
        return workload.model_copy(update=shape)


def is_one(name: str | Path) -> bool:
    return Path(name).suffix.lower() in (".yaml", ".yml")


def load(path: Path, tree: Tree | None = None) -> Service:
    """With a `tree`, the file of that revision is taken."""
    tree = tree or Tree.around(path)
    file = tree.own(path.resolve())
    content = yamlfile.read(file, str(path), marks_unquoted=True)
    if not isinstance(content, dict):
        raise BadInput(f"{path}: a service is a list of `key: value` lines")
    if not content.keys() & {"read", "write", "start", "urls"} and content.keys() & {"extends", *Workload.model_fields}:
        raise BadInput(f"{path} looks like a workload, which goes after -c; -s takes a strategy or a service")
    content = {key: value for key, value in content.items() if not str(key).startswith("x-")}
    return Service(path.stem, str(file), loading.validate(ServiceFile, content, str(path)), tree)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _source_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_ITS_OWN)
        for file in (Path(parent, name) for name in sorted(names)):
            if (file.suffix in _SOURCE or file.name in _DEPENDENCY_LISTS) and os.access(file, os.R_OK):
                yield file
