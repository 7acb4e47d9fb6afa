// Dropout as a hash of (seed, plane, query, key): that of src_c/attention/dropout.h, which a test compares.
#pragma once

#include "common/threads.cuh"

struct Dropout {
    const uint64_t *seed; // Null if there is no dropout.
    uint64_t dropped_below;
    double gain; // Of the entries that stay.

    // MurmurHash3's and SplitMix64's finalisers.
    static INLINE uint32_t scramble(uint32_t x) {
        x = (x ^ x >> 16) * 0x85ebca6bu;
        x = (x ^ x >> 13) * 0xc2b2ae35u;
        return x ^ x >> 16;
    }

    static INLINE uint64_t scramble(uint64_t x) {
        x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
        x = (x ^ x >> 27) * 0x94d049bb133111ebu;
        return x ^ x >> 31;
    }

    // The queries' in the lower half, and the keys' in the upper.
    INLINE uint64_t salts_of(int64_t plane) const { return seed ? scramble(scramble(*seed) + plane) : 0; }

    // What multiplies an entry's weight.
    template <class Real> INLINE Real factor(uint64_t salts, int64_t query, int64_t key) const {
        if (!seed)
            return 1;
        const uint32_t tags = scramble(uint32_t(query ^ salts)) + scramble(uint32_t(key ^ salts >> 32));
        return scramble(tags) >= uint32_t(dropped_below) ? Real(gain) : 0;
    }
};
