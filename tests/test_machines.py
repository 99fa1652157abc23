"""Workers on other machines, played by network and time namespaces; and Locust's web UI."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import psutil
import pytest
from support import HEAVY, ROOT, STALEBENCH, Result, bench, is_loading, run_arguments, start_long_run, wait_until

from harness.servers.embedded import free_port

SETTINGS = HEAVY | {"ttl": "400ms", "keys": 50, "duration": "4s"}


class Network:
    """A master's namespace with a bridge, and two workers' namespaces whose clocks are an hour apart."""

    def __init__(self, supervisor, addresses):
        self.supervisor, self.processes = supervisor, []
        self.hub, *self.machines = [f"stalebench-{secrets.token_hex(3)}" for _ in range(3)]
        self.env = {name: url.replace("127.0.0.1", "10.99.0.1") for name, url in addresses.environment().items()}
        del self.env["STALEBENCH_PRIVATE"]
        self.ports = [str(urlsplit(url).port) for url in (addresses.postgres, addresses.redis)]

    def build(self):
        commands = [f"netns add {name}" for name in (self.hub, *self.machines)]
        hub = [
            "link add bridge0 type bridge",
            "addr add 10.99.0.1/24 dev bridge0",
            "link set bridge0 up",
            "link set lo up",
        ]
        commands += [f"-n {self.hub} {command}" for command in hub]
        for number, name in enumerate(self.machines, 2):
            commands += [
                f"-n {self.hub} link add to{number} type veth peer name eth0 netns {name}",
                f"-n {self.hub} link set to{number} master bridge0 up",
                f"-n {name} addr add 10.99.0.{number}/24 dev eth0",
                f"-n {name} link set eth0 up",
            ]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        for side, prefix in (("outside", []), ("inside", ["ip", "netns", "exec", self.hub])):
            relay = self.supervisor.spawn(
                "relay", [*prefix, sys.executable, ROOT / "tests/relay.py", side, self.supervisor.private, *self.ports]
            )
            self.processes.append(relay)
            wait_until(relay.log.read_text)

    def start(self, out, strategies, settings):
        def launch(machine, *words):
            command = ["ip", "netns", "exec", machine, *words]
            return subprocess.Popen(command, env=os.environ | self.env, stdout=subprocess.PIPE, text=True, cwd="/")

        listen = ["--expect-workers", "2", "--bind", "10.99.0.1"]
        master = launch(self.hub, STALEBENCH, *run_arguments(out, strategies, settings), *listen)
        workers = [
            launch(
                machine,
                "unshare",
                "--time",
                "--fork",
                "--monotonic",
                offset,
                STALEBENCH,
                "worker",
                "--master",
                "10.99.0.1",
            )
            for machine, offset in zip(self.machines, ("3600", "7200"), strict=True)
        ]
        return master, workers

    def remove(self):
        for process in self.processes:
            process.stop()
        for name in (self.hub, *self.machines):
            subprocess.run(["ip", "netns", "delete", name])


@pytest.fixture(scope="module")
def network(supervisor, addresses):
    probe = ["unshare", "--net", "--time", "--fork", "true"]
    if not (shutil.which("ip") and shutil.which("unshare")) or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs root, iproute2 and time namespaces")
    network = Network(supervisor, addresses)
    try:
        network.build()
        yield network
    finally:
        network.remove()


def test_clocks_an_hour_apart_make_no_stale_read_and_hide_none(network, tmp_path):
    master, workers = network.start(tmp_path / "apart", ["no_cache", "ttl_only"], SETTINGS)
    output = master.communicate(timeout=120)[0]
    assert [worker.wait(30) for worker in workers] == [0, 0]
    apart, together = Result(tmp_path / "apart"), bench(tmp_path, ["ttl_only"], SETTINGS)["ttl_only"]
    assert apart["no_cache"]["ops"]["reads"] > 1000, output
    assert apart["no_cache"]["stale"]["reads"] == apart["no_cache"]["behind"]["reads"] == 0
    assert 0 < apart["no_cache"]["generator"]["clock_doubt_ms"] < 20
    assert apart["ttl_only"]["stale"]["rate"] == pytest.approx(together["stale"]["rate"], rel=0.2)


def test_a_lost_worker_makes_the_run_invalid_and_no_later_run_waits_for_it(network, tmp_path):
    master, (lost, other) = network.start(tmp_path, ["no_cache", "ttl_only", "lease"], {"duration": "5m"})
    wait_until(lambda: is_loading(tmp_path))
    psutil.Process(lost.pid).children()[0].kill()
    output = master.communicate(timeout=60)[0]
    assert (master.returncode, other.wait(30)) == (3, 0)
    assert "was lost" in output
    for strategy in ("ttl_only", "lease"):
        assert Result(tmp_path)[strategy]["problems"][0].startswith("only 1 of 2 workers are left")


def test_the_web_ui_shows_the_run_and_the_sampler_on_loopback(tmp_path):
    port = free_port()
    command = start_long_run(tmp_path, ["ttl_only"], extra=["--web", "--web-port", str(port)])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def rows():
        stats = json.load(opener.open(f"http://127.0.0.1:{port}/stats/requests"))
        found = {(row["method"], row["name"].split()[0]): row for row in stats["stats"] if row["name"] != "Aggregated"}
        return found.get(("sampler", "cache"), {}).get("num_failures") and (found, stats["user_count"])

    try:
        found, users = wait_until(rows)
        assert found["operation", "read"]["num_requests"] > found["operation", "write"]["num_requests"] > 0
        assert users == 300
        listening = [each for each in psutil.Process(command.pid).net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
        with pytest.raises(urllib.error.HTTPError, match="403"):
            opener.open(f"http://127.0.0.1:{port}/stop")
    finally:
        command.send_signal(signal.SIGINT)
        command.communicate(timeout=60)
