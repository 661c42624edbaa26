"""ExactGP beside scikit-learn's GaussianProcessRegressor: CPU time to fit, likelihood and held-out error."""

import time
import warnings

import click
import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from threadpoolctl import threadpool_limits

from gpenergyd import gp
from tools.markdown import print_head, print_row

SIZES = ["10x1", "30x1", "100x1", "1000x1", "30x5", "300x5", "1000x5", "100x20", "500x20"]


def measure(points: int, dimensions: int, seed: int) -> np.ndarray:
    """For us and then the peer: CPU seconds, log likelihood and held-out root mean square error."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 5, (points + 500, dimensions))
    y = np.sin(X[:, :3] * rng.uniform(0.5, 2, 3)[:dimensions]).sum(axis=1) + 0.1 * rng.normal(size=len(X))
    y -= y[:points].mean()
    # From shorter lengths, the peer stops at once on "all noise".
    lengths = np.full(dimensions, dimensions**0.5)
    peer = GaussianProcessRegressor(1.0 * kernels.RBF(lengths) + kernels.WhiteKernel(0.1))
    rows = []
    for model, score in (gp.ExactGP(), "log_likelihood_"), (peer, "log_marginal_likelihood_value_"):
        start = time.process_time()
        model.fit(X[:points], y[:points])
        seconds = time.process_time() - start
        error = np.sqrt(np.mean((model.predict(X[points:]) - y[points:]) ** 2))
        rows.append([seconds, getattr(model, score), error])
    return np.array(rows)


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, metavar="[POINTSxDIMENSIONS]...")
def main(sizes: tuple[str, ...]) -> None:
    warnings.simplefilter("ignore")
    measure(10, 1, 0)  # Imports are not timed.
    print_head("size", "ours, ms", "scikit-learn, ms", "times as fast", "likelihood gained", "error ratio")
    for size in sizes or SIZES:
        points, dimensions = map(int, size.split("x"))
        with threadpool_limits(1):
            runs = [measure(points, dimensions, seed) for seed in range(min(10, max(1, 1000 // points)))]
        ours, theirs = np.mean(runs, axis=0)
        times = f"{1e3 * ours[0]:,.1f}", f"{1e3 * theirs[0]:,.1f}", f"{theirs[0] / ours[0]:.1f}"
        print_row(size, *times, f"{ours[1] - theirs[1]:.1f}", f"{ours[2] / theirs[2]:.2f}")


if __name__ == "__main__":
    main()
