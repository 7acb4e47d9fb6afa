/* Turns comparisons into the bits of a word, and bits into a list of their positions. */
#pragma once

#include "faults.h"

/* Fibonacci hashing, to between 1 and 63 bits. */
STAGE uint64_t hash_to_bits(uint64_t key, int bits) {
    return key * UINT64_C(0x9e3779b97f4a7c15) >> (WORD_BITS - bits);
}

/* Bit i of the result says whether items[i] is `wanted`. */
STAGE uint64_t matching_bits(const uint16_t *items, uint16_t wanted) {
    enum { ITEMS = VECTOR_BYTES / sizeof *items };
    uint64_t word = 0;
    UNROLL for (int i = 0; i < WORD_BITS; i += ITEMS) {
        u16v part;
        memcpy(&part, items + i, sizeof part);
#if VECTOR_BYTES == 64
        word |= (uint64_t)_mm512_cmpeq_epi16_mask((x86_int)part, _mm512_set1_epi16((short)wanted)) << i;
#elif VECTOR_BYTES == 32
        const __m256i equal = (x86_int)(part == wanted);
        const __m128i bytes =
            _mm_packs_epi16(_mm256_castsi256_si128(equal), _mm256_extracti128_si256(equal, 1));
        word |= (uint64_t)_mm_movemask_epi8(bytes) << i;
#else
        /* The product adds up the four items of a half, in its top item. */
        const u64v halves = (u64v)((u16v)(part == wanted) & (u16v){1, 2, 4, 8, 16, 32, 64, 128});
        word |= (halves[0] | halves[1]) * 0x0001000100010001 >> 48 << i;
#endif
    }
    return word;
}

#if VECTOR_BYTES == 64
STAGE uint64_t sign_bits(i32v x) { return _mm512_movepi32_mask((x86_int)x); }
#elif VECTOR_BYTES == 32
STAGE uint64_t sign_bits(i32v x) { return (uint64_t)_mm256_movemask_ps((f32v)x); }
#endif

/* Writes `base` plus the position of each set bit, rising, and anything to the rest of list[WORD_BITS].
 * Returns the end of what was listed. */
STAGE index_t *list_bits(uint64_t word, index_t base, index_t *list) {
#if VECTOR_BYTES == 64
    u32v numbers = (uint32_t)base + (u32v){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    UNROLL for (int i = 0; i < WORD_BITS; i += 16, numbers += 16) {
        const __mmask16 part = (__mmask16)(word >> i);
        _mm512_storeu_si512(list, _mm512_mask_compress_epi32((x86_int)numbers, part, (x86_int)numbers));
        list += __builtin_popcount(part);
    }
    return list;
#else
    /* In whole runs, so that fewer branches depend on the count. */
    index_t *const end = list + __builtin_popcountll(word);
    do {
        UNROLL for (int i = 0; i < 4; i++, word &= word - 1) *list++ =
            base + __builtin_ctzll(word | UINT64_C(1) << 63);
    } while (word);
    return end;
#endif
}
