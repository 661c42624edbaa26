#include "cg.h"

#include <stdlib.h>
#include <string.h>

#include "filter.h"
#include "interrupt.h"
#include "product.h"

#define MAX_STEPS 200
#define GOAL 1e-11    /* the recurrence's residual at which to stop, relative to b */
#define ACCEPTED 1e-7 /* the largest true residual, which rounding keeps above GOAL */
#define COARSE 1e-3   /* the preconditioner's error, in noise variances */

/* The preconditioner is the filter of a coarse model. Unlike a circulant one, gaps do not weaken it. */
struct system {
    struct product product;
    struct model model;
    struct belief *belief;
    struct events events;
    double *residual, *direction, *image;
};

static void multiply(const struct system *s, const double *x)
{
    long n = s->events.count;
    multiply_kernel(&s->product, s->events.times, x, n, s->events.times, n, s->image);
    for (long i = 0; i < n; i++)
        s->image[i] += x[i];
}

static const double *precondition_residual(const struct system *s)
{
    filter_again(&s->model, &s->events);
    reset_belief(&s->model, s->belief, 0);
    filter_backward(&s->model, s->belief, &s->events, 0);
    return s->events.means;
}

/* Solves for b / unit, so that no square leaves the range of doubles. */
static enum status iterate(const struct system *s, const double *b, double unit, double *x)
{
    long n = s->events.count;
    for (long i = 0; i < n; i++)
        s->residual[i] = b[i] / unit, s->direction[i] = 0;
    double size = long_dot(s->residual, s->residual, n), last_energy = 1;
    double goal = GOAL * GOAL * size;
    for (int step = 0; step < MAX_STEPS && long_dot(s->residual, s->residual, n) > goal; step++) {
        if (interrupted(n * (100 + 10 * s->model.size)))
            return NOT_CONVERGED;
        const double *guess = precondition_residual(s);
        double energy = long_dot(s->residual, guess, n), kept = energy / last_energy;
        for (long i = 0; i < n; i++)
            s->direction[i] = guess[i] + kept * s->direction[i];
        multiply(s, s->direction);
        double length = energy / long_dot(s->direction, s->image, n);
        for (long i = 0; i < n; i++)
            x[i] += length * s->direction[i], s->residual[i] -= length * s->image[i];
        last_energy = energy;
    }
    multiply(s, x);
    for (long i = 0; i < n; i++)
        s->residual[i] = b[i] / unit - s->image[i], x[i] *= unit;
    return long_dot(s->residual, s->residual, n) <= ACCEPTED * ACCEPTED * size ? OK : NOT_CONVERGED;
}

static enum status solve_one(const struct system *s, const double *b, double *x)
{
    double largest = 0;
    for (long i = 0; i < s->events.count; i++) {
        largest = fabs(b[i]) > largest ? fabs(b[i]) : largest;
        x[i] = 0;
    }
    return largest > 0 ? iterate(s, b, largest, x) : OK;
}

enum status solve_cg(const struct kernel *kernel, const double *times, long n, const double *b, long count,
                     double *x)
{
    struct system s;
    build_model(&s.model, kernel, COARSE);
    double *memory = allocate_aligned((5 + record_size(&s.model)) * n * sizeof *memory);
    s.belief = allocate_aligned(belief_bytes(&s.model));
    enum status status = plan_product(&s.product, kernel, n);
    if (!memory || !s.belief)
        status = NO_MEMORY;
    if (!status) {
        double *vectors = memory + record_size(&s.model) * n;
        s.residual = memset(vectors, 0, n * sizeof *vectors), s.direction = vectors + n,
        s.image = vectors + 2 * n;
        s.events = (struct events){n, times, s.residual, vectors + 3 * n, vectors + 4 * n, memory};
        reset_belief(&s.model, s.belief, times[0]);
        status = filter_forward(&s.model, s.belief, &s.events);
    }
    for (long k = 0; k < count && !status; k++)
        status = solve_one(&s, b + k * n, x + k * n);
    free_product(&s.product);
    free(s.belief);
    free(memory);
    return status;
}
