"""YAML without guesses: scalars stay text until a setting's own type reads them."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from harness.base.errors import BadInput

MAX_BYTES = 100_000
MAX_NODES = 20_000
_MERGE = "tag:yaml.org,2002:merge"


class Unquoted(str):
    """Where a file holds JSON, 3 is a number and "3" is not."""


class _Loader(yaml.SafeLoader):
    # YAML 1.1 would read 1:30 as 90, 010 as 8 and `no` as false.
    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (_MERGE, "tag:yaml.org,2002:null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _text(loader: _Loader, node: yaml.ScalarNode) -> str:
    return (str if node.style else Unquoted)(loader.construct_scalar(node))


class _MarkingLoader(_Loader):
    pass


_MarkingLoader.add_constructor("tag:yaml.org,2002:str", _text)


def read(path: Path, origin: str, marks_unquoted: bool = False) -> Any:
    try:
        with path.open("rb") as file:
            return parse(file.read(MAX_BYTES + 1), origin, marks_unquoted)
    except OSError as error:
        raise BadInput(f"{origin}: {error.strerror}") from None


def parse(content: bytes | str, origin: str, marks_unquoted: bool = False) -> Any:
    if len(content) > MAX_BYTES:
        raise BadInput(f"{origin}: larger than the limit of {MAX_BYTES:,} bytes")
    try:
        loader = (_MarkingLoader if marks_unquoted else _Loader)(content)
        root = loader.get_single_node()
        if root is None:
            return None
        _inspect(root, origin)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = '; quote a rule that starts with >, like "> 100"' if "block scalar" in (error.context or "") else ""
        hint = "; indent with spaces, not tabs" if r"'\t'" in (error.problem or "") else hint
        hint = '; quote a text with braces, like "/items/{key}"' if "but got '{'" in (error.problem or "") else hint
        if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
            hint = "; the file has no-break spaces, as pasted from a web page; replace them with plain ones"
        raise BadInput(f"{origin}: {line}not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(f"{origin}: not YAML text in UTF-8: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise BadInput(f"{origin}: nested too deeply") from None


def _inspect(root: yaml.Node, origin: str) -> None:
    """Refuse repeated keys, and aliases that expand without end."""
    waiting, seen = [root], 0
    while waiting:
        node = waiting.pop()
        seen += 1
        if seen + len(waiting) > MAX_NODES:
            raise BadInput(f"{origin}: with its aliases expanded it has more than the limit of {MAX_NODES:,} entries")
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                name, line = str(key.value), key.start_mark.line + 1
                if name in lines:
                    raise BadInput(f"{origin}: line {line}: duplicate key {name}, first given on line {lines[name]}")
                lines[name] = line
                waiting += (key, value)
