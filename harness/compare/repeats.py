"""Sorting runs into repeats of one another, and those into tables that can be compared."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from harness.compare.differences import beats
from harness.compare.pooling import Repeats
from harness.results import code
from harness.results.summary import Summary


@dataclass(eq=False)
class Table:
    """Groups that met the same traffic and failures, and so can be compared."""

    title: str
    groups: list[Repeats] = field(default_factory=list)

    @property
    def measured(self) -> list[Repeats]:
        return [group for group in self.groups if group.valid_runs]


def split(runs: Iterable[Summary], key: Callable[[Summary], object]) -> list[list[Summary]]:
    parts: dict[str, list[Summary]] = {}
    for run in runs:
        parts.setdefault(json.dumps(to_jsonable_python(key(run)), sort_keys=True), []).append(run)
    return list(parts.values())


def _by_code(runs: Sequence[Summary]) -> list[list[Summary]]:
    """A repeat may reach a module that another did not import, and is the same code for all that."""

    def same(run: Summary, other: Summary) -> bool:
        if run.code_files.keys() == other.code_files.keys() or not (run.code_files and other.code_files):
            return run.code == other.code
        return not code.differing(run.code_files, other.code_files)

    parts: list[list[Summary]] = []
    for run in runs:
        if part := next((part for part in parts if all(same(run, other) for other in part)), None):
            part.append(run)
        else:
            parts.append([run])
    return parts


def _numbered(things: Sequence[Any], attribute: str) -> None:
    """Tell apart things of one name, such as a workload before and after it was edited."""
    names = [getattr(thing, attribute) for thing in things]
    for place, (thing, name) in enumerate(zip(things, names, strict=True)):
        if names.count(name) > 1:
            setattr(thing, attribute, f"{name} ({names[: place + 1].count(name)})")


def tables(runs: Sequence[Summary]) -> list[Table]:
    result = []
    for same_traffic in split(sorted(runs, key=lambda run: run.repeat), lambda run: (run.workload, run.settings)):
        first = same_traffic[0]
        swept = [f"{key}={value}" for key, value in first.sweep.items() if not key.startswith(("strategies.", "seed"))]
        namesakes = split(same_traffic, lambda run: (run.strategy, run.options))
        groups = [Repeats(_distinct(part)) for alike in namesakes for part in _by_code(alike)]
        table = Table(" ".join([first.workload, *swept]), groups)
        for group in groups:
            group.label = _label(group, groups)
        _numbered(groups, "label")
        right = [group for group in table.measured if not group.total("violations.wrong_value")]
        for group in right:
            group.unbeaten = not any(beats(other, group) for other in right)
        result.append(table)
    _numbered(result, "title")
    return result


def _distinct(runs: list[Summary]) -> list[Summary]:
    """A copy of a run is not a repeat."""
    return [copies[0] for copies in split(runs, lambda run: (run.started, run.seed, run.sweep, run.figures))]


def _label(group: Repeats, groups: Sequence[Repeats]) -> str:
    """The strategy, and the options in which it differs from its namesakes."""
    name = group.first.strategy
    namesakes = [other.first.options for other in groups if other.first.strategy == name]
    differing = [
        f"{key}={value}"
        for owner, options in group.first.options.items()
        for key, value in options.items()
        if any(other.get(owner, options).get(key) != value for other in namesakes)
    ]
    return " ".join([name, *differing])


def warnings(runs: Sequence[Summary]) -> list[str]:
    found = []
    if len(split(runs, lambda run: run.machine)) > 1:
        found.append("These runs come from different machines, so their latency and throughput do not compare.")
    if len(split([run for run in runs if run.valid], lambda run: run.versions)) > 1:
        found.append("These runs used different versions of the servers or libraries.")
    return found
