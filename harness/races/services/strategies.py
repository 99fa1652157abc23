"""A strategy as a service. Its threads and its own connections pass the proxies, where they can be held."""

import pickle
import shlex
from pathlib import Path

from harness.catalog.service_file import ServiceFile
from harness.catalog.services import Service
from harness.catalog.specs import Spec
from harness.model.layout import new_run_name
from harness.servers.processes import module_command
from harness.workload.schema import Workload


def as_a_service(spec: Spec, workload: Workload, folder: Path) -> Service:
    """`folder` is private, and does not outlive the command."""
    name = new_run_name()
    (job := folder / f"{name}.strategy").write_bytes(pickle.dumps((spec, workload, name)))
    promises = spec.describe(workload).promises
    file = {
        "setup": _command("setup", job),
        "start": _command("start", job),
        "truth": {"table": f"{name}.products", "key": "id", "column": "write_id"},
        "read": {"path": "/{key}"},
        "write": {"path": "/{key}/{value}"},
        "promises": [{"guarantee": each.guarantee, "despite": sorted(each.despite)} for each in promises],
        "redis": False,  # it may cache in its own memory
    }
    return Service(spec.name, str(Path.cwd() / spec.name), ServiceFile.model_validate(file), spec.tree)


def _command(verb: str, job: Path) -> str:
    return "exec " + shlex.join(module_command("harness.races.services.host", verb, str(job)))
