/* pow on vectors for any operands, by the series of scalar.h.
 *
 * The series are long chains of dependent steps. A batch of vectors goes through one stage after another, so
 * that the processor always sees several chains at once. */
#pragma once

#include "power_by_table.h"

#define SO_LANES f64v
#define SO_SERIES(name) STAGE f64v name
#define SO_FMA(a, b, c) fma_f64((a) - (f64v){0}, (b) - (f64v){0}, (c) - (f64v){0})
#include "series.h"

/* More vectors in a batch mean fewer loop starts, and more of the first-level cache taken. */
enum { BATCH = 32 };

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

/* Lanes that suit the table take its result, so that none depends on its neighbours. */
STAGE realvec finish(realvec x, realvec y, realvec octaves, realvec power) {
#if HAS_POWER_TABLE
    if (any_lane((u8v)(size_of(y) <= STEEP_EXPONENT))) {
        realvec tabled_octaves;
        const realvec tabled = table_power(table_log(x), y, &tabled_octaves);
        power = SELECT(suits_table(y, tabled_octaves), tabled, power);
    }
#endif
    const bool is_usual = REAL(all_at_most)(splat(LEAST_NORMAL), x, size_of(octaves), splat(NEAR_OCTAVES)) &&
                          !any_lane((u8v)(x == INFINITY));
    return with_simple_powers(x, y, UNLIKELY(!is_usual) ? finish_unusual(x, y, octaves, power) : power);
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

STAGE void load_batch(realvec *target, const char *source, int vectors) {
    for (int i = 0; i < vectors; i++)
        target[i] = load_reals(source + i * REAL_LANES * ITEM_BYTES);
}

KERNEL void raise_by_series(const char *x, const char *y, char *out, int64_t count, so_form form) {
    power_batch batch;
    for (int i = 0;
         (form == SO_LEFT_CONSTANT || form == SO_RIGHT_CONSTANT) && i < smaller(BATCH, count / REAL_LANES);
         i++)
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
}
