/* The improved fast Gauss transform in one dimension, by Chebyshev expansions in boxes. */
#ifndef GPENERGYD_GAUSS_H
#define GPENERGYD_GAUSS_H

#include "kernel.h"
#include "vector.h"

#define LEAST_EPS 1e-15
#define MAX_DEGREE 32
#define MAX_REACH 5

/* Box b holds [b * width, (b + 1) * width). The width is a power of two, so a point's place in its box is
 * exact however far from zero it lies, and every part of a divided transform sees the same boxes. */
struct gauss_plan {
    double length, width;
    int degree; /* terms of an expansion */
    int reach;  /* boxes on each side that matter */
    /* From the moments of the box d to the left, to the expansion here, and how many of the moments matter.
     */
    ALIGNED double translation[MAX_REACH + 1][MAX_DEGREE * MAX_DEGREE];
    int moments[MAX_REACH + 1];
};

/* The boxes alone: length, width, degree and reach. */
void gauss_boxes(struct gauss_plan *plan, double length, double eps);

/* Returns NULL if there is no memory. The caller frees the plan. */
struct gauss_plan *gauss_plan(double length, double eps);

/* out[j] = sum of weights[i] * exp(-(targets[j] - sources[i])^2 / (2 * length^2)), within eps * sum of
 * |weights|. Sources and targets are sorted. */
void gauss_transform(const struct gauss_plan *plan, const double *sources, const double *weights, long n,
                     const double *targets, long m, double *out);

#endif
