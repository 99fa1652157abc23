"""From workload files and `--set` to a checked Workload."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from harness.base.errors import BadInput, suggest
from harness.base.units import plain_name
from harness.workload import yamlfile
from harness.workload.schema import Workload, by_plain_name

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_SECTIONS = ("mix", "delays", "db", "cache", "faults", "strategies", "thresholds", "replica", "maxmemory")
Model = TypeVar("Model", bound=BaseModel)


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}


def find(name: str, folder: Path = Path()) -> Path:
    path = folder / Path(name).expanduser()
    if path.suffix.lower() in (".yaml", ".yml") or "/" in name:
        return path
    known = shipped()
    if found := known.get(plain_name(name)):
        return found
    if path.is_file():
        return path
    raise BadInput(f"unknown workload {name}; {suggest(plain_name(name), known)}")


def read(path: Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file's settings, on top of those of the workload that it extends."""
    if path.resolve() in extended_by:
        raise BadInput(f"{path}: extends: the workload extends itself")
    settings = yamlfile.read(path, str(path)) or {}
    if not isinstance(settings, dict):
        raise BadInput(f"{path}: a workload is a list of `key: value` lines")
    settings = {key: value for key, value in settings.items() if not str(key).startswith("x-")}
    if isinstance(options := settings.get("strategies"), dict):
        try:
            settings["strategies"] = {name: value or {} for name, value in by_plain_name(options).items()}
        except ValueError as error:
            raise BadInput(f"{path}: strategies: {error}") from None
    if "extends" not in settings:
        return settings
    if not isinstance(parent := settings.pop("extends"), str) or not parent.strip():
        raise BadInput(f"{path}: extends: needs the name or path of one workload")
    try:
        return _merged(read(find(parent, path.parent), (*extended_by, path.resolve())), settings)
    except BadInput as error:
        raise BadInput(f"{path}: extends: {error}") from None


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = base | over
    for key in base.keys() & over.keys() - {"mix"}:  # weights only make sense as a whole
        if isinstance(base[key], dict) and isinstance(over[key], dict) and over[key]:  # an empty one clears
            merged[key] = _merged(base[key], over[key])
    return merged


def resolve(settings: dict[str, Any], overrides: Mapping[str, str], origin: str) -> Workload:
    settings = _unshared(settings)
    for path, text in overrides.items():
        _assign(settings, path, text)
    settings = _without_empty_sections(settings)
    if "nodes" not in settings and str(settings.get("workers", "")).isdecimal():
        settings["nodes"] = max(Workload.model_fields["nodes"].default, int(settings["workers"][:3]))
    workload = validate(Workload, settings, origin)
    return workload if "users" in settings else workload.model_copy(update={"users": workload.ample_users})


def _unshared(value: Any) -> Any:
    """A copy in which aliases are separate, so that `--set` changes one place only."""
    if isinstance(value, dict):
        return {key: _unshared(entry) for key, entry in value.items()}
    return [_unshared(entry) for entry in value] if isinstance(value, list) else copy.copy(value)


def _without_empty_sections(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_empty_sections(value) if key == "delays" and isinstance(value, dict) else value
        for key, value in settings.items()
        if not (key in _SECTIONS and value in (None, {}))
    }


def _assign(settings: dict[str, Any], path: str, text: str) -> None:
    parts = path.split(".", 1) if path.startswith("thresholds.") else path.split(".")
    is_rule = parts[0] == "thresholds" and len(parts) == 2
    value = text.strip("\"'") if is_rule else yamlfile.parse(text, f"--set {path}")
    if parts[0] in ("strategies", "mix") and len(parts) > 1:
        parts[1] = plain_name(parts[1])
    if parts[0] == "mix" and not settings.get("mix"):
        settings["mix"] = Workload().mix.model_dump()
    if parts[0] == "mix" and isinstance(settings["mix"], dict) and len(parts) > 1:
        settings["mix"] = {kind: weight for kind, weight in settings["mix"].items() if plain_name(kind) != parts[1]}
    holder: Any = settings
    for depth, part in enumerate(parts, 1):
        is_item = isinstance(holder, list) and part.isdecimal() and int(part) < len(holder)
        if not is_item and not isinstance(holder, dict):
            raise BadInput(f"--set {path}: {'.'.join(parts[: depth - 1])} has no entry {part}")
        key = int(part) if is_item else part
        if depth == len(parts):
            holder[key] = value
        elif not is_item and holder.get(key) is None:
            holder[key] = {}
        holder = holder[key]


def validate(model: type[Model], settings: Any, origin: str, section: str = "") -> Model:
    try:
        return model.model_validate(settings)
    except ValidationError as invalid:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
    place, given = error["loc"], error["input"]
    if error["type"] == "extra_forbidden":
        cause = f"unknown key; {suggest(str(place[-1]), _keys_at(model, place[:-1]))}"
    elif error["type"] == "missing":
        cause = "is required"
    elif given is None:
        cause = "has no value"
    elif error["type"] == "value_error":
        cause = error["msg"].removeprefix("Value error, ")
    elif error["type"] in ("model_type", "dict_type"):
        cause = f"should hold `key: value` entries, not {given!r:.60}"
    else:
        cause = f"{error['msg'].removeprefix('Input ')}, not {given!r:.60}"
    key = ".".join(filter(None, (section, *map(str, place))))
    raise BadInput(": ".join(filter(None, (origin, key, cause))))


def _keys_at(model: type[BaseModel], place: tuple[int | str, ...]) -> list[str]:
    for part in place:
        if part in model.model_fields:
            annotation = model.model_fields[str(part)].annotation
            kinds = (annotation, *get_args(annotation))
            model = next((kind for kind in kinds if hasattr(kind, "model_fields")), model)  # type: ignore[assignment]
    keys = [field.alias or name for name, field in model.model_fields.items()]
    return [*keys, "extends"] if model is Workload else keys


def json_schema() -> dict[str, Any]:
    schema = Workload.model_json_schema(mode="serialization")
    schema["properties"]["extends"] = {"type": "string", "description": "A workload's name or file to start from."}
    for holder in (schema, schema["$defs"]["Delays"]):
        for name in holder["properties"].keys() & _SECTIONS:
            holder["properties"][name] = {"anyOf": [holder["properties"][name], {"type": "null"}]}
    for section in ("Delay", "Replica"):  # the extended workload may have the rest
        del schema["$defs"][section]["required"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "patternProperties": {"^x-": {}}}
