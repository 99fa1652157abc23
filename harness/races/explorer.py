"""A process that explores, apart from the command, since a strategy may block for ever."""

import asyncio
import gc
import math
import os
import pickle
import sys
import time
from pathlib import Path

from harness.races.loop import VirtualLoop
from harness.races.search import explore
from harness.servers.addresses import Addresses

_LEAST_SHARE = 0.06


async def work(jobs: Path, deadline: float, explorers: int) -> None:
    """Explorers share a folder of jobs, and take one by renaming it. Its file's date says when it is due."""
    while waiting := sorted(jobs.glob("*.job")):
        job, rounds = waiting[0], math.ceil(len(waiting) / explorers)
        # More than an even share, since most jobs need far less.
        seconds = (deadline - time.time()) * max(2 / (rounds + 1), _LEAST_SHARE)
        try:
            os.utime(job, (0, time.time() + seconds))
            taken = job.rename(job.with_suffix(f".{os.getpid()}"))
        except FileNotFoundError:
            continue
        spec, workload, scenario = pickle.loads(taken.read_bytes())
        finding = await explore(spec, workload, Addresses.from_environment(), scenario, seconds=seconds)
        taken.write_bytes(pickle.dumps(finding))
        taken.rename(job.with_suffix(".done"))


if __name__ == "__main__":
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)  # most of a replay's objects are gone by then; all that is remembered stays
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(work(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])))
        os._exit(0)
