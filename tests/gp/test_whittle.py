import numpy as np
import pytest

from gpenergyd.gp import Matern, SquaredExponential, whittle
from gpenergyd.gp.fast.search import Search
from gpenergyd.gp.fast.terms import as_terms
from tests.gp.draws import TIMES, draw


@pytest.mark.parametrize("missing", [0.0, 0.3])
@pytest.mark.parametrize(
    "kernel", [SquaredExponential(10), Matern(1.5, 6), SquaredExponential(20) + Matern(0.5, 3, 0.6)], ids=repr
)
def test_pooled_series_give_the_true_values_despite_gaps_and_their_own_means(kernel, missing):
    rng = np.random.default_rng(1)
    rows = draw(kernel, 0.3, np.arange(500.0), rng, series=100) + rng.uniform(0, 50, (100, 1))
    rows[rng.random(rows.shape) < missing] = np.nan
    rows[0] = np.nan
    learned, noise = whittle.learn(rows, kernel.rescaled(100, 0.001), 1e-3)
    assert learned.theta == pytest.approx(kernel.theta, abs=0.1 if len(kernel.terms) == 1 else 0.3)
    assert noise == pytest.approx(0.3, rel=0.1)


def test_a_warm_start_moves_no_further_than_its_steps_allow():
    y = draw(Matern(1.5, 10), 0.2, np.arange(256.0), np.random.default_rng(2))
    best = whittle.learn(y, Matern(1.5), 1.0)
    assert whittle.learn(y, *best, warm=True)[0].theta == pytest.approx(best[0].theta, abs=0.02)
    assert whittle.learn(y, Matern(1.5, 3), 1.0, warm=True, max_iter=0)[0].length == pytest.approx(3)


@pytest.mark.parametrize(
    "rows", [np.full((2, 64), 0.1), np.full((2, 64), np.nan), [1, np.nan, 3, np.nan, 2], np.empty((0, 9)), []]
)
def test_nothing_to_learn_leaves_the_values(rows):
    assert whittle.learn(rows, Matern(0.5, 7), 0.2) == (Matern(0.5, 7), 0.2)


def test_infinity_is_refused():
    with pytest.raises(ValueError, match="finite"):
        whittle.learn([1, 2, np.inf, 4, 5], Matern(), 0.1)


@pytest.mark.parametrize("times", ["even", "gappy", "repeated", "uneven", "unix"])
def test_the_spectrum_at_any_times_gives_the_true_length_and_variance(times):
    rng = np.random.default_rng(3)
    kernel, t = SquaredExponential(6), TIMES[times](400, rng)
    spectra = [whittle.spectrum_at(t, y - y.mean(), 1.0) for y in draw(kernel, 0.5, t, rng, series=100)]
    mean = spectra[0]._replace(power=np.mean([spectrum.power for spectrum in spectra], axis=0))
    search = Search(as_terms(kernel, 1.0), 1.0, 400.0)
    point, noise, *_ = search.whittle(mean, search.starts(), 2, 30)
    assert [*np.exp(point), noise] == pytest.approx([6, 2, 0.5], rel=0.1)
