"""Where a strategy's imports come from, on each side of a comparison."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import spec_from_file_location

import pytest
from support import write_files

from harness.base.errors import BadInput
from harness.catalog import specs
from harness.catalog.tree import Tree
from harness.cli import regression
from harness.workload.schema import Workload

STRATEGY = "{}\nimport strategies.lease as s\nclass Mine(s.Lease):\n class Options(s.Lease.Options): side: str = SIDE\n"


@pytest.fixture
def sides(tmp_path):
    """Each side's default for the option, when its files differ only in naming the side."""

    def sides(imports, files):
        for side in ("new", "old"):
            own = {name: text.replace("$SIDE", side) for name, text in files.items()}
            write_files(tmp_path / side, own | {"bench/mine.py": STRATEGY.format(imports)})
        root, mine = tmp_path / "new", tmp_path / "new/bench/mine.py"
        for words in (["init", "-q"], ["add", "."]):
            subprocess.run(["git", *words], cwd=root, check=True)
        tree = replace(Tree.around(mine), installed=regression._installed_from(root))
        trees = [
            replace(tree, root=str(tmp_path / a), other_root=str(tmp_path / b))
            for a, b in (("new", "old"), ("old", "new"))
        ]
        return [specs.specify(mine, Workload(), "", each).options["side"] for each in trees]

    return sides


@pytest.mark.parametrize(
    ("imports", "files"),
    [
        ("from .cache import SIDE", {"bench/__init__.py": "", "bench/cache.py": "SIDE = '$SIDE'"}),
        ("from strategies.theirs import SIDE", {"strategies/theirs.py": "SIDE = '$SIDE'"}),
        ("from settings import SIDE", {"settings.py": "import os; SIDE = os.environ.setdefault('SIDE', '$SIDE')"}),
    ],
)
def test_each_side_gets_its_own(sides, imports, files):
    assert sides(imports, files) == ["new", "old"]
    assert "SIDE" not in os.environ


def test_an_editable_install_under_another_name(sides, tmp_path, monkeypatch):
    class Mapping:
        @staticmethod
        def find_spec(name, path=None, target=None):
            return spec_from_file_location(name, tmp_path / "new/code/__init__.py") if name == "mapped" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Mapping])
    assert sides("from mapped.side import SIDE", {"code/__init__.py": "", "code/side.py": "SIDE = '$SIDE'"}) == [
        "new",
        "old",
    ]


@pytest.mark.parametrize("folder", ["lib/copied", "renamed"])
def test_a_copy_that_was_installed_from_the_repository_serves_neither_side(sides, tmp_path, monkeypatch, folder):
    installed = {
        "copied/__init__.py": "SIDE = 'installed'",
        "copied-1.dist-info/METADATA": "Name: copied\nVersion: 1",
        "copied-1.dist-info/RECORD": "copied/__init__.py,,",
        "copied-1.dist-info/direct_url.json": json.dumps({"url": (tmp_path / "new").as_uri()}),
    }
    write_files(tmp_path / "site-packages", installed)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    arguments = "from copied import SIDE", {f"{folder}/__init__.py": "SIDE = '$SIDE'"}
    if folder == "renamed":
        with pytest.raises(BadInput, match="pip install -e"):
            sides(*arguments)
    else:
        assert sides(*arguments) == ["new", "old"]
