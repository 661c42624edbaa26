/* Checking and copying a series at the speed of memory. */
#ifndef GPENERGYD_INTAKE_H
#define GPENERGYD_INTAKE_H

/* Whether the values ascend. A NaN among two or more makes it false. */
int ascending(const double *x, long count);

/* Writes n >= 1 times to `out`, and after them the values less their mean, which is 0 unless `center`.
 * Returns that mean, or NaN unless all are finite and the times ascend. */
double take_in(const double *times, const double *values, long n, int center, double *out);

#endif
