/* Part of scalar.h: pow for floats. CUDA's own is not within 1 ULP, so it only decides C99's special cases.
 */
#pragma once

#if SO_HAS_FMA
#define SO_LANES double
#define SO_SERIES(name) SO_SCALAR double so_##name
#define SO_FMA fma
#include "series.h"

/* Whether the result is something other than 0, 1, infinity or NaN, before it is rounded. */
SO_SCALAR bool so_is_ordinary_power(double x, double y) {
    return fabs(x) < HUGE_VAL && fabs(y) < HUGE_VAL && (x > 0 || (x < 0 && y == floor(y)));
}

SO_SCALAR double so_power_sign(double x, double y) { return x < 0 && y * 0.5 != floor(y * 0.5) ? -1 : 1; }

/* |x| = 2^k * (1 + f), with 1 + f at least `least`; the result is f. */
SO_SCALAR double so_split_base(double x, double least, double *k) {
    int exponent;
    const double fraction = frexp(fabs(x), &exponent);
    *k = exponent - (fraction < least);
    return (fraction < least ? 2 * fraction : fraction) - 1;
}

/* sqrt(1/2), short enough to be the same number in float32. */
#define SO_LEAST_FRACTION 0x1.6a09e6p-1

SO_SCALAR float so_pow_f32(float x, float y) {
    if (!so_is_ordinary_power(x, y))
        return powf(x, y);
    double k;
    const double f = so_split_base(x, SO_LEAST_FRACTION, &k), octaves = y * so_short_log2(k, f);
    if (fabs(octaves) > 200)
        return (float)(so_power_sign(x, y) * (octaves > 0 ? HUGE_VAL : 0));
    const double n = octaves + SO_ROUNDER - SO_ROUNDER;
    return (float)(so_power_sign(x, y) * ldexp(so_short_exp2(octaves - n), (int)n));
}

SO_SCALAR double so_pow_f64(double x, double y) {
    if (!so_is_ordinary_power(x, y))
        return pow(x, y);
    double k, s_low, low, r, r_low;
    const double s = so_long_ratio(so_split_base(x, SO_LEAST_FRACTION, &k), &s_low);
    const double high = so_long_log(k, s, s_low, &low);
    const double n = so_long_reduce(y, high, low, &r, &r_low) - SO_ROUNDER;
    if (fabs(n) > 1100)
        return so_power_sign(x, y) * (n > 0 ? HUGE_VAL : 0);
    return so_power_sign(x, y) * ldexp(so_long_exp(r, r_low), (int)n);
}
#else
/* The series need a fused multiply-add, which takes longer in software than all of libm's pow. */
#define so_pow_f32 powf
#define so_pow_f64 pow
#endif
