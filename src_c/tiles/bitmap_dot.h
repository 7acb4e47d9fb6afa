/* A row times a vector, through a bitmap. The row's values are read in order, and spread over the lanes of x
 * that they belong to, so no index is read and nothing is gathered. */
#pragma once

#include "common/locality.h"
#include "common/spread.h"
#include "plan.h"

#if CAN_EXPAND
enum {
    WORD_VECTORS = WORD_BITS / LANES,
    /* Independent sums, which hide an addition's latency. */
    MV_CHAINS = 4,
    WORD_CYCLES = 3 * WORD_VECTORS,
};

/* The lanes of the result add up to the product. Unless `is_last`, it reads up to a vector beyond the row's
 * values. */
STAGE vec bitmap_dot(const so_bitmap *bitmap, int64_t row, const stored_t *values, const vec *x,
                     bool is_last) {
    const int64_t count = words_of(&bitmap->pattern);
    const uint64_t *words = bitmap->words + row * count;
    vec sums[MV_CHAINS] = {{0}};
    values += bitmap->pattern.indptr[row];
    for (int64_t w = 0; w < count; w++, x += WORD_VECTORS) {
        prefetch_stream(values);
        prefetch_stream(values + WORD_BITS / 4);
        UNROLL for (int v = 0; v < WORD_VECTORS; v++) {
            const unsigned mask =
                LANES == 16 ? ((const uint16_t *)(words + w))[v] : ((const uint8_t *)(words + w))[v];
            const int present = __builtin_popcount(mask);
            const vec weights = !is_last ? load(values) : present ? load_first(values, present) : (vec){0};
            sums[v % MV_CHAINS] = add_expanded(sums[v % MV_CHAINS], weights, x[v], mask);
            values += present;
        }
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
#endif
