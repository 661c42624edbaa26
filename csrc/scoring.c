#include "scoring.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "vector.h"

#define DIFFERENCE 1e-3 /* the step of a forward difference */
#define MAX_RADIUS 2.0  /* of a step, in each logarithm */
#define LEAST_GAIN 0.02 /* in nats: far inside the parameters' own uncertainty */
#define LEAST_SHARE 1e-4 /* of a nat for each residual: no forecast shows a smaller gain */

struct point {
    double theta[MAX_PARAMETERS], cost, noise_variance, misfit;
    double *residuals, *variances;
};

struct scoring {
    const struct likelihood *likelihood;
    const struct search *search;
    int size;
    long padded; /* the count of residuals, in whole vectors */
    double total_weight;
    struct point here, trial;
    double *slopes, *score; /* each 2 * padded long: the part of the variances, then that of the residuals */
    double gradient[MAX_PARAMETERS], information[MAX_PARAMETERS][MAX_PARAMETERS];
};

static double weight(const struct scoring *s, long i)
{
    return s->likelihood->weights ? s->likelihood->weights[i] : 1;
}

static enum status find_residuals(const struct scoring *s, struct point *point)
{
    struct kernel kernel = s->search->kernel;
    for (int i = 0; i < kernel.count; i++) {
        kernel.terms[i].length = exp(point->theta[2 * i]);
        kernel.terms[i].variance = exp(2 * point->theta[2 * i + 1]);
    }
    return s->likelihood->residuals(s->likelihood->data, &kernel, point->residuals, point->variances);
}

static void evaluate(const struct scoring *s, struct point *point)
{
    point->cost = INFINITY;
    if (find_residuals(s, point))
        return;
    double squares = 0, logs = 0, product = 1;
    for (long i = 0; i < s->likelihood->count; i++) {
        squares += weight(s, i) * point->residuals[i] * point->residuals[i] / point->variances[i];
        product *= point->variances[i];
        /* One logarithm serves many variances of equal weight. */
        if (s->likelihood->weights || product > 1e200)
            logs += weight(s, i) * log(product), product = 1;
    }
    point->noise_variance = squares / s->total_weight;
    double cost = (logs + log(product) + s->total_weight * (1 + log(point->noise_variance))) / 2;
    for (int a = 1; a < s->size; a += 2)
        cost += s->likelihood->prior * point->theta[a] * point->theta[a] / 2;
    point->cost = isfinite(cost) ? cost : INFINITY;
}

/* Scaled so that the information is the slopes' Gram matrix, and the gradient their product with the score.
 */
static void find_slope(struct scoring *s, double *slope)
{
    const struct point *here = &s->here, *trial = &s->trial;
    const double *per_variance = s->score + 2 * s->padded, *by_variance = per_variance + s->padded;
    const double *by_residual = by_variance + s->padded;
    for (long i = 0; i < s->likelihood->count; i++) {
        slope[i] = (trial->variances[i] - here->variances[i]) * per_variance[i] * by_variance[i] / DIFFERENCE;
        slope[s->padded + i] = (trial->residuals[i] - here->residuals[i]) * by_residual[i] * (1 / DIFFERENCE);
    }
    /* The noise takes up any change that all variances share. */
    double shared = dot(slope, by_variance, s->padded) * 2 / s->total_weight;
    for (long i = 0; i < s->likelihood->count; i++)
        slope[i] -= shared * by_variance[i];
}

static void find_score(struct scoring *s)
{
    double *per_variance = s->score + 2 * s->padded, *by_variance = per_variance + s->padded;
    double *by_residual = by_variance + s->padded, per_noise = 1 / s->here.noise_variance;
    for (long i = 0; i < s->likelihood->count; i++) {
        double residual = s->here.residuals[i];
        per_variance[i] = 1 / s->here.variances[i];
        by_variance[i] = s->likelihood->weights ? sqrt(weight(s, i) / 2) : M_SQRT1_2;
        by_residual[i] = sqrt(weight(s, i) * per_variance[i] * per_noise);
        s->score[i] = by_variance[i] * (1 - residual * residual * per_variance[i] * per_noise);
        s->score[s->padded + i] = by_residual[i] * residual;
    }
}

