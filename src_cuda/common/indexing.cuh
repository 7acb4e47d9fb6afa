// Index arrays, division by constants, and loop nests.
#pragma once

#include "threads.cuh"

// An int32 or int64 array. The choice is uniform, so it costs a predicate rather than a second kernel.
struct Indices {
    void *data;
    int64_t wide;

    INLINE int64_t operator[](int64_t at) const {
        return wide ? static_cast<const int64_t *>(data)[at] : static_cast<const int32_t *>(data)[at];
    }

    INLINE void set(int64_t at, int64_t value) const {
        if (wide)
            static_cast<int64_t *>(data)[at] = value;
        else
            static_cast<int32_t *>(data)[at] = int32_t(value);
    }

    // Reads checked indices with all N loads in flight together. A null array stands for 0, 1, 2, ...
    template <int N> INLINE void read(const int64_t (&at)[N], int64_t (&values)[N]) const {
        if (!data) {
#pragma unroll
            for (int i = 0; i < N; ++i)
                values[i] = at[i];
        } else if (wide) {
#pragma unroll
            for (int i = 0; i < N; ++i)
                values[i] = static_cast<const int64_t *>(data)[at[i]];
        } else {
#pragma unroll
            for (int i = 0; i < N; ++i)
                values[i] = static_cast<const uint32_t *>(data)[at[i]];
        }
    }

    INLINE int64_t read(int64_t at) const { return data ? (*this)[at] : at; }
};

// Division by a multiplication (Granlund and Montgomery, 1994), exact for dividends in [0, 2^63).
struct Divisor {
    int64_t value;
    uint64_t multiplier, shift;

    INLINE int64_t quotient(int64_t dividend) const {
        return (__umul64hi(dividend, multiplier) + uint64_t(dividend)) >> int(shift);
    }
};

// Loops have at least two passes each, so no array in memory needs more.
constexpr int MOST_LOOPS = 40;

struct Offsets {
    int64_t first, second;
};

// Loops from the innermost out, with the strides of two arrays along each.
struct Nest {
    int64_t depth;
    struct {
        Divisor passes;
        Offsets stride;
    } loop[MOST_LOOPS];

    // Where the two arrays are at a position of the flattened nest.
    INLINE Offsets locate(int64_t position) const {
        Offsets at = {0, 0};
        const int outermost = int(depth) - 1;
#pragma unroll 1
        for (int i = 0; i < outermost; ++i) {
            const int64_t outer = loop[i].passes.quotient(position);
            const int64_t pass = position - outer * loop[i].passes.value;
            at = {at.first + pass * loop[i].stride.first, at.second + pass * loop[i].stride.second};
            position = outer;
        }
        const Offsets stride = loop[outermost].stride;
        return {at.first + position * stride.first, at.second + position * stride.second};
    }
};
