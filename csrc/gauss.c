#include "gauss.h"

#include <math.h>
#include <stdlib.h>

#include "interrupt.h"
#include "vector.h"

#define RING 16  /* boxes held at once: a power of two above 2 * MAX_REACH + 1 */
#define CHAINS 4 /* vectors of points in flight, to hide the latency of the recurrences */

struct box {
    double index;
    long begin, end;
    int expanded;
    double moments[MAX_DEGREE];
};

/* The source boxes within reach of the current target box. */
struct neighbours {
    const double *sources, *weights;
    long count, next, first, last;
    struct box ring[RING];
};

/* Interpolating a Gaussian at p Chebyshev nodes errs by less than (lengths / 4)^p / sqrt(p!). */
static int degree_for(double lengths, double eps)
{
    int degree = 0;
    for (double error = 3; error > eps;)
        error *= lengths / 4 / sqrt(++degree);
    return whole_lanes(degree);
}

/* Much of the cost is for each box, so they are as wide as the degree allows: from 2 to 6 lengths. */
void gauss_boxes(struct gauss_plan *plan, double length, double eps)
{
    int exponent;
    double narrow = 2 / frexp(length, &exponent);
    int wide = narrow < 3 && degree_for(2 * narrow, eps) <= MAX_DEGREE;
    plan->length = length;
    plan->width = ldexp(wide ? 4 : 2, exponent);
    plan->degree = degree_for(plan->width / length, eps);
    plan->reach = (int)ceil(sqrt(2 * log(2 / eps)) * length / plan->width);
}

/* out = a * b, all p by p. */
INLINE void multiply(const double *a, const double *b, int p, double *out)
{
    for (int i = 0; i < p; i += 4)
        for (int j = 0; j < p; j += LANES) {
            vec sums[4] = {0};
            for (int k = 0; k < p; k++)
                for (int row = 0; row < 4; row++)
                    sums[row] += a[(i + row) * p + k] * AT(b + k * p + j);
            for (int row = 0; row < 4; row++)
                AT(out + (i + row) * p + j) = sums[row];
        }
}

INLINE int rows_that_matter(const double *matrix, int p, double eps)
{
    double dropped = 0;
    for (int row = p - 1; row >= 0; row--) {
        for (int k = 0; k < p; k++)
            dropped += fabs(matrix[row * p + k]);
        if (dropped > eps / 8)
            return (row + 2) & ~1;
    }
    return 0;
}

/* Each translation holds the Chebyshev coefficients of the kernel between two boxes. */
INLINE struct gauss_plan *gauss_plan_body(double length, double eps)
{
    struct gauss_plan *plan = allocate_aligned(sizeof *plan);
    if (!plan)
        return NULL;
    gauss_boxes(plan, length, eps);
    enum { SQUARE = MAX_DEGREE * MAX_DEGREE };
    ALIGNED double cosines[4 * MAX_DEGREE], nodes[MAX_DEGREE], fit[SQUARE], fit_t[SQUARE], values[SQUARE],
        half[SQUARE];
    int p = plan->degree;
    for (int i = 0; i <= p; i++) {
        cosines[i] = cosines[(4 * p - i) % (4 * p)] = sin(M_PI * (p - i) / (2 * p));
        cosines[2 * p - i] = cosines[2 * p + i] = -cosines[i];
    }
    for (int a = 0; a < p; a++) {
        nodes[a] = cosines[2 * a + 1] / 2;
        for (int k = 0, angle = 0; k < p; k++, angle += 2 * a + 1) {
            angle -= angle >= 4 * p ? 4 * p : 0;
            fit[k * p + a] = fit_t[a * p + k] = cosines[angle] * ((k ? 2.0 : 1.0) / p);
        }
    }
    for (int d = 0; d <= plan->reach; d++) {
        for (int a = 0; a < p; a++)
            for (int c = 0; c < p; c += LANES) {
                vec x = (AT(nodes + c) - nodes[a] + (double)d) * (plan->width / length);
                AT(values + a * p + c) = decay(-0.5 * x * x);
            }
        multiply(fit, values, p, half);
        multiply(half, fit_t, p, plan->translation[d]);
        plan->moments[d] = rows_that_matter(plan->translation[d], p, eps);
    }
    return plan;
}

DISPATCHED(struct gauss_plan *, gauss_plan, (double length, double eps), (length, eps))

