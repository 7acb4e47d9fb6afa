/* A vector exp for softmax, whose arguments are never positive. Within about 1 ULP, down through the
 * subnormals. */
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

/* e^x = 2^n e^r with |r| <= ln(2) / 2. n * LN2_HIGH is exact, and 2^n is applied in two normal factors. */
STAGE vec exp_of_nonpositive(vec x) {
    /* Masked rather than left to underflow, which is slow on Intel; -inf is how callers mask an edge. */
    const ivec vanishes = x < EXP_ZERO_BELOW;
    x = (vec)((ivec)x & ~vanishes);
    const vec shifted = x * (real_t)1.4426950408889634 + ROUNDER, n = shifted - ROUNDER;
    const vec r = x - n * LN2_HIGH - n * LN2_LOW;
    vec series = splat(EXP_SERIES[0]);
    UNROLL for (size_t i = 1; i < sizeof EXP_SERIES / sizeof *EXP_SERIES; i++) series =
        series * r + EXP_SERIES[i];
    const vec raised = (vec)(((uvec)shifted + (EXPONENT_BIAS + 64)) << MANTISSA_BITS);
    return (vec)((ivec)(series * raised * (real_t)0x1p-64) & ~vanishes);
}
