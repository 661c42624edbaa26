/* Four doubles at a time, in the vector types of gcc and clang: AVX2, SSE2 or NEON, as the CPU allows. */
#ifndef GPENERGYD_VECTOR_H
#define GPENERGYD_VECTOR_H

#include <stdint.h>
#include <stdlib.h>

#define LANES 4
#define INLINE static inline __attribute__((always_inline))

#define ALIGNED _Alignas(32)

typedef double vec __attribute__((vector_size(32), aligned(8), may_alias));
typedef uint64_t bits __attribute__((vector_size(32)));

/* The four doubles at a pointer, to read or to assign. */
#define AT(pointer) (*(vec *)(pointer))

/* Defines `name` from the inline function `name_body`. On x86-64 the body is compiled twice, and the CPU
 * chooses at run time. target_clones would need glibc, and cannot ask for AVX2 and FMA together. */
#if defined(__x86_64__) && !defined(BASELINE_ONLY)
#define DISPATCHED(type, name, parameters, arguments)                                                        \
    __attribute__((target("avx2,fma"))) static type name##_avx2 parameters { return name##_body arguments; } \
    __attribute__((noinline)) static type name##_baseline parameters { return name##_body arguments; }       \
    type name parameters                                                                                     \
    {                                                                                                        \
        int wide = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");                          \
        return wide ? name##_avx2 arguments : name##_baseline arguments;                                     \
    }
#else
#define DISPATCHED(type, name, parameters, arguments) \
    type name parameters { return name##_body arguments; }
#endif

/* Vectors that straddle cache lines take twice as long. */
INLINE void *allocate_aligned(size_t bytes) { return aligned_alloc(64, (bytes + 63) / 64 * 64); }

INLINE int whole_lanes(int count) { return (count + LANES - 1) / LANES * LANES; }

INLINE vec splat(double x) { return (vec){x, x, x, x}; }

INLINE double lane_sum(vec v) { return (v[0] + v[2]) + (v[1] + v[3]); }

INLINE vec lane_sums(vec a, vec b, vec c, vec d)
{
    vec ab = (vec){a[0], b[0], a[2], b[2]} + (vec){a[1], b[1], a[3], b[3]};
    vec cd = (vec){c[0], d[0], c[2], d[2]} + (vec){c[1], d[1], c[3], d[3]};
    return (vec){ab[0], ab[1], cd[0], cd[1]} + (vec){ab[2], ab[3], cd[2], cd[3]};
}

/* The first `count` doubles at a pointer, then zeros. */
INLINE vec load_some(const double *x, long count)
{
    if (count >= LANES)
        return AT(x);
    return (vec){count > 0 ? x[0] : 0, count > 1 ? x[1] : 0, count > 2 ? x[2] : 0, 0};
}

INLINE void store_some(double *x, long count, vec v)
{
    if (count >= LANES)
        AT(x) = v;
    else
        for (int lane = 0; lane < LANES - 1; lane++)
            if (lane < count)
                x[lane] = v[lane];
}

/* exp(x) for x <= 0, within two ulps. It is 0 below -150, which keeps slow subnormals out of products. */
INLINE vec decay(vec x)
{
    const double rounder = 0x1.8p52; /* adding it leaves the nearest integer in the low bits */
    vec shifted = x * 0x1.71547652b82fep0 + rounder, k = shifted - rounder;
    vec r = x - k * 0x1.62e42fee00000p-1 - k * 0x1.a39ef35793c76p-33, r2 = r * r, r4 = r2 * r2;
    vec low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
    vec middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
    vec high = (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600);
    vec series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)));
    return (vec)(((bits)series + ((bits)shifted << 52)) & (bits)(x > splat(-150)));
}

/* For a `size` that is a multiple of LANES. */
INLINE double dot(const double *a, const double *b, long size)
{
    vec sum = splat(0);
    for (long i = 0; i < size; i += LANES)
        sum += AT(a + i) * AT(b + i);
    return lane_sum(sum);
}

/* For any n. Two sums, so that each addition need not wait for the last. */
INLINE double long_dot(const double *a, const double *b, size_t n)
{
    vec even = splat(0), odd = splat(0);
    size_t i = 0;
    for (; i + 2 * LANES <= n; i += 2 * LANES) {
        even += AT(a + i) * AT(b + i);
        odd += AT(a + i + LANES) * AT(b + i + LANES);
    }
    double total = lane_sum(even + odd);
    for (; i < n; i++)
        total += a[i] * b[i];
    return total;
}

#endif