static enum status linearize(struct scoring *s)
{
    long width = 2 * s->padded;
    find_score(s);
    for (int a = 0; a < s->size; a++) {
        memcpy(s->trial.theta, s->here.theta, sizeof s->here.theta);
        s->trial.theta[a] += DIFFERENCE;
        if (find_residuals(s, &s->trial))
            return SINGULAR;
        find_slope(s, s->slopes + a * width);
        s->gradient[a] = dot(s->slopes + a * width, s->score, width);
        for (int b = 0; b <= a; b++)
            s->information[a][b] = s->information[b][a] =
                dot(s->slopes + a * width, s->slopes + b * width, width);
        double prior = a % 2 ? s->likelihood->prior : 0;
        s->gradient[a] += prior * s->here.theta[a];
        s->information[a][a] += prior + 1e-8 * (1 + s->information[a][a]);
    }
    return OK;
}

/* Newton's step in the parameters that are not held, given the step in those that are. */
static void newton_step(const struct scoring *s, const int *held, double *step)
{
    int size = s->size;
    double rows[MAX_PARAMETERS][MAX_PARAMETERS + 1];
    for (int a = 0; a < size; a++) {
        for (int b = 0; b < size; b++)
            rows[a][b] = held[a] ? a == b : s->information[a][b];
        rows[a][size] = held[a] ? step[a] : -s->gradient[a];
    }
    for (int pivot = 0; pivot < size; pivot++)
        for (int a = 0; a < size; a++) {
            double factor = a == pivot ? 0 : rows[a][pivot] / rows[pivot][pivot];
            for (int b = pivot; b <= size; b++)
                rows[a][b] -= factor * rows[pivot][b];
        }
    for (int a = 0; a < size; a++)
        step[a] = rows[a][size] / rows[a][a];
}

/* Walks toward Newton's point, holding each parameter where it meets its bound or the radius.
 * Sets the trial point, and returns the gain that the quadratic model expects there. */
static double propose(struct scoring *s, double radius)
{
    double step[MAX_PARAMETERS] = {0}, goal[MAX_PARAMETERS], gain = 0;
    int held[MAX_PARAMETERS] = {0};
    for (int blocker = 0; blocker >= 0;) {
        memcpy(goal, step, sizeof step);
        newton_step(s, held, goal);
        double share = 1;
        blocker = -1;
        for (int a = 0; a < s->size; a++) {
            double low = fmax(s->search->lower[a] - s->here.theta[a], -radius);
            double high = fmin(s->search->upper[a] - s->here.theta[a], radius);
            double room = ((goal[a] < step[a] ? low : high) - step[a]) / (goal[a] - step[a]);
            if (!held[a] && goal[a] != step[a] && room < share)
                share = fmax(room, 0), blocker = a;
        }
        for (int a = 0; a < s->size; a++)
            step[a] += share * (goal[a] - step[a]);
        if (blocker >= 0)
            held[blocker] = 1;
    }
    for (int a = 0; a < s->size; a++) {
        s->trial.theta[a] = s->here.theta[a] + step[a];
        gain -= s->gradient[a] * step[a];
        for (int b = 0; b < s->size; b++)
            gain -= step[a] * s->information[a][b] * step[b] / 2;
    }
    return gain;
}

static double step_length(const struct scoring *s)
{
    double longest = 0;
    for (int a = 0; a < s->size; a++)
        longest = fmax(longest, fabs(s->trial.theta[a] - s->here.theta[a]));
    return longest;
}

static void accept(struct scoring *s)
{
    struct point left = s->here;
    s->here = s->trial, s->trial = left;
}

static double within_bounds(const struct search *search, int a, double value)
{
    return fmin(fmax(value, search->lower[a]), search->upper[a]);
}

/* Where a variance is far too large, scoring shrinks it by only a factor of e at each step. So the step just
 * accepted is repeated, and doubled, for as long as that pays. */
static void press_on(struct scoring *s)
{
    for (double factor = 1; factor * step_length(s) <= MAX_RADIUS; factor = 2) {
        for (int a = 0; a < s->size; a++)
            s->trial.theta[a] = within_bounds(
                s->search, a, s->here.theta[a] + factor * (s->here.theta[a] - s->trial.theta[a]));
        evaluate(s, &s->trial);
        if (!(s->trial.cost < s->here.cost - 1))
            return;
        accept(s);
    }
}

