/* floor_divide and remainder on vectors of floats, with the bits of scalar.h. */
#pragma once

#include "reals.h"

/* Below this quotient, the roundings in so_floor_divide cancel, and leave the true floor. */
#define MODEST_QUOTIENT (real_t)(sizeof(real_t) == 4 ? 0x1p21 : 0x1p50)
#define ONES splat(1)

STAGE realvec where(real_bits mask, realvec value) { return (realvec)(mask & (real_bits)value); }

/* Whether a remainder has the wrong sign for its divisor. */
STAGE real_bits opposes(realvec rest, realvec y) {
    return (real_bits)((realvec)((real_bits)rest ^ sign_of(y)) < 0);
}

/* C's fmod, for finite x / y and finite y. Each step is exact, and clears a mantissa's worth of the quotient.
 */
STAGE realvec truncated_rest(realvec x, realvec y) {
    const realvec divisor = size_of(y);
    realvec rest = size_of(x);
    do {
        const realvec whole = with_sign_of(REAL(floor)(size_of(rest) / divisor), rest);
        rest = REAL(fma)(-whole, divisor, rest);
    } while (any_lane((u8v)(size_of(rest) >= divisor)));
    return with_sign_of(size_of(rest + where((real_bits)(rest < 0), divisor)), x);
}

KERNEL realvec divide_far(realvec x, realvec y, so_operation operation) {
    const realvec ratio = x / y;
    const real_bits is_special = (real_bits)((size_of(ratio) == INFINITY) | (size_of(y) == INFINITY));
    const realvec divisor = SELECT(is_special, ONES, y), dividend = where(~is_special, x);
    const realvec rest = truncated_rest(dividend, divisor);
    const real_bits wraps = opposes(rest, divisor);
    const realvec quotient = (dividend - rest) / divisor - where(wraps, ONES), whole = REAL(floor)(quotient);
    const realvec nearest = whole + where((real_bits)(quotient - whole > (real_t)0.5), ONES);
    realvec result = operation == SO_REMAINDER ? with_sign_of(size_of(rest + where(wraps, divisor)), divisor)
                                               : with_sign_of(size_of(nearest), ratio);
    if (any_lane((u8v)is_special)) {
        for (int i = 0; i < REAL_LANES; i++)
            result[i] = is_special[i] ? REAL(so_apply)(operation, x[i], y[i]) : result[i];
    }
    return result;
}

/* The floor of the rounded quotient is at most 1 too large, which the sign of its exact remainder shows. */
STAGE realvec divide(realvec x, realvec y, so_operation operation) {
    const realvec whole = REAL(floor)(x / y), rest = REAL(fma)(-whole, y, x);
    const real_bits wraps = opposes(rest, y);
    const realvec near = operation == SO_REMAINDER ? with_sign_of(size_of(rest + where(wraps, y)), y)
                                                   : whole - where(wraps, ONES);
    /* The two ways give different NaNs, so each lane takes its own way. */
    const real_bits is_far = (real_bits)((size_of(whole) >= MODEST_QUOTIENT) | (size_of(y) == INFINITY));
    return UNLIKELY(any_lane((u8v)is_far)) ? SELECT(is_far, divide_far(x, y, operation), near) : near;
}

STAGE vec divide_items(vec x, vec y, so_operation operation) {
#if SO_DTYPE == SO_BFLOAT16
    const f32v even = divide((f32v)((u32v)x << 16), (f32v)((u32v)y << 16), operation);
    const f32v odd = divide((f32v)((u32v)x & 0xffff0000), (f32v)((u32v)y & 0xffff0000), operation);
    /* A NaN that comes of these operands has nothing in its lower half to carry. */
    const u32v low = (u32v)even + 0x7fff + ((u32v)even >> 16 & 1),
               high = (u32v)odd + 0x7fff + ((u32v)odd >> 16 & 1);
    return (vec)(low >> 16 | (high & 0xffff0000));
#elif SO_DTYPE == SO_FLOAT16
    const halfv first = narrow(divide(widen(half_of_u16(x, 0)), widen(half_of_u16(y, 0)), operation));
    return join_halves(first, narrow(divide(widen(half_of_u16(x, 1)), widen(half_of_u16(y, 1)), operation)));
#else
    return divide(x, y, operation);
#endif
}

STAGE vec floor_divide(vec x, vec y) { return divide_items(x, y, SO_FLOOR_DIVIDE); }
STAGE vec floor_remainder(vec x, vec y) { return divide_items(x, y, SO_REMAINDER); }

#define OPERATION floor_divide
#include "loop.h"
#define OPERATION floor_remainder
#include "loop.h"
