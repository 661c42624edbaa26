/* A kernel as a state-space model: the process is features . state, and the state moves with time.
 *
 * A Matérn term of order p is exactly p states. A squared exponential is white noise on a grid of nodes,
 * blurred by a Gaussian; its states are the nodes near the present, in a ring. With J nodes the kernel is
 * right to 2 * exp(-1.11 * J). The model is a true covariance for any J, which keeps the filter stable. */
#ifndef GPENERGYD_STATES_H
#define GPENERGYD_STATES_H

#include <math.h>

#include "kernel.h"
#include "vector.h"

#define MAX_NODES 32
#define MAX_STATES (MAX_TERMS * MAX_NODES)

struct block {
    int start, size, is_ring;
    double rate;               /* nodes, or Matérn units, in a unit of time */
    double height, sharpness;  /* of a node's blur */
    double weights[MAX_ORDER]; /* of a Matérn term */
    double distances[2 * MAX_NODES];
};

struct model {
    int size;        /* below LANES for one short Matérn block, else padded to a multiple of LANES */
    int nodes;       /* of all the rings, which come first */
    int count;       /* of blocks */
    double variance; /* of an observation */
    struct block blocks[MAX_TERMS];
};

/* Where each ring stands: its oldest node, and how far past a node the time is. */
struct cursor {
    int oldest[MAX_TERMS];
    double fraction[MAX_TERMS];
};

/* `precision` is the error allowed in the kernel, in noise variances. */
void build_model(struct model *model, const struct kernel *kernel, double precision);

/* Below, `size` is the model's. Passed as a constant below LANES, it unrolls everything into registers. */

INLINE int block_count(int size, const struct model *model) { return size < LANES ? 1 : model->count; }

/* exp(-x) * x^k / k!: the diagonals of a Matérn block's upper triangular transition. */
INLINE void matern_move(int order, double x, double *move)
{
    x = x < 150 ? x : 150;
    move[0] = exp(-x);
    for (int k = 1; k < order; k++)
        move[k] = move[k - 1] * (x * (1.0 / k));
}

INLINE void move_matern(int order, const double *move, int backward, double *state, int stride)
{
    for (int i = 0; i < order; i++) {
        double *entry = state + (backward ? order - 1 - i : i) * stride, sum = move[0] * entry[0];
        for (int k = 1; k < order - i; k++)
            sum += move[k] * entry[(backward ? -k : k) * stride];
        *entry = sum;
    }
}

/* A ring's move is the first node that gives way to a fresh one, and how many do. */
INLINE void turn_ring(const struct block *block, double elapsed, int *oldest, double *fraction, double *move)
{
    double position = *fraction + elapsed * block->rate;
    int turned = position < block->size ? (int)position : block->size;
    move[0] = *oldest;
    move[1] = turned;
    *fraction = turned < block->size ? position - turned : 0;
    *oldest += turned - (*oldest + turned >= block->size ? block->size : 0);
}

/* Writes the move over `elapsed`, the features after it, and the state's prior covariance with the process.
 */
INLINE void step_model(int size, const struct model *model, struct cursor *cursor, double elapsed,
                       double *move, double *features, double *prior)
{
    for (int b = 0; b < block_count(size, model); b++) {
        const struct block *block = &model->blocks[b];
        int start = size < LANES ? 0 : block->start, count = size < LANES ? size : block->size;
        if (size >= LANES && block->is_ring) {
            turn_ring(block, elapsed, &cursor->oldest[b], &cursor->fraction[b], move + start);
            for (int i = 0; i < count; i += LANES) {
                vec x = AT(block->distances + count - cursor->oldest[b] + i) + cursor->fraction[b];
                AT(features + start + i) = AT(prior + start + i) =
                    block->height * decay(block->sharpness * x * x);
            }
            continue;
        }
        matern_move(count, elapsed * block->rate, move + start);
        int end = b == block_count(size, model) - 1 ? size : start + count;
        for (int i = start; i < end; i++) {
            features[i] = i == start;
            prior[i] = block->weights[(i - start) % MAX_ORDER] * (i - start < count);
        }
    }
}

/* vector = F * vector and matrix = F * matrix * F', with the transition F or, backward, its transpose.
 * The matrix may be NULL. */
INLINE void apply_move(int size, const struct model *model, const double *move, int backward, double *vector,
                       double *matrix)
{
    for (int b = 0; b < block_count(size, model); b++) {
        const struct block *block = &model->blocks[b];
        int start = size < LANES ? 0 : block->start, count = size < LANES ? size : block->size;
        if (size >= LANES && block->is_ring) {
            for (int left = (int)move[start + 1], node = (int)move[start]; left > 0; left--) {
                vector[start + node] = 0;
                for (int i = 0; matrix && i < size; i++)
                    matrix[(start + node) * size + i] = matrix[i * size + start + node] = 0;
                node = node + 1 < count ? node + 1 : 0;
            }
            continue;
        }
#pragma GCC unroll 3 /* A copy for each order keeps the move in registers. */
        for (int order = 1; order <= MAX_ORDER; order++) {
            if (order != count)
                continue;
            move_matern(order, move + start, backward, vector + start, 1);
            for (int i = size < LANES ? 0 : model->nodes; matrix && i < size; i++)
                move_matern(order, move + start, backward, matrix + start * size + i, size);
            for (int i = 0; matrix && i < size; i++)
                move_matern(order, move + start, backward, matrix + i * size + start, 1);
        }
    }
}

#endif
