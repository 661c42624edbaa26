"""DistributedGP on hourly traffic: 600 hours predict the next 10, rolling. Needs GPENERGYD_DATA."""

import argparse
import time
import warnings

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from threadpoolctl import threadpool_limits

from gpenergyd import gp
from gpenergyd.formats.trace import read_trace
from tools.bench.inputs import data_folder
from tools.markdown import print_head, print_row

TRAIN, TEST = 600, 10
HOURS = np.arange(float(TRAIN + TEST))
FILES = {
    "Milan": "milan-internet-hourly.csv",
    "ISP, transatlantic": "isp-transatlantic-hourly.csv",
    "ISP, UK academic": "isp-uk-academic-hourly.csv",
}
MODELS = {"one expert": {}, "four experts": {"experts": 4}}
FULL_MODELS = {f"four, {name}": {"experts": 4, "fusion": name} for name in ("mirror", "softmax", "rbcm")}


def windows(values):
    for series in values.T:
        for start in range(TRAIN, len(series) - TEST + 1, TEST):
            yield series[start - TRAIN : start + TEST]


def score(window, models):
    """The error of yesterday, last week and each model, then the first model's coverage."""
    past, actual = window[:TRAIN], window[TRAIN:]
    fits = [gp.DistributedGP(**settings).fit(HOURS[:TRAIN], past) for settings in models.values()]
    means, sds = zip(*(fit.predict(HOURS[TRAIN:], return_std=True) for fit in fits), strict=True)
    errors = [
        np.mean(np.abs(guess / actual - 1)) for guess in (past[-24:][:TEST], past[-168:][:TEST], *means)
    ]
    return [*errors, np.mean(np.abs(means[0] - actual) < 1.96 * sds[0])]


def accuracy(data, models):
    print_head("series", "forecasts", "yesterday", "last week", *models, "95% band covers")
    for name, values in data.items():
        scores = np.array([score(window, models) for window in windows(values)])
        *errors, covered = scores.mean(axis=0)
        print_row(name, len(scores), *(f"{error:.1%}" for error in errors), f"{covered:.0%}")


def timed(model, X, y, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        model.fit(X, y)
        seconds.append(time.process_time() - start)
    return min(seconds)


def speed(data):
    """The publication's kernel, from the same start, on the same standardised values."""
    ours = gp.Periodic(168) + gp.Periodic(24) + gp.SquaredExponential(10)
    # scikit-learn's periodic kernel has a factor of 2 in its exponent.
    week, day = (kernels.ExpSineSquared(2**0.5, period, periodicity_bounds="fixed") for period in (168, 24))
    theirs = 1.0 * week + 1.0 * day + 1.0 * kernels.RBF(10) + kernels.WhiteKernel(0.09)
    variants = {"four experts": {"experts": 4}, "four, exact ADMM": {"experts": 4, "admm": "exact"}}
    names = ["series", "scikit-learn", "ours", "times faster", "log likelihood, ours less theirs"]
    print_head(*names, *variants, "default kernel")
    for name, values in data.items():
        X, raw = HOURS[:TRAIN, None], values[:TRAIN, -1]
        y = (raw - raw.mean()) / raw.std()
        peer, model = GaussianProcessRegressor(theirs), gp.DistributedGP(ours, 0.3)
        slow, quick = timed(peer, X, y, 1), timed(model, X, y, 3)
        reached = gp.ExactGP(model.kernel_, model.noise_, optimize=False).fit(X, y).log_likelihood_
        others = [timed(gp.DistributedGP(ours, 0.3, **settings), X, y, 1) for settings in variants.values()]
        others.append(timed(gp.DistributedGP(), X, raw, 3))
        cells = [f"{slow / quick:.0f}", f"{reached - peer.log_marginal_likelihood_value_:+z.1f}"]
        print_row(name, f"{slow:.1f} s", f"{quick:.3f} s", *cells, *(f"{each:.3f} s" for each in others))


def growth():
    print_head("points, 5 minutes apart", "experts", "fit", "100 forecasts")
    for count in (1_000, 10_000, 100_000):
        times = 300.0 * np.arange(count + 100)
        y = 40 + 20 * np.sin(2 * np.pi * times / 86400) + np.random.default_rng(0).normal(size=len(times))
        model = gp.DistributedGP()
        fit, start = timed(model, times[:count], y[:count], 1), time.process_time()
        model.predict(times[count:], return_std=True)
        print_row(f"{count:,}", len(model.blocks_), f"{fit:.2f} s", f"{time.process_time() - start:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="score the three published fusions too")
    folder = data_folder() / "traffic"
    models = MODELS | FULL_MODELS if parser.parse_args().full else MODELS
    data = {name: read_trace(folder / file).values for name, file in FILES.items()}
    warnings.filterwarnings("ignore", module="sklearn")
    # Load both BLAS libraries before limiting them.
    gp.DistributedGP()
    with threadpool_limits(1):
        speed(data)
        growth()
        accuracy(data, models)


if __name__ == "__main__":
    main()
