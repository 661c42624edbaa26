#include "filter.h"

#include <string.h>

#include "algebra.h"
#include "interrupt.h"

/* A variance is the difference of two numbers near the prior's, and below this share of it rounding shows. */
#define LEAST_SHARE 1e-11
#define STRETCH 4096 /* events between two chances to interrupt */
#define SMALL_BELIEF (LANES * (LANES - 1))

/* Calls function(size, ...), with a constant size where the state fits in registers. */
#define BY_SIZE(model, function, ...)                       \
    ((model)->size == 1   ? function(1, model, __VA_ARGS__) \
     : (model)->size == 2 ? function(2, model, __VA_ARGS__) \
     : (model)->size == 3 ? function(3, model, __VA_ARGS__) \
                          : function(vector_size(model), model, __VA_ARGS__))

INLINE int vector_size(const struct model *model)
{
    if (model->size < LANES)
        __builtin_unreachable();
    return model->size;
}

INLINE void copy_small(int size, const double *from, double *to)
{
    for (int i = 0; i < size * (size + 1); i++)
        to[i] = from[i];
}

void reset_belief(const struct model *model, struct belief *belief, double time)
{
    memset(belief, 0, belief_bytes(model));
    belief->time = time;
}

/* A record is the move to its event, the features there, and the state's covariance with the observation. */
INLINE enum status forward(int size, const struct model *model, struct belief *belief, struct events events)
{
    ALIGNED double small[SMALL_BELIEF], few[4][LANES] = {{0}}, many[4][MAX_STATES];
    double *mean = size < LANES ? small : belief->values, *explained = mean + size;
    double *move = size < LANES ? few[0] : many[0], *features = size < LANES ? few[1] : many[1];
    double *prior = size < LANES ? few[2] : many[2], *cross = size < LANES ? few[3] : many[3];
    double time = belief->time, last_elapsed = -1, total = model->variance;
    if (size < LANES)
        copy_small(size, belief->values, small);
    for (long i = 0; i < events.count; i++) {
        double elapsed = events.times[i] - time, value = events.values[i];
        if (elapsed != last_elapsed || (size >= LANES && model->blocks[0].is_ring))
            step_model(size, model, &belief->cursor, elapsed, move, features, prior);
        time = events.times[i], last_elapsed = elapsed;
        apply_move(size, model, move, 0, mean, explained);
        if (size < LANES)
            copy(size, explained, cross);
        else
            times_vector(size, model->nodes, explained, features, cross);
        double variance = total - observe(size, features, cross), expected = observe(size, features, mean);
        combine(size, prior, -1, cross, cross);
        events.means[i] = expected, events.variances[i] = variance;
        if (events.records) {
            double *record = events.records + 3 * size * i;
            copy(size, move, record), copy(size, features, record + size),
                copy(size, cross, record + 2 * size);
        }
        if (isnan(value))
            continue;
        if (!(variance > LEAST_SHARE * total))
            return SINGULAR;
        combine(size, mean, (value - expected) * (1 / variance), cross, mean);
        add_outer(size, model->nodes, explained, 1 / variance, cross, cross, 0);
    }
    if (size < LANES)
        copy_small(size, small, belief->values);
    belief->time = time;
    return OK;
}

INLINE void again(int size, const struct model *model, struct events events)
{
    ALIGNED double few[LANES], many[MAX_STATES];
    double *mean = size < LANES ? few : many;
    memset(mean, 0, size * sizeof *mean);
    for (long i = 0; i < events.count; i++) {
        const double *move = events.records + 3 * size * i, *features = move + size, *cross = features + size;
        apply_move(size, model, move, 0, mean, NULL);
        double expected = events.means[i] = observe(size, features, mean);
        combine(size, mean, (events.values[i] - expected) * (1 / events.variances[i]), cross, mean);
    }
}

/* The modified Bryson-Frazier smoother, which inverts nothing. */
INLINE void backward(int size, const struct model *model, struct belief *belief, struct events events,
                     int with_variance)
{
    ALIGNED double small[SMALL_BELIEF], few[LANES], many[MAX_STATES];
    double *spread = size < LANES ? few : many;
    double *pull = size < LANES ? small : belief->values, *information = pull + size;
    if (size < LANES)
        copy_small(size, belief->values, small);
    for (long i = events.count - 1; i >= 0; i--) {
        const double *move = events.records + 3 * size * i, *features = move + size, *cross = features + size;
        double mean = events.means[i] + inner(size, cross, pull), explained = 0;
        if (with_variance) {
            times_vector(size, model->nodes, information, cross, spread);
            explained = inner(size, cross, spread);
        }
        if (isnan(events.values[i])) {
            events.means[i] = mean;
            events.variances[i] -= explained;
        } else {
            double precision = 1 / events.variances[i], weight = (events.values[i] - mean) * precision;
            events.means[i] = weight;
            combine(size, pull, weight, features, pull);
            if (with_variance) {
                combine(size, spread, -0.5 * (1 + explained * precision), features, spread);
                add_outer(size, model->nodes, information, -precision, features, spread, 1);
            }
        }
        if (with_variance)
            apply_move(size, model, move, 1, pull, information);
        else
            apply_move(size, model, move, 1, pull, NULL);
    }
    if (size < LANES)
        copy_small(size, small, belief->values);
}

