"""A result folder and the run folders in it."""

import itertools
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from harness.base.errors import BadInput
from harness.results import upgrade
from harness.results.facts import FORMAT, Facts
from harness.results.summary import Summary
from harness.workload import loading
from harness.workload.schema import Workload

CONFIG, FACTS, SUMMARY = "config.yaml", "run.json", "summary.json"
HISTORY, CALLS = "history.parquet", "calls.parquet"
PLAN, TABLE = "plan.json", "summary.csv"


def claim(out: Path | None, label: str) -> Path:
    """A folder that no earlier or concurrent command has written to."""
    try:
        if out is None:
            return new_folder(Path("results"), f"{time.strftime('%Y%m%d-%H%M%S')}-{label}")
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise FileExistsError
        (out / TABLE).touch(exist_ok=False)
    except FileExistsError:
        raise BadInput(f"--out {out} exists and is not an empty folder; results are never overwritten") from None
    except OSError as error:
        raise BadInput(f"cannot write to {out or 'results'}: {error.strerror}") from None
    return out


def release_if_unused(folder: Path) -> None:
    """Give back a claimed folder that no run got to, so that the same command can be tried again."""
    entries = list(folder.iterdir())
    if all(entry.name == PLAN or (entry.name == TABLE and not entry.stat().st_size) for entry in entries):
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


def write_plan(folder: Path, runs: Sequence[str]) -> None:
    """Before the first run, so that a command that was stopped is not taken for a shorter one."""
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / PLAN, {"format": FORMAT, "runs": list(runs)})


def missing_runs(folder: Path) -> list[str]:
    """In words, what the commands that wrote here had planned and did not get to."""
    missing = []
    for path in sorted(folder.rglob(PLAN)):
        with _whole(path):
            planned = _read_json(path)["runs"]
            absent = [
                name for name in planned if not any((path.parent / name / each).exists() for each in (FACTS, SUMMARY))
            ]
        if absent:
            missing.append(f"{path.parent} lacks {len(absent)} of its {len(planned)} runs, such as {absent[0]}")
    unfinished = [path.parent for path in folder.rglob(TABLE) if not path.stat().st_size]
    return missing + [
        f"the command that wrote {each} did not finish" for each in unfinished if not (each / PLAN).exists()
    ]


def read_facts(folder: Path) -> Facts:
    with _whole(folder / FACTS):
        return Facts.model_validate(upgrade.facts(_read_json(folder / FACTS), lambda: _stored_workload(folder)))


def read_summary(folder: Path) -> Summary:
    with _whole(folder / SUMMARY):
        return Summary.model_validate(upgrade.summary(_read_json(folder / SUMMARY)))


def _stored_workload(folder: Path) -> dict[str, Any]:
    """config.yaml is there to be run again, and may have been edited for that. The summary is the better witness."""
    if (folder / SUMMARY).exists():
        summary = read_summary(folder)
        thresholds = {each.figure: each.rule for each in summary.thresholds}
        rest = {"seed": summary.seed, "strategies": summary.options, "thresholds": thresholds}
        return summary.settings.model_dump(mode="json") | rest
    content = loading.read(folder / CONFIG)
    for name in upgrade.KEYS_1:
        if name not in content:
            raise BadInput(f"{folder / CONFIG} is not as the run wrote it: it has no {name}")
    return loading.validate(Workload, content, str(folder / CONFIG)).model_dump(mode="json")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise BadInput(f"{path} is not a stalebench result")
    if content["format"] > FORMAT:
        raise BadInput(f"{path} has format {content['format']}, from a newer stalebench; upgrade to read it")
    return content


@contextmanager
def _whole(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise BadInput(f"{path} is damaged: it has no {error.args[0]}") from None
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(str(part) for part in first["loc"] if part not in ("figures", "observed"))
        fault = f"it has no {place}" if first["type"] == "missing" else f"{place}: {first['msg']}"
        raise BadInput(f"{path} is damaged: {fault}") from None
    except (TypeError, AttributeError) as error:
        raise BadInput(f"{path} is damaged: {error}") from None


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
