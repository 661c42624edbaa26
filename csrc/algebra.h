/* Vectors and matrices over a model's states. `size` is below LANES, or a multiple of it. */
#ifndef GPENERGYD_ALGEBRA_H
#define GPENERGYD_ALGEBRA_H

#include "vector.h"

INLINE double inner(int size, const double *a, const double *b)
{
    if (size >= LANES)
        return dot(a, b, size);
    double sum = a[0] * b[0];
    for (int i = 1; i < size; i++)
        sum += a[i] * b[i];
    return sum;
}

/* A lone Matérn term is its first state. */
INLINE double observe(int size, const double *features, const double *state)
{
    return size < LANES ? state[0] : dot(features, state, size);
}

/* out = a + factor * b */
INLINE void combine(int size, const double *a, double factor, const double *b, double *out)
{
    for (int i = 0; size < LANES && i < size; i++)
        out[i] = a[i] + factor * b[i];
    for (int i = 0; size >= LANES && i < size; i += LANES)
        AT(out + i) = AT(a + i) + factor * AT(b + i);
}

/* out = matrix * x, for a symmetric matrix. */
INLINE void times_vector(int size, const double *matrix, const double *x, double *out)
{
    for (int i = 0; size < LANES && i < size; i++)
        out[i] = inner(size, matrix + i * size, x);
    for (int i = 0; size >= LANES && i < size; i += 4) {
        const double *rows = matrix + i * size;
        vec a = splat(x[i]), b = splat(x[i + 1]), c = splat(x[i + 2]), d = splat(x[i + 3]);
        for (int j = 0; j < size; j += LANES) {
            vec sum = a * AT(rows + j) + b * AT(rows + size + j) + c * AT(rows + 2 * size + j);
            AT(out + j) = (i ? AT(out + j) : splat(0)) + (sum + d * AT(rows + 3 * size + j));
        }
    }
}

/* matrix += factor * a * b', and if mirrored its transpose too. */
INLINE void add_outer(int size, double *matrix, double factor, const double *a, const double *b, int mirrored)
{
    for (int i = 0; size < LANES && i < size; i++)
        for (int j = 0; j < size; j++)
            matrix[i * size + j] += factor * (mirrored ? a[i] * b[j] + b[i] * a[j] : a[i] * b[j]);
    for (int i = 0; size >= LANES && i < size; i += 4) {
        vec from_a[4], from_b[4];
        for (int row = 0; row < 4; row++) {
            from_a[row] = splat(factor * a[i + row]);
            from_b[row] = splat(factor * b[i + row]);
        }
        for (int j = 0; j < size; j += LANES) {
            vec along_a = AT(a + j), along_b = AT(b + j);
            for (int row = 0; row < 4; row++) {
                vec sum = AT(matrix + (i + row) * size + j) + from_a[row] * along_b;
                if (mirrored)
                    sum += from_b[row] * along_a;
                AT(matrix + (i + row) * size + j) = sum;
            }
        }
    }
}

INLINE void copy(int size, const double *from, double *to)
{
    for (int i = 0; size < LANES && i < size; i++)
        to[i] = from[i];
    for (int i = 0; size >= LANES && i < size; i += LANES)
        AT(to + i) = AT(from + i);
}

#endif
