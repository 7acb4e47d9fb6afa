/* A row times a vector, through a byte for each entry: the fewest that a very sparse row can be read in. */
#pragma once

#include "common/locality.h"
#include "panels.h"

/* AVX-512 machines use the AVX2 build, since the loads of x are single numbers anyway. */
#define HAS_OFFSET_DOT (VECTOR_BYTES <= 32)

#if HAS_OFFSET_DOT
enum { GROUP_VECTORS = OFFSET_GROUP / LANES, GROUP_CYCLES = 6 };

/* Looks up the items of x that a group's bytes name, and returns the place of the last. Instructions are what
 * this is short of: the empty statements keep the compiler to one shift for two bytes, and to loads that
 * insert.
 */
STAGE const real_t *look_up_group(const real_t *base, uint64_t word, vec items[GROUP_VECTORS]) {
    enum { PART_LANES = 16 / REAL_BYTES };
    typedef real_t part __attribute__((vector_size(16)));
    part parts[OFFSET_GROUP / PART_LANES];
    const real_t *item = base;
    UNROLL for (int i = 0; i < OFFSET_GROUP; i++) {
        if (i && i % 2 == 0) {
            word >>= 16;
            __asm__("" : "+r"(word));
        }
        item = base + (uint8_t)(word >> i % 2 * 8);
        if (i % PART_LANES)
            parts[i / PART_LANES][i % PART_LANES] = *item;
        else
            parts[i / PART_LANES] = (part){*item};
#if VECTOR_BYTES == 32
        __asm__("" : "+x"(parts[i / PART_LANES]));
#endif
    }
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
#if VECTOR_BYTES == 32
        items[v] = (vec)join_halves((halfv)parts[2 * v], (halfv)parts[2 * v + 1]);
#else
        items[v] = parts[v];
#endif
    }
    return item;
}

/* The products of up to a group of entries, from their indices. */
KERNEL vec products_by_index(const int32_t *indices, const stored_t *values, int64_t count, const real_t *x) {
    real_t sum = 0;
    for (int64_t e = 0; e < count; e++)
        sum += load_one(values + e) * x[indices[e]];
    return (vec){sum};
}

/* The lanes of the result add up to the product. Unless `is_last`, it reads up to a group beyond the row's
 * values. */
STAGE vec offset_dot(const so_offsets *offsets, int64_t row, const stored_t *values, const real_t *x,
                     bool is_last) {
    const int32_t *indices = offsets->pattern.indices;
    const int64_t end = offsets->pattern.indptr[row + 1];
    int64_t e = offsets->pattern.indptr[row];
    const real_t *base = x;
    vec sums[GROUP_VECTORS] = {{0}}, items[GROUP_VECTORS];
    for (; e + OFFSET_GROUP < end; e += OFFSET_GROUP) {
        const uint64_t word = offsets_word(offsets->bytes + e);
        prefetch_stream(values + e);
        __builtin_prefetch(offsets->bytes + e + STREAM_AHEAD_BYTES / sizeof *values);
        if (UNLIKELY(!word)) {
            sums[0] += products_by_index(indices + e, values + e, OFFSET_GROUP, x);
            base = x + indices[e + OFFSET_GROUP - 1];
            continue;
        }
        base = look_up_group(base, word, items);
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) sums[v] += load(values + e + v * LANES) * items[v];
    }
    prefetch_stream(values + e);
    const int count = (int)(end - e);
    const uint64_t word =
        count ? offsets_word(offsets->bytes + e) & UINT64_MAX >> 8 * (OFFSET_GROUP - count) : 0;
    if (UNLIKELY(!word || is_last)) {
        sums[0] += products_by_index(indices + e, values + e, count, x);
    } else {
        look_up_group(base, word, items);
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
            const vec products = load(values + e + v * LANES) * items[v];
            sums[v] += (vec)((ivec)products & (LANE_NUMBERS + v * LANES < count));
        }
    }
    UNROLL for (int v = 1; v < GROUP_VECTORS; v++) sums[0] += sums[v];
    return sums[0];
}
#endif
