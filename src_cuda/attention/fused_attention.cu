// Attention with batches, grouped heads and dropout, and its backward pass. Nothing is stored for an entry.
#include "graph/softmax.cuh"
#include "heads.cuh"

struct ForwardArguments {
    Rows rows; // The queries. Their `weighed` receives the result.
    Pass pass;
    Planes softmax;       // Wide: each query's largest score, and the inverse of its softmax's denominator.
    int64_t is_unrounded; // Whether the result is wide too.
};

template <class T, int N> struct Forward : Head<T, N>, SumsWithWeights<Wide<T>, N> {
    using Base = Head<T, N>;
    using Base::p, Base::row, Base::item, Base::head, Base::feature;
    using Real = Wide<T>;
    using State = WeightedSum<Real, N>;

    const ForwardArguments &a;
    uint64_t salts;

    INLINE Forward(const ForwardArguments &arguments, int64_t own_row, int64_t slice, int column)
        : Base(arguments.pass, arguments.rows, own_row, slice, column), a(arguments),
          salts(p.dropout.salts_of(item * p.own_heads.value + head)) {}

    INLINE void add(State &state, const Edge (&entries)[STEP], int count) const {
        const int key_head = int(p.sharing.quotient(head));
        Real weights[STEP] = {};
        this->dots(p.own.scored, p.other.scored, key_head, p.depth, entries, count, weights);
        if (count <= 0)
            return;
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            weights[i] = i < count ? this->score(weights[i], entries[i], head) : -INFINITY;
        const Real factor = state.denominator.add(weights);
#pragma unroll
        for (Real &sum : state.sum)
            sum *= factor;
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            weights[i] *= p.dropout.template factor<Real>(salts, row, entries[i].node);
        if (feature < p.width)
            this->accumulate(state.sum, weights, p.other.weighed, key_head, entries, count);
    }

    INLINE void finish(State state, int64_t) const {
        if (feature == 0) {
            const Real saved[] = {state.denominator.maximum, state.denominator.normalized(1)};
            store(a.softmax.row<Real>(item, head, row), saved);
        }
#pragma unroll
        for (Real &sum : state.sum)
            sum = state.denominator.normalized(sum);
        if (feature < p.width && a.is_unrounded)
            store(p.own.weighed.template row<Real>(item, head, row) + feature, state.sum);
        else if (feature < p.width)
            store(p.own.weighed.template row<T>(item, head, row) + feature, state.sum);
    }
};

// What the backward pass needs of a query, side by side.
template <class Real> struct alignas(16) Terms {
    Real peak, inverse;
    Real mean; // Of the gradients of its weights, which is its result times that of the result.
    Real unused;
};

struct TermArguments {
    Planes out, grad, softmax; // Only `grad` is not wide.
    void *terms;               // (items, heads, queries)
    int64_t size, width, log2_group;
    Divisor heads, queries;
};

template <class T> INLINE void write_terms(const TermArguments &a) {
    const int log2_group = int(a.log2_group), group = 1 << log2_group, member = threadIdx.x & (group - 1);
    const int64_t threads = a.size << log2_group;
    for (int64_t thread = grid_thread(); warp_below(thread, threads); thread += grid_threads()) {
        const int64_t place = lesser(thread >> log2_group, a.size - 1), plane = a.queries.quotient(place);
        const int64_t item = a.heads.quotient(plane), head = plane - item * a.heads.value;
        const int64_t query = place - plane * a.queries.value;
        const Wide<T> *const out = a.out.row<Wide<T>>(item, head, query);
        const T *const grad = a.grad.row<T>(item, head, query);
        const Wide<T> *const saved = a.softmax.row<Wide<T>>(item, head, query);
        Wide<T> mean[1] = {};
#pragma unroll 2
        for (int64_t k = member; k < a.width; k += group)
            mean[0] = multiply_add(out[k], widen(grad[k]), mean[0]);
        sum_over_group(mean, group);
        if (member == 0 && thread < threads)
            static_cast<Terms<Wide<T>> *>(a.terms)[place] = {saved[0], saved[1], mean[0], 0};
    }
}

struct BackwardArguments {
    Rows rows;
    Pass pass; // The queries' `weighed` is the gradient of the result.
    int64_t by_key;
    const void *terms;
    int64_t query_heads, queries;
    Side gradients;  // Of the operands on the rows. By query there is only that of `scored`.
    void *to_scores; // (nnz, heads), wide, or null
};

