/* Part of scalar.h: C's fmod. Before 2.38, glibc's takes a step for each bit of the quotient. */
#pragma once

#ifdef __CUDACC__
#define so_fmod_f32 fmodf
#define so_fmod_f64 fmod
#else
/* |x| = the result * 2^exponent, for a finite x. */
SO_SCALAR uint64_t so_whole_significand(double x, int *exponent) {
    const uint64_t leading = UINT64_C(1) << 52;
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    const int field = (int)(bits >> 52 & 0x7ff);
    *exponent = (field ? field : 1) - 1075;
    return (bits & (leading - 1)) | (field ? leading : 0);
}

/* Something congruent to 2^n, by repeated squaring. */
SO_SCALAR uint64_t so_power_of_two_modulo(int n, uint64_t modulus) {
    int squarings = 0;
    while (n >> squarings >= 64)
        squarings++;
    uint64_t power = UINT64_C(1) << (n >> squarings);
    while (squarings--)
        power = (uint64_t)(((__uint128_t)power * power << (n >> squarings & 1)) % modulus);
    return power;
}

SO_SCALAR double so_fmod_f64(double x, double y) {
    if (fabs(x) < fabs(y))
        return x;
    if (!(fabs(x) < HUGE_VAL && fabs(y) > 0))
        return x * y / (x * y);
    int high, low;
    const uint64_t dividend = so_whole_significand(x, &high), divisor = so_whole_significand(y, &low);
    const __uint128_t product = (__uint128_t)dividend * so_power_of_two_modulo(high - low, divisor);
    return copysign(ldexp((double)(int64_t)(product % divisor), low), x);
}

SO_SCALAR float so_fmod_f32(float x, float y) { return (float)so_fmod_f64(x, y); }
#endif
