/* Horizontal sums of a batch of vectors at once, for a third of the cost of summing each alone. */
#pragma once

#include "common/element.h"

enum { BATCH = LANES / PARTS };

/* A fold adds the lanes that differ in one bit, in two vectors: x's sums go where that bit is clear, and y's
 * where it is set. `code` is twice the bit, plus which of the two terms is wanted. */
#define FOLD_TERM(lane, code)                                                                                \
    (((lane) & (code) / 2 ? LANES : 0) + ((lane) & ~((code) / 2)) + (code) % 2 * ((code) / 2))
/* For the lowest bit of floats, an equivalent that is a single instruction. */
#define INTERLEAVED(lane, half) ((lane) % 2 * LANES + (lane) / 4 * 4 + (lane) / 2 % 2 + 2 * (half))
#define FOLD(x, y, f, code) (SHUFFLE(x, y, f, code) + SHUFFLE(x, y, f, code + 1))

STAGE vec fold(vec x, vec y, int bit) {
#if REAL_BYTES == 4
    if (bit == 1)
        return FOLD(x, y, INTERLEAVED, 0);
#endif
    return bit == 1   ? FOLD(x, y, FOLD_TERM, 2)
           : bit == 2 ? FOLD(x, y, FOLD_TERM, 2 * (2 % LANES))
           : bit == 4 ? FOLD(x, y, FOLD_TERM, 2 * (4 % LANES))
                      : FOLD(x, y, FOLD_TERM, 2 * (8 % LANES));
}

/* Item i of the result is the total of batch[i]. */
STAGE vec batch_totals(const vec batch[BATCH]) {
    vec level[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) level[i] = batch[i];
    UNROLL for (int step = 0; step < 4; step++) {
        UNROLL for (int i = 0; i < BATCH >> (step + 1); i++) level[i] =
            fold(level[2 * i], level[2 * i + 1], PARTS << step);
    }
    return level[0];
}