// It runs by query and then by key, and works out each weight again both times.
template <class T, int N> struct Backward : Head<T, N> {
    using Base = Head<T, N>;
    using Base::p, Base::row, Base::item, Base::head, Base::feature;
    using Real = Wide<T>;
    struct State {
        Real scored[N], weighed[N];
    };

    const BackwardArguments &a;

    INLINE Backward(const BackwardArguments &arguments, int64_t own_row, int64_t slice, int column)
        : Base(arguments.pass, arguments.rows, own_row, slice, column), a(arguments) {}

    static INLINE State start() { return {}; }

    static INLINE State merge(State x, const State &y) {
#pragma unroll
        for (int j = 0; j < N; ++j)
            x.scored[j] += y.scored[j], x.weighed[j] += y.weighed[j];
        return x;
    }

    INLINE void add_head(State &state, const Edge (&entries)[STEP], int count, int other_head) const {
        Real weights[STEP] = {}, to_scores[STEP] = {};
        // As a loop, so that the addresses of both pairs of operands are not held in registers throughout.
#pragma unroll 1
        for (int turn = 0; turn < 2; ++turn) {
#pragma unroll
            for (int i = 0; i < STEP; ++i)
                weights[i] = to_scores[i], to_scores[i] = 0;
            this->dots(turn ? p.own.weighed : p.own.scored, turn ? p.other.weighed : p.other.scored,
                       other_head, turn ? p.width : p.depth, entries, count, to_scores);
        }
        if (count <= 0)
            return;
        const int query_head = a.by_key ? other_head : head;
        const int64_t plane = item * a.query_heads + query_head;
        const uint64_t salts = p.dropout.salts_of(plane);
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
            const int64_t query = a.by_key ? entries[i].node : row, key = a.by_key ? row : entries[i].node;
            const Terms<Real> terms = static_cast<const Terms<Real> *>(a.terms)[plane * a.queries + query];
            const Real score = this->score(weights[i], entries[i], query_head);
            const Real weight = Denominator<Real>{terms.peak, 0}.weight(score) * terms.inverse;
            const Real factor = p.dropout.template factor<Real>(salts, query, key);
            to_scores[i] = weight * multiply_add(to_scores[i], factor, -terms.mean);
            weights[i] = weight * factor;
            if (a.to_scores && feature == 0)
                static_cast<Real *>(a.to_scores)[entries[i].number * a.query_heads + head] = to_scores[i];
        }
        if (feature < p.depth)
            this->accumulate(state.scored, to_scores, p.other.scored, other_head, entries, count);
        if (feature < p.width && a.by_key)
            this->accumulate(state.weighed, weights, p.other.weighed, other_head, entries, count);
    }

    INLINE void add(State &state, const Edge (&entries)[STEP], int count) const {
        const int first = int(a.by_key ? head * p.sharing.value : p.sharing.quotient(head));
#pragma unroll 1
        for (int turn = 0; turn < (a.by_key ? int(p.sharing.value) : 1); ++turn)
            add_head(state, entries, count, first + turn);
    }

    INLINE void finish(State state, int64_t) const {
#pragma unroll
        for (Real &sum : state.scored)
            sum *= Real(p.scale);
        if (feature < p.depth)
            store(a.gradients.scored.row<T>(item, head, row) + feature, state.scored);
        if (feature < p.width && a.by_key)
            store(a.gradients.weighed.row<T>(item, head, row) + feature, state.weighed);
    }
};

struct SurvivorArguments {
    Indices queries, keys;
    Dropout dropout;
    bool *stays; // (nnz, planes)
    int64_t size;
    Divisor planes;
};

KERNEL(dropout_survivors, SurvivorArguments, 4) {
    for (int64_t i = grid_thread(); i < a.size; i += grid_threads()) {
        const int64_t entry = a.planes.quotient(i);
        const uint64_t salts = a.dropout.salts_of(i - entry * a.planes.value);
        a.stays[i] = a.dropout.factor<float>(salts, a.queries[entry], a.keys[entry]) != 0;
    }
}

#define PASSES(name, T, N)                                                                                   \
    KERNEL(attention_forward_##name, ForwardArguments, 2) { reduce_rows<Forward<T, N>>(a); }                 \
    KERNEL(attention_backward_##name, BackwardArguments, 2) { reduce_rows<Backward<T, N>>(a); }
#define KERNELS(dtype, T)                                                                                    \
    PASSES(dtype, T, 1)                                                                                      \
    KERNEL(attention_terms_##dtype, TermArguments, 4) { write_terms<T>(a); }
FLOAT_DTYPES(KERNELS)
// With eight halves to a lane the backward pass runs out of registers. float64 waits on its arithmetic, so it
// would gain little from wider loads.
PASSES(float16_vector, __half, 4)
PASSES(bfloat16_vector, __nv_bfloat16, 4)
PASSES(float32_vector, float, 4)
