// The reductions over groups of rows that are not those of gspmm, and the gradients of max and min.
// A lane holds one feature.
#include <math.h>

#include "common/feature.cuh"
#include "common/items.cuh"

struct SegmentArguments {
    Rows rows;
    Indices order; // Each entry's row of `src`.
    const void *src;
    int64_t row_stride, width;
    void *out;      // (rows, width)
    Indices argmax; // like out, or null
    int64_t is_sum;
    int64_t flip; // The bits to flip so that the extreme of the integers is a signed maximum.
};

// Takes in a feature of each entry's row, one by one, through Reduction::merge.
template <class Reduction, class T> struct Segment : Feature<SegmentArguments> {
    using Feature::Feature;
    using Entry = int64_t;

    INLINE void stage(const int64_t (&at)[STEP], Entry (&rows)[STEP]) const { a.order.read(at, rows); }

    template <class State> INLINE void add(State &state, const Entry (&rows)[STEP], int count) const {
        if (!busy() || count <= 0)
            return;
        const auto &self = static_cast<const Reduction &>(*this);
        T items[STEP];
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            items[i] = static_cast<const T *>(a.src)[rows[i] * a.row_stride + feature];
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            if (i < count)
                state = Reduction::merge(state, self.state_of(items[i], rows[i]));
    }
};

// The sum and the extreme are both kept: the kernel waits on memory either way.
struct Integers : Segment<Integers, int64_t> {
    using Segment::Segment;
    struct State {
        uint64_t sum;
        int64_t best, row;
    };

    static INLINE State start() { return {0, INT64_MIN, INT64_MAX}; }
    INLINE State state_of(int64_t item, int64_t row) const { return {uint64_t(item), item ^ a.flip, row}; }

    static INLINE State merge(State x, State y) {
        const bool wins = y.best > x.best || (y.best == x.best && y.row < x.row);
        return {x.sum + y.sum, wins ? y.best : x.best, wins ? y.row : x.row};
    }

    INLINE void finish(State state, int64_t degree) const {
        if (!busy())
            return;
        static_cast<uint64_t *>(a.out)[place()] = a.is_sum || !degree ? state.sum : state.best ^ a.flip;
        if (a.argmax.data)
            a.argmax.set(place(), degree ? state.row : -1);
    }
};

template <class T> struct LogSumExp : Segment<LogSumExp<T>, T> {
    using Segment<LogSumExp, T>::Segment;
    using Real = Wide<T>;
    struct alignas(2 * sizeof(Real)) State {
        Real maximum, sum; // Of exp(item - maximum). NaN spoils the sum.
    };

    static INLINE State start() { return {-INFINITY, 0}; }
    INLINE State state_of(T item, int64_t) const { return {widen(item), 1}; }

    // Equal maxima are not subtracted, as they may be infinite.
    static INLINE State merge(State x, State y) {
        const State high = x.maximum < y.maximum ? y : x, low = x.maximum < y.maximum ? x : y;
        const Real factor = low.maximum == high.maximum ? 1 : exp(low.maximum - high.maximum);
        return {high.maximum, multiply_add(low.sum, factor, high.sum)};
    }

    INLINE void finish(State state, int64_t) const {
        if (this->busy())
            static_cast<T *>(this->a.out)[this->place()] = T(state.maximum + log(state.sum));
    }
};

struct ArgmaxSumArguments {
    Rows rows;                   // The sources.
    Indices destinations, edges; // Of each entry.
    const void *values;
    int64_t row_stride, width;
    void *out;      // (rows, width)
    Indices argmax; // (destinations, width)
};

template <class T> struct ArgmaxSum : FeatureSum<ArgmaxSumArguments, T> {
    using FeatureSum<ArgmaxSumArguments, T>::FeatureSum, FeatureSum<ArgmaxSumArguments, T>::a;
    using Entry = Edge;

    INLINE void stage(const int64_t (&at)[STEP], Entry (&entries)[STEP]) const {
        stage_edges(a.destinations, a.edges, at, entries);
    }

    template <class State> INLINE void add(State &state, const Entry (&entries)[STEP], int count) const {
        if (!this->busy() || count <= 0)
            return;
        T values[STEP];
        int64_t argmax[STEP];
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
            values[i] = static_cast<const T *>(a.values)[entries[i].node * a.row_stride + this->feature];
            argmax[i] = a.argmax[entries[i].node * a.width + this->feature];
        }
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            state.sum[0] += i < count && argmax[i] == entries[i].number ? widen(values[i]) : 0;
    }
};

struct SpreadArguments {
    const void *values;
    Indices index, argmax;
    void *out;
    int64_t size, item_bytes;
    Divisor width;
};

KERNEL(spread_to_argmax, SpreadArguments, 4) {
    with_word(a.item_bytes, [&](auto zero) {
        using Item = decltype(zero);
        for (int64_t i = grid_thread(); i < a.size; i += grid_threads()) {
            const int64_t row = a.width.quotient(i), at = i + (a.index[row] - row) * a.width.value;
            static_cast<Item *>(a.out)[i] =
                a.argmax[at] == row ? static_cast<const Item *>(a.values)[at] : zero;
        }
    });
}

KERNEL(segment_integers, SegmentArguments, 3) { reduce_rows<Integers>(a); }

#define KERNELS(dtype, T)                                                                                    \
    KERNEL(logsumexp_##dtype, SegmentArguments, 3) { reduce_rows<LogSumExp<T>>(a); }                         \
    KERNEL(sum_from_argmax_##dtype, ArgmaxSumArguments, 3) { reduce_rows<ArgmaxSum<T>>(a); }
FLOAT_DTYPES(KERNELS)
