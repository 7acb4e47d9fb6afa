/* The arithmetic of pow, as a template over SO_LANES: a double, or a vector of doubles. Both give the same
 * bits.
 *
 * SO_SERIES(name) begins a definition, and SO_FMA(a, b, c) rounds once. A base comes as 2^k * (1 + f), with 1
 * + f in [sqrt(1/2), sqrt(2)). With s = f / (2 + f), log(1 + f) = 2s + 2s^3/3 + 2s^5/5 + ... The coefficients
 * are Chebyshev fits over the ranges stated. */

/* Adding it rounds to an integer, which the low bits of the sum then hold. */
#define SO_ROUNDER 0x1.8p52
/* log(2) in two parts; the first times any exponent is exact. */
#define SO_LN2_HIGH 0x1.62e42fefa38p-1
#define SO_LN2_LOW 0x1.ef35793c7673p-45

/* For float32: log2 of the base, to a relative 2^-37. */
SO_SERIES(short_log2)(SO_LANES k, SO_LANES f) {
    const SO_LANES s = f / (f + 2), z = s * s;
    SO_LANES sum = SO_FMA(z, 0x1.5ce91c1a94018p-2, 0x1.a58d86633111bp-2);
    sum = SO_FMA(z, sum, 0x1.27777fd825af6p-1);
    sum = SO_FMA(z, sum, 0x1.ec709d13094a7p-1);
    sum = SO_FMA(z, sum, 0x1.71547652bed9dp+1);
    return SO_FMA(s, sum, k);
}

/* For float32: 2^r for |r| <= 1/2, to a relative 2^-27. */
SO_SERIES(short_exp2)(SO_LANES r) {
    SO_LANES sum = SO_FMA(r, 0x1.4413896e1ad27p-13, 0x1.5f0890162a90ap-10);
    sum = SO_FMA(r, sum, 0x1.3b2a53045179ap-7);
    sum = SO_FMA(r, sum, 0x1.c6af6cdbbdcc7p-5);
    sum = SO_FMA(r, sum, 0x1.ebfbe00e63baep-3);
    sum = SO_FMA(r, sum, 0x1.62e4302fc626ep-1);
    return SO_FMA(r, sum, 1.0);
}

/* For float64: s, as the result plus `*low`. */
SO_SERIES(long_ratio)(SO_LANES f, SO_LANES *low) {
    const SO_LANES inverse = 1 / (f + 2), s = f * inverse;
    *low = SO_FMA(-s, f, SO_FMA(s, -2.0, f)) * inverse;
    return s;
}

/* For float64: the logarithm of the base, as the result plus `*low`, to a relative 2^-64. An exponent may
 * multiply it up to 745, so the terms in s and s^3 carry their rounding errors along. */
SO_SERIES(long_log)(SO_LANES k, SO_LANES s, SO_LANES s_low, SO_LANES *low) {
    const SO_LANES z = s * s, z_low = SO_FMA(s, s, -z), zz = z * z;
    SO_LANES sum = SO_FMA(z, 0x1.e03a7acf07f85p-4, 0x1.df7ba1f4809c3p-4);
    sum = SO_FMA(zz, sum, SO_FMA(z, 0x1.1118cd67251c5p-3, 0x1.3b1395b82701ep-3));
    sum = SO_FMA(zz, sum, SO_FMA(z, 0x1.745d177ad436ap-3, 0x1.c71c71c6ea5acp-3));
    sum = SO_FMA(z, SO_FMA(z, sum, 0x1.2492492492522p-2), 0x1.999999999999ap-2);
    const SO_LANES factor = SO_FMA(z, sum, 0x1.5555555555555p-1);
    const SO_LANES factor_low =
        SO_FMA(z, sum, 0x1.5555555555555p-1 - factor) + SO_FMA(z_low, 0.4, 0x1.5555555555555p-55);
    const SO_LANES cube = s * z, cube_low = SO_FMA(s, z_low, SO_FMA(s, z, -cube));
    const SO_LANES octaves = k * SO_LN2_HIGH, head = SO_FMA(s, 2.0, octaves),
                   high = SO_FMA(cube, factor, head);
    /* The logarithm's slope in s is 2 / (1 - z). */
    SO_LANES errors = SO_FMA(s_low + s_low, z + zz + 1, SO_FMA(s, 2.0, octaves - head));
    errors = SO_FMA(cube_low, factor, SO_FMA(k, SO_LN2_LOW, errors));
    *low = SO_FMA(cube, factor_low, errors) + SO_FMA(cube, factor, head - high);
    return high;
}

/* For float64: y * (high + low) = n * log(2) + r + *r_low, where the result is n + SO_ROUNDER. */
SO_SERIES(long_reduce)(SO_LANES y, SO_LANES high, SO_LANES low, SO_LANES *r, SO_LANES *r_low) {
    const SO_LANES product = y * high, rounded = SO_FMA(product, 0x1.71547652b82fep+0, SO_ROUNDER);
    const SO_LANES n = rounded - SO_ROUNDER;
    *r = SO_FMA(n, -SO_LN2_HIGH, product);
    *r_low = SO_FMA(n, -SO_LN2_LOW, SO_FMA(y, low, SO_FMA(y, high, -product)));
    return rounded;
}

/* For float64: exp(r + r_low), for |r| <= log(2) / 2 and |r_low| < 2^-30. */
SO_SERIES(long_exp)(SO_LANES r, SO_LANES r_low) {
    const SO_LANES rr = r * r, head = r + 1;
    SO_LANES sum = SO_FMA(r, 0x1.1f7315649f2d7p-29, 0x1.af4e092e1705bp-26);
    sum = SO_FMA(rr, sum, SO_FMA(r, 0x1.27e4db5bb725ap-22, 0x1.71de02225a2f3p-19));
    sum = SO_FMA(rr, sum, SO_FMA(r, 0x1.a01a01a6db488p-16, 0x1.a01a01abeccc3p-13));
    sum = SO_FMA(rr, sum, SO_FMA(r, 0x1.6c16c16c162cfp-10, 0x1.11111111100d3p-7));
    sum = SO_FMA(rr, sum, SO_FMA(r, 0x1.5555555555556p-5, 0x1.5555555555557p-3));
    const SO_LANES tail = SO_FMA(rr, SO_FMA(r, sum, 0.5), (1 - head) + r);
    return head + SO_FMA(r_low, head + tail, tail);
}

#undef SO_LANES
#undef SO_SERIES
#undef SO_FMA
