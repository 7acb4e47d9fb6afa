/* Vector types of the build's native width, and every operation that needs an intrinsic. */
#pragma once

#include "base.h"

#if SO_BUILD == SO_AVX512
#define VECTOR_BYTES 64
#elif SO_BUILD == SO_AVX2
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#if VECTOR_BYTES > 16
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/* X86(add_ps) names the intrinsic of the native width. */
#if VECTOR_BYTES == 64
#define X86(name) _mm512_##name
typedef __m512i x86_int;
#elif VECTOR_BYTES == 32
#define X86(name) _mm256_##name
typedef __m256i x86_int;
#elif defined(__SSE2__)
#define X86(name) _mm_##name
typedef __m128i x86_int;
#endif

#define VECTOR_OF(type) type __attribute__((vector_size(VECTOR_BYTES)))
typedef VECTOR_OF(float) f32v;
typedef VECTOR_OF(double) f64v;
typedef VECTOR_OF(int32_t) i32v;
typedef VECTOR_OF(int64_t) i64v;
typedef VECTOR_OF(uint8_t) u8v;
typedef VECTOR_OF(uint16_t) u16v;
typedef VECTOR_OF(uint32_t) u32v;
typedef VECTOR_OF(uint64_t) u64v;
/* As many 16-bit values as an f32v has lanes. */
typedef uint16_t halfv __attribute__((vector_size(VECTOR_BYTES / 2)));

/* `yes` in the lanes where the comparison result `mask` is set, and `no` in the others. */
#define SELECT(mask, yes, no) ((__typeof__(yes))(((u32v)(mask) & (u32v)(yes)) | (~(u32v)(mask) & (u32v)(no))))

/* The larger or smaller lane; `b` on a tie, or if either is NaN. */
#ifdef X86
STAGE f32v max_f32(f32v a, f32v b) { return X86(max_ps)(a, b); }
STAGE f32v min_f32(f32v a, f32v b) { return X86(min_ps)(a, b); }
STAGE f64v max_f64(f64v a, f64v b) { return X86(max_pd)(a, b); }
STAGE f64v min_f64(f64v a, f64v b) { return X86(min_pd)(a, b); }
#else
STAGE f32v max_f32(f32v a, f32v b) { return SELECT(a > b, a, b); }
STAGE f32v min_f32(f32v a, f32v b) { return SELECT(a < b, a, b); }
STAGE f64v max_f64(f64v a, f64v b) { return SELECT(a > b, a, b); }
STAGE f64v min_f64(f64v a, f64v b) { return SELECT(a < b, a, b); }
#endif

/* Whether any lane of a comparison result is set. */
STAGE bool any_lane(u8v mask) {
#if VECTOR_BYTES == 64
    return _mm512_movepi8_mask((x86_int)mask) != 0;
#elif defined(X86)
    return X86(movemask_epi8)((x86_int)mask) != 0;
#else
    return (((u64v)mask)[0] | ((u64v)mask)[1]) != 0;
#endif
}

/* `bytes` (even, at most 8) from memory, in the low end of a word. */
STAGE uint64_t load_word(const char *source, int64_t bytes) {
    uint64_t word = 0;
    uint32_t low;
    uint16_t last;
    if (bytes >= 8) {
        memcpy(&word, source, 8);
        return word;
    }
    if (bytes & 4) {
        memcpy(&low, source, 4);
        word = low;
    }
    if (bytes & 2) {
        memcpy(&last, source + (bytes & 4), 2);
        word |= (uint64_t)last << (8 * (bytes & 4));
    }
    return word;
}

/* The first `count` items of a vector, with zeros after them; touches no memory beyond. Items have 2, 4 or 8
 * bytes, and those of 2 fill at most half the vector. */
STAGE u8v load_items(const void *source, int64_t count, int64_t item_bytes) {
    const int64_t bytes = count * item_bytes;
#if VECTOR_BYTES == 64
    return (u8v)_mm512_maskz_loadu_epi16((__mmask32)((UINT64_C(1) << (bytes / 2)) - 1), source);
#else
#if VECTOR_BYTES == 32
    if (item_bytes >= 4)
        return (u8v)_mm256_maskload_ps(source,
                                       (x86_int)((i32v){0, 4, 8, 12, 16, 20, 24, 28} < (int32_t)bytes));
#endif
    return (u8v)(u64v){load_word(source, bytes),
                       bytes > 8 ? load_word((const char *)source + 8, bytes - 8) : 0};
#endif
}

