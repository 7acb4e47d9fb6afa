// The shape of a launch, and what the lanes of a warp do together.
//
// Every kernel takes one struct of 8-byte fields, which the CUDA back end packs in the order declared.
// Every warp collective names the whole warp, so any loop around one has warp-uniform bounds.
#pragma once

#include <stdint.h>
#include <string.h>

#define INLINE __device__ __forceinline__
// RESIDENT blocks share a multiprocessor: 4 leaves a thread 64 registers, 3 leaves it 80 and 2 leaves it 128.
// Without the figure, ptxas saves registers by waiting for loads in pairs that were meant to be in flight
// together. sm_75 holds no more than 4.
#define KERNEL(name, Arguments, RESIDENT)                                                                    \
    extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) name(Arguments const __grid_constant__ a)

// Threads in a block; sparseops/_cuda/runtime.py launches this many.
constexpr int BLOCK = 256;
constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = ~0u;
// Entries that a thread has in flight at once. More hides more latency, and takes more registers.
constexpr int STEP = 4;
// A thread adds this many terms one after another, and then adds their sum to those of the runs before. One
// float32 sum of 20,000 equal terms would be off by 2e-4. Shorter runs make the sum of the runs longer.
constexpr int LONGEST_RUN = 2048;

INLINE int64_t grid_thread() { return int64_t(blockIdx.x) * BLOCK + threadIdx.x; }
INLINE int64_t grid_threads() { return int64_t(gridDim.x) * BLOCK; }
INLINE int lane() { return threadIdx.x % WARP; }
// Whether any thread of this one's warp is below `limit`.
INLINE bool warp_below(int64_t thread, int64_t limit) { return thread - lane() < limit; }

template <class T> INLINE T lesser(T x, T y) { return y < x ? y : x; }
template <class T> INLINE T greater(T x, T y) { return x < y ? y : x; }

// The `value` of another lane, for a type of any number of 32-bit words.
template <class T> INLINE T from_lane(T value, int source) {
    static_assert(sizeof(T) % sizeof(unsigned) == 0);
    unsigned words[sizeof(T) / sizeof(unsigned)];
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (unsigned &word : words)
        word = __shfl_sync(WHOLE_WARP, word, source);
    memcpy(&value, words, sizeof value);
    return value;
}

// Sums each of `values` over every aligned group of `lanes` lanes. All of a group get the same bits.
template <class T, int N> INLINE void sum_over_group(T (&values)[N], int lanes) {
    for (int distance = 1; distance < lanes; distance *= 2) {
#pragma unroll
        for (T &value : values)
            value = value + from_lane(value, lane() ^ distance);
    }
}
