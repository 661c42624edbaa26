#include "product.h"

#include <stdlib.h>
#include <string.h>

#include "interrupt.h"
#include "states.h"

#define PRECISION 1e-11 /* in noise variances */

enum status plan_product(struct product *product, const struct kernel *kernel, long m)
{
    *product = (struct product){.kernel = kernel, .scratch = malloc((m + 1) * sizeof(double))};
    for (int i = 0; i < kernel->count; i++) {
        const struct term *term = &kernel->terms[i];
        double eps = fmax(PRECISION / fmax(term->variance, 1), LEAST_EPS);
        if (!term->order && !(product->plans[i] = gauss_plan(term->length, eps)))
            return NO_MEMORY;
    }
    return product->scratch ? OK : NO_MEMORY;
}

void free_product(struct product *product)
{
    for (int i = 0; i < MAX_TERMS; i++)
        free(product->plans[i]);
    free(product->scratch);
}

/* Adds the sources at or before each target or, with direction -1, those after it. */
static void sweep_matern(const struct term *term, int direction, const double *sources, const double *weights,
                         long n, const double *targets, long m, double *out)
{
    double prior[MAX_ORDER], move[MAX_ORDER], state[MAX_ORDER] = {0};
    double rate = matern_weights(term, prior), time = -direction * INFINITY, last_elapsed = -1;
    long i = direction > 0 ? 0 : n - 1, j = direction > 0 ? 0 : m - 1;
    for (long event = 1; 0 <= j && j < m; event++) {
        if (event % 4096 == 0 && interrupted(4096 * 100))
            return;
        int is_source = 0 <= i && i < n && (sources[i] <= targets[j]) == (direction > 0);
        double now = is_source ? sources[i] : targets[j], elapsed = fabs(now - time);
        if (elapsed > 0) {
            if (elapsed != last_elapsed)
                matern_move(term->order, elapsed * rate, move);
            move_matern(term->order, move, 0, state, 1);
            time = now, last_elapsed = elapsed;
        }
        if (is_source) {
            for (int k = 0; k < term->order; k++)
                state[k] += prior[k] * weights[i];
            i += direction;
        } else {
            out[j] += state[0];
            j += direction;
        }
    }
}

void multiply_kernel(const struct product *product, const double *sources, const double *weights, long n,
                     const double *targets, long m, double *out)
{
    memset(out, 0, m * sizeof *out);
    for (int i = 0; i < product->kernel->count; i++) {
        const struct term *term = &product->kernel->terms[i];
        if (term->order) {
            sweep_matern(term, 1, sources, weights, n, targets, m, out);
            sweep_matern(term, -1, sources, weights, n, targets, m, out);
            continue;
        }
        gauss_transform(product->plans[i], sources, weights, n, targets, m, product->scratch);
        for (long j = 0; j < m; j++)
            out[j] += term->variance * product->scratch[j];
    }
}
