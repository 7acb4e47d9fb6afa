/* pow on vectors of floats, with the bits of scalar.h.
 *
 * The series are long chains of dependent steps. A batch of vectors goes through one stage after another, so
 * that the processor always sees several chains at once. */
#pragma once

#include "reals.h"

#define SO_LANES f64v
#define SO_SERIES(name) STAGE f64v name
#define SO_FMA(a, b, c) fma_f64((a) - (f64v){0}, (b) - (f64v){0}, (c) - (f64v){0})
#include "series.h"

/* More vectors in a batch mean fewer loop starts, and more of the first-level cache taken. */
enum { BATCH = 32 };

#if SO_DTYPE == SO_FLOAT64
#define MANTISSA_BITS 52
#define LEAST_NORMAL 0x1p-1022
/* Results up to this many octaves from 1 are normal numbers, and those beyond FAR_OCTAVES are 0 or infinite.
 */
#define NEAR_OCTAVES 1020
#define FAR_OCTAVES 1100
#else
#define MANTISSA_BITS 23
#define LEAST_NORMAL 0x1p-126f
#define NEAR_OCTAVES 200
#define FAR_OCTAVES 200
#endif

typedef struct {
    realvec x[BATCH], y[BATCH];
    f64v log[BATCH]
            [2]; /* float64: a high and a low part. Otherwise: log2 of the lower and the upper lanes. */
} power_batch;

/* As so_split_base, for a normal number. */
STAGE realvec split_base(realvec x, realvec *k) {
    const real_bits least = (real_bits)splat(SO_LEAST_FRACTION), ones = (real_bits)splat(1);
    const real_bits moved = (real_bits)size_of(x) + (ones - least);
#if SO_DTYPE == SO_FLOAT64
    *k = (f64v)(moved >> MANTISSA_BITS | (u64v)splat(0x1p52)) - (0x1p52 + 1023);
#else
    *k = __builtin_convertvector((i32v)(moved >> MANTISSA_BITS) - 127, f32v);
#endif
    return (realvec)((moved & ((((real_bits){0} + 1) << MANTISSA_BITS) - 1)) + least) - 1;
}

/* value * 2^n, where `rounded` is n + SO_ROUNDER and the result is a normal number. */
STAGE f64v scaled(f64v value, f64v rounded) { return (f64v)((u64v)value + ((u64v)rounded << 52)); }

/* Corrects a `power` of |x| in the lanes that are not ordinary. `octaves` is about log2 of it. */
KERNEL realvec finish_unusual(realvec x, realvec y, realvec octaves, realvec power) {
    const realvec size = size_of(x), half = y * (real_t)0.5, infinite = splat(INFINITY);
    const real_bits is_whole = (real_bits)(y == REAL(floor)(y));
    const real_bits is_odd = is_whole & (real_bits)(half != REAL(floor)(half));
    const real_bits is_zero = (real_bits)(size == 0), is_far = (real_bits)(size_of(octaves) > FAR_OCTAVES);
    power = SELECT(is_far, (realvec)((real_bits)(octaves > 0) & (real_bits)infinite), power);
    power = SELECT(is_zero, (realvec)((real_bits)(y < 0) & (real_bits)infinite), power);
    power = (realvec)((real_bits)power | (is_odd & sign_of(x)));
    power = SELECT(((real_bits)(x < 0) & ~is_whole) | (real_bits)(x != x), splat(NAN), power);
    power = SELECT(y == 0, splat(1), power);
    const real_bits is_rare = (real_bits)((size == infinite) | ~(size_of(y) < infinite)) |
                              (~is_zero & (real_bits)(size < LEAST_NORMAL)) |
                              (~is_zero & ~is_far & (real_bits)(size_of(octaves) > NEAR_OCTAVES));
    if (UNLIKELY(any_lane((u8v)is_rare))) {
        for (int i = 0; i < REAL_LANES; i++)
            power[i] = is_rare[i] ? REAL(so_pow)(x[i], y[i]) : power[i];
    }
    return power;
}

STAGE realvec finish(realvec x, realvec y, realvec octaves, realvec power) {
    const bool is_usual =
        !any_lane((u8v) ~((x >= LEAST_NORMAL) & (x < INFINITY) & (size_of(octaves) <= NEAR_OCTAVES)));
    return UNLIKELY(!is_usual) ? finish_unusual(x, y, octaves, power) : power;
}

