// Softmax over each row's edges: the denominators row by row, then the weights in edge order.
#include "common/rows.cuh"
#include "softmax.cuh"

struct DenominatorArguments {
    Rows rows;
    Indices order;
    const void *logits; // (nnz, heads)
    int64_t heads;
    void *denominators; // (rows, heads)
};

// A lane holds one head.
template <class T> struct Denominators {
    using State = Denominator<Wide<T>>;
    using Entry = int64_t;

    const DenominatorArguments &a;
    int64_t row, head;

    INLINE Denominators(const DenominatorArguments &arguments, int64_t own_row, int64_t slice, int column)
        : a(arguments), row(own_row), head((slice << int(a.rows.log2_columns)) + column) {}

    static INLINE State start() { return State::empty(); }

    static INLINE State merge(State x, State y) {
        x.raise_to(y.maximum);
        y.raise_to(x.maximum);
        return {x.maximum, x.sum + y.sum};
    }

    INLINE void stage(const int64_t (&at)[STEP], Entry (&edges)[STEP]) const { a.order.read(at, edges); }

    INLINE void add(State &state, const Entry (&edges)[STEP], int count) const {
        if (head >= a.heads || count <= 0)
            return;
        Wide<T> logits[STEP];
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            logits[i] = widen(static_cast<const T *>(a.logits)[edges[i] * a.heads + head]);
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            logits[i] = i < count ? logits[i] : -INFINITY;
        state.add(logits);
    }

    INLINE void finish(State state, int64_t) const {
        if (head < a.heads)
            static_cast<State *>(a.denominators)[row * a.heads + head] = state;
    }
};

struct WeightArguments {
    Indices ids; // (nnz,): each edge's row
    const void *logits, *denominators;
    void *out;
    int64_t size;
    Divisor heads;
};

template <class T> INLINE void write_weights(const WeightArguments &a) {
    for (int64_t first = grid_thread(); first < a.size; first += STEP * grid_threads()) {
        int64_t at[STEP], edge[STEP], row[STEP];
        T logit[STEP];
        Denominator<Wide<T>> denominator[STEP];
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
            // Past the end, a thread does its first item again.
            at[i] = first + i * grid_threads() < a.size ? first + i * grid_threads() : first;
            edge[i] = a.heads.quotient(at[i]);
            logit[i] = static_cast<const T *>(a.logits)[at[i]];
        }
        a.ids.read(edge, row);
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            denominator[i] = static_cast<const Denominator<Wide<T>> *>(
                a.denominators)[at[i] + (row[i] - edge[i]) * a.heads.value];
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            static_cast<T *>(a.out)[at[i]] =
                T(denominator[i].normalized(denominator[i].weight(widen(logit[i]))));
    }
}

#define KERNELS(dtype, T)                                                                                    \
    KERNEL(softmax_denominators_##dtype, DenominatorArguments, sizeof(T) < 8 ? 4 : 3) {                      \
        reduce_rows<Denominators<T>>(a);                                                                     \
    }                                                                                                        \
    KERNEL(softmax_weights_##dtype, WeightArguments, 4) { write_weights<T>(a); }
FLOAT_DTYPES(KERNELS)
