/* IFGT-CG: preconditioned conjugate gradients, with each product a fast transform. */
#ifndef GPENERGYD_CG_H
#define GPENERGYD_CG_H

#include "kernel.h"

/* Solves (K + I) * x = b at n sorted times, for `count` vectors b that follow one another in memory. */
enum status solve_cg(const struct kernel *kernel, const double *times, long n, const double *b, long count,
                     double *x);

#endif
