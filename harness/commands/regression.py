"""`stalebench regress`: a git revision's strategies against the working tree's, in turns on the same servers."""

import io
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from harness import bench, catalog, plan
from harness.commands import stored
from harness.errors import BadInput, Exit
from harness.plan import Run
from harness.servers.embedded import ServerChoice
from harness.store import folder as folders


@dataclass(frozen=True)
class Request:
    base: str
    strategies: list[str]
    configs: list[str]
    sets: list[str]
    repeats: int


def regress(request: Request, out: Path | None, choice: ServerChoice, exports: stored.Exports) -> Exit:
    if not request.base or request.base.startswith("-"):
        raise BadInput("name a git revision to compare with, such as BASE=main")
    root = Path(_git(Path(), "rev-parse", "--show-toplevel").decode().strip()).resolve()
    _git(root, "rev-parse", "--verify", f"{request.base}^{{commit}}")
    new_runs = plan.make(request.strategies, request.configs, request.sets, (), request.repeats).runs
    with tempfile.TemporaryDirectory(prefix="stalebench-base-") as temporary:
        zipfile.ZipFile(io.BytesIO(_git(root, "archive", "--format=zip", request.base, "*.py"))).extractall(temporary)
        pairs = [(_at_base(run, root, Path(temporary)), run) for run in new_runs]
        for name in sorted({new.spec.name for old, new in pairs if old is None}):
            print(f"{name} is not in {request.base}, so it is left out")
        if all(old is None for old, _ in pairs):
            raise BadInput(f"{request.base} has none of these strategies, so there is nothing to compare")
        folder = folders.claim(out, "regress")
        work: list[tuple[Run, Path]] = []
        for old, new in pairs:
            if old:
                work += [(old, folder / "base"), (new, folder / "head")][:: 1 if new.repeat % 2 else -1]
        outcome = bench.carry_out(work, choice, bench.Listen())
    (folder / "summary.csv").unlink(missing_ok=True)
    for side, runs in outcome.summaries.items():
        print(f"\n{request.base if side.name == 'base' else 'The working tree'}:")
        stored.present(runs, side)
    print()
    return Exit.INTERRUPTED if outcome.interrupted else stored.check(folder / "head", folder / "base", exports)


def _at_base(run: Run, root: Path, old_root: Path) -> Run | None:
    path = Path(run.spec.path)
    if not path.is_relative_to(root):
        raise BadInput(f"{path} is outside the repository {root}; name a strategy file of yours with -s")
    if not (old_path := old_root / path.relative_to(root)).exists():
        return None
    shipped = old_path.parent if path.parent == catalog.SHIPPED.resolve() else catalog.SHIPPED
    # The base keeps its own defaults: a changed default is a change to judge.
    workload = run.workload.model_copy(update={"strategies": run.given_options})
    spec = catalog.specify(old_path, workload, run.workload_name, shipped)
    return replace(
        run,
        spec=spec,
        fingerprint=spec.fingerprint,
        workload=workload.model_copy(update={"strategies": spec.all_options()}),
    )


def _git(folder: Path, *arguments: str) -> bytes:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True)
    if done.returncode:
        raise BadInput(f"git {' '.join(arguments)}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
