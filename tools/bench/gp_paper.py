"""Bui et al.'s comparison of solvers: the time to give a series' mean at each of its times."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.linalg import cg
from threadpoolctl import threadpool_limits

from gpenergyd import gp
from tools.bench.gp_series import Case, milliseconds, observe, sample_times, seconds
from tools.markdown import print_head, print_row

CASE = Case("SE", "gappy", 10.0, 0.1)
KERNEL = CASE.kernel(CASE.length)
SIZES = (256, 1000, 4000, 10**4, 10**5, 10**6)
DENSE = 4000  # the most samples for a method that stores the matrix


def direct(t, y):
    return gp.ExactGP(KERNEL, CASE.noise, optimize=False, center=False).fit(t, y).predict(t)


def plain_cg(t, y):
    covariance = KERNEL(t)
    covariance.flat[:: len(t) + 1] += CASE.noise**2
    weights, unfinished = cg(covariance, y, rtol=1e-8)
    assert not unfinished
    return y - CASE.noise**2 * weights


def ifgt_cg(t, y, executor=None):
    model = gp.FastGP(KERNEL, CASE.noise, optimize=False, center=False, solver="cg", executor=executor)
    return model.fit(t, y).predict(t)


def measure(methods):
    rng, curves = np.random.default_rng(0), {name: {} for name in methods}
    print_head("n", *(f"{name}: ms" for name in methods))
    for count in SIZES:
        t = sample_times(CASE.sampling, count, rng)
        y = observe(CASE, t, rng)
        answer = ifgt_cg(t, y)
        for name, method in methods.items():
            if count <= DENSE or method not in (direct, plain_cg):
                assert np.abs(method(t, y) - answer).max() < 1e-6
                curves[name][count] = seconds(partial(method, t, y), 0.3, perf_counter)
        print_row(f"{count:,}", *(milliseconds(c[count]) if count in c else "" for c in curves.values()))
    return curves


def plot(curves, path):
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for (name, curve), style in zip(curves.items(), ("s-", "^-", "o-", "x--"), strict=True):
        axes.loglog(list(curve), [1e3 * time for time in curve.values()], style, label=name)
    axes.set(xlabel="samples", ylabel="milliseconds")
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    with ThreadPoolExecutor(2) as pool, threadpool_limits(1):
        parallel = partial(ifgt_cg, executor=pool)
        curves = measure(
            {"direct": direct, "plain CG": plain_cg, "IFGT-CG": ifgt_cg, "parallel IFGT-CG": parallel}
        )
    if options.plot:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
