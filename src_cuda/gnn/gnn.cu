// What graph networks need beyond plain message passing: the scores of GAT and GATv2, their backward pass,
// and sums over ties. All arrays are contiguous.
#include "common/feature.cuh"

// Edge e = (u, v) scores vector[h] . leaky_relu(key[u, h] + query[v, h] + edge[e, h]) in head h.
struct Additive {
    const void *nodes[2]; // key and query: (nodes, heads, depth)
    const void *edge;     // (nnz, heads, depth), or null for zeros
    const void *vector;   // (heads, depth)
    double slope;

    template <class T> INLINE T slope_at(T sum) const { return sum > 0 ? 1 : T(slope); }
};

template <class T> INLINE T item_of(const void *array, int64_t at) {
    return static_cast<const T *>(array)[at];
}

struct ScoreArguments {
    Additive call;
    Indices sources, destinations;
    void *scores; // (nnz, heads)
    int64_t size, depth, log2_group;
    Divisor heads;
};

// A group of lanes makes one score.
template <class T> INLINE void write_scores(const ScoreArguments &a) {
    const int log2_group = int(a.log2_group), group = 1 << log2_group, member = threadIdx.x & (group - 1);
    const int64_t threads = a.size << log2_group, width = a.heads.value * a.depth;
    for (int64_t thread = grid_thread(); warp_below(thread, threads); thread += grid_threads()) {
        const int64_t place = lesser(thread >> log2_group, a.size - 1), edge = a.heads.quotient(place);
        const int64_t first = (place - edge * a.heads.value) * a.depth;
        const int64_t source = a.sources[edge] * width, destination = a.destinations[edge] * width;
        T score[1] = {};
#pragma unroll 4
        for (int64_t k = first + member; k < first + a.depth; k += group) {
            T sum = item_of<T>(a.call.nodes[0], source + k) + item_of<T>(a.call.nodes[1], destination + k);
            sum += a.call.edge ? item_of<T>(a.call.edge, edge * width + k) : 0;
            score[0] = multiply_add(sum * a.call.slope_at(sum), item_of<T>(a.call.vector, k), score[0]);
        }
        sum_over_group(score, group);
        if (member == 0 && thread < threads)
            static_cast<T *>(a.scores)[place] = score[0];
    }
}

struct AdditiveGradientArguments {
    Rows rows;
    Additive call;
    int64_t axis; // The rows are sources for 0, and destinations for 1.
    Indices far_ends, order;
    const void *to_scores; // (nnz, heads)
    int64_t heads, width;
    Divisor depth;
    void *out;       // (rows, width): the gradient of the operand on the rows
    void *to_edge;   // (nnz, width), or null
    void *to_vector; // (rows, width), or null: each row's share
};

// Each edge's sum of key and query is formed afresh.
template <class T> struct AdditiveGradient : Feature<AdditiveGradientArguments>, Summing<T, 2> {
    using typename Summing<T, 2>::State;
    using Entry = Edge;

    int64_t head;
    T own = 0, factor = 0;

    INLINE AdditiveGradient(const AdditiveGradientArguments &arguments, int64_t own_row, int64_t slice,
                            int column)
        : Feature(arguments, own_row, slice, column), head(a.depth.quotient(feature)) {
        if (busy())
            own = item_of<T>(a.call.nodes[a.axis], place()), factor = item_of<T>(a.call.vector, feature);
    }

    INLINE void stage(const int64_t (&at)[STEP], Entry (&edges)[STEP]) const {
        stage_edges(a.far_ends, a.order, at, edges);
    }

    INLINE void add(State &state, const Entry (&edges)[STEP], int count) const {
        if (!busy() || count <= 0)
            return;
        T other[STEP], on_edge[STEP], to_score[STEP];
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
            other[i] = item_of<T>(a.call.nodes[1 - a.axis], edges[i].node * a.width + feature);
            on_edge[i] = a.call.edge ? item_of<T>(a.call.edge, edges[i].number * a.width + feature) : 0;
            to_score[i] = item_of<T>(a.to_scores, edges[i].number * a.heads + head);
        }
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
            if (i >= count)
                break;
            const T sum = own + other[i] + on_edge[i], term = to_score[i] * a.call.slope_at(sum);
            state.sum[0] += term;
            state.sum[1] = multiply_add(term, sum, state.sum[1]);
            if (a.to_edge)
                static_cast<T *>(a.to_edge)[edges[i].number * a.width + feature] = term * factor;
        }
    }

    INLINE void finish(const State &state, int64_t) const {
        if (busy())
            static_cast<T *>(a.out)[place()] = state.sum[0] * factor;
        if (busy() && a.to_vector)
            static_cast<T *>(a.to_vector)[place()] = state.sum[1];
    }
};

struct TieArguments {
    Rows rows;
    Indices far_ends;
    const void *sources, *destinations;
    const void *terms; // Like the sources, or null for ones.
    int64_t width;
    void *out;
};

template <class T> struct TieSum : FeatureSum<TieArguments, T> {
    using FeatureSum<TieArguments, T>::FeatureSum, FeatureSum<TieArguments, T>::a;
    using Entry = int64_t;

    INLINE void stage(const int64_t (&at)[STEP], Entry (&sources)[STEP]) const {
        a.far_ends.read(at, sources);
    }

    template <class State> INLINE void add(State &state, const Entry (&sources)[STEP], int count) const {
        if (!this->busy() || count <= 0)
            return;
        const T own = item_of<T>(a.destinations, this->place());
        T other[STEP], term[STEP];
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
            other[i] = item_of<T>(a.sources, sources[i] * a.width + this->feature);
            term[i] = a.terms ? item_of<T>(a.terms, sources[i] * a.width + this->feature) : 1;
        }
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            state.sum[0] += i < count && other[i] == own ? term[i] : 0;
    }
};

#define KERNELS(dtype, T)                                                                                    \
    KERNEL(additive_scores_##dtype, ScoreArguments, 4) { write_scores<T>(a); }                               \
    KERNEL(additive_gradient_##dtype, AdditiveGradientArguments, sizeof(T) < 8 ? 3 : 2) {                    \
        reduce_rows<AdditiveGradient<T>>(a);                                                                 \
    }                                                                                                        \
    KERNEL(sum_at_ties_##dtype, TieArguments, 3) { reduce_rows<TieSum<T>>(a); }
KERNELS(float32, float)
KERNELS(float64, double)
