/* pow on vectors in the dtype's own precision, with tables held in registers.
 *
 * The logarithm has a small absolute error, which the exponent multiplies. So this serves for exponents up to
 * STEEP_EXPONENT, and for results within TABLE_OCTAVES of 1. */
#pragma once

#include "power_cases.h"
#include "simple_power.h"

#define HAS_POWER_TABLE (VECTOR_BYTES == 64 || (VECTOR_BYTES == 32 && SO_DTYPE != SO_FLOAT64))

#if HAS_POWER_TABLE
#include "power_tables.h"

#define LOG2_E splat((real_t)0x1.71547652b82fep+0)
/* Adding it rounds to a multiple of 1/N, which the low bits of the sum then count. */
#define TABLE_ROUNDER ((real_t)(UINT64_C(3) << (MANTISSA_BITS - TABLE_BITS - 1)))

typedef struct {
    realvec high, low;
} split_log;

STAGE realvec polynomial(const real_t *coefficients, int count, realvec x) {
    realvec sum = splat(coefficients[count - 1]);
    UNROLL for (int i = count - 2; i >= 0; i--) sum = REAL(fma)(sum, x, splat(coefficients[i]));
    return sum;
}

/* log2 |x| = exponent - log2(c) + log2(1 + r), where r = significand * c - 1 is small and exact. The offset
 * keeps the partial sums on one grid, so that their difference is exact too. */
STAGE split_log table_log(realvec x) {
    const real_bits entry = (real_bits)x >> (MANTISSA_BITS - TABLE_BITS);
    const realvec r = REAL(fma)(REAL(significand)(x), REAL(look_up)(INVERSES, entry), splat(-1));
    const realvec head = REAL(exponent)(x) + REAL(look_up)(LOGS, entry);
    const realvec high = REAL(fma)(r, LOG2_E, head);
    const realvec rests = REAL(fma)(r, LOG2_E, head - high) + REAL(look_up)(LOG_RESTS, entry);
    const realvec series = polynomial(LOG_SERIES, sizeof LOG_SERIES / sizeof(real_t), r);
    return (split_log){high - LOG_OFFSET, REAL(fma)(r, series, rests)};
}

/* 2^(y * log) = 2^octaves * 2^f, where `octaves` is a multiple of 1/N and f is at most half that. */
STAGE realvec table_power(split_log log, realvec y, realvec *octaves) {
    const realvec rounded = REAL(fma)(y, log.high + log.low, splat(TABLE_ROUNDER));
    const real_bits entry = (real_bits)rounded;
    *octaves = rounded - TABLE_ROUNDER;
    const realvec f = REAL(fma)(y, log.low, REAL(fma)(y, log.high, -*octaves));
    const realvec series = polynomial(POWER_SERIES, sizeof POWER_SERIES / sizeof(real_t), f);
    const realvec near = REAL(look_up)(POWERS, entry);
    const realvec power = REAL(fma)(near, REAL(fma)(f, series, REAL(look_up)(POWER_RESTS, entry)), near);
    return (realvec)((real_bits)power + (entry >> TABLE_BITS << MANTISSA_BITS));
}

STAGE real_bits suits_table(realvec y, realvec octaves) {
    return (real_bits)((size_of(y) <= STEEP_EXPONENT) & (size_of(octaves) <= TABLE_OCTAVES));
}

/* Stops before the first vector that needs the series, and returns how many items it has done. Each pass
 * begins the next vector's logarithm, so that two chains of dependent steps are under way at once. */
KERNEL int64_t raise_by_table(const char *x, const char *y, char *out, int64_t count, so_form form) {
    const int64_t end = count * ITEM_BYTES, step = REAL_LANES * ITEM_BYTES;
    realvec base = form == SO_LEFT_CONSTANT ? splat_real(x) : load_reals(x), exponent = splat_real(y);
    split_log log = table_log(base);
    for (int64_t at = 0; at < end; at += step) {
        if (form != SO_RIGHT_CONSTANT) {
            prefetch(y + at, PREFETCH_BYTES);
            exponent = load_reals(y + at);
        }
        realvec octaves, power = table_power(log, exponent, &octaves);
        if (UNLIKELY(!all_positive_and_normal(base) ||
                     !REAL(all_at_most)(size_of(exponent), splat(STEEP_EXPONENT), size_of(octaves),
                                        splat(TABLE_OCTAVES)))) {
            if (any_lane((u8v)(~suits_table(exponent, octaves) & (real_bits)(size_of(base) > 0))))
                return at / ITEM_BYTES;
            power = finish_unusual(base, exponent, octaves, power);
        }
        if (form != SO_RIGHT_CONSTANT)
            power = with_simple_powers(base, exponent, power);
        if (form != SO_LEFT_CONSTANT && at + step < end) {
            prefetch(x + at, PREFETCH_BYTES);
            base = load_reals(x + at + step);
            log = table_log(base);
        }
        prefetch(out + at, PREFETCH_BYTES);
        store_reals(out + at, power);
    }
    return count;
}
#endif
