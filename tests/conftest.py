import os
import textwrap
from functools import partial

import forced
import pytest
import support

from harness.servers.addresses import ignore_client_variables
from harness.servers.embedded import ServerChoice, Servers
from harness.servers.processes import Supervisor

ignore_client_variables()
for name in ("STALEBENCH_POSTGRES", "STALEBENCH_REDIS"):  # tests never touch a developer's own servers
    os.environ.pop(name, None)

_LEASE_WITH = """\
import asyncio, datetime, os, random, time
from pydantic import BaseModel
from harness import Promise, version_of
from strategies.lease import Lease
STARTED = int(time.time())
class Mine(Lease):
    promises = (Promise("never_stale"),)
"""


@pytest.fixture(scope="session")
def supervisor():
    with Supervisor() as supervisor:
        yield supervisor


@pytest.fixture(scope="session")
def servers(supervisor):
    servers = Servers(supervisor, ServerChoice())
    servers.wait()
    return servers


@pytest.fixture(scope="session")
def addresses(servers):
    return servers.addresses


@pytest.fixture
def force(servers, tmp_path):
    return partial(forced.force, servers, tmp_path)


@pytest.fixture(scope="session")
def find(addresses):
    return partial(support.find_races, addresses)


@pytest.fixture
def edit(tmp_path):
    return partial(support.edited, tmp_path)


@pytest.fixture(scope="class")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture
def lease_with(find, tmp_path):
    """Explores `lease` with these methods."""

    def explore(methods, scenario="read_write"):
        (tmp_path / "mine.py").write_text(_LEASE_WITH + textwrap.indent(textwrap.dedent(methods), "    "))
        return find(tmp_path / "mine.py", scenario)

    return explore
