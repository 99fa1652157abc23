"""Imports run one way."""

import ast
import re
from graphlib import TopologicalSorter

from support import ROOT


def imports(path):
    tree = ast.parse(path.read_text())
    type_only = {
        node
        for block in ast.walk(tree)
        if isinstance(block, ast.If)
        for node in ast.walk(block)
        if "TYPE_CHECKING" in ast.dump(block.test)
    }
    for node in set(ast.walk(tree)) - type_only:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): set(imports(path))
    for package in ("harness", "strategies")
    for path in (ROOT / package).rglob("*.py")
}


def importers(pattern):
    return {module for module, names in MODULES.items() if any(re.match(pattern, name) for name in names)}


def test_there_is_no_cycle():
    graph = {
        module: {other for other in MODULES for name in names if f"{name}.".startswith(f"{other}.")}
        for module, names in MODULES.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_only_load_imports_locust():
    assert {module.rpartition(".")[0] for module in importers("locust|gevent")} == {"harness.load"}


def test_the_harness_imports_no_strategy():
    assert {module for module in importers("strategies") if module.startswith("harness")} == {"harness.modules"}


def test_strategies_use_only_the_public_interface():
    assert not {module for module in importers(r"harness\.(?!feed\.)\w+\.") if module.startswith("strategies")}


def test_judging_and_reporting_need_no_server():
    connected = importers(r"redis|asyncpg|harness\.(servers|seam|load)")
    judging = {module for module in connected if re.match(r"harness\.(verify|report|store)", module)}
    assert judging == {"harness.verify.sampler", "harness.verify.memory"}