static void descend(struct scoring *s)
{
    double radius = MAX_RADIUS;
    for (int step = 0; step < s->search->max_steps && !linearize(s); step++) {
        double expected, gained;
        do {
            expected = propose(s, radius);
            if (!(expected > fmax(LEAST_GAIN, LEAST_SHARE * s->likelihood->count)))
                return;
            evaluate(s, &s->trial);
            gained = s->here.cost - s->trial.cost;
            radius = gained > expected / 4 ? fmin(2 * radius, MAX_RADIUS) : step_length(s) / 3;
        } while (!(gained > 0));
        accept(s);
        /* A short step that did as the model said has reached the optimum. */
        if (step_length(s) < fmin(0.25, radius / 3) && fabs(gained - expected) < 0.2 * expected && gained < 5)
            return;
        if (gained > 1.4 * expected && gained > 2)
            press_on(s);
    }
}

static void load_start(struct scoring *s, struct point *point, long index)
{
    for (int a = 0; a < s->size; a++)
        point->theta[a] = within_bounds(s->search, a, s->search->starts[index * s->size + a]);
    evaluate(s, point);
}

static long cheapest(const double *costs, long count)
{
    long best = 0;
    for (long i = 1; i < count; i++)
        best = costs[i] < costs[best] ? i : best;
    return best;
}

/* The right kernel leaves white residuals, with equal power at every scale of a Haar transform. Returns the
 * nats that a power for each scale would gain, less one a scale: twice what chance gives. */
static double misfit(const struct scoring *s)
{
    double *sums = s->slopes, nats = 0, per_noise = 1 / s->here.noise_variance;
    for (long i = 0; i < s->likelihood->count; i++)
        sums[i] = s->here.residuals[i] * sqrt(per_noise / s->here.variances[i]);
    for (long pairs = s->likelihood->count / 2; pairs >= 4; pairs /= 2) {
        double power = 0;
        for (long i = 0; i < pairs; i++) {
            double left = sums[2 * i], right = sums[2 * i + 1];
            power += (left - right) * (left - right);
            sums[i] = (left + right) * M_SQRT1_2;
        }
        power /= 2 * pairs;
        nats += pairs * (power - 1 - log(power)) / 2 - 1;
    }
    return nats;
}

static struct point best_descent(struct scoring *s, double *costs)
{
    struct point best = {.cost = INFINITY};
    s->here.cost = INFINITY;
    for (long i = 0; i < s->search->start_count; i++) {
        load_start(s, &s->trial, i);
        costs[i] = s->trial.cost;
        if (costs[i] < s->here.cost)
            accept(s);
    }
    for (long descent = 0; descent < s->search->descents; descent++) {
        long start = cheapest(costs, s->search->start_count);
        if (costs[start] == INFINITY)
            break;
        costs[start] = INFINITY;
        if (descent)
            load_start(s, &s->here, start);
        descend(s);
        if (s->here.cost < best.cost)
            best = s->here, best.misfit = misfit(s);
    }
    return best;
}

enum status maximize(const struct likelihood *likelihood, struct search *search)
{
    long padded = (likelihood->count + LANES - 1) / LANES * LANES;
    struct scoring s = {
        .likelihood = likelihood, .search = search, .size = 2 * search->kernel.count, .padded = padded};
    double *memory = calloc((9 + 2 * s.size) * padded + search->start_count, sizeof *memory);
    if (!memory)
        return NO_MEMORY;
    s.here.residuals = memory, s.here.variances = memory + padded;
    s.trial.residuals = memory + 2 * padded, s.trial.variances = memory + 3 * padded;
    s.score = memory + 4 * padded, s.slopes = memory + 9 * padded;
    for (long i = 0; i < likelihood->count; i++)
        s.total_weight += weight(&s, i);
    struct point best = best_descent(&s, s.slopes + 2 * s.size * padded);
    free(memory);
    memcpy(search->starts, best.theta, s.size * sizeof *best.theta);
    search->noise = sqrt(best.noise_variance), search->cost = best.cost, search->misfit = best.misfit;
    return best.cost < INFINITY ? OK : NOT_CONVERGED;
}
