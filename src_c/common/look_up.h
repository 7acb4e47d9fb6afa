/* A vector of items from scattered places.
 *
 * Separate loads beat the gather instructions on AMD, and on Intel with current microcode. */
#pragma once

#include "element.h"

/* The indices have 2, 4 or 8 bytes. Loads are what a look-up is short of, so two of the shortest share one.
 */
STAGE int64_t index_at(const void *indices, size_t index_bytes, int i) {
    if (index_bytes > 2)
        return index_bytes == 4 ? ((const int32_t *)indices)[i] : ((const int64_t *)indices)[i];
    uint32_t pair;
    memcpy(&pair, (const uint16_t *)indices + i / 2 * 2, sizeof pair);
    return i % 2 == (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) ? pair >> 16 : pair & UINT16_MAX;
}

#define LOOKED_UP(lane, first) x[index_at(indices, index_bytes, (first) + (lane))]

#if LANES == 16 && !IS_HALF
/* Given all lanes at once, GCC reads every index first, and runs out of registers. */
STAGE vec look_up(const stored_t *x, const void *indices, size_t index_bytes) {
    const f32half lower = {LANES_8(LOOKED_UP, 0)}, upper = {LANES_8(LOOKED_UP, 8)};
    return (vec)join_halves((halfv)lower, (halfv)upper);
}
#elif IS_HALF
STAGE vec look_up(const stored_t *x, const void *indices, size_t index_bytes) {
    return widen((halfv){EACH_LANE(LOOKED_UP, 0)});
}
#else
STAGE vec look_up(const stored_t *x, const void *indices, size_t index_bytes) {
    return (vec){EACH_LANE(LOOKED_UP, 0)};
}
#endif
