// Kernels with one deliberate mistake each, and a sound one, for the tests of the stand-in itself.
#include <stdint.h>

struct Arguments {
    float *data;
    int64_t offset;
};

extern "C" __global__ void __launch_bounds__(64) write_at(Arguments const __grid_constant__ a) {
    a.data[a.offset + threadIdx.x] = threadIdx.x;
}

extern "C" __global__ void read_at(Arguments const __grid_constant__ a) { a.data[0] = a.data[a.offset]; }

extern "C" __global__ void load_vector_at(Arguments const __grid_constant__ a) {
    const float4 vector = *reinterpret_cast<const float4 *>(a.data + a.offset);
    a.data[0] = vector.x + vector.w;
}

extern "C" __global__ void shuffle_in_half_a_warp(Arguments const __grid_constant__ a) {
    if (threadIdx.x < 16)
        a.data[threadIdx.x] = __shfl_xor_sync(~0u, float(threadIdx.x), 1);
}

extern "C" __global__ void shuffle_from_outside_the_mask(Arguments const __grid_constant__ a) {
    if (threadIdx.x < 16)
        a.data[threadIdx.x] = __shfl_xor_sync(0xffffu, float(threadIdx.x), 16);
}

extern "C" __global__ void barrier_in_a_branch(Arguments const __grid_constant__ a) {
    if (threadIdx.x < 32)
        __syncthreads();
    a.data[threadIdx.x] = 0;
}

// Reverses 64 numbers, with the barrier only if `offset` is set.
extern "C" __global__ void reverse_through_shared(Arguments const __grid_constant__ a) {
    __shared__ float tile[64];
    tile[threadIdx.x] = a.data[threadIdx.x];
    if (a.offset)
        __syncthreads();
    a.data[threadIdx.x] = tile[63 - threadIdx.x];
}
