// Dot products of gathered rows: masked_matmul, and gsddmm's `dot`. A group of lanes makes STEP results at
// once.
#include "common/operand.cuh"

struct DotArguments {
    Operand x, y;
    void *out; // (nnz, positions)
    int64_t results, depth, log2_group;
    Divisor positions;
    Nest nest; // Where each position's run of `depth` items starts in a row of x and of y.
};

template <class T>
INLINE void find_runs(const DotArguments &a, int64_t first, const T *(&x)[STEP], const T *(&y)[STEP]) {
    int64_t entry[STEP], x_id[STEP], y_id[STEP];
    Offsets at[STEP] = {};
#pragma unroll
    for (int i = 0; i < STEP; ++i)
        entry[i] = lesser(first + i, a.results - 1);
    if (a.positions.value > 1) {
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
            const int64_t result = entry[i];
            entry[i] = a.positions.quotient(result);
            at[i] = a.nest.locate(result - entry[i] * a.positions.value);
        }
    }
    a.x.ids.read(entry, x_id);
    a.y.ids.read(entry, y_id);
#pragma unroll
    for (int i = 0; i < STEP; ++i) {
        x[i] = a.x.row<T>(x_id[i]) + at[i].first;
        y[i] = a.y.row<T>(y_id[i]) + at[i].second;
    }
}

template <class T, int N> INLINE void dot_rows(const DotArguments &a) {
    const int log2_group = int(a.log2_group), group = 1 << log2_group, member = threadIdx.x & (group - 1);
    const int64_t threads = (a.results + STEP - 1) / STEP << log2_group;
    for (int64_t thread = grid_thread(); warp_below(thread, threads); thread += grid_threads()) {
        const int64_t first = (thread >> log2_group) * STEP;
        Wide<T> sum[STEP] = {};
        if (thread < threads) {
            const T *x[STEP], *y[STEP];
            find_runs(a, first, x, y);
#pragma unroll 1
            for (int64_t k = member * N; k < a.depth; k += group * N) {
                Pack<T, N> left[STEP], right[STEP];
#pragma unroll
                for (int i = 0; i < STEP; ++i)
                    left[i] = load<N>(x[i] + k), right[i] = load<N>(y[i] + k);
#pragma unroll
                for (int i = 0; i < STEP; ++i) {
#pragma unroll
                    for (int j = 0; j < N; ++j)
                        sum[i] = multiply_add(widen(left[i].item[j]), widen(right[i].item[j]), sum[i]);
                }
            }
        }
        sum_over_group(sum, group);
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            if (member == 0 && first + i < a.results)
                static_cast<T *>(a.out)[first + i] = T(sum[i]);
    }
}

#define SCALAR_KERNEL(dtype, T)                                                                              \
    KERNEL(dot_##dtype, DotArguments, 3) { dot_rows<T, 1>(a); }
#define VECTOR_KERNEL(dtype, T)                                                                              \
    KERNEL(dot_##dtype##_vector, DotArguments, 3) { dot_rows<T, VECTOR<T>>(a); }
PRODUCT_DTYPES(SCALAR_KERNEL)
VECTOR_PRODUCT_DTYPES(VECTOR_KERNEL)
