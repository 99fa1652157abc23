"""Which groups lie on one curve of a sweep."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from harness.base import units
from harness.compare.pooling import Repeats
from harness.compare.repeats import Table


@dataclass
class Curve:
    label: str
    points: dict[str, Repeats] = field(default_factory=dict)  # by swept value


@dataclass
class Sweep:
    """Groups that differ in nothing but the strategy and the swept key."""

    key: str
    title: str
    curves: dict[str, Curve] = field(default_factory=dict)
    unaffected: list[Repeats] = field(default_factory=list)  # strategies that do not have the swept option

    @property
    def values(self) -> list[str]:
        return sorted(dict.fromkeys(value for curve in self.curves.values() for value in curve.points), key=magnitude)


def magnitude(value: str) -> float:
    """Words, such as a rate of `max`, come last."""
    for parse in (units.parse_share, lambda text: units.parse_duration(text).total_seconds(), units.parse_size):
        with suppress(ValueError):
            return parse(value)
    return float("inf")


def find(tables: Sequence[Table]) -> list[Sweep]:
    keys = dict.fromkeys(key for table in tables for group in table.groups for run in group.runs for key in run.sweep)
    found = []
    for key in keys:
        if key.startswith("strategies."):
            found += [_over_option(key, table) for table in tables]
        elif key != "seed":
            found += _over_setting(key, tables)
    return [sweep for sweep in found if len(sweep.values) > 1]


def _value(group: Repeats, key: str) -> str | None:
    return next((run.sweep[key] for run in group.runs if key in run.sweep), None)


def _over_option(key: str, table: Table) -> Sweep:
    owner, _, option = key.removeprefix("strategies.").partition(".")
    owner = units.plain_name(owner)
    sweep = Sweep(key, table.title)
    for group in table.groups:
        options = {units.plain_name(name): dict(each) for name, each in group.first.options.items()}
        if owner not in options:
            sweep.unaffected.append(group)
        elif (value := _value(group, key)) is not None:
            label = group.label.replace(f" {option}={options[owner].pop(option, None)}", "")
            identity = json.dumps([group.first.strategy, options], sort_keys=True)
            sweep.curves.setdefault(identity, Curve(label)).points[value] = group
    return sweep


def _over_setting(key: str, tables: Sequence[Table]) -> list[Sweep]:
    found: dict[str, Sweep] = {}
    for table in tables:
        value = next((value for group in table.groups if (value := _value(group, key)) is not None), None)
        if value is None:
            continue
        run = table.groups[0].first
        others = [f"{k}={v}" for k, v in run.sweep.items() if k != key and not k.startswith(("strategies.", "seed"))]
        title = " ".join([run.workload, *others])
        rest = json.dumps([title, _without(run.settings.model_dump(mode="json"), key.split("."))], sort_keys=True)
        sweep = found.setdefault(rest, Sweep(key, title))
        for group in table.groups:
            identity = json.dumps([group.first.strategy, group.first.options], sort_keys=True)
            sweep.curves.setdefault(identity, Curve(group.label)).points[value] = group
    return list(found.values())


def _without(settings: object, path: Sequence[str]) -> object:
    """The settings with the entry at the path blanked; where the path cannot be followed, all that lies below."""
    entries = {str(place): each for place, each in enumerate(settings)} if isinstance(settings, list) else settings
    if not path or not isinstance(entries, dict) or path[0] not in entries:
        return None
    return entries | {path[0]: _without(entries[path[0]], path[1:])}
