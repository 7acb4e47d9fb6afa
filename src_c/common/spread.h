/* Ways to spread a few items over the lanes of a vector. */
#pragma once

#include "element.h"

/* The 16 bytes at `source`, as often as they fit. It is one load, and no shuffle. */
STAGE u8v load_repeated(const void *source) {
#if VECTOR_BYTES == 64
    return (u8v)_mm512_broadcast_f32x4(_mm_loadu_ps(source));
#elif VECTOR_BYTES == 32
    return (u8v)_mm256_broadcast_ps(source);
#else
    u8v bytes;
    memcpy(&bytes, source, sizeof bytes);
    return bytes;
#endif
}

#define CAN_EXPAND (VECTOR_BYTES > 16 && REAL_BYTES == 4)

/* In the lane of the i-th set bit of `mask`, adds weights[i] * x to the sum. Other lanes stay as they are. */
#if CAN_EXPAND && VECTOR_BYTES == 64
STAGE vec add_expanded(vec sums, vec weights, vec x, unsigned mask) {
    const __mmask16 lanes = (__mmask16)mask;
    /* It expands in place: on AMD, the form that writes zeros waits for its target's last value. */
    return _mm512_mask3_fmadd_ps(_mm512_mask_expand_ps(weights, lanes, weights), x, sums, lanes);
}
#elif CAN_EXPAND
/* Four bits for each lane: the top one if the mask names it, and below that how many it names before. */
#define SOURCE_OF(lane, mask)                                                                                \
    ((((mask) >> (lane) & 1u) * 8 + (unsigned)__builtin_popcount((mask) % (1 << (lane)))) << 4 * (lane))
#define SOURCES_1(m)                                                                                         \
    SOURCE_OF(0, m) | SOURCE_OF(1, m) | SOURCE_OF(2, m) | SOURCE_OF(3, m) | SOURCE_OF(4, m) |                \
        SOURCE_OF(5, m) | SOURCE_OF(6, m) | SOURCE_OF(7, m)
#define SOURCES_4(m) SOURCES_1(m), SOURCES_1(m + 1), SOURCES_1(m + 2), SOURCES_1(m + 3)
#define SOURCES_16(m) SOURCES_4(m), SOURCES_4(m + 4), SOURCES_4(m + 8), SOURCES_4(m + 12)
#define SOURCES_64(m) SOURCES_16(m), SOURCES_16(m + 16), SOURCES_16(m + 32), SOURCES_16(m + 48)

STAGE vec add_expanded(vec sums, vec weights, vec x, unsigned mask) {
    static const uint32_t table[256] = {SOURCES_64(0), SOURCES_64(64), SOURCES_64(128), SOURCES_64(192)};
    const u32v sources = (u32v){0} + table[mask], shifts = 4 * (u32v)LANE_NUMBERS;
    const vec more = sums + _mm256_permutevar8x32_ps(weights, (x86_int)(sources >> shifts)) * x;
    return _mm256_blendv_ps(sums, more, (vec)(sources << (28 - shifts)));
}
#endif
