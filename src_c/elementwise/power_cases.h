/* What makes a vector power of |x| the pow of C99: signs, zeros, and results out of range. */
#pragma once

#include <float.h>

#include "reals.h"

#if SO_DTYPE == SO_FLOAT64
#define MANTISSA_BITS 52
#define LEAST_NORMAL DBL_MIN
#define MOST_FINITE DBL_MAX
/* Results up to this many octaves from 1 are normal numbers, and those beyond FAR_OCTAVES are 0 or infinite.
 */
#define NEAR_OCTAVES 1020
#define FAR_OCTAVES 1100
#else
#define MANTISSA_BITS 23
#define LEAST_NORMAL FLT_MIN
#define MOST_FINITE FLT_MAX
#define NEAR_OCTAVES 200
#define FAR_OCTAVES 200
#endif

/* Corrects a `power` of |x| in the lanes that are not ordinary. `octaves` is about log2 of it. */
KERNEL realvec finish_unusual(realvec x, realvec y, realvec octaves, realvec power) {
    const realvec size = size_of(x), half = y * (real_t)0.5, infinite = splat(INFINITY);
    const real_bits is_whole = (real_bits)(y == REAL(floor)(y));
    const real_bits is_odd = is_whole & (real_bits)(half != REAL(floor)(half));
    const real_bits is_zero = (real_bits)(size == 0), is_far = (real_bits)(size_of(octaves) > FAR_OCTAVES);
    power = SELECT(is_far, (realvec)((real_bits)(octaves > 0) & (real_bits)infinite), power);
    power = SELECT(is_zero, (realvec)((real_bits)(y < 0) & (real_bits)infinite), power);
    power = (realvec)((real_bits)power | (is_odd & sign_of(x)));
    power = SELECT(((real_bits)(x < 0) & ~is_whole) | (real_bits)(x != x), splat(NAN), power);
    power = SELECT(y == 0, splat(1), power);
    const real_bits is_rare =
        (real_bits)((size == infinite) | ~(size_of(y) < infinite)) |
        (~is_zero & (real_bits)(size < LEAST_NORMAL)) |
        ((real_bits)(size > 0) & ~is_far & (real_bits)(size_of(octaves) > NEAR_OCTAVES));
    if (UNLIKELY(any_lane((u8v)is_rare))) {
        for (int i = 0; i < REAL_LANES; i++)
            power[i] = is_rare[i] ? REAL(so_pow)(x[i], y[i]) : power[i];
    }
    return power;
}

STAGE bool all_positive_and_normal(realvec x) {
    return REAL(all_at_most)(splat(LEAST_NORMAL), x, x, splat(MOST_FINITE));
}
