"""However a command ends, it leaves no process behind and no plausible wrong number."""

import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest
from support import ROOT, STALEBENCH, Result, is_loading, run_arguments, stalebench, start_long_run, wait_until

from harness.servers import install


def descendants(command):
    return psutil.Process(command.pid).children(recursive=True)


def command_line(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def ended_by(command, action):
    processes = descendants(command)
    (home,) = [line.split()[-1] for line in map(command_line, processes) if "supervisor.py" in line]
    action(processes)
    output = command.communicate(timeout=60)[0]
    wait_until(lambda: not any(map(command_line, processes)) and not Path(home).exists())
    return output


class TestSignals:
    @pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
    def test_nothing_is_left_running(self, tmp_path, number):
        command = start_long_run(tmp_path)
        assert len(descendants(command)) > 4
        ended_by(command, lambda _: command.send_signal(number))
        assert stalebench("check", tmp_path).returncode == 3

    def test_ctrl_c_keeps_finished_runs_and_saves_the_current_one_as_invalid(self, tmp_path):
        command = start_long_run(tmp_path, ["no_cache", "ttl_only", "lease"], {"duration": "3s"})
        wait_until(lambda: any(map(is_loading, tmp_path.glob("*ttl_only*"))))
        ended_by(command, lambda _: command.send_signal(signal.SIGINT))
        result = Result(tmp_path)
        assert (command.returncode, len(result.summaries)) == (130, 2)
        assert result["no_cache"]["stale"]["reads"] == 0
        assert (result["ttl_only"]["problems"], result["ttl_only"]["stale"]["rate"]) == (["interrupted"], None)
        assert len(result.history("ttl_only")) > 0


class TestDeaths:
    @pytest.mark.parametrize(
        ("victim", "name"),
        [("harness.load.worker", "worker 1"), ("redis-server", "Redis"), ("postgres -D", "PostgreSQL")],
    )
    def test_a_death_is_named_and_the_next_run_goes_on(self, tmp_path, victim, name):
        command = start_long_run(tmp_path, ["delete_after", "no_cache"], {"duration": "2s"})
        number = signal.SIGQUIT if name == "PostgreSQL" else signal.SIGKILL
        output = ended_by(command, lambda all_: next(p for p in all_ if victim in command_line(p)).send_signal(number))
        result = Result(tmp_path)
        assert command.returncode == 3
        assert f"INVALID RUN of delete_after: {name} " in output
        assert result["delete_after"]["stale"]["rate"] is None
        assert result["no_cache"]["ops"]["reads"] > 0

    def test_a_full_disk(self, tmp_path):
        mounted = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=100k tmpfs "$0" && exec "$@"', tmp_path]
        if sys.platform != "linux" or subprocess.run([*mounted, "true"], capture_output=True).returncode:
            pytest.skip("needs the right to mount a small file system")
        arguments = run_arguments(tmp_path / "out", ["delete_after"], {"duration": "10m", "rate": 2000})
        done = subprocess.run([*mounted, STALEBENCH, *arguments], capture_output=True, text=True, timeout=60)
        assert done.returncode == 3
        assert "No space left on device" in done.stderr
        assert "Traceback" not in done.stderr


def test_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    done = stalebench("--version")
    assert (done.returncode, done.stdout) == (0, f"stalebench {version}\n")


def test_a_wheel_runs_in_a_folder_with_namesakes_on_the_users_own_programs(tmp_path, supervisor):
    uv, site, work = Path(sys.executable).with_name("uv"), tmp_path / "site", tmp_path / "work"
    subprocess.run([uv, "build", "-q", "--wheel", "-o", tmp_path, ROOT], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--no-deps", "--target", site, *tmp_path.glob("*.whl")], check=True)
    (work / "strategies").mkdir(parents=True)
    for name in ("harness.py", "strategies/__init__.py"):
        (work / name).write_text("raise SystemExit('the wrong one')")
    env = os.environ | {"PYTHONPATH": str(site), "STALEBENCH_CACHE": str(tmp_path / "unused")}
    programs = install.binaries(supervisor)
    done = stalebench("run", "-c", "ci", "--set", "duration=300ms", "--server-bin", programs, cwd=work, env=env)
    assert "double_delete (delay 500ms) on ci" in done.stdout
    assert len(list(work.glob("results/*/report.html"))) == 1
    assert (site / "harness/configs/ci.yaml").exists()
    assert not (tmp_path / "unused").exists()
