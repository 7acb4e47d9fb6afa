// Items whose dtype is a run-time choice.
#pragma once

#include "numbers.cuh"

// The size of the items that a kernel only moves is a run-time choice: it is uniform, and such kernels wait
// on memory.
template <class Function> INLINE void with_word(int64_t bytes, Function function) {
    switch (bytes) {
    case 1: return function(uint8_t());
    case 2: return function(uint16_t());
    case 4: return function(uint32_t());
    case 8: return function(uint64_t());
    default: return function(uint4());
    }
}

// In the order of NUMBERS in sparseops/_core/dtypes.py.
enum Dtype : int64_t {
    BOOL,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    FLOAT16,
    BFLOAT16,
    FLOAT32,
    FLOAT64,
    COMPLEX64,
    COMPLEX128
};

template <class T> INLINE T get(const char *at) { return *reinterpret_cast<const T *>(at); }
template <class T> INLINE void put(char *at, T value) { *reinterpret_cast<T *>(at) = value; }

// `Exact` holds the source's value without rounding, so the only rounding is here.
template <class Exact> INLINE void put_as(Dtype dtype, char *at, Exact re, double im = 0) {
    switch (dtype) {
    case BOOL: return put<uint8_t>(at, re != 0 || im != 0);
    case INT8:
    case UINT8: return put(at, uint8_t(int64_t(re)));
    case INT16:
    case UINT16: return put(at, uint16_t(int64_t(re)));
    case INT32:
    case UINT32: return put(at, uint32_t(int64_t(re)));
    case INT64: return put(at, int64_t(re));
    case UINT64: return put(at, uint64_t(re));
    case FLOAT16: return put(at, __double2half(double(re)));
    case BFLOAT16: return put(at, __double2bfloat16(double(re)));
    case FLOAT32: return put(at, float(re));
    case FLOAT64: return put(at, double(re));
    case COMPLEX64: return put(at, Complex<float>{float(re), float(im)});
    case COMPLEX128: return put(at, Complex<double>{double(re), im});
    }
}

INLINE int64_t get_integer(Dtype dtype, const char *at) {
    switch (dtype) {
    case BOOL: return get<uint8_t>(at) != 0;
    case INT8: return get<int8_t>(at);
    case INT16: return get<int16_t>(at);
    case INT32: return get<int32_t>(at);
    case UINT8: return get<uint8_t>(at);
    case UINT16: return get<uint16_t>(at);
    case UINT32: return get<uint32_t>(at);
    default: return get<int64_t>(at);
    }
}

INLINE Complex<double> get_inexact(Dtype dtype, const char *at) {
    switch (dtype) {
    case FLOAT16: return {widen(get<__half>(at)), 0};
    case BFLOAT16: return {widen(get<__nv_bfloat16>(at)), 0};
    case FLOAT32: return {get<float>(at), 0};
    case FLOAT64: return {get<double>(at), 0};
    case COMPLEX64: return {get<Complex<float>>(at).re, get<Complex<float>>(at).im};
    default: return get<Complex<double>>(at);
    }
}
