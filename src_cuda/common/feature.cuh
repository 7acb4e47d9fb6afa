// Parts of the Reductions of rows.cuh in which a lane holds one feature of a result (rows, a.width).
#pragma once

#include "numbers.cuh"
#include "rows.cuh"

template <class Arguments> struct Feature {
    const Arguments &a;
    int64_t row, feature;

    INLINE Feature(const Arguments &arguments, int64_t own_row, int64_t slice, int column)
        : a(arguments), row(own_row), feature((slice << int(a.rows.log2_columns)) + column) {}

    INLINE bool busy() const { return feature < a.width; }
    INLINE int64_t place() const { return row * a.width + feature; }
};

// Its result is a sum, which goes to a.out.
template <class Arguments, class T> struct FeatureSum : Feature<Arguments>, Summing<Wide<T>, 1> {
    using Feature<Arguments>::Feature;

    template <class State> INLINE void finish(const State &state, int64_t) const {
        if (this->busy())
            static_cast<T *>(this->a.out)[this->place()] = T(state.sum[0]);
    }
};

// An entry of a graph's row.
struct alignas(16) Edge {
    int64_t node, number; // The node is at its far end.
};

INLINE void stage_edges(const Indices &nodes, const Indices &order, const int64_t (&at)[STEP],
                        Edge (&edges)[STEP]) {
    int64_t node[STEP], number[STEP];
    nodes.read(at, node);
    order.read(at, number);
#pragma unroll
    for (int i = 0; i < STEP; ++i)
        edges[i] = {node[i], number[i]};
}