#if SO_DTYPE == SO_FLOAT64
STAGE void take_logs(power_batch *batch, int vectors) {
    f64v k[BATCH];
    for (int i = 0; i < vectors; i++)
        batch->log[i][0] = long_ratio(split_base(batch->x[i], &k[i]), &batch->log[i][1]);
    for (int i = 0; i < vectors; i++)
        batch->log[i][0] = long_log(k[i], batch->log[i][0], batch->log[i][1], &batch->log[i][1]);
}

STAGE void take_powers(const power_batch *batch, int vectors, char *out) {
    f64v rounded[BATCH], r[BATCH], r_low[BATCH];
    for (int i = 0; i < vectors; i++)
        rounded[i] = long_reduce(batch->y[i], batch->log[i][0], batch->log[i][1], &r[i], &r_low[i]);
    for (int i = 0; i < vectors; i++) {
        const f64v power = scaled(long_exp(r[i], r_low[i]), rounded[i]);
        store(out + i * VECTOR_BYTES, finish(batch->x[i], batch->y[i], rounded[i] - SO_ROUNDER, power));
    }
}
#else
STAGE void take_logs(power_batch *batch, int vectors) {
    for (int i = 0; i < vectors; i++) {
        f32v k;
        const f32v f = split_base(batch->x[i], &k);
        UNROLL for (int half = 0; half < 2; half++) {
            batch->log[i][half] = short_log2(half_to_f64(k, half), half_to_f64(f, half));
        }
    }
}

STAGE void take_powers(const power_batch *batch, int vectors, char *out) {
    for (int i = 0; i < vectors; i++) {
        f64v octaves[2], power[2];
        UNROLL for (int half = 0; half < 2; half++) {
            octaves[half] = half_to_f64(batch->y[i], half) * batch->log[i][half];
            const f64v rounded = octaves[half] + SO_ROUNDER;
            power[half] = scaled(short_exp2(octaves[half] - (rounded - SO_ROUNDER)), rounded);
        }
        store_reals(out + i * REAL_LANES * ITEM_BYTES,
                    finish(batch->x[i], batch->y[i], join_to_f32(octaves[0], octaves[1]),
                           join_to_f32(power[0], power[1])));
    }
}
#endif

/* Exponents for which one correctly rounded operation is enough. */
STAGE bool raise_simply(const char *x, real_t exponent, char *out, int64_t count) {
    if (exponent != 2 && exponent != 1 && exponent != (real_t)0.5 && exponent != -1)
        return false;
    for (int64_t at = 0; at < count * ITEM_BYTES; at += REAL_LANES * ITEM_BYTES) {
        realvec value = load_reals(x + at);
        if (exponent == 2)
            value *= value;
        else if (exponent == -1)
            value = 1 / value;
        else if (exponent != 1)
            value = SELECT(value == -INFINITY, -value, REAL(sqrt)(value) + 0);
        store_reals(out + at, value);
    }
    return true;
}

STAGE void load_batch(realvec *target, const char *source, int vectors) {
    for (int i = 0; i < vectors; i++)
        target[i] = load_reals(source + i * REAL_LANES * ITEM_BYTES);
}

KERNEL bool power_loop(const char *x, const char *y, char *out, int64_t count, so_form form) {
    if (form == SO_RIGHT_CONSTANT && raise_simply(x, splat_real(y)[0], out, count))
        return false;
    power_batch batch;
    for (int i = 0; form != SO_BOTH_VARY && i < smaller(BATCH, count / REAL_LANES); i++)
        batch.x[i] = batch.y[i] = splat_real(form == SO_LEFT_CONSTANT ? x : y);
    for (int64_t at = 0; at < count; at += BATCH * REAL_LANES) {
        const int vectors = (int)smaller(BATCH, (count - at) / REAL_LANES);
        if (form != SO_LEFT_CONSTANT)
            load_batch(batch.x, x + at * ITEM_BYTES, vectors);
        if (form != SO_RIGHT_CONSTANT)
            load_batch(batch.y, y + at * ITEM_BYTES, vectors);
        if (form != SO_LEFT_CONSTANT || at == 0)
            take_logs(&batch, vectors);
        take_powers(&batch, vectors, out + at * ITEM_BYTES);
    }
    return false;
}
