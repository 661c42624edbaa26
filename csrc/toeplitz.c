#include "toeplitz.h"

#include <math.h>

#include "interrupt.h"
#include "vector.h"

INLINE void reflect(double *restrict forward, double *restrict backward, size_t n, double reflection)
{
    for (size_t i = 0; i < n; i++) {
        double f = forward[i], b = backward[i];
        forward[i] = f + reflection * b;
        backward[i] = b + reflection * f;
    }
}

INLINE double durbin_body(const double *column, size_t n, double *first, double *scratch)
{
    /* The prediction filter grows rightwards in `first` and its mirror image leftwards in `scratch`, so that
     * every loop runs forwards. */
    double variance = column[0], log_determinant = log(variance);
    for (size_t i = 0; i < n; i++)
        first[i] = scratch[i] = 0;
    first[0] = scratch[n - 1] = 1;
    for (size_t order = 1; order < n && variance > 0; order++) {
        if (order % 64 == 0 && interrupted(64 * 3 * order))
            return NAN;
        double reflection = -long_dot(scratch + n - order, column + 1, order) / variance;
        /* Beyond a short kernel's reach these shrink into subnormals, on which arithmetic crawls. */
        if (!(fabs(reflection) < 1e-30))
            reflect(first, scratch + n - order - 1, order + 1, reflection);
        variance *= 1 - reflection * reflection;
        log_determinant += log(variance);
    }
    if (!(variance > 0))
        return NAN;
    for (size_t i = 0; i < n; i++)
        first[i] /= variance;
    return log_determinant;
}

DISPATCHED(double, durbin, (const double *column, size_t n, double *first, double *scratch),
           (column, n, first, scratch))
