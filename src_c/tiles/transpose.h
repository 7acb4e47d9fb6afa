/* Transposes a square of LANES vectors in registers. */
#pragma once

#include "products/totals.h"

#define EXCHANGE(x, y, bit, upper)                                                                           \
    ((upper) ? SHUFFLE(x, y, FOLD_TERM, 2 * ((bit) % LANES) + 1)                                             \
             : SHUFFLE(x, y, FOLD_TERM, 2 * ((bit) % LANES)))

/* Of the lanes whose numbers have `bit` clear, or set if `upper`: x's go where it is clear, and y's where it
 * is set. */
STAGE vec exchanged(vec x, vec y, int bit, bool upper) {
    return bit == 1   ? EXCHANGE(x, y, 1, upper)
           : bit == 2 ? EXCHANGE(x, y, 2, upper)
           : bit == 4 ? EXCHANGE(x, y, 4, upper)
                      : EXCHANGE(x, y, 8, upper);
}

STAGE void transpose(vec square[LANES]) {
    UNROLL for (int round = 0; round < 4; round++) {
        const int bit = 1 << round;
        UNROLL for (int i = 0; i < LANES; i++) {
            if (bit < LANES && !(i & bit)) {
                const vec x = square[i], y = square[i | bit];
                square[i] = exchanged(x, y, bit, false), square[i | bit] = exchanged(x, y, bit, true);
            }
        }
    }
}
