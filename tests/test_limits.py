"""Many users and few open files give the right result or name the limit, and never blame the strategy."""

import asyncio
import resource
import time

import pytest
from support import bench, scheduled

from harness.load import loop_health
from harness.load.clock import Clock

POOL = {"cache_client": "pool"}


def open_files(soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))}


def test_a_low_soft_limit_is_raised(tmp_path):
    if (hard := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) in range(4096):
        pytest.skip("needs a hard limit of 4096 open files")
    result = bench(tmp_path, ["lease"], POOL | {"nodes": 24, "db_connections": 1}, **open_files(1024, hard))
    assert result["lease"]["ops"]["errors"] == 0 < result["lease"]["ops"]["reads"]


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(POOL | {"nodes": 24, "db_connections": 1}, id="a worker, as it starts"),
        pytest.param(POOL | {"nodes": 24, "db_connections": 1, "workers": 2}, id="Redis"),
    ],
)
def test_a_low_hard_limit_is_named(tmp_path, settings):
    result = bench(tmp_path, ["lease"], settings, valid=False, **open_files(1024, 1024))
    (problem,) = result["lease"]["problems"]
    assert (result.code, "ulimit -n" in problem, "Traceback" in result.output) == (3, True, False)


def test_a_limit_is_named_when_the_strategy_swallows_its_errors(tmp_path):
    (tmp_path / "hoards.py").write_text(
        "import contextlib\nfrom strategies.no_cache import NoCache\n"
        "class Hoards(NoCache):\n"
        "    async def read(self, query):\n"
        "        with contextlib.suppress(OSError):\n"
        "            vars(self).setdefault('files', []).extend([open(__file__), open(__file__)])\n"
        "        return await query.load()\n"
    )
    result = bench(tmp_path, [tmp_path / "hoards.py"], {"duration": "20s"}, valid=False, **open_files(512, 512))
    assert result.code == 3
    assert "limit on open files" in result["hoards"]["problems"][0]


def test_many_users_are_ready_when_a_run_without_a_warm_up_begins(tmp_path):
    result = bench(tmp_path, ["no_cache"], {"users": 50_000, "warmup": "0s"})
    assert result["no_cache"]["ops"]["reads"] == scheduled(result.run_folder("no_cache")).count("read") > 0


@pytest.mark.parametrize(("works", "blocked"), [(True, False), (False, True)])
def test_work_across_the_start_of_the_window_is_not_taken_for_blocking(works, blocked):
    async def stall_across_the_start():
        start_ns = time.monotonic_ns() + 50_000_000
        measuring = asyncio.create_task(loop_health.measure(Clock(), start_ns, start_ns + 400_000_000))
        await asyncio.sleep(0)
        while time.monotonic_ns() < start_ns + 300_000_000:
            works or time.sleep(0.01)
        return await measuring

    assert (asyncio.run(stall_across_the_start()).blocked > 0.3) == blocked
