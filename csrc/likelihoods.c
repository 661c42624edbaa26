#include "likelihoods.h"

#include <stdlib.h>

#include "filter.h"
#include "interrupt.h"

#define BAND_GROWTH 6 /* a band is this many times narrower than its frequency */
#define MAX_BANDS 160
#define PRECISION 1e-4 /* of the kernel, in noise variances: learning needs less than predicting */

/* Noise too low to see has no likeliest value above zero, and zero makes bands far too narrow near a sample.
 * A prior this weak keeps it within reach of what could be seen, for a fraction of a nat. */
#define PRIOR 0.02

/* The periodogram, averaged in bands. The expected power of each is linear in the covariance, so that one
 * small matrix takes the place of an FFT at every step. */
struct bands {
    long count, lags;
    double step, *covariance, *response;
    double amplitudes[MAX_BANDS], weights[MAX_BANDS];
};

static long band_end(long begin, long n)
{
    long end = begin + 1 + begin / BAND_GROWTH;
    return end > n / 2 ? n / 2 + 1 : end;
}

/* sines[i] = sin(pi * i / n), for i < 2 * n. */
static void fill_sines(long n, double *sines)
{
    for (long i = 0; i <= n / 2; i++)
        sines[i] = sines[n - i] = sin(M_PI * i / n);
    for (long i = 0; i < n; i++)
        sines[n + i] = -sines[i];
}

/* The sum of cos(2 * pi * k * lag / n) over a band is a difference of sines at its edges, over another sine.
 */
static void fill_bands(struct bands *bands, const double *overlap, const double *power, long n, double *sines)
{
    double *factors = sines + 2 * n, *below = factors + n;
    fill_sines(n, sines);
    for (long lag = 1; lag < n; lag++)
        factors[lag] = overlap[lag] / sines[lag], below[lag] = sines[lag];
    for (long b = 0, begin = 1, end; b < bands->count && !interrupted(20 * n); b++, begin = end) {
        end = band_end(begin, n);
        double *response = bands->response + b * bands->lags, sum = 0, share = 1.0 / (end - begin);
        for (long k = begin; k < end; k++)
            sum += power[k];
        bands->amplitudes[b] = sqrt(sum * share);
        bands->weights[b] = 2.0 * (end - begin);
        response[0] = overlap[0];
        for (long lag = 1, angle = 0; lag < n; lag++) {
            angle += 2 * end - 1;
            angle -= angle >= 2 * n ? 2 * n : 0;
            response[lag] = (sines[angle] - below[lag]) * factors[lag] * share;
            below[lag] = sines[angle];
        }
    }
}

/* Centring takes the variance of the mean off every lag. With gaps, the noise would be blamed for the loss.
 */
static void allow_for_centring(struct bands *bands, const double *overlap, long n, double *shares)
{
    double total = -overlap[0];
    for (long lag = 0; lag < n; lag++)
        total += 2 * overlap[lag];
    for (long lag = 0; lag < n; lag++)
        shares[lag] = overlap[lag] * ((lag ? 2 : 1) / total);
    for (long b = 0; b < bands->count; b++) {
        double *response = bands->response + b * bands->lags;
        vec sum = splat(0);
        for (long lag = 0; lag < bands->lags; lag += LANES)
            sum += AT(response + lag);
        for (long lag = 0; lag < n; lag++)
            response[lag] -= lane_sum(sum) * shares[lag];
    }
}

INLINE enum status band_powers_body(void *data, const struct kernel *kernel, double *residuals,
                                    double *variances)
{
    const struct bands *bands = data;
    if (interrupted(bands->count * bands->lags))
        return NOT_CONVERGED;
    long lags = covariance_on_grid(kernel, bands->step, bands->lags, bands->covariance);
    for (long b = 0; b < bands->count; b += LANES) {
        vec sums[LANES] = {0};
        for (long lag = 0; lag < lags; lag += LANES)
            for (int row = 0; row < LANES; row++)
                sums[row] +=
                    AT(bands->response + (b + row) * bands->lags + lag) * AT(bands->covariance + lag);
        for (int row = 0; row < LANES && b + row < bands->count; row++) {
            residuals[b + row] = bands->amplitudes[b + row];
            variances[b + row] = 1 + fmax(lane_sum(sums[row]), 0);
        }
    }
    return OK;
}

DISPATCHED(enum status, band_powers,
           (void *data, const struct kernel *kernel, double *residuals, double *variances),
           (data, kernel, residuals, variances))

enum status maximize_whittle(const double *overlap, const double *power, long n, double step,
                             struct search *search)
{
    struct bands bands = {.lags = whole_lanes((int)n), .step = step};
    for (long begin = 1; begin <= n / 2; begin = band_end(begin, n))
        bands.count++;
    double *memory = calloc((5 + whole_lanes((int)bands.count)) * bands.lags, sizeof *memory);
    if (!memory)
        return NO_MEMORY;
    bands.covariance = memory + 4 * bands.lags, bands.response = memory + 5 * bands.lags;
    fill_bands(&bands, overlap, power, n, memory);
    allow_for_centring(&bands, overlap, n, memory);
    enum status status =
        maximize(&(struct likelihood){bands.count, bands.weights, &bands, band_powers, 0}, search);
    free(memory);
    return status;
}

static enum status innovations(void *data, const struct kernel *kernel, double *residuals, double *variances)
{
    struct events events = *(const struct events *)data;
    struct model model;
    build_model(&model, kernel, PRECISION);
    struct belief *belief = allocate_aligned(belief_bytes(&model));
    if (!belief)
        return NO_MEMORY;
    reset_belief(&model, belief, events.times[0]);
    events.means = residuals, events.variances = variances;
    enum status status = filter_forward(&model, belief, &events);
    for (long i = 0; i < events.count && !status; i++)
        residuals[i] = events.values[i] - residuals[i];
    free(belief);
    return status;
}

enum status maximize_exact(const double *times, const double *values, long n, struct search *search)
{
    struct events events = {.count = n, .times = times, .values = values};
    return maximize(&(struct likelihood){n, NULL, &events, innovations, PRIOR}, search);
}
