/* pow for the exponents at which one correctly rounded operation is enough.
 *
 * Whether an exponent is constant along a run depends on the layout, so every other way of computing pow must
 * give these same bits at these exponents. */
#pragma once

#include "reals.h"

#define IS_SIMPLE(y) (((y) == 2) | ((y) == 1) | ((y) == (real_t)0.5) | ((y) == -1))

STAGE realvec simple_power(realvec x, real_t exponent) {
    if (exponent == 2)
        return x * x;
    if (exponent == -1)
        return 1 / x;
    return exponent == 1 ? x : SELECT(x == -INFINITY, -x, REAL(sqrt)(x) + 0);
}

/* False, with nothing done, for any other exponent. */
STAGE bool raise_simply(const char *x, real_t exponent, char *out, int64_t count) {
    if (!IS_SIMPLE(exponent))
        return false;
    for (int64_t at = 0; at < count * ITEM_BYTES; at += REAL_LANES * ITEM_BYTES) {
        prefetch_operands(x, NULL, out, at, SO_RIGHT_CONSTANT);
        store_reals(out + at, simple_power(load_reals(x + at), exponent));
    }
    return true;
}

/* Replaces the lanes of `power` whose exponent is simple. */
STAGE realvec with_simple_powers(realvec x, realvec y, realvec power) {
    /* The simple exponents are powers of two, which few others are. */
    const real_bits one = (real_bits)splat(1), sign_and_exponent = (real_bits)splat(-INFINITY);
    const realvec significand = (realvec)(((real_bits)y & ~sign_and_exponent) | one);
    if (REAL(all_at_most)((realvec)(one + 1), significand, (realvec)(one + 1), significand))
        return power;
    power = SELECT(y == 2, simple_power(x, 2), SELECT(y == 1, x, power));
    if (any_lane((u8v)(y == -1)))
        power = SELECT(y == -1, simple_power(x, -1), power);
    return any_lane((u8v)(y == (real_t)0.5)) ? SELECT(y == (real_t)0.5, simple_power(x, 0.5), power) : power;
}
