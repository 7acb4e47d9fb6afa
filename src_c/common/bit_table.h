/* Lists the set bits of words that have many, a byte at a time and with no branch. */
#pragma once

#include "bits.h"

#if VECTOR_BYTES == 32
#define PLACED(b, bit) (((b) >> (bit) & UINT64_C(1)) * (bit) << 8 * __builtin_popcount((b) % (1 << (bit))))
#define PLACES_1(b)                                                                                          \
    (PLACED(b, 1) | PLACED(b, 2) | PLACED(b, 3) | PLACED(b, 4) | PLACED(b, 5) | PLACED(b, 6) | PLACED(b, 7))
#define PLACES_4(b) PLACES_1(b), PLACES_1(b + 1), PLACES_1(b + 2), PLACES_1(b + 3)
#define PLACES_16(b) PLACES_4(b), PLACES_4(b + 4), PLACES_4(b + 8), PLACES_4(b + 12)
#define PLACES_64(b) PLACES_16(b), PLACES_16(b + 16), PLACES_16(b + 32), PLACES_16(b + 48)

/* For each byte, the positions of its set bits, a byte each. */
static const uint64_t BIT_PLACES[256] = {PLACES_64(0), PLACES_64(64), PLACES_64(128), PLACES_64(192)};
#endif

/* `list_bits`, in a time that does not grow with their number. Only AVX2 needs the table for that. */
STAGE index_t *list_many_bits(uint64_t word, index_t base, index_t *list) {
#if VECTOR_BYTES == 32
    u32v first = (u32v){0} + (uint32_t)base;
    UNROLL for (int i = 0; i < WORD_BITS; i += 8, first += 8) {
        const __m128i places = _mm_loadl_epi64((const __m128i *)(BIT_PLACES + (word >> i & 255)));
        _mm256_storeu_si256((x86_int *)list, (x86_int)(first + (u32v)_mm256_cvtepu8_epi32(places)));
        list += __builtin_popcountll(word >> i & 255);
    }
    return list;
#else
    return list_bits(word, base, list);
#endif
}
