import logging

import pytest


@pytest.fixture(scope="session")
def dask_client():
    """A real scheduler and two worker processes, on loopback."""
    distributed = pytest.importorskip("distributed")
    # Even with no dashboard the scheduler serves HTTP, which needs an address to stay on loopback.
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client
