// What nvcc gives device code, for g++. Included before each .cu file.
#pragma once

#define __global__
#define __device__
#define __host__
// Blocks run one after another, so they can all use one copy.
#define __shared__ static
// `Arguments const __grid_constant__ a` becomes a reference, so every kernel is a void(const void *).
#define __grid_constant__ &

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <vector_types.h>

#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __forceinline__
#define __forceinline__ inline
#define __noinline__

#pragma GCC visibility push(hidden)
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace cuda_host {

enum class Collective { sync, shuffle, match };

// Waits for the lanes of `mask`, and returns this lane's result. `source` is the lane that a shuffle reads.
uint64_t meet_warp(Collective kind, unsigned mask, uint64_t value, unsigned source);

template <class T> T shuffle(unsigned mask, T value, unsigned source) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8);
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = meet_warp(Collective::shuffle, mask, bits, source);
    memcpy(&value, &bits, sizeof value);
    return value;
}

} // namespace cuda_host

void __syncthreads();
#pragma GCC visibility pop

inline void __syncwarp(unsigned mask = ~0u) { cuda_host::meet_warp(cuda_host::Collective::sync, mask, 0, 0); }

inline unsigned __match_any_sync(unsigned mask, unsigned value) {
    return cuda_host::meet_warp(cuda_host::Collective::match, mask, value, 0);
}

template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
    return cuda_host::shuffle(mask, value, unsigned(lane) % 32);
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits) {
    return cuda_host::shuffle(mask, value, (threadIdx.x ^ bits) % 32);
}

// Threads take turns only at barriers and warp collectives, so plain code is atomic.
inline unsigned long long atomicMin(unsigned long long *address, unsigned long long value) {
    const unsigned long long old = *address;
    *address = value < old ? value : old;
    return old;
}

inline unsigned atomicAdd(unsigned *address, unsigned value) { return (*address += value) - value; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
    return static_cast<unsigned __int128>(x) * y >> 64;
}

// Every GPU has fused multiply-add, so src_c's scalar code must take the same path here.
#undef __FMA__
#define __FMA__ 1