/* Writes the first `bytes` (even, and more than 0) of a vector. AVX2's masked store is slower than this on
 * AMD. */
STAGE void store_bytes(void *target, u8v value, int64_t bytes) {
#if VECTOR_BYTES == 64
    _mm512_mask_storeu_epi16(target, (__mmask32)((UINT64_C(1) << (bytes / 2)) - 1), (x86_int)value);
#else
    char *to = target;
    const char *from = (const char *)&value;
    UNROLL for (int64_t size = VECTOR_BYTES; size >= 2; size /= 2) {
        if (bytes & size) {
            memcpy(to, from, (size_t)size);
            to += size;
            from += size;
        }
    }
#endif
}

STAGE u32v extend_halves(halfv h) {
#if VECTOR_BYTES == 64
    return (u32v)_mm512_cvtepu16_epi32((__m256i)h);
#elif VECTOR_BYTES == 32
    return (u32v)_mm256_cvtepu16_epi32((__m128i)h);
#else
    return __builtin_convertvector(h, u32v);
#endif
}

/* Every lane must be below 2^16. */
STAGE halfv truncate_to_halves(u32v bits) {
#if VECTOR_BYTES == 32
    return (halfv)_mm_packus_epi32(_mm256_castsi256_si128((x86_int)bits),
                                   _mm256_extracti128_si256((x86_int)bits, 1));
#else
    return __builtin_convertvector(bits, halfv);
#endif
}

/* Conversions to 16 bits round to nearest even, and keep NaN a NaN. */
STAGE f32v from_bfloat16(halfv h) { return (f32v)(extend_halves(h) << 16); }

STAGE halfv to_bfloat16(f32v x) {
    const u32v bits = (u32v)x, rounded = bits + 0x7fff + ((bits >> 16) & 1);
    return truncate_to_halves(SELECT(x != x, bits | 0x400000, rounded) >> 16);
}

