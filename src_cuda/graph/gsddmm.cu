// A message for each edge. The edges are cut into STEP equal bands, and a thread makes the same pack in each,
// so the stores of a warp are contiguous.
#include "message.cuh"

struct GsddmmArguments {
    void *out; // (nnz, width)
    int64_t nnz, band;
    Message message;
};

template <class T, int N> INLINE void write_messages(const GsddmmArguments &a) {
    const Message &message = a.message;
    const int64_t packs = message.packs.value;
    for (int64_t thread = grid_thread(); thread < a.band * packs; thread += grid_threads()) {
        const int64_t first = message.packs.quotient(thread), pack = thread - first * packs;
        int64_t edge[STEP], lhs_id[STEP], rhs_id[STEP];
#pragma unroll
        for (int i = 0; i < STEP; ++i) // Past the end, a thread does its first edge again.
            edge[i] = first + i * a.band < a.nnz ? first + i * a.band : first;
        message.lhs.ids.read(edge, lhs_id);
        message.rhs.ids.read(edge, rhs_id);
        Wide<T> values[STEP][N];
        message.compute<T, Form::ANY>(lhs_id, rhs_id, message.nest.locate(pack), values);
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            store(static_cast<T *>(a.out) + (edge[i] * packs + pack) * N, values[i]);
    }
}

#define KERNELS(dtype, T)                                                                                    \
    KERNEL(gsddmm_##dtype, GsddmmArguments, 3) { write_messages<T, 1>(a); }                                  \
    KERNEL(gsddmm_##dtype##_vector, GsddmmArguments, 3) { write_messages<T, VECTOR<T>>(a); }
FLOAT_DTYPES(KERNELS)
