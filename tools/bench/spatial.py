"""The local models on real spatial data beside GPBoost, and their growth with the number of points.

Times are CPU seconds on one core.
Run as: python -m tools.bench.spatial {heaton,airs,scaling,validate} [--full]
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
from scipy.spatial import KDTree

from gpenergyd import gp
from gpenergyd.formats.table import read_table
from gpenergyd.gp import scores
from gpenergyd.gp.workers import one_blas_thread
from tools.bench.inputs import data_folder
from tools.markdown import print_head, print_row

METHODS = {"PIC": gp.PIC, "DDM": gp.DDM, "LPR": gp.LPR, "BaggedGP": gp.BaggedGP}
PUBLISHED = {
    "PIC, halo=0": partial(gp.PIC, halo=0),
    "DDM, published=True": partial(gp.DDM, published=True),
    "LPR, shared=False": partial(gp.LPR, shared=False),
    "BaggedGP, 40 bags from all the data": partial(gp.BaggedGP, bags=40, pool=10**9),
}


class InverseDistance:
    """The mean of 30 neighbours, weighted by their inverse distance."""

    def fit(self, X, y):
        self.tree, self.y = KDTree(X), y

    def predict(self, X, return_std):
        distances, rows = self.tree.query(X, 30)
        return np.average(self.y[rows], axis=1, weights=1 / np.maximum(distances, 1e-9)), None


class Vecchia:
    """GPBoost with an exponential kernel, which may be learned from a sample of the points."""

    def __init__(self, learn_from, neighbours):
        import gpboost

        self.make = partial(
            gpboost.GPModel,
            cov_function="exponential",
            gp_approx="vecchia",
            num_neighbors=20,
            num_parallel_threads=1,
        )
        self.learn_from, self.neighbours = learn_from, neighbours

    def fit(self, X, y):
        self.mean, self.y = y.mean(), y - y.mean()
        rows = np.random.default_rng(0).permutation(len(X))[: self.learn_from]
        learner = self.make(gp_coords=X[rows])
        learner.fit(y=self.y[rows])
        self.parameters = np.ravel(learner.get_cov_pars())
        self.model = self.make(gp_coords=X)
        self.model.set_prediction_data(num_neighbors_pred=self.neighbours)

    def predict(self, X, return_std):
        found = self.model.predict(y=self.y, cov_pars=self.parameters, gp_coords_pred=X, predict_var=True)
        return found["mu"] + self.mean, np.sqrt(found["var"])


def read(name):
    """Longitude, latitude and the target."""
    return read_table(data_folder() / "spatial" / name).values[:, :3]


def trial(model, train, test):
    """The mean and sd at the test points, and the CPU seconds spent on training and on testing."""
    start = time.process_time()
    model.fit(train[:, :-1], train[:, -1])
    trained = time.process_time()
    mean, sd = model.predict(test[:, :-1], return_std=True)
    return mean, sd, trained - start, time.process_time() - trained


def compare(train, test, peers, full):
    print_head("method", "RMSE", "NLPD", "95% band covers", "train, s", "test, s", "total, over PIC's")
    y, first = test[:, -1], None
    ours = {name: make() for name, make in (METHODS | (PUBLISHED if full else {})).items()}
    for name, model in (ours | {"Inverse distance": InverseDistance()} | peers).items():
        mean, sd, training, testing = trial(model, train, test)
        first = first or training + testing
        bands = "", ""
        if sd is not None:
            bands = f"{scores.nlpd(y, mean, sd):.3f}", f"{scores.coverage(y, mean, sd):.1%}"
        times = (f"{each:.1f}" for each in (training, testing, (training + testing) / first))
        print_row(name, f"{scores.mean_squared_error(y, mean) ** 0.5:.3f}", *bands, *times)


def vecchia_ladder(*settings):
    return {
        f"GPBoost, learned from {f'{points:,}' if points else 'all'}, {neighbours} neighbours": Vecchia(
            points, neighbours
        )
        for points, neighbours in settings
    }


def heaton(full):
    peers = vecchia_ladder((5000, 30), (5000, 100), *([(5000, 200), (None, 40)] if full else []))
    compare(read("heaton-train.csv"), read("heaton-test.csv"), peers, full)


def airs(full):
    rows = np.random.default_rng(0).permutation(read("airs-co2.csv"))
    peers = vecchia_ladder((2000, 30), (5000, 30), (5000, 100), *([(15000, 200)] if full else []))
    compare(rows[len(rows) // 10 :], rows[: len(rows) // 10], peers, full)


def validate(full):
    """Within Heaton's training set: hold out the pixels under its own clouds, mirrored or moved."""
    rows = read("heaton-train.csv")
    pixels = tuple(np.unique(along, return_inverse=True)[1] for along in rows.T[:2])
    clear = np.zeros([along.max() + 1 for along in pixels], dtype=bool)
    clear[pixels] = True
    folds = [sky[pixels] for sky in (clear[:, ::-1], clear[::-1, ::-1], np.roll(clear, (170, -110), (0, 1)))]
    print_head("method", "RMSE in each fold", "mean")
    for name, make in (METHODS | (PUBLISHED if full else {})).items():
        means = [trial(make(), rows[kept], rows[~kept])[0] for kept in folds]
        errors = [
            scores.mean_squared_error(rows[~kept, -1], mean) ** 0.5
            for kept, mean in zip(folds, means, strict=True)
        ]
        print_row(name, ", ".join(f"{error:.3f}" for error in errors), f"{np.mean(errors):.3f}")


def grow(name, points, tested):
    """In a fresh process: seconds to fit and to predict, the megabytes added at the peak, and the RMSE."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    rng = np.random.default_rng(0)
    X = rng.random((points + tested, 2))
    y = np.sin(9 * X).prod(axis=1) + 0.3 * np.cos(150 * X).prod(axis=1) + 0.1 * rng.normal(size=len(X))
    rows = np.column_stack([X, y])
    mean, _, training, testing = trial(METHODS[name](), rows[tested:], rows[:tested])
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    return training, testing, megabytes, scores.mean_squared_error(y[:tested], mean) ** 0.5


def scaling(full):
    print_head("method", "points", "queries", "train, s", "test, s", "MB", "RMSE")
    runs = [(name, points, points // 100) for name in METHODS for points in (10**5, 10**6)]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for run in [("PIC", 10**6, 10**6), *runs]:
            figures = pool.submit(grow, *run).result()
            print_row(*map(format, (*run, *figures), ("", ",", ",", ".1f", ".1f", ".0f", ".3f")))


def main():
    benchmarks = {run.__name__: run for run in (heaton, airs, scaling, validate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks, nargs="?", default="heaton")
    parser.add_argument(
        "--full", action="store_true", help="add the published forms and GPBoost's slow settings"
    )
    arguments = parser.parse_args()
    with one_blas_thread():
        benchmarks[arguments.benchmark](arguments.full)


if __name__ == "__main__":
    main()
