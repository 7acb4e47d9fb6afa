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

#define OPERATION power
#include "loop.h"
