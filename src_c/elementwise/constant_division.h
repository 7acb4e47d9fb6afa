/* Integer floor_divide and remainder by a constant: Granlund and Montgomery's multiplication by a reciprocal.
 */
#pragma once

#include "item.h"

/* Bytes are multiplied in 16-bit lanes. */
#if ITEM_BYTES <= 2
typedef uint16_t factor_t;
#else
typedef unsigned_t factor_t;
#endif
typedef VECTOR_OF(factor_t) factorvec;

#if ITEM_BYTES == 8
__extension__ typedef unsigned __int128 twice_wide;
#else
typedef uint64_t twice_wide;
#endif

/* The upper half of each lane's product. */
STAGE factorvec high_product(factorvec x, factor_t factor) {
#if ITEM_BYTES <= 2
    uint16_t lanes[VECTOR_BYTES / 2];
    memcpy(lanes, &x, sizeof x);
    VECTORIZE for (int i = 0; i < VECTOR_BYTES / 2; i++) lanes[i] =
        (uint16_t)((uint32_t)lanes[i] * factor >> 16);
    memcpy(&x, lanes, sizeof x);
    return x;
#elif ITEM_BYTES == 4
    const u64v by = (u64v){0} + factor;
    return (factorvec)(multiply_low_u32((u64v)x, by) >> 32 |
                       (multiply_low_u32((u64v)x >> 32, by) & ~(uint64_t)UINT32_MAX));
#elif VECTOR_BYTES == 16
    return (u64v){(uint64_t)((twice_wide)x[0] * factor >> 64), (uint64_t)((twice_wide)x[1] * factor >> 64)};
#else
    const u64v low = (u64v){0} + factor, high = low >> 32;
    const u64v first = multiply_low_u32(x >> 32, low) + (multiply_low_u32(x, low) >> 32);
    const u64v second = multiply_low_u32(x, high) + (first & UINT32_MAX);
    return multiply_low_u32(x >> 32, high) + (first >> 32) + (second >> 32);
#endif
}

/* For a size between 2^(width - 1) and 2^width. Unsigned dividends need one more bit than a factor has. */
STAGE factor_t reciprocal_of(unsigned_t size, int width) {
    if (ITEM_BYTES == 1)
        return (factor_t)(UINT16_MAX / size + 1);
    const twice_wide top = IS_SIGNED ? (twice_wide)1 << (width - 1) : ((twice_wide)1 << width) - size;
    return (factor_t)((top << BITS) / size + 1);
}

STAGE bitvec times_reciprocal(bitvec x, factor_t reciprocal, int width) {
#if ITEM_BYTES == 1
    (void)width;
    return (bitvec)(high_product((u16v)x & 0xff, reciprocal) | high_product((u16v)x >> 8, reciprocal) << 8);
#else
    const bitvec high = high_product(x, reciprocal);
    return (IS_SIGNED ? high : high + ((x - high) >> 1)) >> (width - 1);
#endif
}

/* A signed dividend takes the divisor's sign, and is complemented while negative: floor(n / d) = ~(~n / d).
 */
STAGE bool divide_by_constant(const char *x, const char *y, char *out, int64_t count,
                              so_operation operation) {
    const item_t divisor = load_item(y);
    if (divisor == 0)
        return true;
    const unsigned_t flip = IS_SIGNED && (signed_t)divisor < 0 ? (unsigned_t)-1 : 0;
    const unsigned_t size = (unsigned_t)(((unsigned_t)divisor ^ flip) - flip);
    const int width = size > 1 ? 64 - __builtin_clzll((uint64_t)size - 1) : 0;
    const bool is_power_of_two = !(size & (size - 1));
    const factor_t reciprocal = is_power_of_two ? 0 : reciprocal_of(size, width);
    for (int64_t at = 0; at < count * ITEM_BYTES; at += VECTOR_BYTES) {
        prefetch_operands(x, y, out, at, SO_RIGHT_CONSTANT);
        const bitvec value = (bitvec)load(x + at);
        const bitvec sign = IS_SIGNED ? (bitvec)((signedvec)(value ^ flip) < (signed_t)flip) : (bitvec){0};
        const bitvec dividend = IS_SIGNED ? ((value ^ flip) - flip) ^ sign : value;
        const bitvec quotient =
            (is_power_of_two ? dividend >> width : times_reciprocal(dividend, reciprocal, width)) ^ sign;
        store(out + at, (vec)(operation == SO_REMAINDER ? value - quotient * (unsigned_t)divisor : quotient));
    }
    return false;
}
