/* Maximum likelihood by Fisher scoring, for any likelihood of independent Gaussian residuals. */
#ifndef GPENERGYD_SCORING_H
#define GPENERGYD_SCORING_H

#include "kernel.h"

#define MAX_PARAMETERS (2 * MAX_TERMS)

/* The cost is the sum of weight * (ln variance + residual^2 / variance) / 2. */
struct likelihood {
    long count;
    const double *weights; /* NULL for ones */
    void *data;
    enum status (*residuals)(void *data, const struct kernel *kernel, double *residuals, double *variances);
    double prior; /* the precision of a Gaussian prior, at zero, on each ln(scale / noise) */
};

/* A point is ln length and ln(scale / noise) of each term. The noise that suits it best has a closed form. */
struct search {
    struct kernel kernel; /* for the orders of its terms */
    const double *lower, *upper;
    double *starts;             /* the first is overwritten with the best point found */
    long start_count, descents; /* descents are made from the starts of least cost */
    int max_steps;
    double noise, cost, misfit; /* at the best point */
};

enum status maximize(const struct likelihood *likelihood, struct search *search);

#endif
