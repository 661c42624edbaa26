/* Symmetric positive definite Toeplitz matrices. */
#ifndef GPENERGYD_TOEPLITZ_H
#define GPENERGYD_TOEPLITZ_H

#include <stddef.h>

/* Durbin's recursion on the matrix whose first column is column[0..n), n >= 1.
 * Writes the first column of its inverse to first[0..n), and uses scratch[0..n).
 * Returns its log determinant, or NaN if it is not positive definite. */
double durbin(const double *column, size_t n, double *first, double *scratch);

#endif
