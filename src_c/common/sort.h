/* Sorts unsigned keys of the index type's width with a bitonic network, in which no branch depends on a key.
 */
#pragma once

#include "faults.h"

#if SO_BUILD == SO_WIDE
typedef uint64_t sort_key;
#define EACH_KEY(f, a) f(0, a), f(1, a)
#else
typedef uint32_t sort_key;
#define KEYS_4(f, a, n) f(n, a), f(n + 1, a), f(n + 2, a), f(n + 3, a)
#if VECTOR_BYTES == 16
#define EACH_KEY(f, a) KEYS_4(f, a, 0)
#elif VECTOR_BYTES == 32
#define EACH_KEY(f, a) KEYS_4(f, a, 0), KEYS_4(f, a, 4)
#else
#define EACH_KEY(f, a) KEYS_4(f, a, 0), KEYS_4(f, a, 4), KEYS_4(f, a, 8), KEYS_4(f, a, 12)
#endif
#endif
typedef VECTOR_OF(sort_key) key_vec;

/* Lane i of the result is lane f(i, a) of x, with y's lanes numbered after x's. */
#ifdef __clang__
#define SHUFFLE_KEYS(x, y, f, a) __builtin_shufflevector(x, y, EACH_KEY(f, a))
#else
#define SHUFFLE_KEYS(x, y, f, a) __builtin_shuffle(x, y, (key_vec){EACH_KEY(f, a)})
#endif
#define PARTNER(lane, bits) (((lane) ^ (bits)) % INDEX_LANES)
#define LOWER_OR_UPPER(lane, bits) ((lane) > PARTNER(lane, bits) ? (lane) + INDEX_LANES : (lane))
#define KEY_LANES ((key_vec){EACH_KEY(PARTNER, 0)})

#if VECTOR_BYTES > 16
STAGE key_vec lower_keys(key_vec x, key_vec y) { return (key_vec)X86(min_epu32)((x86_int)x, (x86_int)y); }
STAGE key_vec upper_keys(key_vec x, key_vec y) { return (key_vec)X86(max_epu32)((x86_int)x, (x86_int)y); }
#else
STAGE key_vec lower_keys(key_vec x, key_vec y) { return SELECT(x < y, x, y); }
STAGE key_vec upper_keys(key_vec x, key_vec y) { return SELECT(x < y, y, x); }
#endif

/* Defines order_BITS, which puts each lane in order with the one whose number differs in those bits. */
#define DEFINE_ORDER(bits)                                                                                   \
    STAGE key_vec order_##bits(key_vec x) {                                                                  \
        const key_vec y = SHUFFLE_KEYS(x, x, PARTNER, bits);                                                 \
        return bits < INDEX_LANES ? SHUFFLE_KEYS(lower_keys(x, y), upper_keys(x, y), LOWER_OR_UPPER, bits)   \
                                  : x;                                                                       \
    }
DEFINE_ORDER(1)
DEFINE_ORDER(2)
DEFINE_ORDER(3)
DEFINE_ORDER(4)
DEFINE_ORDER(7)
DEFINE_ORDER(8)
DEFINE_ORDER(15)

STAGE key_vec sort_lanes(key_vec x) {
    x = order_1(x);
    if (INDEX_LANES > 2)
        x = order_1(order_3(x));
    if (INDEX_LANES > 4)
        x = order_1(order_2(order_7(x)));
    return INDEX_LANES > 8 ? order_1(order_2(order_4(order_15(x)))) : x;
}

/* Sorts lanes that rise and then fall, or any rotation of such. */
STAGE key_vec merge_lanes(key_vec x) { return order_1(order_2(order_4(order_8(x)))); }

STAGE void order_vectors(key_vec *low, key_vec *high, bool mirrored) {
    const key_vec x = *low, y = mirrored ? SHUFFLE_KEYS(*high, *high, PARTNER, INDEX_LANES - 1) : *high;
    *low = lower_keys(x, y), *high = upper_keys(x, y);
}

/* The vectors that are sorted in registers. Larger blocks take fewer passes, and more code. */
enum { SORT_BLOCK = 8 };

/* The last steps of a merge, from that between vectors which are `first_step` apart. Vectors past the end
 * count as holding the largest key, which no step would move, so here and below their steps are left out. */
STAGE void finish_merge(key_vec *v, int vectors, int first_step) {
    UNROLL for (int bit = 2; bit >= 0; bit--) {
        UNROLL for (int i = 0; i < vectors; i++) {
            if (1 << bit <= first_step && i >> bit & 1)
                order_vectors(v + i - (1 << bit), v + i, false);
        }
    }
    UNROLL for (int i = 0; i < vectors; i++) v[i] = merge_lanes(v[i]);
}

/* Sorts a block, or if it `is_bitonic` only ends a longer merge within it. */
STAGE void sort_block_of(key_vec *block, int vectors, bool is_bitonic) {
    key_vec v[SORT_BLOCK];
    UNROLL for (int i = 0; i < vectors; i++) v[i] = is_bitonic ? block[i] : sort_lanes(block[i]);
    if (is_bitonic)
        finish_merge(v, vectors, SORT_BLOCK / 2);
    UNROLL for (int bit = 0; bit < 3; bit++) {
        const int half = 1 << bit, whole = vectors / (2 * half) * (2 * half);
        if (is_bitonic)
            break;
        UNROLL for (int i = 0; i < vectors; i++) {
            if (i & half)
                order_vectors(v + (i ^ (2 * half - 1)), v + i, true);
        }
        finish_merge(v, vectors - whole > half ? vectors : whole,
                     half / 2); /* A lone last run is in order. */
    }
    UNROLL for (int i = 0; i < vectors; i++) block[i] = v[i];
}

STAGE void sort_block(key_vec *block, int64_t vectors, bool is_bitonic) {
    switch (vectors) {
    case 1: sort_block_of(block, 1, is_bitonic); break;
    case 2: sort_block_of(block, 2, is_bitonic); break;
    case 3: sort_block_of(block, 3, is_bitonic); break;
    case 4: sort_block_of(block, 4, is_bitonic); break;
    case 5: sort_block_of(block, 5, is_bitonic); break;
    case 6: sort_block_of(block, 6, is_bitonic); break;
    case 7: sort_block_of(block, 7, is_bitonic); break;
    default: sort_block_of(block, SORT_BLOCK, is_bitonic);
    }
}

/* `keys` is aligned to a vector, and has room up to a whole one. */
KERNEL void sort_keys(sort_key *keys, int64_t count) {
    key_vec *v = (key_vec *)keys;
    const int64_t vectors = (count + INDEX_LANES - 1) / INDEX_LANES, last = vectors - 1;
    v[last] |= (key_vec)((index_vec)KEY_LANES >= (index_t)(count - last * INDEX_LANES));
    for (int64_t i = 0; i < vectors; i += SORT_BLOCK)
        sort_block(v + i, vectors - i, false);
    for (int64_t half = SORT_BLOCK; half < vectors; half *= 2) {
        const int64_t whole = vectors & -(2 * half), end = vectors - whole > half ? vectors : whole;
        /* Each loop visits the numbers that have one bit set. */
        for (int64_t i = half; i < end; i = (i + 1) | half)
            order_vectors(v + (i ^ (2 * half - 1)), v + i, true);
        for (int64_t step = half / 2; step >= SORT_BLOCK; step /= 2)
            for (int64_t i = step; i < end; i = (i + 1) | step)
                order_vectors(v + i - step, v + i, false);
        for (int64_t i = 0; i < end; i += SORT_BLOCK)
            sort_block(v + i, end - i, true);
    }
}
