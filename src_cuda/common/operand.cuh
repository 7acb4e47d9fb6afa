// A dense operand whose rows belong to nodes or to edges.
#pragma once

#include "indexing.cuh"
#include "numbers.cuh"

struct Operand {
    Indices ids; // (nnz,): the row for each entry; null for the entry's own number
    const void *data;
    int64_t row_stride;
    int64_t is_splat; // Whether one item stands for a whole pack.

    template <class T> INLINE const T *row(int64_t id) const {
        return static_cast<const T *>(data) + id * row_stride;
    }

    // Loads the pack at `offset` in each of COUNT rows.
    template <class T, int N, int COUNT>
    INLINE void gather(const int64_t (&id)[COUNT], int64_t offset, Pack<T, N> (&packs)[COUNT]) const {
        if (N > 1 && is_splat) {
#pragma unroll
            for (int i = 0; i < COUNT; ++i)
                packs[i] = splat<N>(row<T>(id[i])[offset]);
        } else {
#pragma unroll
            for (int i = 0; i < COUNT; ++i)
                packs[i] = load<N>(row<T>(id[i]) + offset);
        }
    }
};
