/* A sum of squared-exponential and half-integer Matérn terms, in units where the noise's variance is 1. */
#ifndef GPENERGYD_KERNEL_H
#define GPENERGYD_KERNEL_H

#include <stddef.h>

#define MAX_TERMS 8
#define MAX_ORDER 3

enum status { OK, NO_MEMORY, SINGULAR, NOT_CONVERGED };

struct term {
    int order; /* 0 for the squared exponential, else nu + 1/2 */
    double length, variance;
};

struct kernel {
    int count;
    struct term terms[MAX_TERMS];
};

/* The signal's variance: the sum of the terms'. */
double signal_variance(const struct kernel *kernel);

/* A Matérn term is exp(-x) * sum of weights[k] * x^k / k!, for k < order, where x = rate * lag.
 * Writes the weights and returns the rate. */
double matern_weights(const struct term *term, double *weights);

/* The covariance at lags 0, step, 2 * step and so on, for a `count` that is a multiple of LANES.
 * Returns a multiple of LANES: the count of lags that were written, after which it is negligible. */
long covariance_on_grid(const struct kernel *kernel, double step, long count, double *covariance);

#endif
