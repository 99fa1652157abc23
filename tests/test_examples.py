"""The shops in examples/ get the verdicts that docs/libraries.md publishes."""

import json
import os
import shutil
import subprocess
from functools import cache

import pytest
from support import HEAVY, ROOT, bench, stalebench

# For each folder, the programs that it needs and the command that installs its dependencies.
FOLDERS = {
    "django": (["make", "python3"], "make"),
    "node": (["make", "node", "npm"], "make"),
    "fastapi_dogpile": (["make", "python3"], "make"),
    "go": (["go"], "go build -o build/shop ."),
    "spring": (["make", "java", "mvn"], "make"),
}
slow = pytest.mark.skipif(not os.environ.get("STALEBENCH_ALL_EXAMPLES"), reason="set STALEBENCH_ALL_EXAMPLES=1")


@cache
def obstacle(folder):
    programs, install = FOLDERS[folder]
    if missing := [program for program in programs if not shutil.which(program)]:
        return f"{missing[0]} is not installed"
    try:
        subprocess.run(install.split(), cwd=ROOT / "examples" / folder, capture_output=True, check=True, timeout=600)
    except subprocess.SubprocessError as error:
        return f"cannot install examples/{folder}: {error}"
    return None


def shop(name):
    (path,) = ROOT.glob(f"examples/*/{name}.yaml")
    if reason := obstacle(path.parent.name):
        pytest.skip(reason)
    return path


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("cacheops", "stuck"),
        ("cachalot", "stuck"),
        ("cache_manager", "stuck"),
        ("cache_manager_fixed", "safe"),
        pytest.param("cacheops_fixed", "safe", marks=slow),
        pytest.param("cachalot_atomic", "stuck", marks=slow),
        pytest.param("cachalot_fixed", "safe", marks=slow),
        pytest.param("dogpile", "stuck", marks=slow),
        pytest.param("dogpile_fixed", "safe", marks=slow),
        pytest.param("go_zero", "stuck", marks=slow),
        pytest.param("go_zero_fixed", "safe", marks=slow),
        pytest.param("spring", "stuck", marks=slow),
        pytest.param("spring_settings", "stuck", marks=slow),
        pytest.param("spring_fixed", "safe", marks=slow),
    ],
)
def test_a_reader_and_a_writer(name, verdict, tmp_path):
    out = tmp_path / "races.json"
    done = stalebench("races", "-s", shop(name), "--scenario", "read_write", "--max-time", "4m", "--json", out)
    assert done.returncode == 0, done.stdout + done.stderr
    (found,) = json.loads(out.read_text())
    assert found["verdict"] == verdict, done.stdout


def test_a_fixed_shop_caches_and_is_never_stale_under_load(tmp_path):
    light = {"rate": 100, "users": 50, "keys": 10, "nodes": 2, "warmup": "1s", "duration": "3s"}
    summary = bench(tmp_path, [shop("cacheops_fixed")], light | HEAVY)["cacheops_fixed"]
    assert summary["ops"]["errors"] == summary["stale"]["reads"] == summary["violations"]["wrong_value"] == 0
    assert summary["hit_ratio"] > 0.3
