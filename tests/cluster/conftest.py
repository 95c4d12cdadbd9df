import os
from importlib.util import find_spec

import pytest

from tests.cluster.servers import Servers, until


@pytest.fixture(scope="session")
def extra():
    """Without it a user's run skips, and CI fails."""
    if not find_spec("distributed"):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs the extra: pip install 'domain-cbir[cluster]'")


@pytest.fixture(scope="session")
def servers(extra, tmp_path_factory):
    """One worker has a nanny, which replaces it. The other has two threads."""
    with Servers(tmp_path_factory.mktemp("cluster")) as servers:
        servers.add_worker("--name", "replaceable", "--nthreads", "1")
        servers.add_worker("--name", "threaded", "--nthreads", "2", "--no-nanny")
        yield servers


@pytest.fixture(scope="session")
def observer(servers):
    from distributed import Client

    with Client(servers.address, set_as_default=False) as client:
        yield client


@pytest.fixture
def scheduler(servers, observer, monkeypatch):
    """Its address, once both workers are there."""
    # Or the first check of a worker that is slow to import the package is given up.
    monkeypatch.setattr("domain_cbir.workers.cluster.CONNECT_SECONDS", 60)
    until(lambda: len(observer.nthreads()) == 2)
    return servers.address
