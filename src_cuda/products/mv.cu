// Sparse matrix times vector by merge path (Merrill and Garland, 2016).
//
// The entries and the ends of the rows form one sequence of items. Every block takes an equal tile of it and
// every thread an equal run, whatever the lengths of the rows.
#include "common/indexing.cuh"
#include "common/numbers.cuh"
#include "epilogue.cuh"

// Items for each thread; the back end's products.py has the same figure. More spreads the cost of the
// search, and takes more shared memory. Odd, so that neighbouring runs start in different banks.
constexpr int RUN = 7;
constexpr int TILE = BLOCK * RUN;

struct MvArguments {
    Indices indptr, indices;
    const int64_t *tile_rows; // (tiles + 1,): how many rows end before each tile
    int64_t tiles, items;
    const void *values; // (nnz,), or null for ones
    const void *x;
    int64_t x_stride; // in bytes
    void *out;
    // (tiles, 2), wide: a tile's part of the first row that ends in it, and of the row that it leaves open
    void *parts;
    Epilogue epilogue;
};

template <class T> INLINE void finish_row(const MvArguments &a, int64_t row, Wide<T> sum) {
    static_cast<T *>(a.out)[row] = T(a.epilogue.is_on ? a.epilogue.apply<T>(sum, row, 0) : sum);
}

// Coalesced loads of the tile's entries, all in flight together. Past `count`, the products are never read.
template <class T, class Index>
INLINE void stage_products(const MvArguments &a, int64_t first, int count, Wide<T> *products) {
    const int64_t own = first + threadIdx.x;
    const int left = count - threadIdx.x;
    Index column[RUN] = {};
    T value[RUN] = {}, x[RUN];
#pragma unroll
    for (int i = 0; i < RUN; ++i)
        if (i * BLOCK < left)
            column[i] = (static_cast<const Index *>(a.indices.data) + own)[i * BLOCK];
#pragma unroll
    for (int i = 0; i < RUN; ++i)
        if (a.values && i * BLOCK < left)
            value[i] = (static_cast<const T *>(a.values) + own)[i * BLOCK];
#pragma unroll
    for (int i = 0; i < RUN; ++i)
        x[i] = *reinterpret_cast<const T *>(static_cast<const char *>(a.x) + column[i] * a.x_stride);
#pragma unroll
    for (int i = 0; i < RUN; ++i)
        products[i * BLOCK + threadIdx.x] =
            a.values ? multiply_add(widen(value[i]), widen(x[i]), Wide<T>{}) : widen(x[i]);
}

// How many of the tile's rows end before its item number `item`.
INLINE int rows_before(const int *ends, int rows, int item) {
    int low = 0;
    for (int high = rows; low < high;) {
        const int middle = (low + high) / 2;
        if (ends[middle] + middle < item)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// Adds to each lane's sum those of the lanes before it that stopped in the same row.
template <class Value> INLINE Value scan_within_row(Value sum, int row) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int source = greater(lane() - distance, 0);
        const Value earlier = from_lane(sum, source);
        if (from_lane(row, source) == row && lane() >= distance)
            sum = earlier + sum;
    }
    return sum;
}

template <class T> INLINE void multiply_tiles(const MvArguments &a) {
    __shared__ Wide<T> products[TILE], warp_sums[BLOCK / WARP];
    __shared__ int ends[TILE + 1], warp_rows[BLOCK / WARP];
    const int warp = threadIdx.x / WARP;
    Wide<T> *const parts = static_cast<Wide<T> *>(a.parts);
    const auto with_earlier_warps = [&](Wide<T> sum, int row) {
        for (int other = warp - 1; other >= 0 && warp_rows[other] == row; --other)
            sum = warp_sums[other] + sum;
        return sum;
    };

    for (int64_t tile = blockIdx.x; tile < a.tiles; tile += gridDim.x) {
        const int64_t first_row = a.tile_rows[tile], first_entry = tile * TILE - first_row;
        const int rows = int(a.tile_rows[tile + 1] - first_row);
        const int items = int(lesser<int64_t>(TILE, a.items - tile * TILE));
        // Most tiles have at most one row for each thread. Asked for first, its end arrives with the entries.
        const int64_t end_of_own = int(threadIdx.x) < rows ? a.indptr[first_row + threadIdx.x + 1] : 0;
        if (items > rows && a.indices.wide)
            stage_products<T, int64_t>(a, first_entry, items - rows, products);
        else if (items > rows)
            stage_products<T, uint32_t>(a, first_entry, items - rows, products);
        ends[threadIdx.x] = int(threadIdx.x) < rows ? int(end_of_own - first_entry) : TILE;
        for (int row = BLOCK + threadIdx.x; row <= rows; row += BLOCK)
            ends[row] = row < rows ? int(a.indptr[first_row + row + 1] - first_entry) : TILE;
        __syncthreads();

        // Only the run's first row can have entries in earlier runs, so only that one waits for the scan.
        const int first_item = lesser<int>(threadIdx.x * RUN, items),
                  own_row = rows_before(ends, rows, first_item);
        int row = own_row, entry = first_item - row, end = ends[row];
        Wide<T> sum = {}, own_sum = {};
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            if (first_item + i >= items)
                break;
            if (entry < end) {
                sum = sum + products[entry++];
                continue;
            }
            if (row == own_row)
                own_sum = sum;
            else
                finish_row<T>(a, first_row + row, sum);
            sum = {};
            end = ends[++row];
        }

        sum = scan_within_row(sum, row);
        const Wide<T> before = from_lane(sum, greater(lane() - 1, 0));
        if (lane() == WARP - 1)
            warp_sums[warp] = sum, warp_rows[warp] = row;
        __syncthreads();

        if (row > own_row) {
            own_sum = with_earlier_warps(lane() ? before + own_sum : own_sum, own_row);
            if (own_row == 0 && tile > 0)
                parts[2 * tile] = own_sum;
            else
                finish_row<T>(a, first_row + own_row, own_sum);
        }
        if (threadIdx.x == BLOCK - 1)
            parts[2 * tile + 1] = with_earlier_warps(sum, row);
    }
}

// A warp completes the first row that ends in each tile but the first, so that it too is rounded once.
template <class T> INLINE void join_tiles(const MvArguments &a) {
    const Wide<T> *const parts = static_cast<const Wide<T> *>(a.parts);
    for (int64_t tile = grid_thread() / WARP + 1; tile < a.tiles; tile += grid_threads() / WARP) {
        const int64_t row = a.tile_rows[tile];
        if (row == a.tile_rows[tile + 1])
            continue;
        Wide<T> sum[1] = {};
#pragma unroll 4
        for (int64_t earlier = (a.indptr[row] + row) / TILE + lane(); earlier < tile; earlier += WARP)
            sum[0] = sum[0] + parts[2 * earlier + 1];
        sum_over_group(sum, WARP);
        if (lane() == 0)
            finish_row<T>(a, row, sum[0] + parts[2 * tile]);
    }
}

#define KERNELS(dtype, T)                                                                                    \
    KERNEL(mv_##dtype, MvArguments, sizeof(T) < 16 ? 4 : 3) { multiply_tiles<T>(a); }                        \
    KERNEL(mv_join_##dtype, MvArguments, sizeof(T) < 16 ? 4 : 3) { join_tiles<T>(a); }
PRODUCT_DTYPES(KERNELS)
