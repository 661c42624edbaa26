#include "states.h"

/* The spacing that balances the error of the grid against that of cutting each blur off. */
static void build_ring(struct block *block, const struct term *term, double precision)
{
    /* A faint term needs its own digits too: many samples add up to see it. */
    double nodes = log(2 * fmax(term->variance, 10) / precision) / 1.11;
    block->size = whole_lanes((int)ceil(fmin(nodes, MAX_NODES)));
    double spacing = sqrt(M_PI * M_SQRT2 / block->size);
    block->is_ring = 1;
    block->rate = 1 / (spacing * term->length);
    block->height = sqrt(term->variance * spacing * sqrt(M_2_PI));
    block->sharpness = -spacing * spacing;
    for (int i = 0; i < block->size; i++)
        block->distances[i] = block->distances[i + block->size] = block->size / 2 - 1 - i;
}

static struct block *next_block(struct model *model)
{
    struct block *block = &model->blocks[model->count++];
    *block = (struct block){.start = model->size};
    return block;
}

void build_model(struct model *model, const struct kernel *kernel, double precision)
{
    model->size = model->count = 0;
    model->variance = signal_variance(kernel) + 1;
    /* Rings come first, so that each starts on a whole vector. */
    for (int i = 0; i < kernel->count; i++)
        if (!kernel->terms[i].order) {
            struct block *block = next_block(model);
            build_ring(block, &kernel->terms[i], precision);
            model->size += block->size;
        }
    model->nodes = model->size;
    for (int i = 0; i < kernel->count; i++)
        if (kernel->terms[i].order) {
            struct block *block = next_block(model);
            block->rate = matern_weights(&kernel->terms[i], block->weights);
            model->size += block->size = kernel->terms[i].order;
        }
    if (model->count > 1)
        model->size = whole_lanes(model->size);
}
