// What the passes of attention share. A plane is one head of one item, and a slice is a plane, or part of one
// that is wider than a group. The group's columns share out each dot product, and then each holds N adjacent
// features of the results.
//
// All passes must have the same N and columns, so that they get the same bits for a score.
#pragma once

#include "common/feature.cuh"
#include "dropout.cuh"

// An array (items, heads, length, width).
struct Planes {
    void *data;
    int64_t item_stride, head_stride, row_stride;

    template <class T> INLINE T *row(int64_t item, int64_t head, int64_t number) const {
        return static_cast<T *>(data) + item * item_stride + head * head_stride + number * row_stride;
    }
};

// The queries with the result or its gradient, or the keys with the values.
struct Side {
    Planes scored, weighed; // `depth` and `width` wide
};

struct Pass {
    int64_t first_slice;
    Indices far_ends, order;
    Side own, other; // On the rows, and at the far ends of their entries.
    Divisor slices_per_head, own_heads;
    Divisor sharing; // The query heads that a key head serves.
    int64_t depth, width;
    double scale;
    const void *bias; // (nnz, heads) with these strides, or null
    int64_t bias_stride, bias_head_stride;
    Dropout dropout;
};

template <class T, int N> struct Head {
    using Real = Wide<T>;
    using Entry = Edge;

    const Pass &p;
    int64_t row, item;
    int head, feature, column, columns;

    INLINE Head(const Pass &pass, const Rows &rows, int64_t own_row, int64_t slice, int own_column)
        : p(pass), row(own_row), column(own_column), columns(1 << int(rows.log2_columns)) {
        const int64_t plane = p.slices_per_head.quotient(slice += p.first_slice);
        item = p.own_heads.quotient(plane);
        head = int(plane - item * p.own_heads.value);
        feature = (int(slice - plane * p.slices_per_head.value) * columns + column) * N;
    }

    INLINE void stage(const int64_t (&at)[STEP], Entry (&entries)[STEP]) const {
        stage_edges(p.far_ends, p.order, at, entries);
    }

    static INLINE void gather(const T *start, int64_t stride, const Entry (&entries)[STEP],
                              Pack<T, N> (&packs)[STEP]) {
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            packs[i] = load<N>(start + entries[i].node * stride);
    }

    // The dot products of this row with the far ends' rows. The whole warp calls it.
    INLINE void dots(const Planes &own, const Planes &other, int other_head, int64_t length,
                     const Entry (&entries)[STEP], int count, Real (&sums)[STEP]) const {
        const T *const near = own.row<T>(item, head, row), *const far = other.row<T>(item, other_head, 0);
#pragma unroll 1
        for (int k = column * N; k < int(length) && count > 0; k += columns * N) {
            const Pack<T, N> shared = load<N>(near + k);
            Pack<T, N> packs[STEP];
            gather(far + k, other.row_stride, entries, packs);
#pragma unroll
            for (int i = 0; i < STEP; ++i) {
#pragma unroll
                for (int j = 0; j < N; ++j)
                    sums[i] = multiply_add(widen(shared.item[j]), widen(packs[i].item[j]), sums[i]);
            }
        }
        sum_over_group(sums, columns);
    }

    INLINE Real score(Real dot, const Entry &entry, int query_head) const {
        const T *const bias = static_cast<const T *>(p.bias);
        const int64_t at = entry.number * p.bias_stride + query_head * p.bias_head_stride;
        return multiply_add(Real(p.scale), dot, bias ? widen(bias[at]) : 0);
    }

    // Adds this column's features of the far ends' rows, each times its factor.
    INLINE void accumulate(Real (&sums)[N], const Real (&factors)[STEP], const Planes &other, int other_head,
                           const Entry (&entries)[STEP], int count) const {
        Pack<T, N> packs[STEP];
        gather(other.row<T>(item, other_head, 0) + feature, other.row_stride, entries, packs);
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
#pragma unroll
            for (int j = 0; j < N; ++j)
                sums[j] = i < count ? multiply_add(factors[i], widen(packs[i].item[j]), sums[j]) : sums[j];
        }
    }
};
