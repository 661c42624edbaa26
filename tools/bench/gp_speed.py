"""FastGP beside its peers: learning, and predicting with known parameters. Each runs on one thread."""

import argparse
import time
from functools import partial
from itertools import product

import celerite2
import numpy as np
from threadpoolctl import threadpool_limits

from gpenergyd import gp
from tools.bench import gp_series
from tools.bench.gp_peers import PEERS, Ours, TooSlow, predict_in_windows
from tools.bench.gp_series import Case, milliseconds, observe, sample_times, seconds
from tools.markdown import print_head, print_row

SIZES = (1000, 10**4, 10**5, 10**6)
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
PATIENCE = 20  # a peer is stopped once it has taken this many times as long as FastGP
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


def least_halo(case, t, y, targets, answer):
    """The narrowest halo that keeps ten of the targets within 1e-6. The peers get it for nothing."""
    probe = slice(len(targets) // 2 - 5, len(targets) // 2 + 5)
    ours = Ours(case.family, (case.length, 1.0, case.noise))
    for halo in case.length * 2 ** np.arange(-2, 8, 0.25):
        found = predict_in_windows(ours, t, y, targets[probe], halo, 4 * halo)
        if np.abs(np.array(found) - np.array(answer)[:, probe]).max() < 1e-6:
            return halo
    raise AssertionError("no window gives the answer")


def timed(call, limit):
    """The time of a call that takes a deadline, or infinity if it cannot finish."""
    try:
        return seconds(lambda: call(time.thread_time() + limit), budget=0.005)
    except (TooSlow, np.linalg.LinAlgError, celerite2.driver.LinAlgError):
        return np.inf


def ratio(theirs, ours):
    return f"{theirs / ours:.1f}" if theirs < np.inf else f"> {PATIENCE}"


def peer_fit(peer, t, y, horizons, limit):
    """The times of learning and then each forecast, which is made from the last samples alone."""
    learned = []
    learning = timed(lambda deadline: learned.append(peer.learned(t, y - y.mean(), deadline)), limit)
    if learning == np.inf:
        return [np.inf] * len(horizons)
    halo = (20 if peer.family == "SE" else 4) * learned[0].length
    forecasts = (partial(predict_in_windows, learned[0], t, y, targets, halo, np.inf) for targets in horizons)
    return [learning + timed(forecast, np.inf) for forecast in forecasts]


def fit_row(case, count, seed):
    t, y, spread, held_out = draw(case, count, seed)
    start = (2 * case.length, 2.0, 2 * case.noise)
    model = gp.FastGP(case.kernel(*start[:2]), start[2])
    horizons = [t[-1] + np.arange(1.0, ahead + 1) for ahead in (10, TARGETS)]
    ours = [seconds(partial(fit_and_predict, model, t, y, targets), 0.02) for targets in horizons]
    theirs = {peer.name: peer_fit(peer, t, y, horizons, PATIENCE * ours[1]) for peer in peers(case, start)}
    best = np.min(list(theirs.values()), axis=0)
    truth = gp.FastGP(case.kernel(case.length), case.noise, optimize=False).fit(t, y)
    excess = nlpd(model, spread, held_out) - nlpd(truth, spread, held_out)
    winner = min(theirs, key=theirs.get) if best[0] < np.inf else ""
    print_row(case, f"{count:,}", milliseconds(ours[0]), winner, *map(ratio, best, ours), f"{excess:+.4f}")


def fit_and_predict(model, t, y, targets):
    return model.fit(t, y).predict(targets, return_std=True)


def fastest_prediction(case, t, y, targets, halo, limit):
    """The fastest peer's name and time, each peer trying windows of several widths."""
    widths = (4 * halo, 16 * halo, halo, 0.0) if len(targets) > 10 else (np.inf,)
    # On a long series the heats are run over a tenth of it.
    share = 10 if len(t) >= 10**4 and len(targets) > 10 else 1
    winner, best = None, np.inf
    for peer, width in product(peers(case, (case.length, 1.0, case.noise)), widths):
        heat = partial(predict_in_windows, peer, t, y, targets[: len(targets) // share], halo, width)
        if (taken := timed(heat, min(limit / share, best))) < best:
            winner, best = (peer, width), taken
    if winner and share > 1:
        best = timed(partial(predict_in_windows, winner[0], t, y, targets, halo, winner[1]), 2 * limit)
    return winner[0].name if best < np.inf else "", best


def predict_row(case, count, seed):
    t, y, spread, _ = draw(case, count, seed)
    model, centred = gp.FastGP(case.kernel(case.length), case.noise, optimize=False), y - y.mean()
    # A peer's intake is centring. Ours also checks and copies the whole series.
    our_intake, their_intake = seconds(partial(model.fit, t, y)), seconds(lambda: y - y.mean())
    cells = []
    for targets in (t[-1] + np.arange(1.0, 11), spread):
        predict = partial(model.predict, targets, return_std=True)
        ours, (mean, sd) = seconds(predict, 0.01), predict()
        halo = least_halo(case, t, centred, targets, (mean - y.mean(), sd))
        name, theirs = fastest_prediction(case, t, centred, targets, halo, PATIENCE * (ours + our_intake))
        cells += [
            milliseconds(ours),
            name,
            ratio(theirs, ours),
            ratio(theirs + their_intake, ours + our_intake),
        ]
    print_row(case, f"{count:,}", *cells)


def warm_up():
    """No peer is to run out of patience on its first call's imports."""
    t, y, *_ = draw(CASES[0], 100, 0)
    for peer in peers(CASES[0], (5.0, 1.0, 0.3)):
        peer_fit(peer, t, y, [t[-1:]], np.inf)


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
            print_head("series", "n", "ms", "fastest peer", "ratio", "at 1,000 targets", "excess NLPD")
            for run in runs:
                fit_row(*run)
        if options.only != "fit":
            rest = "fastest peer", "ratio", "with intake"
            print_head("series", "n", "10 ahead: ms", *rest, "1,000 spread: ms", *rest)
            for run in runs:
                predict_row(*run)


if __name__ == "__main__":
    main()
