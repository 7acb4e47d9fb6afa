/* The build's dtype: `stored_t` in memory, `real_t` and `vec` in arithmetic, and the moves between them.
 *
 * A complex number is PARTS = 2 adjacent reals. Integers are unsigned, so that they wrap. */
#pragma once

#include <float.h>
#include <math.h>

#include "vector.h"

#define IS_HALF (SO_DTYPE == SO_FLOAT16 || SO_DTYPE == SO_BFLOAT16)
#define IS_COMPLEX (SO_DTYPE == SO_COMPLEX64 || SO_DTYPE == SO_COMPLEX128)
#define IS_FLOAT (!IS_COMPLEX && SO_DTYPE != SO_INT64)
#define PARTS (IS_COMPLEX ? 2 : 1)

#if SO_DTYPE == SO_INT64
#define REAL_BYTES 8
typedef uint64_t real_t;
typedef int64_t lane_int;
#elif SO_DTYPE == SO_FLOAT64 || SO_DTYPE == SO_COMPLEX128
#define REAL_BYTES 8
#define REAL_MAX DBL_MAX
#define vec_max max_f64
#define vec_min min_f64
typedef double real_t;
typedef int64_t lane_int;
#else
#define REAL_BYTES 4
#define REAL_MAX FLT_MAX
#define vec_max max_f32
#define vec_min min_f32
typedef float real_t;
typedef int32_t lane_int;
#endif

typedef VECTOR_OF(real_t) vec;
typedef VECTOR_OF(lane_int) ivec;
#define LANES (VECTOR_BYTES / REAL_BYTES)
#define QUIET_NAN ((real_t)(SO_DTYPE == SO_INT64 ? 0 : NAN))

/* EACH_LANE(f, a) is f(0, a), f(1, a), ... for every lane. */
#define LANES_2(f, a) f(0, a), f(1, a)
#define LANES_4(f, a) LANES_2(f, a), f(2, a), f(3, a)
#define LANES_8(f, a) LANES_4(f, a), f(4, a), f(5, a), f(6, a), f(7, a)
#define LANES_16(f, a)                                                                                       \
    LANES_8(f, a), f(8, a), f(9, a), f(10, a), f(11, a), f(12, a), f(13, a), f(14, a), f(15, a)
#if LANES == 2
#define EACH_LANE LANES_2
#elif LANES == 4
#define EACH_LANE LANES_4
#elif LANES == 8
#define EACH_LANE LANES_8
#else
#define EACH_LANE LANES_16
#endif

/* Lane i of the result is lane f(i, a) of x, with y's lanes numbered after x's. */
#ifdef __clang__
#define SHUFFLE(x, y, f, a) __builtin_shufflevector(x, y, EACH_LANE(f, a))
#else
#define SHUFFLE(x, y, f, a) __builtin_shuffle(x, y, (ivec){EACH_LANE(f, a)})
#endif
#define SAME(lane, value) (value)
#define FLIP(lane, bit) ((lane) ^ (bit))
#define LANE_NUMBERS ((ivec){EACH_LANE(FLIP, 0)})

STAGE vec splat(real_t value) { return (vec){EACH_LANE(SAME, value)}; }

STAGE vec load_real(const real_t *source) {
    vec value;
    memcpy(&value, source, sizeof value);
    return value;
}
STAGE void store_real(real_t *target, vec value) { memcpy(target, &value, sizeof value); }

/* The `_first` forms touch only `count` items, from 1 to LANES; a load gives zeros for the rest. */
STAGE vec load_real_first(const real_t *source, int64_t count) {
    return (vec)load_items(source, count, REAL_BYTES);
}
STAGE void store_real_first(real_t *target, vec value, int64_t count) {
    store_bytes(target, (u8v)value, count * REAL_BYTES);
}

#if IS_HALF
typedef uint16_t stored_t;
#define widen (SO_DTYPE == SO_FLOAT16 ? from_float16 : from_bfloat16)
#define narrow (SO_DTYPE == SO_FLOAT16 ? to_float16 : to_bfloat16)

