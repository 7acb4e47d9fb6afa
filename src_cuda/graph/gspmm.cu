// Messages reduced at their destinations, never stored. A lane holds N adjacent features of a result row.
#include <math.h>

#include <limits>

#include "common/rows.cuh"
#include "message.cuh"

// In the order of REDUCTIONS in sparseops/_backends/interface.py.
enum Reducer : int64_t { SUM, MEAN, MAXIMUM, MINIMUM };

struct GspmmArguments {
    Rows rows;
    Reducer reducer;
    void *out;       // (rows, width)
    Indices argmax;  // like out, or null
    Message message; // Its operands' ids follow the view. Those of rhs are the edges.
};

// What both kinds of reduction share: a lane's place in the result, and its part of each message.
template <class T, int N, Form FORM> struct Messages {
    // A copy need not read its edges. Their positions in the view stand for them, being in the same order.
    static constexpr bool READS_EDGES = FORM != Form::COPIED;
    struct alignas(2 * sizeof(Id<N>)) Entry {
        Id<N> lhs_id, edge;
    };

    const GspmmArguments &a;
    Offsets offsets;
    int64_t place;
    bool busy;

    INLINE Messages(const GspmmArguments &arguments, int64_t row, int64_t slice, int column) : a(arguments) {
        const int64_t pack = (slice << int(a.rows.log2_columns)) + column;
        busy = pack < a.message.packs.value;
        offsets = a.message.nest.locate(pack);
        place = (row * a.message.packs.value + pack) * N;
    }

    INLINE void stage(const int64_t (&at)[STEP], Entry (&entries)[STEP]) const {
        int64_t lhs_id[STEP], edge[STEP];
        a.message.lhs.ids.read(at, lhs_id);
        (READS_EDGES ? a.message.rhs.ids : Indices{}).read(at, edge);
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            entries[i] = {Id<N>(lhs_id[i]), Id<N>(edge[i])};
    }

    INLINE void compute(const Entry (&entries)[STEP], Wide<T> (&values)[STEP][N]) const {
        Id<N> lhs_id[STEP], edge[STEP];
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            lhs_id[i] = entries[i].lhs_id, edge[i] = entries[i].edge;
        a.message.compute<T, FORM>(lhs_id, edge, offsets, values);
    }
};

template <class T, int N, Form FORM> struct Total : Messages<T, N, FORM>, Summing<Wide<T>, N> {
    using Base = Messages<T, N, FORM>;
    using Base::Base, Base::a, Base::busy, Base::place;
    using typename Base::Entry, typename Summing<Wide<T>, N>::State;

    INLINE void add(State &state, const Entry (&entries)[STEP], int count) const {
        if (!busy || count <= 0)
            return;
        Wide<T> values[STEP][N];
        this->compute(entries, values);
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
#pragma unroll
            for (int j = 0; j < N; ++j)
                state.sum[j] += i < count ? values[i][j] : 0;
        }
    }

    INLINE void finish(State state, int64_t degree) const {
        if (a.reducer == MEAN && degree > 1) {
#pragma unroll
            for (Wide<T> &sum : state.sum)
                sum /= Wide<T>(degree);
        }
        if (busy)
            store(static_cast<T *>(a.out) + place, state.sum);
    }
};

// The maximum and the first edge that attains it. A minimum is the maximum of the negated messages.
template <class T, int N, Form FORM> struct Extreme : Messages<T, N, FORM> {
    using Base = Messages<T, N, FORM>;
    using Base::Base, Base::a, Base::busy, Base::place;
    using typename Base::Entry;
    static constexpr Id<N> NO_EDGE = std::numeric_limits<Id<N>>::max();

    struct State {
        Id<N> edge[N];
        Wide<T> best[N];

        // NaN beats every number, and a tie goes to the earlier edge, so the order of offers does not matter.
        INLINE void offer(int j, Wide<T> value, Id<N> from) {
            const bool is_nan = value != value, holds_nan = best[j] != best[j];
            const bool wins = (value > best[j]) | (is_nan & !holds_nan) |
                              (((value == best[j]) | is_nan) & (from < edge[j]));
            best[j] = wins ? value : best[j];
            edge[j] = wins ? from : edge[j];
        }
    };

    static INLINE State start() {
        State state;
#pragma unroll
        for (int j = 0; j < N; ++j)
            state.best[j] = -INFINITY, state.edge[j] = NO_EDGE;
        return state;
    }

    static INLINE State merge(State x, const State &y) {
#pragma unroll
        for (int j = 0; j < N; ++j)
            x.offer(j, y.best[j], y.edge[j]);
        return x;
    }

    INLINE Wide<T> oriented(Wide<T> value) const { return a.reducer == MINIMUM ? -value : value; }

    // A lane meets its edges in order, so a later one must be strictly better. A repeated one changes
    // nothing.
    INLINE void add(State &state, const Entry (&entries)[STEP], int count) const {
        if (!busy || count <= 0)
            return;
        Wide<T> values[STEP][N];
        this->compute(entries, values);
#pragma unroll
        for (int j = 0; j < N; ++j) {
#pragma unroll
            for (int i = 0; i < STEP; ++i) {
                const Wide<T> value = oriented(values[i][j]), best = state.best[j];
                const bool wins = (!(value <= best) & (best == best)) | (i == 0 && state.edge[j] == NO_EDGE);
                state.best[j] = wins ? value : best;
                state.edge[j] = wins ? entries[i].edge : state.edge[j];
            }
        }
    }

    INLINE void finish(State state, int64_t degree) const {
        if (!busy)
            return;
        const Indices edges = Base::READS_EDGES ? Indices{} : a.message.rhs.ids;
#pragma unroll
        for (int j = 0; j < N; ++j) {
            state.best[j] = degree ? oriented(state.best[j]) : 0;
            if (a.argmax.data)
                a.argmax.set(place + j, degree ? edges.read(state.edge[j]) : -1);
        }
        store(static_cast<T *>(a.out) + place, state.best);
    }
};

#define VECTOR_KERNEL(name, dtype, T, Reduction, FORM, RESIDENT)                                             \
    KERNEL(gspmm_##name##_##dtype##_vector, GspmmArguments, RESIDENT) {                                      \
        reduce_rows<Reduction<T, VECTOR<T>, Form::FORM>>(a);                                                 \
    }
#define KERNELS(dtype, T)                                                                                    \
    KERNEL(gspmm_total_##dtype, GspmmArguments, 3) { reduce_rows<Total<T, 1, Form::ANY>>(a); }               \
    KERNEL(gspmm_extreme_##dtype, GspmmArguments, sizeof(T) < 8 ? 3 : 2) {                                   \
        reduce_rows<Extreme<T, 1, Form::ANY>>(a);                                                            \
    }                                                                                                        \
    VECTOR_KERNEL(total, dtype, T, Total, ANY, 2)                                                            \
    VECTOR_KERNEL(total_copied, dtype, T, Total, COPIED, 4)                                                  \
    VECTOR_KERNEL(total_weighted, dtype, T, Total, WEIGHTED, 3)                                              \
    VECTOR_KERNEL(total_multiplied, dtype, T, Total, MULTIPLIED, 3)                                          \
    VECTOR_KERNEL(extreme, dtype, T, Extreme, ANY, 2)                                                        \
    VECTOR_KERNEL(extreme_copied, dtype, T, Extreme, COPIED, 3)                                              \
    VECTOR_KERNEL(extreme_weighted, dtype, T, Extreme, WEIGHTED, 3)
FLOAT_DTYPES(KERNELS)
