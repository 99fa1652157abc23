"""From the command line to a checked list of runs. Nothing here needs a server."""

import itertools
import math
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.base.errors import BadInput, suggest
from harness.base.units import plain_name
from harness.catalog import services, specs
from harness.catalog.services import Service
from harness.catalog.specs import Spec
from harness.catalog.tree import Tree
from harness.feed import Feed
from harness.promise import Promise
from harness.results.thresholds import Threshold
from harness.workload import loading
from harness.workload.schema import Workload

MAX_RUNS = 2000


@dataclass(frozen=True)
class Run:
    spec: Spec | Service
    workload: Workload
    workload_name: str
    sweep: dict[str, str]
    repeat: int
    command: str  # reproduces this run alone
    given_options: dict[str, dict[str, Any]]  # `workload.strategies` has the defaults filled in

    @property
    def promises(self) -> Sequence[Promise]:
        return (self.spec if isinstance(self.spec, Service) else self.spec.describe(self.workload)).promises

    @property
    def feed(self) -> Feed | None:
        return None if isinstance(self.spec, Service) else self.spec.describe(self.workload).feed()

    @property
    def title(self) -> str:
        swept = "".join(f" {key}={value}" for key, value in self.sweep.items())
        return f"{self.spec.name} on {self.workload_name}{swept}"

    @property
    def folder_name(self) -> str:
        parts = [self.workload_name, self.spec.name, *self.sweep.values(), str(self.repeat)]
        return "-".join(re.sub(r"[^\w.]+", "_", part)[:40] for part in parts)[:200].lstrip(".")


@dataclass
class Plan:
    runs: list[Run] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # strategy: what it lacks


def strategy_files(names: Sequence[str]) -> dict[Path, bool]:
    """Each strategy's or service's file, and whether it was asked for by name."""
    files: dict[Path, bool] = {}
    for name in names:
        if plain_name(name) == "all":
            files |= {path: files.get(path, False) for path in specs.shipped().values()}
        else:
            files[Path(name).expanduser() if services.is_one(name) else specs.find(name)] = True
    _refuse_namesakes("strategies", list(files))
    return files


def available(spec: Spec, workload: Workload, asked_by_name: bool, skipped: dict[str, str]) -> bool:
    try:
        strategy = spec.describe(workload)
        missing, promises, _ = strategy.missing(), strategy.promises, strategy.feed()
    except (Exception, SystemExit) as error:
        raise BadInput(f"{spec.path}: missing(), feed() and promises may use only options and ttl: {error!r}") from None
    if not isinstance(promises, tuple | list) or not all(isinstance(each, Promise) for each in promises):
        raise BadInput(f'{spec.path}: promises must be a tuple of Promise, like (Promise("never_stale"),)')
    if missing and asked_by_name:
        raise BadInput(f"{spec.name} {missing}")
    if missing:
        skipped[spec.name] = missing
    return not missing


def make(
    strategies: Sequence[str],
    configs: Sequence[str],
    sets: Sequence[str] = (),
    sweeps: Sequence[str] = (),
    repeats: int = 1,
    tree_of: Callable[[Path], Tree] = Tree.around,
) -> Plan:
    files = strategy_files(strategies)
    paths = {loading.find(name): name for name in configs}
    _refuse_namesakes("workloads", list(paths))
    fixed = dict(_assignment("--set", text) for text in sets)
    swept = _sweeps(sweeps, fixed)
    count = len(files) * len(paths) * repeats * math.prod(map(len, swept.values()))
    if count > MAX_RUNS:
        raise BadInput(f"that would be {count:,} runs, and the limit is {MAX_RUNS:,}; narrow --sweep or --repeat")

    plan = Plan()
    combinations: list[tuple[Spec | Service, Workload, str, dict[str, str], list[str]]] = []
    own_services = {file: services.load(file, tree_of(file)) for file in files if services.is_one(file)}
    for path, given_name in paths.items():
        settings = loading.read(path)
        origin = f"{path}{' with --set' if fixed else ''}{' with --sweep' if swept else ''}"
        for values in itertools.product(*swept.values()):
            point = dict(zip(swept, values, strict=True))
            workload = loading.resolve(settings, fixed | point, origin)
            _check_thresholds(workload, origin)
            chosen = {
                file: specs.specify(file, workload, origin, tree_of(file)) for file in files if file not in own_services
            }
            _check_unused_options(workload, list(chosen.values()), origin)
            for file in files:
                spec: Spec | Service = own_services.get(file) or chosen[file]
                words = ["-s", spec.name if file.parent == specs.SHIPPED else str(file), "-c", given_name]
                if isinstance(spec, Service):
                    combinations.append((spec, spec.fitted(workload, origin), path.stem, point, words))
                elif available(spec, workload, files[file], plan.skipped):
                    combinations.append((spec, workload, path.stem, point, words))

    for repeat in range(repeats):
        # Every other round runs backwards, so that a drifting machine favours no position.
        for spec, workload, name, point, words in combinations[:: -1 if repeat % 2 else 1]:
            seed = workload.seed + repeat
            overrides = fixed | point | ({"seed": str(seed)} if repeat else {})
            options = [word for key, value in overrides.items() for word in ("--set", f"{key}={value}")]
            resolved = workload.model_copy(update={"seed": seed, "strategies": spec.all_options()})
            command = shlex.join(["stalebench", "run", *words, *options])
            plan.runs.append(Run(spec, resolved, name, point, repeat + 1, command, workload.strategies))
    return plan


def _assignment(option: str, text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise BadInput(f"{option} {text}: write it as key=value")
    return key.strip(), value.strip()


def _sweeps(sweeps: Sequence[str], fixed: dict[str, str]) -> dict[str, list[str]]:
    swept: dict[str, list[str]] = {}
    for key, text in (_assignment("--sweep", sweep) for sweep in sweeps):
        if key in swept or key in fixed:
            raise BadInput(f"--sweep {key}: that key is given twice")
        swept[key] = list(dict.fromkeys(value.strip() for value in text.split(",")))
    return swept


def _refuse_namesakes(kind: str, paths: list[Path]) -> None:
    seen: dict[str, Path] = {}
    for path in paths:
        if (other := seen.setdefault(path.stem, path)) != path:
            raise BadInput(f"two {kind} are named {path.stem} ({other} and {path}); rename one")


def _check_thresholds(workload: Workload, origin: str) -> None:
    for name, rule in workload.thresholds.items():
        try:
            Threshold.parse(name, rule)
        except ValueError as error:
            raise BadInput(f"{origin}: thresholds: {error}") from None


def _check_unused_options(workload: Workload, chosen: list[Spec], origin: str) -> None:
    """A misspelt name under `strategies:` would silently leave the defaults in place."""
    running = {plain_name(name) for spec in chosen for name in spec.all_options()}
    known = specs.shipped()
    neighbours = {specs.name_of(path) for spec in chosen for path in Path(spec.path).parent.glob("*.py")}
    for name in workload.strategies.keys() - running:
        if name in known:
            specs.specify(known[name], workload, origin)
        elif name not in neighbours:
            raise BadInput(f"{origin}: strategies.{name}: unknown strategy; {suggest(name, running | set(known))}")
