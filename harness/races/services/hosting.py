"""Setting a service up for its exploration, and removing it however that ends."""

import asyncio
import re
import secrets
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path

import uvloop

from harness.base import interrupts
from harness.base.errors import BadInput
from harness.catalog.services import Service
from harness.catalog.specs import Spec
from harness.races.findings import NOT_FOR_SERVICES, Finding
from harness.races.habits import RAISED
from harness.races.scenarios import Scenario
from harness.races.services.exploration import Exploration
from harness.races.services.site import MOST_ROWS, VALUES_FOR_A_ROW, Site
from harness.races.services.strategies import as_a_service
from harness.servers.embedded import Servers
from harness.service.deployment import Deployment
from harness.workload.schema import Workload

_LEAST_TTL = timedelta(hours=1)  # so that no entry lapses while calls are held


def can_explore(scenario: Scenario) -> bool:
    """A call's owner is known only by its node, and time cannot be made to pass."""
    return not scenario.shared_nodes and not scenario.time_passes and len(scenario.products) == 1


def explore(
    subject: Service | Spec, workload: Workload, scenarios: Sequence[Scenario], servers: Servers, folder: Path,
    seconds: float, show: Callable[[str], None], prune: bool = True,
) -> list[Finding]:  # fmt: skip
    """One finding for each scenario. `folder` is private, and does not outlive the command."""
    workload = workload.model_copy(update={"ttl": max(workload.ttl, _LEAST_TTL), "keys": MOST_ROWS})
    service = subject if isinstance(subject, Service) else as_a_service(subject, workload, folder)
    name, possible = f"stalebench_{secrets.token_hex(4)}", list(filter(can_explore, scenarios))

    async def run() -> list[Finding]:
        deployment = Deployment(service, workload, servers.addresses, name, folder / name)
        try:
            show(f"{service.name}: setting it up")
            prepared = await deployment.prepare(writes=VALUES_FOR_A_ROW * MOST_ROWS + 1)
            site = Site(service, workload, deployment.database, prepared)
            try:
                return await Exploration(site, prepared.trial.delay_seconds, show, prune).run(possible, seconds)
            finally:
                await site.close()
        finally:
            await deployment.remove()

    async def watched() -> list[Finding]:
        work = asyncio.create_task(run())
        try:
            while not (await asyncio.wait([work], timeout=0.1))[0]:
                interrupts.check()
                servers.check_alive()
            return work.result()
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    try:
        findings = uvloop.run(watched()) if possible else []
    except BadInput as error:
        if service is subject:
            raise
        said = re.search(r'answered 500: "(.*?)"?$', str(error), re.MULTILINE)  # or it failed as it started
        why = f"{RAISED} {said[1] if said else str(error).splitlines()[-1].strip()}"[:200]
        findings = [Finding(service.name, each.name, limits=[why]) for each in possible]
    found = {finding.scenario: finding for finding in findings}
    return [found.get(each.name, Finding(service.name, each.name, limits=[NOT_FOR_SERVICES])) for each in scenarios]
