/* Integer floor_divide and remainder on vectors, through floats.
 *
 * If x is well within a float's consecutive integers, a rounded x / y never reaches the next integer, so its
 * floor is exact. Conversions add a large power of two and read the low bits, which is defined even for a
 * zero divisor. */
#pragma once

#include "constant_division.h"

#define ROUNDER_F32 0x1.8p23f
#define ROUNDER_F64 0x1.8p52
#define ROUNDER_F32_BITS 0x4b400000
#define ROUNDER_F64_BITS 0x4338000000000000

KERNEL bool has_zero(const char *items, int64_t count) {
    bitvec zeros = {0};
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        zeros |= (bitvec)(load(items + i * ITEM_BYTES) == 0);
    bool found = any_lane((u8v)zeros);
    for (; i < count; i++)
        found |= load_item(items + i * ITEM_BYTES) == 0;
    return found;
}

/* Whether every lane is in [-2^bits, 2^bits). */
STAGE bool all_within(vec x, vec y, int bits) {
    const unsigned_t bias = IS_SIGNED ? (unsigned_t)(UINT64_C(1) << bits) : 0;
    return !any_lane((u8v)((((bitvec)x + bias) | ((bitvec)y + bias)) >> (bits + IS_SIGNED) != 0));
}

#if ITEM_BYTES <= 4
/* Item `i` of those that share a 32-bit lane. */
STAGE f32v float_of(vec x, int i) {
    const u32v top = (u32v)x << (32 - BITS - i * BITS);
    return __builtin_convertvector(IS_SIGNED ? (i32v)top >> (32 - BITS) : (i32v)(top >> (32 - BITS)), f32v);
}

/* For operands within 2^22. */
STAGE bitvec quotient_by_floats(vec x, vec y) {
    u32v result = {0};
    UNROLL for (int i = 0; i < 4 / ITEM_BYTES; i++) {
        const u32v whole =
            (u32v)(floor_f32(float_of(x, i) / float_of(y, i)) + ROUNDER_F32) - ROUNDER_F32_BITS;
        result |= (whole & UINT32_MAX >> (32 - BITS)) << i * BITS;
    }
    return (bitvec)result;
}
#endif

#if ITEM_BYTES == 4
/* Item `i` of the two that share a 64-bit lane. */
STAGE f64v double_of(vec x, int i) {
    const uint32_t bias = IS_SIGNED ? 1u << 31 : 0;
    const u64v biased = (u64v)((u32v)x ^ bias) >> 32 * i & UINT32_MAX;
    return (f64v)(biased | ROUNDER_F64_BITS) - (ROUNDER_F64 + bias);
}

STAGE bitvec quotient_by_doubles(vec x, vec y) {
    const u64v even = (u64v)(floor_f64(double_of(x, 0) / double_of(y, 0)) + ROUNDER_F64);
    const u64v odd = (u64v)(floor_f64(double_of(x, 1) / double_of(y, 1)) + ROUNDER_F64);
    return (bitvec)((even & UINT32_MAX) | odd << 32);
}
#endif

STAGE vec divide(vec x, vec y, so_operation operation) {
#if ITEM_BYTES == 8
    if (UNLIKELY(!all_within(x, y, 50))) {
        UNROLL for (int i = 0; i < LANES; i++) {
            x[i] = (item_t)(IS_SIGNED ? so_apply_signed(operation, (int64_t)x[i], (int64_t)y[i], BITS)
                                      : so_apply_unsigned(operation, (uint64_t)x[i], (uint64_t)y[i], BITS));
        }
        return x;
    }
    const f64v left = (f64v)((u64v)x + ROUNDER_F64_BITS) - ROUNDER_F64;
    const f64v right = (f64v)((u64v)y + ROUNDER_F64_BITS) - ROUNDER_F64, whole = floor_f64(left / right);
    return (vec)((u64v)((operation == SO_REMAINDER ? left - whole * right : whole) + ROUNDER_F64) -
                 ROUNDER_F64_BITS);
#else
#if ITEM_BYTES == 4
    const bitvec quotient = all_within(x, y, 21) ? quotient_by_floats(x, y) : quotient_by_doubles(x, y);
#else
    const bitvec quotient = quotient_by_floats(x, y);
#endif
    return (vec)(operation == SO_REMAINDER ? (bitvec)x - quotient * (bitvec)y : quotient);
#endif
}

STAGE vec floor_divide(vec x, vec y) { return divide(x, y, SO_FLOOR_DIVIDE); }
#define OPERATION floor_divide
#define DIVIDES
#define BY_CONSTANT(...) divide_by_constant(__VA_ARGS__, SO_FLOOR_DIVIDE)
#include "loop.h"

STAGE vec floor_remainder(vec x, vec y) { return divide(x, y, SO_REMAINDER); }
#define OPERATION floor_remainder
#define DIVIDES
#define BY_CONSTANT(...) divide_by_constant(__VA_ARGS__, SO_REMAINDER)
#include "loop.h"