/* The fixed-point smoother: `link` is the state's covariance with the process at the target. */
INLINE void follow(int size, const struct model *model, struct events events, long target, long samples)
{
    ALIGNED double few[LANES], many[MAX_STATES];
    double *link = size < LANES ? few : many;
    double mean = events.means[target], variance = events.variances[target];
    copy(size, events.records + 3 * size * target + 2 * size, link);
    for (long i = target + 1; i < events.count && samples > 0; i++) {
        const double *move = events.records + 3 * size * i, *features = move + size, *cross = features + size;
        apply_move(size, model, move, 0, link, NULL);
        if (isnan(events.values[i]))
            continue;
        double covariance = observe(size, features, link), gain = covariance * (1 / events.variances[i]);
        mean += gain * (events.values[i] - events.means[i]), variance -= gain * covariance;
        combine(size, link, -gain, cross, link);
        samples--;
    }
    events.means[target] = mean, events.variances[target] = variance;
}

/* Modified Gram-Schmidt: from 2 * size rows to `size` rows with the same Gram matrix. */
INLINE void compress(int size, double *rows)
{
    double *reduced = memset(rows + 2 * size * size, 0, size * size * sizeof *rows);
    for (int k = 0; k < size; k++) {
        double *overlaps = reduced + k * size;
        for (double *row = rows; row < reduced; row += size)
            combine(size, overlaps, row[k], row, overlaps);
        double share = overlaps[k] > 1e-100 ? 1 / overlaps[k] : 0, root = sqrt(share);
        for (double *row = rows; row < reduced; row += size)
            combine(size, row, -row[k] * share, overlaps, row);
        for (int i = 0; i < size; i++)
            overlaps[i] *= i < k ? 0 : root;
    }
    memcpy(rows, reduced, size * size * sizeof *rows);
}

INLINE void backward_root(int size, const struct model *model, struct root *root, struct events events)
{
    for (long i = events.count - 1; i >= 0; i--) {
        const double *move = events.records + 3 * size * i, *features = move + size, *cross = features + size;
        double *end = root->rows + root->count * size, precision = 1 / events.variances[i], explained = 0;
        int is_sample = !isnan(events.values[i]);
        for (double *row = root->rows; row < end; row += size) {
            double along = inner(size, row, cross);
            explained += along * along;
            if (is_sample)
                combine(size, row, -along * precision, features, row);
            apply_move(size, model, move, 1, row, NULL);
        }
        if (!is_sample) {
            events.variances[i] -= explained;
            continue;
        }
        combine(size, memset(end, 0, size * sizeof *end), sqrt(precision), features, end);
        apply_move(size, model, move, 1, end, NULL);
        if (++root->count == 2 * size) {
            compress(size, root->rows);
            root->count = size;
        }
    }
}

INLINE void filter_variances_body(const struct model *model, struct root *root, const struct events *events)
{
    BY_SIZE(model, backward_root, root, *events);
}

INLINE enum status filter_forward_body(const struct model *model, struct belief *belief,
                                       const struct events *events)
{
    enum status status = OK;
    for (long i = 0; i < events->count && !status; i += STRETCH) {
        struct events part = *events;
        part.count = part.count - i < STRETCH ? part.count - i : STRETCH;
        part.times += i, part.values += i, part.means += i, part.variances += i;
        part.records = part.records ? part.records + i * record_size(model) : NULL;
        /* Even one state waits for a division and an exponential. */
        status = interrupted(part.count * (100 + model->size * model->size))
                     ? NOT_CONVERGED
                     : BY_SIZE(model, forward, belief, part);
    }
    return status;
}

INLINE void filter_again_body(const struct model *model, const struct events *events)
{
    BY_SIZE(model, again, *events);
}

INLINE void filter_backward_body(const struct model *model, struct belief *belief,
                                 const struct events *events, int with_variance)
{
    BY_SIZE(model, backward, belief, *events, with_variance);
}

INLINE void filter_follow_body(const struct model *model, const struct events *events, long target,
                               long samples)
{
    BY_SIZE(model, follow, *events, target, samples);
}

DISPATCHED(void, filter_follow,
           (const struct model *model, const struct events *events, long target, long samples),
           (model, events, target, samples))
DISPATCHED(enum status, filter_forward,
           (const struct model *model, struct belief *belief, const struct events *events),
           (model, belief, events))
DISPATCHED(void, filter_again, (const struct model *model, const struct events *events), (model, events))
DISPATCHED(void, filter_backward,
           (const struct model *model, struct belief *belief, const struct events *events, int with_variance),
           (model, belief, events, with_variance))
DISPATCHED(void, filter_variances,
           (const struct model *model, struct root *root, const struct events *events), (model, root, events))
