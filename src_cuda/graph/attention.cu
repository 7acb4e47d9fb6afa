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

template <class T, int N> struct Attention {
    using Real = Wide<T>;
    struct State {
        Denominator<Real> denominator;
        Real sum[N];
    };
    struct alignas(16) Entry {
        int64_t source, edge;
    };

    const AttentionArguments &a;
    int64_t row, head, feature;
    int column, columns;

    INLINE Attention(const AttentionArguments &arguments, int64_t own_row, int64_t slice, int own_column)
        : a(arguments), row(own_row), head(a.slices_per_head.quotient(slice)), column(own_column),
          columns(1 << int(a.rows.log2_columns)) {
        feature = ((slice - head * a.slices_per_head.value) * columns + column) * N;
    }

    static INLINE State start() { return {Denominator<Real>::empty(), {}}; }

    static INLINE State merge(State x, State y) {
        const Real x_factor = x.denominator.raise_to(y.denominator.maximum);
        const Real y_factor = y.denominator.raise_to(x.denominator.maximum);
        x.denominator.sum += y.denominator.sum;
#pragma unroll
        for (int j = 0; j < N; ++j)
            x.sum[j] = multiply_add(x.sum[j], x_factor, y.sum[j] * y_factor);
        return x;
    }

    INLINE void stage(const int64_t (&at)[STEP], Entry (&entries)[STEP]) const {
        int64_t source[STEP], edge[STEP];
        a.key.ids.read(at, source);
        a.bias.ids.read(at, edge);
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            entries[i] = {source[i], edge[i]};
    }

    // This column's part of each entry's dot product.
    INLINE void dot(const Entry (&entries)[STEP], Real (&sum)[STEP]) const {
        const int64_t end = (head + 1) * a.key_width;
#pragma unroll 1
        for (int64_t k = head * a.key_width + column * N; k < end; k += columns * N) {
            const Pack<T, N> query = load<N>(a.query.row<T>(row) + k);
            Pack<T, N> key[STEP];
#pragma unroll
            for (int i = 0; i < STEP; ++i)
                key[i] = load<N>(a.key.row<T>(entries[i].source) + k);
#pragma unroll
            for (int i = 0; i < STEP; ++i) {
#pragma unroll
                for (int j = 0; j < N; ++j)
                    sum[i] = multiply_add(widen(query.item[j]), widen(key[i].item[j]), sum[i]);
            }
        }
    }

    INLINE void add(State &state, const Entry (&entries)[STEP], int count) const {
        Real score[STEP] = {};
        T bias[STEP] = {};
        Pack<T, N> value[STEP] = {};
        // Values and biases are asked for first, so that they arrive while the scores are worked out.
        if (count > 0 && feature < a.value_width) {
#pragma unroll
            for (int i = 0; i < STEP; ++i)
                value[i] = load<N>(a.value.row<T>(entries[i].source) + head * a.value_width + feature);
        }
        if (count > 0 && a.bias.data) {
#pragma unroll
            for (int i = 0; i < STEP; ++i)
                bias[i] = a.bias.row<T>(entries[i].edge)[a.bias.is_splat ? 0 : head];
        }
        if (count > 0)
            dot(entries, score);
        sum_over_group(score, columns);
        if (count <= 0)
            return;

#pragma unroll
        for (int i = 0; i < STEP; ++i)
            score[i] = i < count ? multiply_add(Real(a.scale), score[i], widen(bias[i])) : -INFINITY;
        const Real factor = state.denominator.add(score);
#pragma unroll
        for (int j = 0; j < N; ++j) {
            state.sum[j] *= factor;
#pragma unroll
            for (int i = 0; i < STEP; ++i) {
                const Real sum = multiply_add(score[i], widen(value[i].item[j]), state.sum[j]);
                state.sum[j] = i < count ? sum : state.sum[j];
            }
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
