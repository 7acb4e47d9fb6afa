/* A block of heads side by side in a short vector, and several such blocks in a whole one. */
#pragma once

#include "common/element.h"
#include "common/rows.h"

#if LANES >= 4
#define HEAD_BLOCK 4
#define EACH_HEAD LANES_4
#else
#define HEAD_BLOCK 2
#define EACH_HEAD LANES_2
#endif
enum { BLOCKS_PER_VECTOR = LANES / HEAD_BLOCK };

typedef real_t heads_t __attribute__((vector_size(HEAD_BLOCK * REAL_BYTES)));
typedef lane_int heads_mask __attribute__((vector_size(HEAD_BLOCK * REAL_BYTES)));

STAGE heads_t splat_heads(real_t value) { return (heads_t){EACH_HEAD(SAME, value)}; }

STAGE heads_t load_heads(const real_t *source) {
    heads_t value;
    memcpy(&value, source, sizeof value);
    return value;
}
STAGE void store_heads(real_t *target, heads_t value) { memcpy(target, &value, sizeof value); }

STAGE heads_t first_block(vec x) { return load_heads((const real_t *)&x); }

/* `count` stored heads, with zeros after them. */
STAGE heads_t load_stored_heads(const stored_t *source, int64_t count) {
    if (!IS_HALF && count == HEAD_BLOCK)
        return load_heads((const real_t *)source);
    return count == 1 ? (heads_t){load_one(source)} : first_block(load_first(source, count));
}

/* The larger lane; `b` if either is NaN. */
STAGE heads_t max_heads(heads_t a, heads_t b) {
#if defined(X86) && REAL_BYTES == 4
    return _mm_max_ps(a, b);
#elif VECTOR_BYTES > 16
    return _mm256_max_pd(a, b);
#else
    return vec_max(a, b);
#endif
}

/* blocks[ids[0]], blocks[ids[1]], ... in one vector. */
STAGE vec join_blocks(const heads_t *blocks, const index_t *ids) {
#if LANES == HEAD_BLOCK
    return blocks[ids[0]];
#elif VECTOR_BYTES == 32
    return _mm256_set_m128(blocks[ids[1]], blocks[ids[0]]);
#elif REAL_BYTES == 8
    return _mm512_insertf64x4(_mm512_castpd256_pd512(blocks[ids[0]]), blocks[ids[1]], 1);
#else
    const vec low = _mm512_insertf32x4(_mm512_castps128_ps512(blocks[ids[0]]), blocks[ids[1]], 1);
    return _mm512_insertf32x4(_mm512_insertf32x4(low, blocks[ids[2]], 2), blocks[ids[3]], 3);
#endif
}
