// A loaded pack that waits to be used.
#pragma once

#include <type_traits>

#include "numbers.cuh"

// It stays the words that the load gave. As a Pack that is set under a condition, each half-precision item
// would get a register of its own, and moving it there would wait for the load before the next one is issued.
template <class T, int N> struct Packed {
    using Words = typename Word<sizeof(T) * N>::Type;
    Words words;

    static INLINE Packed at(const T *from) { return {*reinterpret_cast<const Words *>(from)}; }

    INLINE Wide<T> operator[](int item) const {
        if constexpr (std::is_same_v<T, __nv_bfloat16> && N > 1) {
            const uint32_t pair = bit_cast<Pack<uint32_t, N / 2>>(words).item[item / 2];
            return bit_cast<float>(item % 2 ? pair & 0xffff0000 : pair << 16);
        } else {
            return widen(bit_cast<Pack<T, N>>(words).item[item]);
        }
    }
};
