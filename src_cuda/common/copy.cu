// Copies between layouts and dtypes.
#include "indexing.cuh"
#include "items.cuh"

struct CopyArguments {
    const char *source;
    char *target;
    int64_t count, item_bytes;
    Nest nest; // strides in bytes
};

KERNEL(copy_strided, CopyArguments, 4) {
    with_word(a.item_bytes, [&](auto word) {
        using Item = decltype(word);
        for (int64_t i = grid_thread(); i < a.count; i += grid_threads()) {
            const Offsets at = a.nest.locate(i);
            *reinterpret_cast<Item *>(a.target + at.second) =
                *reinterpret_cast<const Item *>(a.source + at.first);
        }
    });
}

struct TakeArguments {
    const void *source;
    Indices order;
    void *out;
    int64_t count, item_bytes;
};

KERNEL(take_items, TakeArguments, 4) {
    with_word(a.item_bytes, [&](auto word) {
        using Item = decltype(word);
        for (int64_t i = grid_thread(); i < a.count; i += grid_threads())
            static_cast<Item *>(a.out)[i] = static_cast<const Item *>(a.source)[a.order[i]];
    });
}

struct TransposeArguments {
    const void *source; // (rows, columns), with rows `source_stride` items apart
    void *target;       // (columns, rows), with rows `target_stride` items apart
    int64_t rows, columns, source_stride, target_stride, item_bytes, tiles;
    Divisor tiles_across;
};

// A block turns a square tile in shared memory, so that both its loads and its stores are coalesced.
KERNEL(copy_transposed, TransposeArguments, 4) {
    __shared__ uint4 storage[WARP * (WARP + 1)];
    with_word(a.item_bytes, [&a, memory = &storage](auto word) {
        using Item = decltype(word);
        Item *const tile = reinterpret_cast<Item *>(memory);
        for (int64_t number = blockIdx.x; number < a.tiles; number += gridDim.x) {
            const int64_t down = a.tiles_across.quotient(number);
            const int64_t top = down * WARP, left = (number - down * a.tiles_across.value) * WARP;
#pragma unroll
            for (int line = 0; line < WARP; line += BLOCK / WARP) {
                const int i = line + threadIdx.x / WARP;
                const int64_t row = lesser(top + i, a.rows - 1),
                              column = lesser(left + lane(), a.columns - 1);
                tile[i * (WARP + 1) + lane()] =
                    static_cast<const Item *>(a.source)[row * a.source_stride + column];
            }
            __syncthreads();
            for (int i = threadIdx.x / WARP; i < WARP; i += BLOCK / WARP)
                if (left + i < a.columns && top + lane() < a.rows)
                    static_cast<Item *>(a.target)[(left + i) * a.target_stride + top + lane()] =
                        tile[lane() * (WARP + 1) + i];
            __syncthreads();
        }
    });
}

struct ConvertArguments {
    const char *source;
    char *target;
    int64_t count;
    Dtype from, to;
    Nest nest; // strides in bytes
};

KERNEL(copy_converted, ConvertArguments, 4) {
    for (int64_t i = grid_thread(); i < a.count; i += grid_threads()) {
        const Offsets at = a.nest.locate(i);
        const char *const source = a.source + at.first;
        char *const target = a.target + at.second;
        if (a.from < UINT64) {
            put_as(a.to, target, get_integer(a.from, source));
        } else if (a.from == UINT64) {
            put_as(a.to, target, get<uint64_t>(source));
        } else {
            const Complex<double> value = get_inexact(a.from, source);
            put_as(a.to, target, value.re, value.im);
        }
    }
}
