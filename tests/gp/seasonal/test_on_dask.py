import json

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from gpenergyd import gp
from gpenergyd.cli.analysis.forecast import forecast
from gpenergyd.gp.seasonal.experts import ToeplitzExpert
from tests.gp.seasonal.series import Fatal, drawn

T, Y = drawn()
FUTURE = np.arange(240, 250)


def fitted(kernel=None, **settings):
    return gp.DistributedGP(kernel, experts=4, **settings).fit(T, Y)


@pytest.mark.parametrize("admm", ["proximal", "exact"])
def test_a_cluster_gives_the_same_forecast(dask_client, admm):
    kernel = gp.Matern(1.5, 5)
    there, here = (fitted(kernel, admm=admm, executor=on).predict(FUTURE, True) for on in (dask_client, None))
    assert_allclose(there, here, atol=1e-7)


def test_experts_are_sent_at_the_start_and_never_again(dask_client, monkeypatch):
    sent = []
    monkeypatch.setattr(ToeplitzExpert, "__getstate__", lambda block: sent.append(1) or vars(block))
    fitted(gp.Matern(1.5, 5), optimize=False, executor=dask_client).predict(FUTURE)
    at_the_start = len(sent)
    model = fitted(gp.Matern(1.5, 5), executor=dask_client)
    model.predict(FUTURE)
    assert model.n_iter_ > 3
    assert len(sent) == 2 * at_the_start > 0


def test_an_error_on_a_worker_arrives_as_itself(dask_client):
    with pytest.raises(gp.ConvergenceError, match="not positive definite"):
        fitted(gp.SquaredExponential(1e3), noise=1e-12, optimize=False, executor=dask_client).predict(FUTURE)


def test_the_command_forecasts_on_a_scheduler(dask_client, tmp_path):
    trace = tmp_path / "trace.csv"
    np.savetxt(trace, np.column_stack([T, Y, -Y]), "%g", ",", header="time,a,b", comments="")

    def means(*more):
        result = CliRunner().invoke(forecast, [str(trace), "--horizon", "3", "--json", *more])
        return [series["mean"] for series in json.loads(result.stdout)["series"].values()]

    assert_allclose(means("--scheduler", dask_client.scheduler.address), means(), atol=1e-7)


def test_a_worker_killed_in_mid_fit_changes_nothing(dask_client, tmp_path):
    before = set(dask_client.nthreads())
    survivor = fitted(Fatal(tmp_path / "gradients", 5), executor=dask_client)
    assert len(before - set(dask_client.nthreads())) == 1
    assert_allclose(survivor.predict(FUTURE), fitted(gp.SquaredExponential(5)).predict(FUTURE), atol=1e-7)
    dask_client.wait_for_workers(2)
