/* Integer pow on vectors, by repeated squaring. */
#pragma once

#include "item.h"

STAGE vec power(vec x, vec y) {
    bitvec base = (bitvec)x, exponent = (bitvec)y;
    const bitvec ones = (bitvec){0} + 1;
    if (IS_SIGNED && UNLIKELY(any_lane((u8v)((signedvec)y < 0)))) {
        /* Only the bases 1 and -1 give more than 0, and for them only the exponent's parity counts. */
        const bitvec is_negative = (bitvec)((signedvec)y < 0);
        const bitvec vanishes = is_negative & (bitvec)((base != 1) & (base + 1 != 0));
        base &= ~vanishes;
        exponent = SELECT(is_negative, (exponent | vanishes) & 1, exponent);
    }
    bitvec result = SELECT((exponent & 1) == 1, base, ones);
    /* Two bits for each test, which halves the branches that small exponents can mispredict. */
    for (; any_lane((u8v)(exponent >> 1 != 0)); exponent >>= 2) {
        base *= base;
        result *= SELECT((exponent & 2) == 2, base, ones);
        base *= base;
        result *= SELECT((exponent & 4) == 4, base, ones);
    }
    return (vec)result;
}

/* The exponent's bits, from the highest down, are the same steps for every vector. */
STAGE bool raise_to_constant(const char *x, const char *y, char *out, int64_t count) {
    const item_t exponent = load_item(y);
    const uint64_t highest = exponent > 0 ? UINT64_C(1) << (63 - __builtin_clzll((uint64_t)exponent)) : 0;
    for (int64_t at = 0; at < count * ITEM_BYTES; at += VECTOR_BYTES) {
        prefetch_operands(x, y, out, at, SO_RIGHT_CONSTANT);
        const vec base = load(x + at);
        bitvec result = (bitvec)(highest ? base : power(base, load_splat(y)));
        for (uint64_t bit = highest >> 1; bit; bit >>= 1) {
            result *= result;
            if ((uint64_t)exponent & bit)
                result *= (bitvec)base;
        }
        store(out + at, (vec)result);
    }
    return false;
}

#define OPERATION power
#define BY_CONSTANT raise_to_constant
#include "loop.h"