/* Where the box that holds x[begin] ends. */
INLINE long box_end(const double *x, long begin, long count, double index, double width)
{
    /* From 2^53 boxes out, each double has a box of its own. */
    double limit = index + 1 > index ? (index + 1) * width : nextafter(x[begin], INFINITY);
    long end = begin + 1;
    while (end + 8 <= count && x[end + 7] < limit)
        end += 8;
    while (end < count && x[end] < limit)
        end++;
    return end;
}

/* Twice the places, in [-1, 1], of up to LANES points in their box. Missing points are at its centre. */
INLINE vec twice_places(const double *x, long count, double index, double per_width)
{
    vec twice = (load_some(x, count) * per_width - index) * 4.0 - 2.0;
    return count >= LANES ? twice : (vec)((bits)twice & (bits)((vec){0, 1, 2, 3} < splat((double)count)));
}

INLINE void add_moments(int chains, int p, const double *x, const double *weights, long count, double index,
                        double per_width, vec *sums)
{
    vec twice[CHAINS], even[CHAINS], odd[CHAINS];
    for (int c = 0; c < chains; c++) {
        twice[c] = twice_places(x + c * LANES, count - c * LANES, index, per_width);
        even[c] = load_some(weights + c * LANES, count - c * LANES);
        odd[c] = 0.5 * twice[c] * even[c];
    }
    for (int k = 0; k < p; k += 2)
        for (int c = 0; c < chains; c++) {
            sums[k] += even[c];
            sums[k + 1] += odd[c];
            even[c] = twice[c] * odd[c] - even[c];
            odd[c] = twice[c] * even[c] - odd[c];
        }
}

/* The map step: moments[k] = sum of weight * T_k(place). */
INLINE void expand(const struct gauss_plan *plan, const struct neighbours *near, struct box *box)
{
    ALIGNED vec sums[MAX_DEGREE];
    int p = plan->degree;
    double per_width = 1 / plan->width;
    for (int k = 0; k < p; k++)
        sums[k] = splat(0);
    for (long i = box->begin; i < box->end; i += CHAINS * LANES) {
        const double *x = near->sources + i, *weights = near->weights + i;
        long count = box->end - i;
        if (count >= CHAINS * LANES)
            add_moments(CHAINS, p, x, weights, CHAINS * LANES, box->index, per_width, sums);
        else if (count > 2 * LANES)
            add_moments(CHAINS, p, x, weights, count, box->index, per_width, sums);
        else
            add_moments(2, p, x, weights, count, box->index, per_width, sums);
    }
    for (int k = 0; k < p; k++)
        box->moments[k] = lane_sum(sums[k]);
    box->expanded = 1;
}

/* A box to the right is the mirror image of one to the left, which flips the sign of each odd term. So a
 * pair shares one pass over its translation. `sides` runs from `reach` boxes to the left to as many right. */
INLINE void translate(int p, const struct gauss_plan *plan, const double **sides, double *local)
{
    static const double none[MAX_DEGREE];
    vec sums[MAX_DEGREE / LANES] = {0}, flip = {1, -1, 1, -1};
    for (int d = 0; d <= plan->reach; d++) {
        const double *left = sides[plan->reach - d], *right = d ? sides[plan->reach + d] : NULL;
        if (!left && !right)
            continue;
        left = left ? left : none;
        right = right ? right : none;
        for (int j = 0; j < plan->moments[d]; j += 2) {
            const double *row = plan->translation[d] + j * p;
            vec even = left[j] + flip * right[j], odd = left[j + 1] - flip * right[j + 1];
            for (int k = 0; k < p / LANES; k++)
                sums[k] = sums[k] + even * AT(row + k * LANES) + odd * AT(row + p + k * LANES);
        }
    }
    for (int k = 0; k < p / LANES; k++)
        AT(local + k * LANES) = sums[k];
}

INLINE void gather(const struct gauss_plan *plan, struct neighbours *near, double index, double *local)
{
    const double *sides[2 * MAX_REACH + 1] = {0};
    for (long b = near->first; b < near->last; b++) {
        struct box *box = &near->ring[b & (RING - 1)];
        if (!box->expanded)
            expand(plan, near, box);
        sides[plan->reach + (int)(box->index - index)] = box->moments;
    }
    switch (plan->degree) { /* With a constant degree the sums stay in registers. */
    case 24: translate(24, plan, sides, local); break;
    case 28: translate(28, plan, sides, local); break;
    case 32: translate(32, plan, sides, local); break;
    default: translate(plan->degree, plan, sides, local);
    }
}