#if VECTOR_BYTES == 64
STAGE f32v from_float16(halfv h) { return _mm512_cvtph_ps((__m256i)h); }
STAGE halfv to_float16(f32v x) { return (halfv)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
#elif VECTOR_BYTES == 32
STAGE f32v from_float16(halfv h) { return _mm256_cvtph_ps((__m128i)h); }
STAGE halfv to_float16(f32v x) { return (halfv)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
#elif defined(__aarch64__)
STAGE f32v from_float16(halfv h) { return (f32v)vcvt_f32_f16((float16x4_t)h); }
STAGE halfv to_float16(f32v x) { return (halfv)vcvt_f16_f32((float32x4_t)x); }
#else
enum { REBIAS = (127 - 15) << 23 }; /* Between the two formats' exponent fields. */

STAGE f32v from_float16(halfv h) {
    const u32v bits = extend_halves(h);
    const i32v size = (i32v)(bits & 0x7fff);
    const i32v normal = (size << 13) + REBIAS + ((size >= 0x7c00) & REBIAS);
    const i32v subnormal = (i32v)(__builtin_convertvector(size, f32v) * 0x1p-24f);
    return (f32v)((u32v)SELECT(size < 0x400, subnormal, normal) | ((bits & 0x8000) << 16));
}

STAGE halfv to_float16(f32v x) {
    const u32v size = (u32v)x & 0x7fffffff;
    const f32v magnitude = (f32v)size;
    /* Adding 0.5 leaves a last place of 2^-24, so the hardware does the rounding. */
    const u32v subnormal = (u32v)(magnitude + 0.5f) - 0x3f000000;
    const u32v normal = (size - REBIAS + 0xfff + ((size >> 13) & 1)) >> 13;
    const u32v special = 0x7c00 | ((u32v)(x != x) & 0x200);
    const u32v finite = SELECT(magnitude < 0x1p-14f, subnormal, normal);
    return truncate_to_halves(SELECT(magnitude < 0x1p16f, finite, special) | (((u32v)x >> 16) & 0x8000));
}
#endif

/* The lower (0) or upper (1) lanes, and their inverse. */
STAGE halfv half_of_u16(u16v x, int half) {
    halfv part;
    memcpy(&part, (const char *)&x + half * sizeof part, sizeof part);
    return part;
}

STAGE u16v join_halves(halfv lower, halfv upper) {
#if VECTOR_BYTES == 64
    return (u16v)_mm512_inserti64x4(_mm512_castsi256_si512((__m256i)lower), (__m256i)upper, 1);
#elif VECTOR_BYTES == 32
    return (u16v)_mm256_set_m128i((__m128i)upper, (__m128i)lower);
#else
    return (u16v)(u64v){(uint64_t)lower, (uint64_t)upper};
#endif
}

/* As many floats as an f64v has lanes. */
typedef float f32half __attribute__((vector_size(VECTOR_BYTES / 2)));

STAGE f64v half_to_f64(f32v x, int half) {
    const f32half part = (f32half)half_of_u16((u16v)x, half);
#if VECTOR_BYTES > 16
    return X86(cvtps_pd)(part);
#else
    return __builtin_convertvector(part, f64v);
#endif
}

STAGE f32v join_to_f32(f64v lower, f64v upper) {
    return (f32v)join_halves((halfv) __builtin_convertvector(lower, f32half),
                             (halfv) __builtin_convertvector(upper, f32half));
}

#if VECTOR_BYTES == 64
STAGE f32v floor_f32(f32v x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF); }
STAGE f64v floor_f64(f64v x) { return _mm512_roundscale_pd(x, _MM_FROUND_TO_NEG_INF); }
#elif VECTOR_BYTES == 32
STAGE f32v floor_f32(f32v x) { return _mm256_floor_ps(x); }
STAGE f64v floor_f64(f64v x) { return _mm256_floor_pd(x); }
#elif defined(__aarch64__)
STAGE f32v floor_f32(f32v x) { return (f32v)vrndmq_f32((float32x4_t)x); }
STAGE f64v floor_f64(f64v x) { return (f64v)vrndmq_f64((float64x2_t)x); }
#else
/* These two hold only below 2^22 and 2^51, and lose the sign of zero. */
STAGE f32v floor_f32(f32v x) {
    const f32v nearest = x + 0x1.8p23f - 0x1.8p23f;
    return SELECT(nearest > x, nearest - 1, nearest);
}
STAGE f64v floor_f64(f64v x) {
    const f64v nearest = x + 0x1.8p52 - 0x1.8p52;
    return SELECT(nearest > x, nearest - 1, nearest);
}
#endif

/* Only for builds with a fused multiply-add: a * b + c, rounded once. */
#if VECTOR_BYTES > 16
STAGE f32v fma_f32(f32v a, f32v b, f32v c) { return X86(fmadd_ps)(a, b, c); }
STAGE f64v fma_f64(f64v a, f64v b, f64v c) { return X86(fmadd_pd)(a, b, c); }
STAGE f32v sqrt_f32(f32v x) { return X86(sqrt_ps)(x); }
STAGE f64v sqrt_f64(f64v x) { return X86(sqrt_pd)(x); }
#elif defined(__aarch64__)
STAGE f32v fma_f32(f32v a, f32v b, f32v c) {
    return (f32v)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}
STAGE f64v fma_f64(f64v a, f64v b, f64v c) {
    return (f64v)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
}
STAGE f32v sqrt_f32(f32v x) { return (f32v)vsqrtq_f32((float32x4_t)x); }
STAGE f64v sqrt_f64(f64v x) { return (f64v)vsqrtq_f64((float64x2_t)x); }
#endif

/* The full product of each lane's lower 32 bits. */
STAGE u64v multiply_low_u32(u64v a, u64v b) {
#ifdef X86
    return (u64v)X86(mul_epu32)((x86_int)a, (x86_int)b);
#elif defined(__aarch64__)
    return (u64v)vmull_u32(vmovn_u64((uint64x2_t)a), vmovn_u64((uint64x2_t)b));
#else
    return (a & UINT32_MAX) * (b & UINT32_MAX);
#endif
}

#if VECTOR_BYTES > 16
/* Unlike C's shifts, these take any count: from 32 up, every bit is shifted out. */
STAGE u32v shift_left_u32(u32v x, u32v count) { return (u32v)X86(sllv_epi32)((x86_int)x, (x86_int)count); }
STAGE u32v shift_right_u32(u32v x, u32v count) { return (u32v)X86(srlv_epi32)((x86_int)x, (x86_int)count); }
STAGE i32v shift_right_i32(i32v x, u32v count) { return (i32v)X86(srav_epi32)((x86_int)x, (x86_int)count); }
#endif

/* Each lane's entry of a table, by the low bits of its index. The table fills two vectors in AVX-512, and one
 * in AVX2. */
#if VECTOR_BYTES == 64
STAGE f32v look_up_f32(const float *table, u32v index) {
    return _mm512_permutex2var_ps(_mm512_loadu_ps(table), (x86_int)index, _mm512_loadu_ps(table + 16));
}
STAGE f64v look_up_f64(const double *table, u64v index) {
    return _mm512_permutex2var_pd(_mm512_loadu_pd(table), (x86_int)index, _mm512_loadu_pd(table + 8));
}
#elif VECTOR_BYTES == 32
STAGE f32v look_up_f32(const float *table, u32v index) {
    return _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (x86_int)index);
}
#endif

