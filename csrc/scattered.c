#include "scattered.h"

#include <math.h>

#include "interrupt.h"
#include "vector.h"

/* Runs a statement on each vector from `first` to `end`. Only the last can have `lanes` < LANES. */
#define EACH_VECTOR(j, lanes, first, end, ...)     \
    do {                                           \
        long j = first;                            \
        for (; j + LANES <= end; j += LANES) {     \
            const long lanes = LANES;              \
            __VA_ARGS__;                           \
        }                                          \
        const long lanes = end - j;                \
        if (lanes > 0) {                           \
            __VA_ARGS__;                           \
        }                                          \
    } while (0)

/* A loop over so many entries keeps its arrays in the first cache. */
#define STRIP 256

INLINE struct points of_term(struct points points, int term)
{
    points.coordinates += term * points.dimensions * points.count;
    return points;
}

INLINE vec separation(struct points left, long i, struct points right, long j, long axis, long lanes)
{
    return load_some(right.coordinates + axis * right.count + j, lanes) -
           left.coordinates[axis * left.count + i];
}

/* A term's covariances between point i and `count` points from `first`, and their slopes unless NULL.
 * Whole vectors are written. Short loops let the CPU overlap the long waits for roots and exponentials. */
INLINE void evaluate(const struct term *term, struct points left, long i, struct points right, long first,
                     long count, double *restrict values, double *restrict slopes)
{
    double variance = term->variance, rate = (term->order ? 2 * term->order - 1 : 1) / pow(term->length, 2);
    for (long axis = 0; axis < left.dimensions; axis++)
        EACH_VECTOR(j, lanes, 0, count, {
            vec r = separation(left, i, right, first + j, axis, lanes);
            AT(values + j) = axis ? AT(values + j) + r * r : r * r;
        });
    if (!term->order) {
        for (long j = 0; j < count; j += LANES) {
            AT(values + j) = variance * decay(-0.5 * rate * AT(values + j));
            if (slopes)
                AT(slopes + j) = rate * AT(values + j);
        }
        return;
    }
    /* exp(-x) is 0 long before x is 1000, and an infinite x would make the product NaN. */
    for (long j = 0; j < count; j += LANES) {
        vec square = rate * AT(values + j);
        bits near = (bits)(square < splat(1e6));
        square = (vec)(((bits)square & near) | ((bits)splat(1e6) & ~near));
        AT(values + j) = (vec){sqrt(square[0]), sqrt(square[1]), sqrt(square[2]), sqrt(square[3])};
    }
    double linear = term->order > 1, quadratic = (term->order > 2) / 3.0;
    for (long j = 0; j < count; j += LANES) {
        vec x = AT(values + j), fall = variance * decay(-x);
        AT(values + j) = fall * (1 + x * (linear + x * quadratic));
        if (slopes && term->order == 1)
            AT(slopes + j) = rate * fall / (x + 1e-100);
        else if (slopes)
            AT(slopes + j) = rate * fall * (1 - 2 * quadratic + x * quadratic);
    }
}

INLINE void add_covariances_body(const struct kernel *kernel, struct points left, struct points right,
                                 int upper, double *out)
{
    ALIGNED double values[STRIP];
    long row_work = right.count * kernel->count * (20 + left.dimensions);
    for (long i = 0; i < left.count && (i % 16 || !interrupted(16 * row_work)); i++)
        for (long first = upper ? i : 0; first < right.count; first += STRIP) {
            long count = right.count - first < STRIP ? right.count - first : STRIP;
            double *row = out + i * right.count + first;
            for (int t = 0; t < kernel->count; t++) {
                evaluate(&kernel->terms[t], of_term(left, t), i, of_term(right, t), first, count, values,
                         NULL);
                EACH_VECTOR(j, lanes, 0, count,
                            store_some(row + j, lanes, load_some(row + j, lanes) + AT(values + j)));
            }
        }
}

DISPATCHED(void, add_covariances,
           (const struct kernel *kernel, struct points left, struct points right, int upper, double *out),
           (kernel, left, right, upper, out))

/* Adds what `count` entries of row i of a symmetric matrix, right of the diagonal, and their mirror give. */
INLINE void contract(const double *entries, long i, long first, long count, const double *inverse_row,
                     const double *weights, double *product, double *trace)
{
    vec along = splat(0), inner = splat(0);
    double weight = weights[i];
    EACH_VECTOR(j, lanes, first, first + count, {
        vec entry = AT(entries + j - first);
        along += entry * load_some(weights + j, lanes);
        inner += entry * load_some(inverse_row + j, lanes);
        store_some(product + j, lanes, load_some(product + j, lanes) + entry * weight);
    });
    product[i] += lane_sum(along);
    *trace += 2 * lane_sum(inner);
}

INLINE void add_term_derivatives(const struct term *term, struct points points, const double *inverse,
                                 const double *weights, double *products, double *traces)
{
    ALIGNED double values[STRIP], slopes[STRIP], entries[STRIP];
    long n = points.count, d = points.dimensions;
    for (long i = 0; i < n && (i % 16 || !interrupted(16 * (n - i) * (20 + 5 * d))); i++) {
        const double *row = inverse + i * n;
        products[(d + 1) * n + i] += term->variance * weights[i];
        traces[d + 1] += term->variance * row[i];
        for (long first = i + 1; first < n; first += STRIP) {
            long count = n - first < STRIP ? n - first : STRIP;
            evaluate(term, points, i, points, first, count, values, slopes);
            contract(values, i, first, count, row, weights, products + (d + 1) * n, traces + d + 1);
            for (long k = 0; k < d + (d == 2); k++) {
                long a = k < d ? k : 0, b = k < d ? k : 1;
                EACH_VECTOR(j, lanes, 0, count, {
                    AT(entries + j) = AT(slopes + j) * separation(points, i, points, first + j, a, lanes) *
                                      separation(points, i, points, first + j, b, lanes);
                });
                contract(entries, i, first, count, row, weights, products + k * n, traces + k);
            }
        }
    }
}

INLINE void add_derivatives_body(const struct kernel *kernel, struct points points, const double *inverse,
                                 const double *weights, double *products, double *traces)
{
    for (long t = 0, rows = points.dimensions + 2; t < kernel->count; t++)
        add_term_derivatives(&kernel->terms[t], of_term(points, t), inverse, weights,
                             products + t * rows * points.count, traces + t * rows);
}

DISPATCHED(void, add_derivatives,
           (const struct kernel *kernel, struct points points, const double *inverse, const double *weights,
            double *products, double *traces),
           (kernel, points, inverse, weights, products, traces))
