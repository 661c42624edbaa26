"""Other ways to the same Gaussian process, each with its best settings, behind two methods."""

import time

import celerite2
import george
import numpy as np
from scipy import linalg, optimize
from sklearn import gaussian_process

from gpenergyd import gp
from tools.bench.gp_series import Case


class TooSlow(Exception):
    """A peer has lost by so much that waiting for it would show nothing more."""


class Peer:
    """A process of one family at sorted times. Parameters are (length, scale, noise); y is centred."""

    name: str
    families = ("SE", "Matérn")

    def __init__(self, family, parameters):
        self.family = family
        self.length, self.scale, self.noise = parameters

    def can_take(self, count):
        """Whether this many samples fit in memory and in patience."""
        return count <= 1500

    def cost(self, t, y):
        """Minus the log likelihood, and its gradient in log parameters if the peer has one."""
        raise NotImplementedError

    def predict(self, t, y, targets):
        """The mean and the latent variance."""
        raise NotImplementedError

    def learned(self, t, y, deadline):
        """A peer at the maximum likelihood. The tolerance is as loose as leaves its forecasts unchanged."""

        def per_sample(theta):
            if time.thread_time() > deadline or not self.can_take(len(t)):
                raise TooSlow
            cost = type(self)(self.family, np.exp(theta)).cost(t, y)
            # Per sample, so that the optimiser's first step is a sensible one.
            return (cost[0] / len(t), cost[1] / len(t)) if jac else cost / len(t)

        start = np.log([self.length, self.scale, self.noise])
        bounds = [(value - 3, value + 3) for value in start]
        jac = isinstance(self, ScikitLearn)
        best = optimize.minimize(
            per_sample, start, jac=jac, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5, "eps": 1e-5}
        )
        return type(self)(self.family, np.exp(best.x))


class Celerite(Peer):
    name = "celerite2"
    families = ("Matérn",)

    def can_take(self, count):
        return True

    def _process(self, t, eps):
        term = celerite2.terms.Matern32Term(sigma=self.scale, rho=self.length, eps=eps / self.length)
        process = celerite2.GaussianProcess(term)
        process.compute(t - t[0], diag=self.noise**2, check_sorted=False)
        return process

    def cost(self, t, y):
        return -self._process(t, 0.03).log_likelihood(y)

    def predict(self, t, y, targets):
        # Its kernel tends to Matérn's as eps falls. Learning is faster with a large one.
        return self._process(t, 5e-4).predict(y, t=targets - t[0], return_var=True)


class Banded(Peer):
    """LAPACK's banded Cholesky, with the kernel cut off where it no longer matters."""

    name = "scipy banded"

    def _reach(self):
        return self.length * (7 if self.family == "SE" else 16)

    def can_take(self, count):
        return count * min(count, self._reach()) <= 2e7

    def _kernel(self, lags):
        if self.family == "SE":
            return self.scale**2 * np.exp(np.maximum(-0.5 * (lags / self.length) ** 2, -100))
        x = np.minimum(np.abs(lags) * (3**0.5 / self.length), 100)
        return self.scale**2 * (1 + x) * np.exp(-x)

    def _factor(self, t):
        width = int((np.searchsorted(t, t + self._reach(), "right") - np.arange(len(t))).max())
        if (np.diff(t) == 1).all():
            band = np.tile(self._kernel(np.arange(width)), (len(t), 1))
        else:
            later = np.lib.stride_tricks.sliding_window_view(np.pad(t, (0, width - 1), "edge"), width)
            band = self._kernel(later - t[:, None])
        band[:, 0] += self.noise**2
        return linalg.cholesky_banded(band.T, lower=True, overwrite_ab=True, check_finite=False)

    def cost(self, t, y):
        factor = self._factor(t)
        white = linalg.lapack.dtbtrs(factor, y, uplo="L")[0]
        return white @ white / 2 + np.log(factor[0]).sum()

    def predict(self, t, y, targets):
        columns = np.vstack([y, self._kernel(targets[:, None] - t)]).T
        white = linalg.lapack.dtbtrs(self._factor(t), columns, uplo="L", overwrite_b=True)[0]
        return white[:, 0] @ white[:, 1:], self.scale**2 - np.einsum("ij,ij->j", white[:, 1:], white[:, 1:])


class George(Peer):
    """With its hierarchical solver where that is the faster: for long series and a squared exponential."""

    name = "george"

    def can_take(self, count):
        return count <= (20_000 if self.family == "SE" else 1500)

    def _process(self, t):
        shape = george.kernels.ExpSquaredKernel if self.family == "SE" else george.kernels.Matern32Kernel
        kernel = self.scale**2 * shape(self.length**2)
        solver = {"solver": george.HODLRSolver, "tol": 1e-8} if len(t) > 250 and self.family == "SE" else {}
        process = george.GP(kernel, white_noise=2 * np.log(self.noise), **solver)
        process.compute(t)
        return process

    def cost(self, t, y):
        # Its own gradient inverts the matrix, which costs more than differences do.
        return -self._process(t).log_likelihood(y)

    def predict(self, t, y, targets):
        return self._process(t).predict(y, targets, return_var=True)


class ScikitLearn(Peer):
    name = "scikit-learn"

    def _regressor(self, t, y, learning):
        kernels = gaussian_process.kernels
        shape = kernels.RBF(self.length) if self.family == "SE" else kernels.Matern(self.length, nu=1.5)
        kernel = shape * self.scale**2
        if learning:
            kernel += kernels.WhiteKernel(self.noise**2)
        alpha = 0.0 if learning else self.noise**2
        return gaussian_process.GaussianProcessRegressor(kernel, alpha=alpha, optimizer=None).fit(
            t[:, None], y
        )

    def cost(self, t, y):
        # Its own fit factors once a step, so the factorization of this set-up is kept out of the way.
        regressor = self._regressor(t[:2], y[:2], learning=True)
        regressor.X_train_, regressor.y_train_ = t[:, None], y
        value, gradient = regressor.log_marginal_likelihood(regressor.kernel_.theta, eval_gradient=True)
        return -value, -gradient * [1, 2, 2]

    def predict(self, t, y, targets):
        mean, sd = self._regressor(t, y, learning=False).predict(targets[:, None], return_std=True)
        return mean, sd**2


class Ours(Peer):
    """FastGP, to find the windows that the others need."""

    def can_take(self, count):
        return True

    def predict(self, t, y, targets):
        kernel = Case(self.family, "", self.length, self.noise).kernel(self.length, self.scale)
        model = gp.FastGP(kernel, self.noise, optimize=False, center=False).fit(t, y)
        mean, sd = model.predict(targets, return_std=True)
        return mean, sd**2 - self.noise**2


PEERS = (Celerite, Banded, George, ScikitLearn)


def predict_in_windows(peer, t, y, targets, halo, width, deadline=np.inf):
    """The mean and sd, from the samples within `halo` of each run of targets that spans at most `width`."""
    parts, first = [], 0
    while first < len(targets):
        end = np.searchsorted(targets, targets[first] + width, "right")
        begin, stop = np.searchsorted(
            t, [min(targets[first], t[-1]) - halo, min(targets[end - 1], t[-1] + halo) + halo]
        )
        begin, stop = max(min(begin, stop - 2), 0), max(stop, 2)
        if time.thread_time() > deadline or not peer.can_take(stop - begin):
            raise TooSlow
        parts.append(peer.predict(t[begin:stop], y[begin:stop], targets[first:end]))
        first = end
    mean, variance = parts[0] if len(parts) == 1 else np.hstack(parts)
    return mean, np.sqrt(variance + peer.noise**2)
