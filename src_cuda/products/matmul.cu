// Sparse matrix times a batch of dense ones. A lane holds N adjacent columns of an output row.
#include "common/numbers.cuh"
#include "common/rows.cuh"
#include "epilogue.cuh"

struct MatmulArguments {
    Rows rows;
    Indices indices;
    const void *values; // (nnz,), or null for ones
    const void *x;      // (batch, n, width)
    int64_t batch_stride, row_stride, batch;
    Divisor packs;     // width / N
    void *out;         // (batch, rows, width)
    Epilogue epilogue; // A batch has none.
};

template <class T, int N> struct Product : Summing<Wide<T>, N> {
    using typename Summing<Wide<T>, N>::State;
    struct alignas(16) Entry {
        int64_t offset;
        union {
            Wide<T> value;
            uint64_t filler; // With no padding, an entry is one load from shared memory.
        };
    };

    const MatmulArguments &a;
    const T *x;
    T *out;
    bool busy;

    // The slices run through the packs of one matrix of the batch after another.
    INLINE Product(const MatmulArguments &arguments, int64_t row, int64_t slice, int column) : a(arguments) {
        const int64_t place = (slice << int(a.rows.log2_columns)) + column;
        const int64_t matrix = a.packs.quotient(place), pack = place - matrix * a.packs.value;
        busy = matrix < a.batch;
        x = static_cast<const T *>(a.x) + matrix * a.batch_stride + pack * N;
        out = static_cast<T *>(a.out) + ((matrix * a.rows.rows + row) * a.packs.value + pack) * N;
    }

    INLINE void stage(const int64_t (&at)[STEP], Entry (&entries)[STEP]) const {
        int64_t index[STEP];
        a.indices.read(at, index);
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
            entries[i].filler = 0;
            entries[i].value = a.values ? widen(static_cast<const T *>(a.values)[at[i]]) : one<Wide<T>>();
        }
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            entries[i].offset = index[i] * a.row_stride;
    }

    INLINE void add(State &state, const Entry (&entries)[STEP], int count) const {
        if (!busy || count <= 0)
            return;
        Pack<T, N> dense[STEP];
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            dense[i] = load<N>(x + entries[i].offset);
#pragma unroll
        for (int i = 0; i < STEP; ++i) {
#pragma unroll
            for (int j = 0; j < N; ++j) {
                const Wide<T> sum = multiply_add(entries[i].value, widen(dense[i].item[j]), state.sum[j]);
                state.sum[j] = i < count ? sum : state.sum[j];
            }
        }
    }

    INLINE void finish(State state, int64_t) const {
        if (!busy)
            return;
        if (a.epilogue.is_on) {
            // From the address, so that the walk holds no more registers for this.
            const int64_t place = (out - static_cast<T *>(a.out)) / N, row = a.packs.quotient(place);
            const int64_t column = (place - row * a.packs.value) * N;
#pragma unroll
            for (int j = 0; j < N; ++j)
                state.sum[j] = a.epilogue.apply<T>(state.sum[j], row, column + j);
        }
        store(out, state.sum);
    }
};

#define SCALAR_KERNEL(dtype, T)                                                                              \
    KERNEL(matmul_##dtype, MatmulArguments, sizeof(T) < 16 ? 4 : 2) { reduce_rows<Product<T, 1>>(a); }
#define VECTOR_KERNEL(dtype, T)                                                                              \
    KERNEL(matmul_##dtype##_vector, MatmulArguments, 3) { reduce_rows<Product<T, VECTOR<T>>>(a); }
PRODUCT_DTYPES(SCALAR_KERNEL)
VECTOR_PRODUCT_DTYPES(VECTOR_KERNEL)
