"""FastGP beside its peers: learning, and predicting with known parameters. Each runs on one thread."""

import argparse
import time
from contextlib import suppress
from functools import partial
from itertools import product

import celerite2
import numpy as np
from threadpoolctl import threadpool_limits

from gpenergyd import gp
from tools import gp_series
from tools.gp_peers import PEERS, TooSlow, predict_in_windows
from tools.gp_series import Case, milliseconds, observe, print_head, print_row, sample_times, seconds

SIZES = (256, 1000, 10**4, 10**5, 10**6)
EVERY_CASE = [
    Case(*values)
    for values in product(gp_series.FAMILIES, gp_series.SAMPLINGS, gp_series.LENGTHS, gp_series.NOISES)
]
CASES = [
    Case("Matérn", "even", 5, 0.3),
    Case("Matérn", "gappy", 100, 0.3),
    Case("Matérn", "uneven", 100, 0.01),
    Case("SE", "even", 5, 0.3),
    Case("SE", "gappy", 100, 0.3),
    Case("SE", "uneven", 5, 0.01),
]
PATIENCE = 30  # a peer is stopped once it has taken this many times as long as FastGP
TARGETS = 1000


def draw(case, count, seed):
    """A series, and held-out samples spread over it."""
    rng = np.random.default_rng([seed, count, EVERY_CASE.index(case)])
    t = sample_times(case.sampling, count, rng)
    spread = np.sort(rng.uniform(t[0], t[-1], TARGETS))
    y = observe(case, np.concatenate([t, spread]), rng)
    return t, y[:count], spread, y[count:]


def nlpd(model, targets, observed):
    mean, sd = model.predict(targets, return_std=True)
    return np.mean(0.5 * ((observed - mean) / sd) ** 2 + np.log(sd))


def peers(case, parameters):
    return [kind(case.family, parameters) for kind in PEERS if case.family in kind.families]


def best_windows(peer, case, series, targets, answer, patience):
    """The halo and width that get this peer within 1e-6 of the answer soonest, as if it had known them."""
    probe = slice(0, 10) if targets[0] > series[0][-1] else slice(TARGETS // 2, TARGETS // 2 + 10)
    for halo in case.length * 2 ** np.arange(-2, 8, 0.5):
        found = predict_in_windows(peer, *series, targets[probe], halo, 4 * halo)
        if np.abs(np.array(found) - np.array(answer)[:, probe]).max() < 1e-6:
            break
    timings = {}
    for width in (4 * halo, halo, 16 * halo, np.inf if len(series[0]) <= 1000 else 0):
        limit = min([patience, *timings.values()])
        with suppress(TooSlow):
            timings[width] = timed(partial(predict_in_windows, peer, *series, targets, halo, width), limit)
    if not timings:
        raise TooSlow
    return halo, min(timings, key=timings.get), min(timings.values())


def timed(call, limit):
    """The time of a call that takes a deadline."""
    return seconds(lambda: call(time.perf_counter() + limit), budget=0.01)


def fastest(contenders, ours):
    """The best of (name, function of a time limit) pairs, and its ratio to our time."""
    best, limit = None, PATIENCE * ours
    for name, run in contenders:
        with suppress(TooSlow, np.linalg.LinAlgError, celerite2.driver.LinAlgError):
            if (taken := run(limit)) < limit or best is None:
                best, limit = name, taken
    return (
        ("none finished", "", f"> {PATIENCE}")
        if best is None
        else (best, milliseconds(limit), f"{limit / ours:.1f}")
    )


def time_peer_fit(peer, t, y, targets, limit):
    def fit_and_forecast(deadline):
        learned = peer.learned(t, y - y.mean(), deadline)
        predict_in_windows(
            learned, t, y, targets, (20 if peer.family == "SE" else 4) * learned.length, np.inf
        )

    if not peer.can_take(len(t)):
        raise TooSlow
    return timed(fit_and_forecast, limit)


def fit_row(case, count, seed):
    t, y, spread, held_out = draw(case, count, seed)
    start = (2 * case.length, 2.0, 2 * case.noise)
    model = gp.FastGP(case.kernel(*start[:2]), start[2])
    cells = []
    for ahead in (10, TARGETS):
        targets = t[-1] + np.arange(1.0, ahead + 1)
        ours = seconds(lambda targets=targets: model.fit(t, y).predict(targets, return_std=True), 0.02)
        runs = [(peer.name, partial(time_peer_fit, peer, t, y, targets)) for peer in peers(case, start)]
        name, theirs, ratio = fastest(runs, ours)
        cells += [milliseconds(ours), name, theirs, ratio] if not cells else [ratio]
    # Exact learning is out of reach past a few thousand samples, where it tends to the true values.
    reference = gp.ExactGP if count <= 1000 else partial(gp.FastGP, optimize=False)
    exact = reference(case.kernel(case.length), case.noise).fit(t, y)
    print_row(
        case, f"{count:,}", *cells, f"{nlpd(model, spread, held_out) - nlpd(exact, spread, held_out):+.4f}"
    )


def predict_row(case, count, seed):
    t, y, spread, _ = draw(case, count, seed)
    model = gp.FastGP(case.kernel(case.length), case.noise, optimize=False)
    cells = []
    for targets in (t[-1] + np.arange(1.0, 11), spread):
        answer = model.fit(t, y).predict(targets, return_std=True)
        ours = seconds(lambda targets=targets: model.fit(t, y).predict(targets, return_std=True), 0.02)

        def run(peer, limit, targets=targets, answer=answer):
            return best_windows(peer, case, (t, y), targets, answer, limit)[2]

        rivals = peers(case, (case.length, 1.0, case.noise))
        name, _, ratio = fastest([(peer.name, partial(run, peer)) for peer in rivals], ours)
        cells += [milliseconds(ours), name, ratio]
        if len(cells) == 3:
            cells.append(milliseconds(seconds(partial(model.predict, targets, return_std=True), 0.002)))
    print_row(case, f"{count:,}", *cells)


def warm_up():
    """No peer is to run out of patience on its first call's imports."""
    t, y, *_ = draw(CASES[0], 100, 0)
    for peer in peers(CASES[0], (5.0, 1.0, 0.3)):
        time_peer_fit(peer, t, y, t[-1:], np.inf)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="all 24 kinds of series, not six")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--only", choices=("fit", "predict"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    runs = list(product(EVERY_CASE if options.full else CASES, options.sizes, [options.seed]))
    with threadpool_limits(1):
        warm_up()
        if options.only != "predict":
            print_head(
                "series",
                "n",
                "ms",
                "fastest peer",
                "its ms",
                "ratio",
                "ratio at 1,000 targets",
                "NLPD over exact",
            )
            for run in runs:
                fit_row(*run)
        if options.only != "fit":
            print_head(
                "series",
                "n",
                "10 ahead: ms",
                "fastest peer",
                "ratio",
                "predict alone: ms",
                "1,000 spread: ms",
                "fastest peer",
                "ratio",
            )
            for run in runs:
                predict_row(*run)


if __name__ == "__main__":
    main()
