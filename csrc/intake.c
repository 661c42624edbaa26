#include "intake.h"

#include <math.h>

#include "vector.h"

#define BLOCK 1024 /* samples that stay in the first cache between two loops */

INLINE int ascending_body(const double *x, long count)
{
    bits ordered = ~(bits){0};
    long i = 0;
    for (; i + LANES < count; i += LANES)
        ordered &= (bits)(AT(x + i) <= AT(x + i + 1));
    for (; i + 1 < count; i++)
        ordered[0] &= x[i] <= x[i + 1];
    return ordered[0] && ordered[1] && ordered[2] && ordered[3];
}

DISPATCHED(int, ascending, (const double *x, long count), (x, count))

INLINE double take_in_body(const double *restrict times, const double *restrict values, long n, int center,
                           double *restrict out)
{
    /* Averaging offsets from the first value makes a constant series centre to exactly zero. */
    double first = center ? values[0] : 0, sum = 0;
    vec even = splat(0), odd = splat(0);
    long i = 0;
    for (; i + 2 * LANES <= n; i += 2 * LANES)
        even += AT(values + i) - first, odd += AT(values + i + LANES) - first;
    for (; i < n; i++)
        sum += values[i] - first;
    sum += lane_sum(even + odd);
    if (!isfinite(sum) || !isfinite(times[0]) || !isfinite(times[n - 1]))
        return NAN;
    double shift = center ? sum / n : 0;
    for (i = 0; i < n; i++)
        out[n + i] = values[i] - first - shift;
    for (long begin = 0; begin < n; begin += BLOCK) {
        long end = n - begin < BLOCK ? n : begin + BLOCK;
        for (i = begin; i < end; i++)
            out[i] = times[i];
        if (!ascending_body(times + begin, end - begin + (end < n)))
            return NAN;
    }
    return first + shift;
}

DISPATCHED(double, take_in, (const double *times, const double *values, long n, int center, double *out),
           (times, values, n, center, out))