/* The reduce step: Clenshaw's sum of a box's expansion at its targets. */
INLINE void evaluate(int chains, int p, const double *local, const double *x, long count, double index,
                     double per_width, double *out)
{
    vec twice[CHAINS], even[CHAINS] = {0}, odd[CHAINS] = {0};
    for (int c = 0; c < chains; c++)
        twice[c] = twice_places(x + c * LANES, count - c * LANES, index, per_width);
    for (int k = p - 2; k >= 0; k -= 2)
        for (int c = 0; c < chains; c++) {
            odd[c] = twice[c] * even[c] + (local[k + 1] - odd[c]);
            even[c] = twice[c] * odd[c] + (local[k] - even[c]);
        }
    for (int c = 0; c < chains; c++)
        store_some(out + c * LANES, count - c * LANES, even[c] - 0.5 * twice[c] * odd[c]);
}

INLINE void sum_by_expansion(const struct gauss_plan *plan, struct neighbours *near, double index,
                             const double *targets, long m, double *out)
{
    ALIGNED double local[MAX_DEGREE];
    double per_width = 1 / plan->width;
    gather(plan, near, index, local);
    for (long j = 0; j < m; j += CHAINS * LANES)
        if (m - j >= CHAINS * LANES)
            evaluate(CHAINS, plan->degree, local, targets + j, CHAINS * LANES, index, per_width, out + j);
        else if (m - j > 2 * LANES)
            evaluate(CHAINS, plan->degree, local, targets + j, m - j, index, per_width, out + j);
        else
            evaluate(2, plan->degree, local, targets + j, m - j, index, per_width, out + j);
}

INLINE void sum_directly(double length, const double *sources, const double *weights, long n,
                         const double *targets, long m, double *out)
{
    double rate = M_SQRT1_2 / length;
    for (long j = 0; j < m; j++) {
        vec sum = splat(0);
        for (long i = 0; i < n; i += LANES) {
            vec x = (load_some(sources + i, n - i) - targets[j]) * rate;
            sum += load_some(weights + i, n - i) * decay(-x * x);
        }
        out[j] = lane_sum(sum);
    }
}

INLINE void advance(const struct gauss_plan *plan, struct neighbours *near, double index)
{
    double per_width = 1 / plan->width;
    while (near->first < near->last && index - near->ring[near->first & (RING - 1)].index > plan->reach)
        near->first++;
    while (near->next < near->count) {
        double found = floor(near->sources[near->next] * per_width);
        if (!(found - index <= plan->reach))
            break;
        long begin = near->next;
        near->next = box_end(near->sources, begin, near->count, found, plan->width);
        if (index - found <= plan->reach) {
            struct box *box = &near->ring[near->last++ & (RING - 1)];
            box->index = found, box->begin = begin, box->end = near->next, box->expanded = 0;
        }
    }
}

INLINE void gauss_transform_body(const struct gauss_plan *plan, const double *sources, const double *weights,
                                 long n, const double *targets, long m, double *out)
{
    struct neighbours near = {.sources = sources, .weights = weights, .count = n};
    /* One translation costs about as much as this many exponentials. */
    long break_even = plan->degree * plan->degree * (plan->reach + 1) / 24;
    for (long j = 0, end, reported = 0; j < m; j = end) {
        long points = j + near.next - reported;
        if (points > 4096 && (reported += points, interrupted(4 * plan->degree * points)))
            return;
        double index = floor(targets[j] * (1 / plan->width));
        end = box_end(targets, j, m, index, plan->width);
        advance(plan, &near, index);
        long begin = near.first < near.last ? near.ring[near.first & (RING - 1)].begin : near.next;
        long count = near.next - begin;
        if ((end - j) * (count + LANES) < break_even || !count)
            sum_directly(plan->length, sources + begin, weights + begin, count, targets + j, end - j,
                         out + j);
        else
            sum_by_expansion(plan, &near, index, targets + j, end - j, out + j);
    }
}

DISPATCHED(void, gauss_transform,
           (const struct gauss_plan *plan, const double *sources, const double *weights, long n,
            const double *targets, long m, double *out),
           (plan, sources, weights, n, targets, m, out))
