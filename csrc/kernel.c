#include "kernel.h"

#include <math.h>

#include "vector.h"

double signal_variance(const struct kernel *kernel)
{
    double sum = 0;
    for (int i = 0; i < kernel->count; i++)
        sum += kernel->terms[i].variance;
    return sum;
}

double matern_weights(const struct term *term, double *weights)
{
    int degree = term->order - 1;
    weights[0] = term->variance;
    for (int k = 0; k < degree; k++)
        weights[k + 1] = weights[k] * 2 * (degree - k) / (2 * degree - k);
    return sqrt(2 * degree + 1) / term->length;
}

INLINE void add_term(const struct term *term, double step, long count, double *covariance)
{
    double weights[MAX_ORDER];
    double rate = term->order ? matern_weights(term, weights) : 1 / term->length;
    for (int k = 2, factorial = 1; k < term->order; k++)
        weights[k] /= factorial *= k;
    for (long lag = 0; lag < count; lag += LANES) {
        vec x = ((vec){0, 1, 2, 3} + (double)lag) * (step * rate), polynomial = splat(0);
        for (int k = term->order - 1; k >= 0; k--)
            polynomial = polynomial * x + weights[k];
        AT(covariance + lag) += term->order ? polynomial * decay(-x) : term->variance * decay(-0.5 * x * x);
    }
}

INLINE long covariance_on_grid_body(const struct kernel *kernel, double step, long count, double *covariance)
{
    long written = 0;
    for (int i = 0; i < kernel->count; i++) {
        const struct term *term = &kernel->terms[i];
        double lengths = term->order ? 6 + 30 / sqrt(2 * term->order - 1) : 9;
        double reach = lengths * term->length / step;
        long lags = reach < count - 1 ? whole_lanes((int)reach + 1) : count;
        for (; written < lags; written++)
            covariance[written] = 0;
        add_term(term, step, lags, covariance);
    }
    return written;
}

DISPATCHED(long, covariance_on_grid,
           (const struct kernel *kernel, double step, long count, double *covariance),
           (kernel, step, count, covariance))
