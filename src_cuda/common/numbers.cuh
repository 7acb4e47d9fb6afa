// The dtypes, their arithmetic, and vectors of them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "threads.cuh"

template <class Real> struct alignas(2 * sizeof(Real)) Complex {
    Real re, im;
};

// X(dtype, type). int64 is computed unsigned, which wraps.
#define FLOAT_DTYPES(X) X(float16, __half) X(bfloat16, __nv_bfloat16) X(float32, float) X(float64, double)
#define VECTOR_PRODUCT_DTYPES(X) FLOAT_DTYPES(X) X(complex64, Complex<float>) X(int64, uint64_t)
#define PRODUCT_DTYPES(X) VECTOR_PRODUCT_DTYPES(X) X(complex128, Complex<double>)

template <class T> INLINE T widen(T x) { return x; }
INLINE float widen(__half x) { return __half2float(x); }
INLINE float widen(__nv_bfloat16 x) { return __bfloat162float(x); }

// The type in which T is computed. T(wide) rounds back, to nearest even.
template <class T> using Wide = decltype(widen(T()));

INLINE float multiply_add(float x, float y, float sum) { return fmaf(x, y, sum); }
INLINE double multiply_add(double x, double y, double sum) { return fma(x, y, sum); }
INLINE uint64_t multiply_add(uint64_t x, uint64_t y, uint64_t sum) { return x * y + sum; }

template <class Real> INLINE Complex<Real> multiply_add(Complex<Real> x, Complex<Real> y, Complex<Real> sum) {
    return {multiply_add(x.re, y.re, multiply_add(-x.im, y.im, sum.re)),
            multiply_add(x.re, y.im, multiply_add(x.im, y.re, sum.im))};
}

template <class Real> INLINE Complex<Real> operator+(Complex<Real> x, Complex<Real> y) {
    return {x.re + y.re, x.im + y.im};
}

template <class T> INLINE T one() { return 1; }
template <> INLINE Complex<float> one() { return {1, 0}; }
template <> INLINE Complex<double> one() { return {1, 0}; }

// The items of T in a 128-bit load.
template <class T> constexpr int VECTOR = 16 / sizeof(T);

// N items that move to or from memory as one aligned access.
template <class T, int N> struct alignas(sizeof(T) * N) Pack {
    T item[N];
};

// The built-in type of that size. Going through it keeps the compiler from splitting an access.
template <int BYTES> struct Word;
template <> struct Word<1> {
    using Type = uint8_t;
};
template <> struct Word<2> {
    using Type = uint16_t;
};
template <> struct Word<4> {
    using Type = uint32_t;
};
template <> struct Word<8> {
    using Type = uint64_t;
};
template <> struct Word<16> {
    using Type = uint4;
};

template <class To, class From> INLINE To bit_cast(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(static_cast<void *>(&to), &from, sizeof to);
    return to;
}

template <int N, class T> INLINE Pack<T, N> load(const T *from) {
    const auto word = *reinterpret_cast<const typename Word<sizeof(T) * N>::Type *>(from);
    return bit_cast<Pack<T, N>>(word);
}

// Rounds `values` to T, and stores them as one access.
template <class T, class From, int N> INLINE void store(T *to, const From (&values)[N]) {
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i)
        pack.item[i] = T(values[i]);
    using Whole = typename Word<sizeof pack>::Type;
    *reinterpret_cast<Whole *>(to) = bit_cast<Whole>(pack);
}

template <int N, class T> INLINE Pack<T, N> splat(T value) {
    Pack<T, N> pack;
#pragma unroll
    for (T &item : pack.item)
        item = value;
    return pack;
}
