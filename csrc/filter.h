/* The Kalman filter and its adjoint: a Cholesky factorization of the covariance in O(n). */
#ifndef GPENERGYD_FILTER_H
#define GPENERGYD_FILTER_H

#include "states.h"

/* A vector and a symmetric matrix over the states. Going forward they are the mean, and the part of the prior
 * covariance that the samples explain. Going backward they are what later samples add to those. */
struct belief {
    double time;
    struct cursor cursor;
    ALIGNED double values[];
};

/* A square root of the backward matrix, with room for 3 * size rows. It starts with none. */
struct root {
    int count;
    double *rows;
};

/* Sorted times, each with a sample, or with NaN where a prediction is wanted. */
struct events {
    long count;
    const double *times, *values;
    double *means, *variances; /* written by the filter: of each observation, given the samples before it */
    double *records;           /* for the way back, or NULL: record_size() doubles an event */
};

static inline size_t belief_bytes(const struct model *model)
{
    return sizeof(struct belief) + sizeof(double) * whole_lanes(model->size * (model->size + 1));
}

static inline long record_size(const struct model *model) { return 3L * model->size; }

/* The state before any sample has been seen. */
void reset_belief(const struct model *model, struct belief *belief, double time);

/* Returns SINGULAR if rounding swamps a sample's variance, and NOT_CONVERGED if interrupted. */
enum status filter_forward(const struct model *model, struct belief *belief, const struct events *events);

/* Filters other values at the times that were recorded. Only the means change. */
void filter_again(const struct model *model, const struct events *events);

/* Adds what later samples say to the mean of each prediction, and if asked to its variance.
 * The mean of each sample is replaced by its entry of C^-1 * values. */
void filter_backward(const struct model *model, struct belief *belief, const struct events *events,
                     int with_variance);

/* What filter_backward does, for one prediction and so many samples after it. A step costs O(size), not
 * O(size^2), so this is faster where predictions are far apart. */
void filter_follow(const struct model *model, const struct events *events, long target, long samples);

/* The variances of filter_backward, at a third of its speed. Its rounding error grows with the fourth power
 * of scale / noise, where a target comes before the first samples or in a gap; this one's with the third. */
void filter_variances(const struct model *model, struct root *root, const struct events *events);

#endif
