/* The posterior at any times, from the samples near enough to matter. */
#ifndef GPENERGYD_SMOOTHER_H
#define GPENERGYD_SMOOTHER_H

#include "halo.h"

/* The mean and, unless `variances` is NULL, the variance of an observation at each of m sorted targets.
 * Samples further than `reach` from every target are left out. */
enum status smooth(const struct kernel *kernel, struct series series, double reach, const double *targets,
                   long m, double *means, double *variances);

#endif
