/* Which samples matter to a target. */
#ifndef GPENERGYD_HALO_H
#define GPENERGYD_HALO_H

#include "kernel.h"

#define TOLERANCE 1e-8 /* of a posterior, as a share of the data's spread */

struct series {
    long count;
    const double *times, *values; /* sorted by time */
};

/* How many of the sorted times are at most `limit`, or if strict below it. */
long count_until(const double *times, long count, double limit, int strict);

/* How far from a target a sample can matter, among `count` samples. */
double halo(const struct kernel *kernel, long count);

/* The first sample within `reach` that matters to a target or, with direction 1, the end of those that do. */
long halo_edge(const struct kernel *kernel, struct series series, double target, double reach, int direction);

#endif