/* For a normal number, |x| = significand * 2^exponent, with the significand in [1, 2). */
#if VECTOR_BYTES == 64
STAGE f32v exponent_f32(f32v x) { return _mm512_getexp_ps(x); }
STAGE f64v exponent_f64(f64v x) { return _mm512_getexp_pd(x); }
STAGE f32v significand_f32(f32v x) { return _mm512_getmant_ps(x, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_zero); }
STAGE f64v significand_f64(f64v x) { return _mm512_getmant_pd(x, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_zero); }
#else
STAGE f32v exponent_f32(f32v x) { return __builtin_convertvector((i32v)((u32v)x << 1 >> 24) - 127, f32v); }
STAGE f32v significand_f32(f32v x) { return (f32v)(((u32v)x & 0x7fffff) | 0x3f800000); }
#endif

/* Whether a <= b and c <= d in every lane, which NaN fails. Compilers would move AVX-512's masks through
 * vectors. */
#if VECTOR_BYTES == 64
STAGE bool all_at_most_f32(f32v a, f32v b, f32v c, f32v d) {
    const __mmask16 holds = _mm512_mask_cmp_ps_mask(_mm512_cmp_ps_mask(a, b, _CMP_LE_OQ), c, d, _CMP_LE_OQ);
    return _kortestc_mask16_u8(holds, holds);
}
STAGE bool all_at_most_f64(f64v a, f64v b, f64v c, f64v d) {
    const __mmask8 holds = _mm512_mask_cmp_pd_mask(_mm512_cmp_pd_mask(a, b, _CMP_LE_OQ), c, d, _CMP_LE_OQ);
    return _kortestc_mask8_u8(holds, holds);
}
#else
STAGE bool all_at_most_f32(f32v a, f32v b, f32v c, f32v d) { return !any_lane((u8v) ~((a <= b) & (c <= d))); }
STAGE bool all_at_most_f64(f64v a, f64v b, f64v c, f64v d) { return !any_lane((u8v) ~((a <= b) & (c <= d))); }
#endif

#if VECTOR_BYTES == 16 && !defined(__aarch64__)
STAGE f32v sqrt_f32(f32v x) {
    UNROLL for (int i = 0; i < 4; i++) x[i] = __builtin_sqrtf(x[i]);
    return x;
}
STAGE f64v sqrt_f64(f64v x) { return (f64v){__builtin_sqrt(x[0]), __builtin_sqrt(x[1])}; }
#endif

/* Writes an aligned vector past the cache. Other threads are sure to see it only after finish_streaming. */
STAGE void stream_bytes(void *target, u8v value) {
#ifdef X86
    X86(stream_ps)(target, (f32v)value);
#else
    memcpy(target, &value, sizeof value);
#endif
}

STAGE void finish_streaming(void) {
#ifdef X86
    _mm_sfence();
#endif
}
