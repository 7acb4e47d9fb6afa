/* The build's dtype: `item_t` in memory, a vector `vec` of those, and `bitvec` for the same lanes as raw
 * bits. */
#pragma once

#include "common/vector.h"
#include "elementwise.h"
#include "scalar.h"

#define IS_BOOL (SO_DTYPE == SO_BOOL)
#define IS_SIGNED (SO_DTYPE >= SO_INT8 && SO_DTYPE <= SO_INT64)
#define IS_INTEGER (SO_DTYPE >= SO_INT8 && SO_DTYPE <= SO_UINT64)
#define IS_HALF (SO_DTYPE == SO_FLOAT16 || SO_DTYPE == SO_BFLOAT16)
#define IS_FLOAT (SO_DTYPE >= SO_FLOAT16 && SO_DTYPE <= SO_FLOAT64)
#define IS_COMPLEX (SO_DTYPE >= SO_COMPLEX64)

#define ITEM_BYTES SO_ITEM_BYTES(SO_DTYPE)
#define BITS (8 * ITEM_BYTES)
#define LANES (IS_COMPLEX ? 1 : VECTOR_BYTES / ITEM_BYTES)

/* GCC's -O2 needs to be asked. Clang's does not, and would warn wherever it declines. */
#ifdef __clang__
#define VECTORIZE
#else
#define VECTORIZE _Pragma("omp simd")
#endif

/* Bytes between a prefetch and its use. Unlike the hardware's own, it crosses the ends of pages and runs. */
enum { PREFETCH_BYTES = 2048 };

/* The address may lie beyond the array, which pointer arithmetic would not allow. */
STAGE void prefetch(const char *now, int64_t ahead) {
    __builtin_prefetch((const void *)((uintptr_t)now + (uintptr_t)ahead));
}

/* For a loop that is `at` bytes into its run. With four vectors to a cache line, it costs more than it gains.
 */
STAGE void prefetch_operands(const char *x, const char *y, const char *out, int64_t at, so_form form) {
    if (VECTOR_BYTES == 16 || form == SO_CACHED)
        return;
    if (form != SO_LEFT_CONSTANT)
        prefetch(x + at, PREFETCH_BYTES);
    if (form != SO_RIGHT_CONSTANT)
        prefetch(y + at, PREFETCH_BYTES);
    if (form != SO_STREAMED)
        prefetch(out + at, PREFETCH_BYTES);
}

#if ITEM_BYTES == 1
typedef int8_t signed_t;
typedef uint8_t unsigned_t;
#elif ITEM_BYTES == 2
typedef int16_t signed_t;
typedef uint16_t unsigned_t;
#elif ITEM_BYTES == 4
typedef int32_t signed_t;
typedef uint32_t unsigned_t;
#else
typedef int64_t signed_t;
typedef uint64_t unsigned_t;
#endif

/* Floats are computed in `real_t`, which is also a complex number's part. */
#if SO_DTYPE == SO_FLOAT64 || SO_DTYPE == SO_COMPLEX128
typedef double real_t;
typedef u64v real_bits;
#define REAL(name) name##_f64
#else
typedef float real_t;
typedef u32v real_bits;
#define REAL(name) name##_f32
#endif

#if IS_COMPLEX
typedef struct {
    real_t re, im;
} item_t;
#elif IS_FLOAT && !IS_HALF
typedef real_t item_t;
#elif IS_SIGNED
typedef signed_t item_t;
#else
typedef unsigned_t item_t;
#endif

STAGE item_t load_item(const char *source) {
    item_t item;
    memcpy(&item, source, sizeof item);
    return item;
}
STAGE void store_item(char *target, item_t item) { memcpy(target, &item, sizeof item); }

#if IS_HALF
#define widen (SO_DTYPE == SO_FLOAT16 ? from_float16 : from_bfloat16)
#define narrow (SO_DTYPE == SO_FLOAT16 ? to_float16 : to_bfloat16)
#endif

#if !IS_COMPLEX
typedef VECTOR_OF(item_t) vec;
typedef VECTOR_OF(unsigned_t) bitvec;
typedef VECTOR_OF(signed_t) signedvec;
typedef VECTOR_OF(real_t) realvec;

STAGE vec load(const char *source) {
    vec value;
    memcpy(&value, source, sizeof value);
    return value;
}
STAGE void store(char *target, vec value) { memcpy(target, &value, sizeof value); }

STAGE vec load_splat(const char *source) {
    unsigned_t bits;
    memcpy(&bits, source, sizeof bits);
    return (vec)((bitvec){0} + bits);
}
#endif
