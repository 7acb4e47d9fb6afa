// Scores, softmax and weighted sum in one pass over the edges.
//
// A slice is one head, or part of a head whose values are wider than a group. The group's columns share out
// each dot product, and then each holds N adjacent features of the result.
#include "common/operand.cuh"
#include "common/rows.cuh"
#include "softmax.cuh"

struct AttentionArguments {
    Rows rows;
    Operand query, key, value; // (nodes, heads, width). The ids of key are the sources.
    Operand bias; // (nnz, heads), or a splat over the heads; its ids are the edges; data may be null
    void *out;    // (rows, heads, value_width)
    int64_t heads, key_width, value_width;
    Divisor slices_per_head;
    double scale;
};

template <class T, int N> struct Attention : SumsWithWeights<Wide<T>, N> {
    using Real = Wide<T>;
    using State = WeightedSum<Real, N>;
    struct alignas(2 * sizeof(Id<N>)) Entry {
        Id<N> source, edge;
    };

    const AttentionArguments &a;
    int64_t row, head, feature;
    int first; // Where this column starts in a head of the query and the keys.
    // Its first pack of the query, which is all of its part unless a head is wider than a warp's packs.
    Packed<T, N> query = {};

    INLINE Attention(const AttentionArguments &arguments, int64_t own_row, int64_t slice, int column)
        : a(arguments), row(own_row), head(a.slices_per_head.quotient(slice)), first(column * N) {
        feature = ((slice - head * a.slices_per_head.value) * N << int(a.rows.log2_columns)) + first;
        if (!a.rows.merging && first < a.key_width)
            query = query_at(first);
    }

    INLINE Packed<T, N> query_at(int64_t k) const {
        return Packed<T, N>::at(a.query.row<T>(row) + head * a.key_width + k);
    }

    INLINE void stage(const int64_t (&at)[STEP], Entry (&entries)[STEP]) const {
        int64_t source[STEP], edge[STEP];
        a.key.ids.read(at, source);
        a.bias.ids.read(at, edge);
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            entries[i] = {Id<N>(source[i]), Id<N>(edge[i])};
    }

    // This column's part of each entry's dot product.
    INLINE void dot(const Id<N> (&source)[STEP], Real (&sum)[STEP]) const {
#pragma unroll 1
        for (int64_t k = first; k < a.key_width; k += N << int(a.rows.log2_columns)) {
            Packed<T, N> key[STEP];
            a.key.load(source, head * a.key_width + k, key);
            const Packed<T, N> own = k == first ? query : query_at(k);
#pragma unroll
            for (int i = 0; i < STEP; ++i) {
#pragma unroll
                for (int j = 0; j < N; ++j)
                    sum[i] = multiply_add(own[j], key[i][j], sum[i]);
            }
        }
    }

    INLINE void add(State &state, const Entry (&entries)[STEP], int count) const {
        Id<N> source[STEP], edge[STEP];
        Real score[STEP] = {};
        Packed<T, 1> bias[STEP] = {};
        Packed<T, N> value[STEP] = {}; // Past `count` they stay zeros, which a weight of 0 leaves harmless.
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            source[i] = entries[i].source, edge[i] = entries[i].edge;
        // Biases and values are asked for first, so that they arrive with the keys.
        if (count > 0 && a.bias.data)
            a.bias.load(edge, a.bias.is_splat ? 0 : head, bias);
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            if (i < count && feature < a.value_width)
                value[i] = Packed<T, N>::at(a.value.row<T>(source[i]) + head * a.value_width + feature);
        if (count > 0)
            dot(source, score);
        sum_over_group(score, 1 << int(a.rows.log2_columns));
        if (count <= 0)
            return;

#pragma unroll
        for (int i = 0; i < STEP; ++i)
            score[i] = i < count ? multiply_add(Real(a.scale), score[i], bias[i][0]) : -INFINITY;
        const Real factor = state.denominator.add(score);
#pragma unroll
        for (int j = 0; j < N; ++j) {
            state.sum[j] *= factor;
#pragma unroll
            for (int i = 0; i < STEP; ++i)
                state.sum[j] = multiply_add(score[i], value[i][j], state.sum[j]);
        }
    }

    INLINE void finish(State state, int64_t) const {
        const Denominator<Real> denominator = state.denominator;
        if (feature >= a.value_width)
            return;
#pragma unroll
        for (Real &sum : state.sum)
            sum = denominator.normalized(sum);
        store(static_cast<T *>(a.out) + (row * a.heads + head) * a.value_width + feature, state.sum);
    }
};

#define KERNELS(dtype, T)                                                                                    \
    KERNEL(attention_##dtype, AttentionArguments, 2) { reduce_rows<Attention<T, 1>>(a); }                    \
    KERNEL(attention_##dtype##_vector, AttentionArguments, 2) { reduce_rows<Attention<T, VECTOR<T>>>(a); }
FLOAT_DTYPES(KERNELS)
