#include "filter.h"

#include <string.h>

/* A variance is the difference of two numbers near the prior's, so this much of the prior is mostly rounding. */
#define LEAST_SHARE 1e-13
#define SMALL_BELIEF (LANES * (LANES - 1))

/* Calls function(size, ...), with a constant size where the state fits in registers. */
#define BY_SIZE(model, function, ...)                                                                    \
    ((model)->size == 1   ? function(1, model, __VA_ARGS__)                                              \
     : (model)->size == 2 ? function(2, model, __VA_ARGS__)                                              \
     : (model)->size == 3 ? function(3, model, __VA_ARGS__)                                              \
                          : function(vector_size(model), model, __VA_ARGS__))

INLINE int vector_size(const struct model *model)
{
    if (model->size < LANES)
        __builtin_unreachable();
    return model->size;
}

INLINE double inner(int size, const double *a, const double *b)
{
    if (size >= LANES)
        return dot(a, b, size);
    double sum = a[0] * b[0];
    for (int i = 1; i < size; i++)
        sum += a[i] * b[i];
    return sum;
}

/* A lone Matérn term is its first state. */
INLINE double observe(int size, const double *features, const double *state)
{
    return size < LANES ? state[0] : dot(features, state, size);
}

/* out = a + factor * b */
INLINE void combine(int size, const double *a, double factor, const double *b, double *out)
{
    for (int i = 0; size < LANES && i < size; i++)
        out[i] = a[i] + factor * b[i];
    for (int i = 0; size >= LANES && i < size; i += LANES)
        AT(out + i) = AT(a + i) + factor * AT(b + i);
}

/* out = matrix * x, for a symmetric matrix. */
INLINE void times_vector(int size, const double *matrix, const double *x, double *out)
{
    for (int i = 0; size < LANES && i < size; i++)
        out[i] = inner(size, matrix + i * size, x);
    for (int i = 0; size >= LANES && i < size; i += 4) {
        const double *rows = matrix + i * size;
        vec a = splat(x[i]), b = splat(x[i + 1]), c = splat(x[i + 2]), d = splat(x[i + 3]);
        for (int j = 0; j < size; j += LANES) {
            vec sum = a * AT(rows + j) + b * AT(rows + size + j) + c * AT(rows + 2 * size + j);
            AT(out + j) = (i ? AT(out + j) : splat(0)) + (sum + d * AT(rows + 3 * size + j));
        }
    }
}

/* matrix += factor * a * b', and if mirrored its transpose too. */
INLINE void add_outer(int size, double *matrix, double factor, const double *a, const double *b, int mirrored)
{
    for (int i = 0; size < LANES && i < size; i++)
        for (int j = 0; j < size; j++)
            matrix[i * size + j] += factor * (mirrored ? a[i] * b[j] + b[i] * a[j] : a[i] * b[j]);
    for (int i = 0; size >= LANES && i < size; i += 4) {
        vec from_a[4], from_b[4];
        for (int row = 0; row < 4; row++) {
            from_a[row] = splat(factor * a[i + row]);
            from_b[row] = splat(factor * b[i + row]);
        }
        for (int j = 0; j < size; j += LANES) {
            vec along_a = AT(a + j), along_b = AT(b + j);
            for (int row = 0; row < 4; row++) {
                vec sum = AT(matrix + (i + row) * size + j) + from_a[row] * along_b;
                if (mirrored)
                    sum += from_b[row] * along_a;
                AT(matrix + (i + row) * size + j) = sum;
            }
        }
    }
}

INLINE void copy(int count, const double *from, double *to)
{
    for (int i = 0; i < count; i++)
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
    double small[SMALL_BELIEF], few[4][LANES] = {{0}}, many[4][MAX_STATES];
    double *mean = size < LANES ? small : belief->values, *explained = mean + size;
    double *move = size < LANES ? few[0] : many[0], *features = size < LANES ? few[1] : many[1];
    double *prior = size < LANES ? few[2] : many[2], *cross = size < LANES ? few[3] : many[3];
    double time = belief->time, last_elapsed = -1, total = model->variance;
    if (size < LANES)
        copy(size * (size + 1), belief->values, small);
    for (long i = 0; i < events.count; i++) {
        double elapsed = events.times[i] - time, value = events.values[i];
        if (elapsed != last_elapsed || (size >= LANES && model->blocks[0].is_ring))
            step_model(size, model, &belief->cursor, elapsed, move, features, prior);
        time = events.times[i], last_elapsed = elapsed;
        apply_move(size, model, move, 0, mean, explained);
        if (size < LANES)
            copy(size, explained, cross);
        else
            times_vector(size, explained, features, cross);
        double variance = total - observe(size, features, cross), expected = observe(size, features, mean);
        combine(size, prior, -1, cross, cross);
        events.means[i] = expected, events.variances[i] = variance;
        if (events.records) {
            double *record = events.records + 3 * size * i;
            copy(size, move, record), copy(size, features, record + size), copy(size, cross, record + 2 * size);
        }
        if (isnan(value))
            continue;
        if (!(variance > LEAST_SHARE * total))
            return SINGULAR;
        combine(size, mean, (value - expected) * (1 / variance), cross, mean);
        add_outer(size, explained, 1 / variance, cross, cross, 0);
    }
    if (size < LANES)
        copy(size * (size + 1), small, belief->values);
    belief->time = time;
    return OK;
}

INLINE void again(int size, const struct model *model, struct events events)
{
    double few[LANES], many[MAX_STATES], *mean = size < LANES ? few : many;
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
    double small[SMALL_BELIEF], few[LANES], many[MAX_STATES], *spread = size < LANES ? few : many;
    double *pull = size < LANES ? small : belief->values, *information = pull + size;
    if (size < LANES)
        copy(size * (size + 1), belief->values, small);
    for (long i = events.count - 1; i >= 0; i--) {
        const double *move = events.records + 3 * size * i, *features = move + size, *cross = features + size;
        double mean = events.means[i] + inner(size, cross, pull), explained = 0;
        if (with_variance) {
            times_vector(size, information, cross, spread);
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
                add_outer(size, information, -precision, features, spread, 1);
            }
        }
        if (with_variance)
            apply_move(size, model, move, 1, pull, information);
        else
            apply_move(size, model, move, 1, pull, NULL);
    }
    if (size < LANES)
        copy(size * (size + 1), small, belief->values);
}

INLINE enum status filter_forward_body(const struct model *model, struct belief *belief,
                                       const struct events *events)
{
    return BY_SIZE(model, forward, belief, *events);
}

INLINE void filter_again_body(const struct model *model, const struct events *events)
{
    BY_SIZE(model, again, *events);
}

INLINE void filter_backward_body(const struct model *model, struct belief *belief, const struct events *events,
                                 int with_variance)
{
    BY_SIZE(model, backward, belief, *events, with_variance);
}

DISPATCHED(enum status, filter_forward,
           (const struct model *model, struct belief *belief, const struct events *events),
           (model, belief, events))
DISPATCHED(void, filter_again, (const struct model *model, const struct events *events), (model, events))
DISPATCHED(void, filter_backward,
           (const struct model *model, struct belief *belief, const struct events *events, int with_variance),
           (model, belief, events, with_variance))