STAGE vec load(const stored_t *source) {
    halfv halves;
    memcpy(&halves, source, sizeof halves);
    return widen(halves);
}
STAGE vec load_first(const stored_t *source, int64_t count) {
    const u8v bytes = load_items(source, count, sizeof *source);
    return load((const stored_t *)&bytes);
}
STAGE vec load_splat(const stored_t *source) { return widen((halfv){EACH_LANE(SAME, *source)}); }
STAGE real_t load_one(const stored_t *source) { return widen((halfv){*source})[0]; }
STAGE void store(stored_t *target, vec value) {
    const halfv halves = narrow(value);
    memcpy(target, &halves, sizeof halves);
}
STAGE void store_first(stored_t *target, vec value, int64_t count) {
    u8v bytes = {0};
    store((stored_t *)&bytes, value);
    store_bytes(target, bytes, count * (int64_t)sizeof *target);
}
STAGE void store_one(stored_t *target, real_t value) { *target = narrow((vec){value})[0]; }
#else
typedef real_t stored_t;
#define load load_real
#define load_first load_real_first
#define store store_real
#define store_first store_real_first
STAGE vec load_splat(const stored_t *source) { return splat(*source); }
STAGE real_t load_one(const stored_t *source) { return *source; }
STAGE void store_one(stored_t *target, real_t value) { *target = value; }
#endif

/* Some kernels work either on the caller's arrays or on unrounded intermediates; `is_accumulator` says which.
 */
STAGE int64_t item_bytes(bool is_accumulator) { return is_accumulator ? sizeof(real_t) : sizeof(stored_t); }
STAGE void *item_at(const void *base, int64_t offset, bool is_accumulator) {
    return (char *)base + offset * item_bytes(is_accumulator);
}

STAGE void store_as(void *base, int64_t offset, vec value, int64_t count, bool is_accumulator) {
    void *target = item_at(base, offset, is_accumulator);
    if (__builtin_constant_p(count) && count == LANES)
        (IS_HALF && is_accumulator) ? store_real(target, value) : store(target, value);
    else
        (IS_HALF && is_accumulator) ? store_real_first(target, value, count)
                                    : store_first(target, value, count);
}

/* target = source / divisor, rounded to the stored type. */
static inline void store_quotients(stored_t *target, const real_t *source, int64_t count, real_t divisor) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store(target + i, load_real(source + i) / divisor);
    if (i < count)
        store_first(target + i, load_real_first(source + i, count - i) / divisor, count - i);
}

static inline void add_reals(real_t *target, const real_t *source, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store_real(target + i, load_real(target + i) + load_real(source + i));
    for (; i < count; i++)
        target[i] += source[i];
}

/* sum + weight * x. For complex numbers `weight` is a splat of the real part, and `turn` is from `turn_of`.
 */
STAGE vec add_product(vec sum, vec weight, vec turn, vec x) {
    sum += weight * x;
    return IS_COMPLEX ? sum + turn * SHUFFLE(x, x, FLIP, 1) : sum;
}

#define ALTERNATE(lane, value) ((lane) % 2 ? (value) : -(value))
STAGE vec turn_of(const stored_t *weight) {
    return IS_COMPLEX ? load_splat(weight + 1) * (vec){EACH_LANE(ALTERNATE, (real_t)1)} : (vec){0};
}

/* Adds up the lanes, leaving the total of each part in lanes 0 to PARTS - 1. */
STAGE vec lane_total(vec x) {
    if (LANES > 8)
        x += SHUFFLE(x, x, FLIP, 8 % LANES);
    if (LANES > 4)
        x += SHUFFLE(x, x, FLIP, 4 % LANES);
    if (LANES > 2)
        x += SHUFFLE(x, x, FLIP, 2 % LANES);
    return IS_COMPLEX ? x : x + SHUFFLE(x, x, FLIP, 1);
}

/* Asks for the cache lines of `count` stored items. `most` is a bound on it, close to it and maybe constant.
 */
STAGE void prefetch_items(const stored_t *start, int64_t most, int64_t count) {
    enum { LINE_ITEMS = CACHE_LINE / sizeof(stored_t) };
    _Pragma("GCC unroll 8") for (int64_t at = 0; at < most; at += LINE_ITEMS) __builtin_prefetch(start + at);
    __builtin_prefetch(start + count - 1);
}
