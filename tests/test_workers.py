"""`stalebench worker`s on loopback that come late, go away, lose their master or name the wrong servers."""

import os
import re
import subprocess
from urllib.parse import urlsplit

import psutil
import pytest
import redis
from support import STALEBENCH, Result, is_loading, run_arguments, scheduled, wait_until

from harness.servers.embedded import ServerChoice, Servers, free_port


class Cluster:
    def __init__(self, addresses, out):
        self.out, self.port, self.started = out, str(free_port()), []
        self.env = os.environ | {"STALEBENCH_POSTGRES": addresses.postgres, "STALEBENCH_REDIS": addresses.redis}

    def master(self, workers, strategies, settings=None):
        words = [*run_arguments(self.out, strategies, settings or {}), "--expect-workers", str(workers)]
        for place, word in enumerate(words):
            if re.fullmatch(r"\w+=\d+,\d+", str(word)):
                words[place - 1] = "--sweep"
        return self._start(words)

    def worker(self, **env):
        return self._start(["worker", "--master", "127.0.0.1"], **env)

    def _start(self, words, **env):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.started.append(subprocess.Popen([STALEBENCH, *words, "--port", self.port], env=self.env | env, **output))
        return self.started[-1]


@pytest.fixture
def cluster(addresses, tmp_path):
    cluster = Cluster(addresses, tmp_path / "out")
    yield cluster
    for process in cluster.started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def others(supervisor):
    servers = Servers(supervisor, ServerChoice())
    servers.wait()
    yield servers.addresses
    servers.stop()


def with_database(url, database):
    return urlsplit(url)._replace(path=f"/{database}").geturl()


def test_a_worker_that_joins_during_a_run_takes_no_users_into_the_next(cluster, tmp_path):
    # Each run shuts a gate of its own, and cannot end before the test opens that, since its writes wait for it.
    gates, gated = tmp_path / "gates", tmp_path / "gated.py"
    gates.mkdir()
    gated.write_text(
        "import asyncio, pathlib\nfrom strategies.no_cache import NoCache\n"
        f"GATES = pathlib.Path({str(gates)!r})\n"
        "class Gated(NoCache):\n"
        "    async def setup(self):\n"
        "        if 'serial' not in self.prefix:\n"
        "            (GATES / self.prefix).touch()\n"
        "    async def write(self, change):\n"
        "        while (GATES / self.prefix).exists():\n"
        "            await asyncio.sleep(0.05)\n"
        "        await super().write(change)\n"
    )
    master, first = cluster.master(1, [gated], {"users": "250,50", "timeout": "30s"}), cluster.worker()
    wait_until(lambda: is_loading(cluster.out))
    late = cluster.worker()

    def heard_from_both():
        peers = [each for each in psutil.Process(master.pid).net_connections() if each.laddr.port == int(cluster.port)]
        return sum(each.status == "ESTABLISHED" for each in peers) == 2

    for _ in range(2):  # in the second run it is the first worker that has to be back
        (gate,) = wait_until(lambda: list(gates.iterdir()))
        wait_until(heard_from_both)
        gate.unlink()
    output = master.communicate(timeout=90)[0]
    history = Result(cluster.out).history("gated-50")
    assert set(history.user) == set(range(50)), output
    assert history.measured.sum() == len(scheduled(Result(cluster.out).run_folder("gated-50")))
    assert (late.wait(30), first.wait(30)) == (0, 0)


@pytest.mark.parametrize("wrong", ["database number", "redis", "redis replica", "database name", "postgres"])
def test_a_worker_on_other_servers_is_refused_before_load(cluster, addresses, others, request, wrong):
    elsewhere = redis.Redis.from_url(others.redis)
    if wrong == "redis replica":
        primary = urlsplit(addresses.redis)
        redis.Redis.from_url(addresses.redis).config_set("repl-diskless-sync-delay", 0)
        elsewhere.config_set("masterauth", primary.password, "replica-read-only", "no")
        elsewhere.replicaof("127.0.0.1", primary.port)
        request.addfinalizer(lambda: elsewhere.replicaof("NO", "ONE"))
        wait_until(lambda: elsewhere.info("replication")["master_link_status"] == "up")
    server, url = {
        "database number": ("redis", with_database(addresses.redis, 1)),
        "redis": ("redis", others.redis),
        "redis replica": ("redis", others.redis),
        "database name": ("postgres", with_database(addresses.postgres, "template1")),
        "postgres": ("postgres", others.postgres),
    }[wrong]
    master, worker = cluster.master(1, ["lease"]), cluster.worker(**{f"STALEBENCH_{server.upper()}": url})
    output = master.communicate(timeout=60)[0]
    assert (master.returncode, worker.wait(30)) == (3, 0)
    assert f"worker 1: its --{server} is not the master's" in output
    assert len(Result(cluster.out).history("lease")) == 0
    assert not redis.Redis.from_url(addresses.redis).keys("*mark-for-worker*")


def test_a_worker_stops_within_seconds_of_its_masters_death(cluster):
    master, worker = cluster.master(1, ["delete_after"], {"duration": "5m"}), cluster.worker()
    wait_until(lambda: is_loading(cluster.out))
    children = psutil.Process(worker.pid).children(recursive=True)
    master.kill()
    output = worker.communicate(timeout=15)[0]
    assert (worker.returncode, "no master answers" in output) == (3, True)
    assert not any(child.is_running() for child in children)
    assert subprocess.run([STALEBENCH, "clean"], env=cluster.env, capture_output=True).returncode == 0


def test_a_worker_whose_time_of_day_is_wrong_tells_strategies_the_masters(cluster, tmp_path):
    # Namespaces cannot shift the time of day, so the worker's Python is told another.
    (tmp_path / "sitecustomize.py").write_text(
        "import time\nreal = time.time_ns\n"
        "time.time_ns = lambda: real() + 3600 * 10**9\ntime.time = lambda: time.time_ns() / 1e9\n"
    )
    (tmp_path / "tells.py").write_text(
        "import pathlib, time\nfrom strategies.no_cache import NoCache\n"
        "class Tells(NoCache):\n"
        "    async def write(self, change):\n"
        "        await super().write(change)\n"
        f"        told = pathlib.Path({str(tmp_path / 'told')!r})\n"
        "        told.exists() or told.write_text(str(time.time() - self.now()))\n"
    )
    master = cluster.master(1, [tmp_path / "tells.py"], {"duration": "300ms"})
    cluster.worker(PYTHONPATH=str(tmp_path))
    master.communicate(timeout=60)
    assert float((tmp_path / "told").read_text()) == pytest.approx(3600, abs=0.1)
