/* A vector exp for softmax. Within about 1 ULP, down through the subnormals. */
#pragma once

#include "common/element.h"

#if REAL_BYTES == 4
enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127 };
static const real_t EXP_ZERO_BELOW = -110, LN2_HIGH = 0x1.62e4p-1f, LN2_LOW = 0x1.7f7d1cp-20f,
                    ROUNDER = 0x1.8p23f;
static const real_t EXP_SERIES[] = {1 / 5040.f, 1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f, 1, 1};
typedef u32v uvec;
#else
enum { MANTISSA_BITS = 52, EXPONENT_BIAS = 1023 };
static const real_t EXP_ZERO_BELOW = -750, LN2_HIGH = 0x1.62e42feep-1, LN2_LOW = 0x1.a39ef35793c76p-33,
                    ROUNDER = 0x1.8p52;
static const real_t EXP_SERIES[] = {
    1 / 6227020800., 1 / 479001600., 1 / 39916800., 1 / 3628800., 1 / 362880., 1 / 40320., 1 / 5040.,
    1 / 720.,        1 / 120.,       1 / 24.,       1 / 6.,       1 / 2.,      1,          1};
typedef u64v uvec;
#endif

/* The range of `raised_exp`. */
static const real_t RAISED_LOWEST = (real_t)(-0.6931 * (EXPONENT_BIAS + 62)),
                    RAISED_HIGHEST = (real_t)(0.6931 * (EXPONENT_BIAS - 65));

/* Vectors whose steps are interleaved: one alone is a chain too long for the processor to see past. */
enum { EXP_BATCH = 4 };

/* Replaces x with 2^64 e^x, a normal number. e^x = 2^n e^r with |r| <= ln(2) / 2, and n * LN2_HIGH is exact.
 */
STAGE void raised_exp(vec *x, int count) {
    vec shifted[EXP_BATCH], r[EXP_BATCH];
    UNROLL for (int i = 0; i < count; i++) shifted[i] = x[i] * (real_t)1.4426950408889634 + ROUNDER;
    UNROLL for (int i = 0; i < count; i++) {
        const vec n = shifted[i] - ROUNDER;
        r[i] = x[i] - n * LN2_HIGH - n * LN2_LOW, x[i] = splat(EXP_SERIES[0]);
    }
    UNROLL for (size_t k = 1; k < sizeof EXP_SERIES / sizeof *EXP_SERIES; k++) {
        UNROLL for (int i = 0; i < count; i++) x[i] = x[i] * r[i] + EXP_SERIES[k];
    }
    UNROLL for (int i = 0; i < count; i++) x[i] *=
        (vec)(((uvec)shifted[i] + (EXPONENT_BIAS + 64)) << MANTISSA_BITS);
}

/* In place, for up to EXP_BATCH vectors. */
STAGE void exps_of_nonpositive(vec *x, int count) {
    /* Masked rather than left to underflow, which is slow on Intel; -inf is how callers mask an edge. */
    ivec vanishes[EXP_BATCH];
    vec raised[EXP_BATCH];
    UNROLL for (int i = 0; i < count; i++) {
        vanishes[i] = x[i] < EXP_ZERO_BELOW;
        raised[i] = (vec)((ivec)x[i] & ~vanishes[i]);
    }
    raised_exp(raised, count);
    UNROLL for (int i = 0; i < count; i++) x[i] = (vec)((ivec)(raised[i] * (real_t)0x1p-64) & ~vanishes[i]);
}

STAGE vec exp_of_nonpositive(vec x) {
    exps_of_nonpositive(&x, 1);
    return x;
}
