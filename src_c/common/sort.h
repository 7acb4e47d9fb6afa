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

/* `keys` is aligned to a vector, and has room up to a whole one. Vectors past the end count as holding the
 * largest key, which no step would move, so their steps are left out. */
KERNEL void sort_keys(sort_key *keys, int64_t count) {
    key_vec *v = (key_vec *)keys;
    const int64_t vectors = (count + INDEX_LANES - 1) / INDEX_LANES, last = vectors - 1;
    v[last] |= (key_vec)((index_vec)KEY_LANES >= (index_t)(count - last * INDEX_LANES));
    for (int64_t i = 0; i < vectors; i++)
        v[i] = sort_lanes(v[i]);
    for (int64_t half = 1; half < vectors; half *= 2) {
        /* Each loop visits the numbers that have one bit set. */
        for (int64_t i = half; i < vectors; i = (i + 1) | half)
            order_vectors(v + (i ^ (2 * half - 1)), v + i, true);
        for (int64_t step = half / 2; step; step /= 2)
            for (int64_t i = step; i < vectors; i = (i + 1) | step)
                order_vectors(v + i - step, v + i, false);
        for (int64_t i = 0; i < vectors; i++)
            v[i] = merge_lanes(v[i]);
    }
}
