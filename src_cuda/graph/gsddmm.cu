// A message for each edge. A thread makes one pack, so the stores of a warp are contiguous.
#include "message.cuh"

struct GsddmmArguments {
    void *out; // (nnz, width)
    int64_t packs;
    Message message;
};

template <class T, int N> INLINE void write_messages(const GsddmmArguments &a) {
    const Message &message = a.message;
    for (int64_t pack = grid_thread(); pack < a.packs; pack += grid_threads()) {
        const int64_t edge[] = {message.packs.quotient(pack)};
        int64_t lhs_id[1], rhs_id[1];
        message.lhs.ids.read(edge, lhs_id);
        message.rhs.ids.read(edge, rhs_id);
        Wide<T> values[1][N];
        message.compute<T>(lhs_id, rhs_id, message.nest.locate(pack - edge[0] * message.packs.value), values);
        store(static_cast<T *>(a.out) + pack * N, values[0]);
    }
}

#define KERNELS(dtype, T)                                                                                    \
    KERNEL(gsddmm_##dtype, GsddmmArguments) { write_messages<T, 1>(a); }                                     \
    KERNEL(gsddmm_##dtype##_vector, GsddmmArguments) { write_messages<T, VECTOR<T>>(a); }
FLOAT_DTYPES(KERNELS)
