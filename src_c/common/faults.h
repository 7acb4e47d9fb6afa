/* Finds the first faulty index. Vectors clear a block at a time; only a faulty block is searched. */
#pragma once

#include "rows.h"
#include "vector.h"

typedef VECTOR_OF(index_t) index_vec;
enum { INDEX_LANES = VECTOR_BYTES / sizeof(index_t), CHECK_BLOCK = 8 * INDEX_LANES };

STAGE index_vec load_indices(const index_t *source) {
    index_vec value;
    memcpy(&value, source, sizeof value);
    return value;
}

/* Among indices of which none is negative, a - b is negative exactly if a < b. */
STAGE index_vec wrapping_difference(index_vec a, index_vec b) {
    return sizeof(index_t) == 4 ? (index_vec)((u32v)a - (u32v)b) : (index_vec)((u64v)a - (u64v)b);
}

STAGE bool block_is_suspect(const index_t *indices, index_t largest, bool falls) {
    index_vec signs = {0};
    UNROLL for (int i = 0; i < CHECK_BLOCK; i += INDEX_LANES) {
        const index_vec here = load_indices(indices + i);
        const index_vec bound = falls ? load_indices(indices + i + 1) : (index_vec){0} + largest;
        signs |= here | bound | wrapping_difference(bound, here);
    }
    return any_lane((u8v)(signs < 0));
}

/* The first i in [begin, end) whose index is outside [0, limit), or with `falls` above the next; or -1. */
STAGE int64_t find_fault(const index_t *indices, int64_t begin, int64_t end, int64_t limit, bool falls) {
    const index_t largest = (index_t)(sizeof(index_t) == 4 ? smaller(limit - 1, INT32_MAX) : limit - 1);
    for (int64_t block = begin; block < end; block += CHECK_BLOCK) {
        if (end >= CHECK_BLOCK &&
            !block_is_suspect(indices + smaller(block, end - CHECK_BLOCK), largest, falls))
            continue;
        for (int64_t i = block; i < smaller(block + CHECK_BLOCK, end); i++)
            if (falls ? indices[i + 1] < indices[i] : indices[i] < 0 || indices[i] > largest)
                return i;
    }
    return -1;
}

STAGE void report_fault(bool *fault) {
    if (fault)
        __atomic_store_n(fault, true, __ATOMIC_RELAXED);
}

/* For a kernel that checks indices just before it uses them, while they pass through the cache. With no
 * `fault` to report to, they have been checked already. */
static inline bool admit_indices(const index_t *indices, int64_t begin, int64_t end, int64_t limit,
                                 bool *fault) {
    if (!fault || find_fault(indices, begin, end, limit, false) < 0)
        return true;
    report_fault(fault);
    return false;
}
