"""Makes results/reference/: `make reference`. It takes about 40 minutes, and wants the machine to itself."""

import json
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.common import STALEBENCH

RESULTS = Path(__file__).parents[1] / "results"
FAULTS = "cache_errors cache_outage node_crash feed_outage rollback eviction replica_lag"


def each(option, names):
    return [word for name in names.split() for word in (option, name)]


COMMANDS = [
    ["-s", "all", "-c", "default", "--repeat", "3"],
    ["-s", "all", *each("-c", FAULTS)],
    [*each("-s", "delete_after outbox cdc_notify cdc_wal guarded_cdc versioned_keys_db"), "-c", "admin_writes"],
    [*each("-s", "delete_after versioned_keys guarded_cdc"), "-c", "category_pages"],
    [*each("-s", "cdc_wal ryw_return ryw_bypass"), "-c", "own_writes"],
    ["-c", "ci", "--sweep", "strategies.double_delete.delay=10ms,50ms,200ms,1s", "--repeat", "2"],
]


def publish(full):
    """Summaries only, and of each one's episodes only the two worst, to keep the repository small."""
    reference = RESULTS / "reference"
    shutil.rmtree(reference, ignore_errors=True)
    for path in full.rglob("summary.json"):
        summary = json.loads(path.read_text())
        summary["worst"] = summary["worst"][:2]
        for error in summary["errors"]:
            error["traceback"] = ""  # it has this machine's paths
        (reference / path.parent.name).mkdir(parents=True)
        (reference / path.parent.name / path.name).write_text(json.dumps(summary, separators=(",", ":")) + "\n")
    return subprocess.run([STALEBENCH, "report", reference]).returncode


if __name__ == "__main__":
    full = RESULTS / f"{time.strftime('%Y%m%d-%H%M%S')}-reference"
    for place, arguments in enumerate(COMMANDS):
        subprocess.run([STALEBENCH, "run", *arguments, "--out", full / str(place)])
    raise SystemExit(publish(full))
