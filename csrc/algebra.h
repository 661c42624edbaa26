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

/* Matrices are symmetric. In their first `folded` columns, the blocks below the diagonal are not kept. */
INLINE int first_column(int row, int folded) { return row < folded ? row : folded; }

/* out = matrix * x */
INLINE void times_vector(int size, int folded, const double *matrix, const double *x, double *out)
{
    for (int i = 0; size < LANES && i < size; i++)
        out[i] = inner(size, matrix + i * size, x);
    for (int i = 0; size >= LANES && i < size; i += LANES)
        AT(out + i) = splat(0);
    for (int i = 0; size >= LANES && i < size; i += LANES) {
        const double *rows = matrix + i * size;
        vec sums[LANES] = {0}, from[LANES] = {splat(x[i]), splat(x[i + 1]), splat(x[i + 2]), splat(x[i + 3])};
        int j = first_column(i, folded), mirrored = i < folded ? i + LANES : size;
        for (; j < mirrored; j += LANES)
            for (int row = 0; row < LANES; row++)
                sums[row] += AT(rows + row * size + j) * AT(x + j);
        for (; j < size; j += LANES) {
            vec below = AT(out + j), along = AT(x + j);
            for (int row = 0; row < LANES; row++) {
                sums[row] += AT(rows + row * size + j) * along;
                below += AT(rows + row * size + j) * from[row];
            }
            AT(out + j) = below;
        }
        AT(out + i) += lane_sums(sums[0], sums[1], sums[2], sums[3]);
    }
}

/* matrix += factor * a * b', and if mirrored its transpose too. */
INLINE void add_outer(int size, int folded, double *matrix, double factor, const double *a, const double *b,
                      int mirrored)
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
        for (int j = first_column(i, folded); j < size; j += LANES) {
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
