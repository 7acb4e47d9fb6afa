// Dot products of gathered rows: masked_matmul, and gsddmm's `dot`. A group of lanes makes the results of
// STEP consecutive entries at once, for one position. A row that those entries share is loaded once.
#include "common/operand.cuh"

struct DotArguments {
    Operand x, y;
    void *out; // (nnz, positions)
    int64_t nnz, depth, log2_group;
    Divisor positions;
    Nest nest; // Where each position's run of `depth` items starts in a row of x and of y.
};

// Where the runs of STEP entries start. If they share the rows of only one operand, that one is `near`.
template <class T>
INLINE void find_runs(const DotArguments &a, int64_t first, int64_t position, const T *(&near)[STEP],
                      const T *(&far)[STEP]) {
    int64_t entry[STEP], x_id[STEP], y_id[STEP];
#pragma unroll
    for (int i = 0; i < STEP; ++i)
        entry[i] = lesser(first + i, a.nnz - 1);
    a.x.ids.read(entry, x_id);
    a.y.ids.read(entry, y_id);
    const Offsets at = a.nest.locate(position);
    const bool is_by_y = y_id[1] == y_id[2] && x_id[1] != x_id[2];
#pragma unroll
    for (int i = 0; i < STEP; ++i) {
        const T *const x = a.x.row<T>(x_id[i]) + at.first, *const y = a.y.row<T>(y_id[i]) + at.second;
        near[i] = is_by_y ? y : x;
        far[i] = is_by_y ? x : y;
    }
}

// Adds the products of N items from `k` on to each entry's sum.
template <class T, int N>
INLINE void add_products(const T *(&near)[STEP], const T *(&far)[STEP], int64_t k, Wide<T> (&sum)[STEP]) {
    // Each load has a predicate of its own, so that groups with different rows stay together.
    Packed<T, N> left[STEP] = {}, right[STEP];
#pragma unroll
    for (int i = 0; i < STEP; ++i) {
        right[i] = Packed<T, N>::at(far[i] + k);
        if (i == 0 || near[i] != near[i - 1])
            left[i] = Packed<T, N>::at(near[i] + k);
    }
#pragma unroll
    for (int i = 1; i < STEP; ++i)
        if (near[i] == near[i - 1])
            left[i] = left[i - 1];
#pragma unroll
    for (int j = 0; j < N; ++j) {
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            sum[i] = multiply_add(left[i][j], right[i][j], sum[i]);
    }
}

template <class T, int N> INLINE void dot_rows(const DotArguments &a) {
    const int log2_group = int(a.log2_group), group = 1 << log2_group, member = threadIdx.x & (group - 1);
    const int64_t threads = (a.nnz + STEP - 1) / STEP * a.positions.value << log2_group;
    for (int64_t thread = grid_thread(); warp_below(thread, threads); thread += grid_threads()) {
        const int64_t batch = a.positions.quotient(thread >> log2_group), first = batch * STEP;
        const int64_t position = (thread >> log2_group) - batch * a.positions.value;
        Wide<T> sum[STEP] = {};
        if (first < a.nnz) {
            const T *near[STEP], *far[STEP];
            find_runs(a, first, position, near, far);
#pragma unroll 1
            for (int64_t k = member * N; k < a.depth;) {
                Wide<T> run[STEP] = {};
#pragma unroll 1
                for (int done = 0; done < LONGEST_RUN && k < a.depth; done += N, k += group * N)
                    add_products<T, N>(near, far, k, run);
#pragma unroll
                for (int i = 0; i < STEP; ++i)
                    sum[i] = sum[i] + run[i];
            }
        }
        sum_over_group(sum, group);
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            if (member == 0 && first + i < a.nnz)
                static_cast<T *>(a.out)[(first + i) * a.positions.value + position] = T(sum[i]);
    }
}

#define SCALAR_KERNEL(dtype, T)                                                                              \
    KERNEL(dot_##dtype, DotArguments, sizeof(T) < 16 ? 4 : 2) { dot_rows<T, 1>(a); }
#define VECTOR_KERNEL(dtype, T)                                                                              \
    KERNEL(dot_##dtype##_vector, DotArguments, 3) { dot_rows<T, VECTOR<T>>(a); }
PRODUCT_DTYPES(SCALAR_KERNEL)
VECTOR_PRODUCT_DTYPES(VECTOR_KERNEL)
