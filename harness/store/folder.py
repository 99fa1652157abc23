"""A result folder and the run folders in it."""

import itertools
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from harness.config import Workload
from harness.errors import BadInput
from harness.workloads import read, resolve

FORMAT = 1
CONFIG, FACTS, SUMMARY = "config.yaml", "run.json", "summary.json"
HISTORY, CALLS = "history.parquet", "calls.parquet"
_SUMMARY_SECTIONS = "strategy workload valid problems settings options ops stale violations promises thresholds"

Summary = dict[str, Any]


def claim(out: Path | None, label: str) -> Path:
    """A folder that no earlier or concurrent command has written to."""
    try:
        if out is None:
            return new_folder(Path("results"), f"{time.strftime('%Y%m%d-%H%M%S')}-{label}")
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise FileExistsError
        (out / "summary.csv").touch(exist_ok=False)
    except FileExistsError:
        raise BadInput(f"--out {out} exists and is not an empty folder; results are never overwritten") from None
    except OSError as error:
        raise BadInput(f"cannot write to {out or 'results'}: {error.strerror}") from None
    return out


def release_if_unused(folder: Path) -> None:
    """Give back a claimed folder that no run got to, so that the same command can be tried again."""
    entries = list(folder.iterdir())
    if all(entry.name == "summary.csv" and not entry.stat().st_size for entry in entries):
        for entry in entries:
            entry.unlink()
        folder.rmdir()


def new_folder(parent: Path, name: str) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    for suffix in itertools.chain([""], (f".{number}" for number in itertools.count(2))):
        try:
            (parent / f"{name}{suffix}").mkdir()
        except FileExistsError:
            continue
        break
    return parent / f"{name}{suffix}"


def write_json(path: Path, content: Any) -> None:
    unfinished = path.with_name(f"{path.name}.part")
    unfinished.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")
    unfinished.replace(path)


def write_config(folder: Path, workload: Workload) -> None:
    settings = workload.model_dump(mode="json", exclude={"strategies"}, exclude_none=True)
    (folder / CONFIG).write_text(yaml.safe_dump(settings | {"strategies": workload.strategies}, sort_keys=False))


def read_config(folder: Path) -> Workload:
    return resolve(read(folder / CONFIG), {}, str(folder / CONFIG))


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise BadInput(f"{path} is not a stalebench result")
    if content["format"] > FORMAT:
        raise BadInput(f"{path} has format {content['format']}, from a newer stalebench; upgrade to read it")
    return content


def read_summary(folder: Path) -> Summary:
    summary = read_json(folder / SUMMARY)
    if missing := [name for name in _SUMMARY_SECTIONS.split() if name not in summary]:
        raise BadInput(f"{folder / SUMMARY} is damaged: it has no {missing[0]}")
    return summary


def find_runs(folders: Sequence[Path]) -> list[Path]:
    """Run folders at any depth, also those of runs that were killed before they had a summary."""
    runs: dict[Path, Path] = {}
    for folder in folders:
        if not folder.is_dir():
            raise BadInput(f"{folder} is not a folder")
        found = sorted({path.parent for name in (FACTS, SUMMARY) for path in folder.rglob(name)})
        if not found:
            raise BadInput(f"{folder} holds no runs")
        runs |= {path.resolve(): path for path in found}
    return list(runs.values())
