/* Dropout as a hash of (seed, plane, query, key). It needs no memory, and is the same in both passes, on any
 * number of threads, and whether an entry is in a tile or not. */
#pragma once

#include "common/element.h"
#include "common/rows.h"

typedef uint32_t words __attribute__((vector_size(LANES * sizeof(uint32_t))));

typedef struct {
    bool is_on;
    uint32_t query_salt, key_salt;
    uint32_t dropped_below;
    real_t gain; /* Of the entries that stay. */
} dropout;

/* MurmurHash3's and SplitMix64's finalisers: bijections in which every bit affects every other. */
STAGE words scramble(words x) {
    x = (x ^ x >> 16) * 0x85ebca6b;
    x = (x ^ x >> 13) * 0xc2b2ae35;
    return x ^ x >> 16;
}
STAGE uint64_t scramble_seed(uint64_t x) {
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

static dropout dropout_for(double share, uint64_t seed, int64_t plane) {
    const uint64_t salts = scramble_seed(scramble_seed(seed) + (uint64_t)plane);
    return share < 1 ? (dropout){share > 0, (uint32_t)salts, (uint32_t)(salts >> 32),
                                 (uint32_t)(share * 0x1p32), (real_t)(1 / (1 - share))}
                     : (dropout){.is_on = true};
}

STAGE words load_words(const uint32_t *source) {
    words value;
    memcpy(&value, source, sizeof value);
    return value;
}

/* The tags of queries or keys, by their salt. `tags` has room for a whole number of vectors. */
static void tag_ids(const index_t *ids, int64_t first, int64_t count, uint32_t salt, uint32_t *tags) {
    for (int64_t i = 0; i < round_up(count, LANES); i++)
        tags[i] = (uint32_t)(first + (!ids ? i : i < count ? ids[i] : 0));
    for (int64_t i = 0; i < count; i += LANES) {
        const words tagged = scramble(load_words(tags + i) ^ salt);
        memcpy(tags + i, &tagged, sizeof tagged);
    }
}

/* What multiplies an entry's weight, from the sum of its query's and its key's tags. */
STAGE vec dropout_factors(const dropout *d, words tag_sums) {
    return (vec)(__builtin_convertvector(scramble(tag_sums) >= d->dropped_below, ivec) &
                 (ivec)splat(d->gain));
}
