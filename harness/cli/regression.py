"""`stalebench regress`: a git revision's strategies against the working tree's, in turns on the same servers."""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote

from harness.base.errors import BadInput, Exit
from harness.catalog import plan, services, specs
from harness.catalog.plan import Run
from harness.catalog.services import Service
from harness.catalog.tree import Tree, is_installed
from harness.cli import bench, offline
from harness.results import folder as folders
from harness.servers.embedded import ServerChoice

_SUBMODULE = "160000"  # its mode in a git tree
_NOT_IN_GIT = (
    "node_modules",
    ".venv",
    "venv",
    "vendor",
    ".env",
)  # what a service needs, but nothing built from its code


@dataclass(frozen=True)
class Request:
    base: str
    strategies: list[str]
    configs: list[str]
    sets: list[str]
    repeats: int


def regress(request: Request, out: Path | None, choice: ServerChoice, exports: offline.Exports) -> Exit:
    if not request.base or request.base.startswith("-"):
        raise BadInput("name a git revision to compare with, such as BASE=main")
    root = Path(_git(Path(), "rev-parse", "--show-toplevel").strip()).resolve()
    commit = _git(root, "rev-parse", "--verify", f"{request.base}^{{commit}}").strip()
    with tempfile.TemporaryDirectory(prefix="stalebench-base-") as temporary:
        old_root = Path(temporary).resolve() / root.name
        _check_out(root, commit, old_root)
        (old_root / Path.cwd().relative_to(root)).mkdir(parents=True, exist_ok=True)
        projects, installed = _projects(root), _installed_from(root)

        def tree_of(strategy: Path) -> Tree:
            tree = Tree.around(strategy).including(projects)
            return replace(tree, root=str(root), other_root=str(old_root), installed=installed)

        planned = plan.make(request.strategies, request.configs, request.sets, (), request.repeats, tree_of)
        for name, missing in planned.skipped.items():
            print(f"Skipped {name}: it {missing}")
        pairs = [(_at_base(run, request.base), run) for run in planned.runs]
        if all(old is None for old, _ in pairs):
            raise BadInput(f"{request.base} has none of these strategies, so there is nothing to compare")
        folder = folders.claim(out, "regress")
        work: list[tuple[Run, Path]] = []
        for old, new in pairs:
            turns = [(old, folder / "base"), (new, folder / "head")] if old else [(new, folder / "head")]
            work += turns if new.repeat % 2 else reversed(turns)
        outcome = bench.carry_out(work, choice, bench.Listen())
    (folder / folders.TABLE).unlink(missing_ok=True)
    for side, runs in outcome.summaries.items():
        print(f"\n{request.base if side.name == 'base' else 'The working tree'}:")
        offline.present(runs, side)
    print()
    if outcome.interrupted:
        return Exit.INTERRUPTED
    newcomers = [new.spec.name for old, new in pairs if old is None]
    return outcome.code(offline.check(folder / "head", folder / "base", exports, newcomers))


def _at_base(run: Run, base: str) -> Run | None:
    path, new = Path(run.spec.path), run.spec.tree
    if not path.is_relative_to(new.root) or is_installed(path):
        raise BadInput(f"{path} is outside the repository {new.root}; name a strategy file of yours with -s")
    tree = replace(new, root=new.other_root, other_root=new.root)
    if not tree.own(path).exists():
        return None
    if isinstance(run.spec, Service):
        return replace(run, spec=_service_at_base(run.spec, tree, base))
    # The base keeps its own defaults: a changed default is a change to judge.
    workload = run.workload.model_copy(update={"strategies": run.given_options})
    try:
        spec = specs.specify(path, workload, run.workload_name, tree)
        plan.available(spec, workload, asked_by_name=True, skipped={})
    except BadInput as error:
        raise BadInput(f"in {base}: {str(error).replace(f'{tree.root}/', '')}") from None
    return replace(run, spec=spec, workload=workload.model_copy(update={"strategies": spec.all_options()}))


def _service_at_base(service: Service, tree: Tree, base: str) -> Service:
    if service.is_running:
        raise BadInput(f"{service.name} is already running, so regress cannot start {base}; use `check --baseline`")
    for folder in (service.folder, *service.folder.parents):
        for name in _NOT_IN_GIT if folder.is_relative_to(tree.other_root) else ():
            if (folder / name).exists() and not (copy := tree.own(folder) / name).exists():
                _copy(folder / name, copy)
    try:
        return services.load(Path(service.path), tree)
    except BadInput as error:
        raise BadInput(f"in {base}: {error}") from None


def _copy(source: Path, target: Path) -> None:
    """A link would let the base's `setup` change the working tree. The scripts of a Python environment name it by its
    path, so they are pointed at the copy."""
    if not source.is_dir():
        shutil.copy2(source, target)
        return
    shutil.copytree(source, target, symlinks=True)
    for script in target.glob("bin/*") if (target / "pyvenv.cfg").exists() else ():
        if script.is_file() and not script.is_symlink() and b"\0" not in (text := script.read_bytes()):
            script.write_bytes(text.replace(os.fsencode(source), os.fsencode(target)))


def _check_out(repository: Path, commit: str, target: Path) -> None:
    """All of a revision, with its submodules. The repository's own index is left alone."""
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        _git(repository, "read-tree", "--no-sparse-checkout", commit, env=index)
        _git(repository, "checkout-index", "--all", f"--prefix={target}/", env=index)
    for entry in _git(repository, "ls-tree", "-r", "-z", commit).split("\0"):
        facts, _, name = entry.partition("\t")
        if facts.startswith(_SUBMODULE) and (repository / name / ".git").exists():
            _check_out(repository / name, facts.split()[2], target / name)


def _projects(root: Path) -> list[Path]:
    """Folders of the repository that can be installed."""
    names = _git(root, "ls-files", "-z", ":(glob)**/pyproject.toml", ":(glob)**/setup.py").split("\0")
    return [root, *((root / name).parent for name in names if name)]


def _installed_from(root: Path) -> tuple[tuple[str, str], ...]:
    """Copies of the repository's modules in the environment. Each is of one revision, so neither side may use it."""
    tracked = sorted(_git(root, "ls-files", "-z", "*.py").split("\0"), key=len)
    found = {}
    for distribution in distributions():
        url = json.loads(distribution.read_text("direct_url.json") or "{}").get("url", "")
        if url.startswith("file://") and Path(unquote(url.removeprefix("file://"))).resolve().is_relative_to(root):
            for file in distribution.files or ():
                if file.suffix == ".py" and file.parts[1:] in ((), ("__init__.py",)):
                    sources = [name for name in tracked if f"/{name}".endswith(f"/{file}")]
                    found[file.parts[0].removesuffix(".py")] = str(root / sources[0]) if sources else ""
    return tuple(found.items())


def _git(folder: Path, *arguments: str, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, env=os.environ | (env or {}))
    if done.returncode:
        raise BadInput(f"git {' '.join(arguments)}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout)
