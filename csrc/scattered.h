/* Covariances between scattered points. Each term has coordinates of its own, in which it is isotropic. */
#ifndef GPENERGYD_SCATTERED_H
#define GPENERGYD_SCATTERED_H

#include "kernel.h"

struct points {
    long dimensions, count;
    const double *coordinates; /* by term, then dimension, then point */
};

/* Adds the covariances to `out`, which has a row a point of `left`: if `upper`, from the diagonal on. */
void add_covariances(const struct kernel *kernel, struct points left, struct points right, int upper,
                     double *out);

/* With r the separation and s = -2 dk/d|r|^2, each term has dimensions + 2 matrices D: s * r[a]^2 for each
 * axis a, then s * r[0] * r[1] (in the plane only), then k. Its derivatives are combinations of those.
 * For each D, adds D * weights to a row of `products`, and trace(inverse * D) to `traces`.
 * `inverse` is symmetric, and is read from the diagonal on. */
void add_derivatives(const struct kernel *kernel, struct points points, const double *inverse,
                     const double *weights, double *products, double *traces);

#endif
