"""`regress` runs each side's whole tree."""

import json
import os
import subprocess
from xml.etree import ElementTree

import pytest
from services import SHOP as SHOP_COMMAND
from services import service
from support import ROOT, SMALL, Result, retake_if_stalled, stalebench, write_files

from harness.catalog import specs
from harness.catalog.tree import Tree
from harness.workload.schema import Workload

SETS = [word for key, value in (SMALL | {"duration": "700ms"}).items() for word in ("--set", f"{key}={value}")]
SHOP = {
    "bench/mine.py": """
        from harness import Strategy
        from defaults import PAUSE

        class Mine(Strategy):
            class Options(Strategy.Options):
                pause: int = PAUSE

            async def write(self, change):
                from shop import cache
                await change.commit()
                await cache.invalidate(self.cache, change.key)
    """,
    "bench/defaults.py": "PAUSE = 1",
    "src/shop/__init__.py": "",
    "src/shop/cache.py": """
        from pathlib import Path

        SCRIPT = Path(__file__).with_name("drop.lua").read_text() + Path("tail.lua").read_text()

        async def invalidate(cache, key):
            await cache.eval(SCRIPT, 1, key)
    """,
    "src/shop/drop.lua": "redis.call('DEL', KEYS[1]) ",
    "tail.lua": "return 1",
    ".gitattributes": "*.lua export-ignore",
}


def commit(folder, files):
    write_files(folder, files)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
        subprocess.run([*git, *words], cwd=folder, check=True)


def regress(folder, *arguments, **options):
    def take(attempt):
        out = folder / f"out-{attempt}"
        done = stalebench("regress", "HEAD", "--repeat", 1, "--out", out, *SETS, *arguments, cwd=folder, **options)
        return done, Result(out / "base"), Result(out / "head")

    return retake_if_stalled(take, lambda taken: taken[1].problems + taken[2].problems)


@pytest.mark.parametrize("on_path", [False, True], ids=["plain", "PYTHONPATH"])
def test_the_base_runs_its_own_packages_defaults_and_files(tmp_path, on_path):
    commit(tmp_path, SHOP)
    write_files(tmp_path, {"src/shop/drop.lua": "", "tail.lua": "return 2", "bench/defaults.py": "PAUSE = 2"})
    env = os.environ | ({"PYTHONPATH": str(tmp_path / "src")} if on_path else {})
    done, base, head = regress(tmp_path, "-s", "bench/mine.py", env=env)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "FAILED: mine on ci: stale rate" in done.stdout
    assert [side["mine"]["options"]["mine"]["pause"] for side in (base, head)] == [1, 2]
    old, new = base["mine"]["code_files"], head["mine"]["code_files"]
    assert {name.rpartition("/")[2] for name in old if old[name] != new[name]} == {"defaults", "drop.lua", "tail.lua"}
    assert "shop.cache" in old
    assert base["mine"]["code"] != head["mine"]["code"]


def test_an_installed_copy_does_not_stand_in_for_either_side(tmp_path, monkeypatch):
    strategy = (
        "import shop, strategies.lease as s\nclass A(s.Lease):\n class Options(s.Lease.Options): side: str = shop.SIDE"
    )
    for side in ("old", "new"):
        write_files(tmp_path / side, {"mine.py": strategy, "libs/shop/src/shop/__init__.py": f"SIDE = '{side}'"})
    write_files(tmp_path, {"new/.venv/site-packages/shop/__init__.py": "SIDE = 'installed'"})
    monkeypatch.syspath_prepend(tmp_path / "new/.venv/site-packages")
    folders = Tree().including([tmp_path / "new", tmp_path / "new/libs/shop"]).folders
    for side, other in (("old", "new"), ("new", "old")):
        tree = Tree(folders, str(tmp_path / side), str(tmp_path / other))
        assert specs.specify(tmp_path / "new/mine.py", Workload(), "", tree).options["side"] == side


def test_a_base_that_opens_the_working_trees_file_is_invalid(tmp_path):
    source = (ROOT / "strategies/delete_after.py").read_text() + f"\nopen({str(tmp_path / 'drop.lua')!r}).close()"
    commit(tmp_path, {"mine.py": source, "drop.lua": ""})
    done, *_ = regress(tmp_path, "-s", "mine.py")
    assert done.returncode == 3
    assert "drop.lua, which belongs to the other revision" in done.stdout


def test_an_extra_round_trip_and_a_new_strategy_that_raises_both_fail(tmp_path):
    source = (ROOT / "strategies/delete_after.py").read_text()
    commit(tmp_path, {"mine.py": source})
    changed = {"mine.py": "await self.cache.exists(change.key)", "fresh.py": "assert not change.key.endswith('1')"}
    write_files(tmp_path, {name: f"{source}        {line}\n" for name, line in changed.items()})
    outputs = ["--markdown", "gate.md", "--junit", "gate.xml", "--benchmark-json", "gate.json"]
    done, *_ = regress(tmp_path, "-s", "mine.py", "-s", "fresh.py", *outputs)
    assert done.returncode == 1
    assert "FAILED: mine on ci: Redis commands per write: from 1 to 2" in done.stdout
    assert "FAILED: fresh on ci: errors: raised" in done.stdout
    assert "| mine on ci | Redis commands per write | from 1 to 2 |" in (tmp_path / "gate.md").read_text()
    assert "from 1 to 2" in [each.get("message") for each in ElementTree.parse(tmp_path / "gate.xml").iter("failure")]
    assert {tuple(entry) for entry in json.loads((tmp_path / "gate.json").read_text())} == {("name", "unit", "value")}


def test_a_service_that_drops_its_second_delete_fails(tmp_path):
    """Its settings are in a folder that git does not have, as its libraries would be."""
    source, python = (ROOT / "tests/shops/shop.py").read_text(), SHOP_COMMAND.split()[0]
    commands = {"setup": f"{python} shop.py setup", "start": f". ./node_modules/env; {python} shop.py"}
    service(tmp_path, **commands)
    commit(
        tmp_path, {"shop.py": source, ".gitignore": "node_modules", "node_modules/env": "export CACHING=double_delete"}
    )
    write_files(tmp_path, {"shop.py": source.replace('in ("double_delete", "delete_later")', "is None")})
    done, base, head = regress(tmp_path, "-s", "shop.yaml", "--set", "nodes=1")
    assert done.returncode == 1, done.stdout + done.stderr
    assert "FAILED: shop on ci: late fills that stick: from 0 to 1" in done.stdout
    assert base["shop"]["code"] != head["shop"]["code"]


def test_a_service_that_starts_the_working_trees_code_is_refused(tmp_path):
    service(tmp_path, start=f"{SHOP_COMMAND.split()[0]} {tmp_path}/shop.py")
    commit(tmp_path, {"shop.py": (ROOT / "tests/shops/shop.py").read_text()})
    done, *_ = regress(tmp_path, "-s", "shop.yaml", "--set", "nodes=1")
    assert done.returncode == 2 and "shop.py, of the other revision" in done.stdout
