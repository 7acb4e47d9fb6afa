// Binary searches.
#pragma once

#include "indexing.cuh"

// The first position in [low, high) at which `is_before` stops holding, or `high`.
template <class Predicate> INLINE int64_t partition_point(int64_t low, int64_t high, Predicate is_before) {
#pragma unroll 1
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (is_before(middle))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// The first position in [low, high) that holds at least `value`, or `high`.
INLINE int64_t lower_bound(const Indices &sorted, int64_t low, int64_t high, int64_t value) {
    return partition_point(low, high, [&](int64_t at) { return sorted[at] < value; });
}

// Which of the rows in [first, end) holds the entry at `position`.
INLINE int64_t row_holding(const Indices &indptr, int64_t first, int64_t end, int64_t position) {
    return lower_bound(indptr, first + 1, end, position + 1) - 1;
}
