/* Products with a kernel matrix in O(n + m): the Gauss transform, and exact recursions for Matérn terms. */
#ifndef GPENERGYD_PRODUCT_H
#define GPENERGYD_PRODUCT_H

#include "gauss.h"

struct product {
    const struct kernel *kernel;
    struct gauss_plan *plans[MAX_TERMS];
    double *scratch;
};

/* For products at up to m targets. Whatever it returns, free_product must follow. */
enum status plan_product(struct product *product, const struct kernel *kernel, long m);

void free_product(struct product *product);

/* out = k(targets, sources) * weights. Sources and targets are sorted. */
void multiply_kernel(const struct product *product, const double *sources, const double *weights, long n,
                     const double *targets, long m, double *out);

#endif
