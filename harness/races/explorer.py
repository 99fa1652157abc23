"""A process that explores, apart from the command, since a strategy may block for ever."""

import asyncio
import os
import pickle
import sys
from pathlib import Path

from harness.races.loop import VirtualLoop
from harness.races.search import explore
from harness.servers.addresses import Addresses


async def work(jobs: Path) -> None:
    """Explorers share a folder of jobs, and take one by renaming it."""
    for job in sorted(jobs.glob("*.job")):
        try:
            taken = job.rename(job.with_suffix(f".{os.getpid()}"))
        except FileNotFoundError:
            continue
        spec, workload, scenario = pickle.loads(taken.read_bytes())
        taken.write_bytes(pickle.dumps(await explore(spec, workload, Addresses.from_environment(), scenario)))
        taken.rename(job.with_suffix(".done"))


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(work(Path(sys.argv[1])))
        os._exit(0)
