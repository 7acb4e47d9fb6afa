// A dense operand whose rows belong to nodes or to edges.
#pragma once

#include "indexing.cuh"
#include "packed.cuh"

// A row's or an edge's number, in a reduction with packs of N. The back end gives larger graphs packs of 1.
template <int N> using Id = std::conditional_t<N == 1, int64_t, uint32_t>;

struct Operand {
    Indices ids; // (nnz,): the row for each entry; null for the entry's own number
    const void *data;
    int64_t row_stride;
    int64_t is_splat; // Whether one item stands for a whole pack.

    template <class T> INLINE const T *row(int64_t id) const {
        return static_cast<const T *>(data) + id * row_stride;
    }

    // Loads the N items at `offset` in each of COUNT rows.
    template <class T, int N, class Number, int COUNT>
    INLINE void load(const Number (&id)[COUNT], int64_t offset, Packed<T, N> (&packs)[COUNT]) const {
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            packs[i] = Packed<T, N>::at(row<T>(id[i]) + offset);
    }

    // `load`, for an operand that may be a splat.
    template <class T, int N, class Number, int COUNT>
    INLINE void gather(const Number (&id)[COUNT], int64_t offset, Packed<T, N> (&packs)[COUNT]) const {
        if (N > 1 && is_splat) {
#pragma unroll
            for (int i = 0; i < COUNT; ++i)
                packs[i] = bit_cast<Packed<T, N>>(splat<N>(row<T>(id[i])[offset]));
        } else {
            load(id, offset, packs);
        }
    }
};
