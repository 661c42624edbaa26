#include "halo.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>

#define STRIDE 16 /* samples that are judged together */

/* By how many factors of e a sample's influence must fall. */
static double foldings(const struct kernel *kernel)
{
    return log1p(signal_variance(kernel)) / 2 - log(TOLERANCE);
}

/* The decay, in factors of e a length, among `count` samples in a stretch `span` wide. */
static double slowest_decay(const struct term *term, long count, double span)
{
    /* Samples about a length apart carry a smooth Matérn term's influence far beyond its prior's reach. */
    static const double matern[MAX_ORDER] = {1.0, 1.1, 1.0};
    if (term->order)
        return matern[term->order - 1];
    /* The imaginary part of the frequency where the spectrum equals minus the noise's. It is least when the
     * samples are spread evenly. */
    double share = 3 * term->length < span ? 3 * term->length / span : 1;
    double level = log1p(term->variance * (1 + count * share));
    return sqrt(hypot(level, M_PI) - level);
}

/* Samples at steps near that frequency's half period alias it, which as much as halves the decay.
 * Returns the share of the stretch that such steps cover. */
static double aliasing_share(const double *times, long count, double step)
{
    double covered = 0;
    for (long i = 1; i < count; i++) {
        double gap = times[i] - times[i - 1];
        covered += (0.75 * step < gap && gap < 2.5 * step) * gap;
    }
    return covered > 0 ? covered / (times[count - 1] - times[0]) : 0;
}

/* Among `count` samples in a stretch `span` wide. Without their times it assumes the worst. */
static double halo_among(const struct kernel *kernel, const double *times, long count, double span)
{
    double needed = foldings(kernel), longest = 0;
    for (int i = 0; i < kernel->count; i++) {
        const struct term *term = &kernel->terms[i];
        double decay = slowest_decay(term, count, span);
        double aliased = term->order ? 0 : times ? aliasing_share(times, count, decay * term->length) : 1;
        longest = fmax(longest, needed * term->length / decay * (1 + aliased * aliased));
    }
    return longest;
}

double halo(const struct kernel *kernel, long count) { return halo_among(kernel, NULL, count, 0); }

long count_until(const double *times, long count, double limit, int strict)
{
    long low = 0;
    while (low < count) {
        long middle = low + (count - low) / 2;
        if (strict ? times[middle] < limit : times[middle] <= limit)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* How fast a Matérn posterior forgets where no gap is wider than `gap`: as it would if observed throughout at
 * that density, less a margin, and by no more for each sample than a spline does. */
static double screening_rate(const struct term *term, double gap)
{
    double rate = sqrt(2 * term->order - 1) / term->length;
    double level = pow(2 * term->variance / (rate * gap), 1.0 / term->order);
    return fmin(0.7 * rate * creal(csqrt(1 - level * cexp(I * (M_PI / term->order)))), 0.5 / gap);
}

/* A lone Matérn term is Markov, so dense samples hide those behind them long before its length is out.
 * Returns how many samples that takes from `inner` on, in `direction`, or `most`. */
static long screened_after(const struct kernel *kernel, const double *times, long inner, long most,
                           int direction)
{
    const double *from = times + inner - (direction < 0);
    double left = foldings(kernel) + 4 * (kernel->terms[0].order - 1);
    for (long taken = 0; taken + STRIDE < most; taken += STRIDE, from += direction * STRIDE) {
        if (left <= 0)
            return taken + 1;
        double gap = 0;
        for (int i = 0; i < STRIDE; i++) {
            double step = fabs(from[direction * (i + 1)] - from[direction * i]);
            gap = step > gap ? step : gap;
        }
        if (gap > 0)
            left -= fabs(from[direction * STRIDE] - from[0]) * screening_rate(kernel->terms, gap);
    }
    return most;
}

long halo_edge(const struct kernel *kernel, struct series series, double target, double reach, int direction)
{
    long inner = count_until(series.times, series.count, target, 0);
    long outer = count_until(series.times, series.count, target + direction * reach, direction < 0);
    /* The reach allows for any crowd of samples. Those that are there may need less. */
    reach = fmin(reach, halo_among(kernel, series.times + (direction < 0 ? outer : inner),
                                   labs(outer - inner), reach));
    long count =
        labs(count_until(series.times, series.count, target + direction * reach, direction < 0) - inner);
    if (kernel->count == 1 && kernel->terms[0].order && count > 8 * STRIDE)
        count = screened_after(kernel, series.times, inner, count, direction);
    return inner + direction * count;
}
