/* The two likelihoods that hyper-parameters are learned from. */
#ifndef GPENERGYD_LIKELIHOODS_H
#define GPENERGYD_LIKELIHOODS_H

#include "scoring.h"

/* The debiased Whittle likelihood of a grid of n >= 2 cells, `step` apart. `overlap` is the window's
 * autocorrelation at lags 0 .. n - 1, and `power` the periodogram at frequencies 0 .. n / 2. */
enum status maximize_whittle(const double *overlap, const double *power, long n, double step,
                             struct search *search);

/* The exact likelihood of n values at sorted times. */
enum status maximize_exact(const double *times, const double *values, long n, struct search *search);

#endif
