/* Conversions to the build's dtype from those that promote to it. */
#pragma once

#include "item.h"

#if IS_HALF
/* Only bool and 8-bit integers promote to a half, and both formats hold them exactly: rebias and cut. */
STAGE item_t half_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t sign = bits >> 16 & 0x8000, size = ((bits & 0x7fffffff) >> 13) - ((127 - 15) << 10);
    return (item_t)(SO_DTYPE == SO_BFLOAT16 ? bits >> 16 : bits ? sign | size : 0);
}
#define ITEM_OF(value) half_of(value)
#elif IS_COMPLEX
#define ITEM_OF(value) ((item_t){(real_t)(value), 0})
#else
#define ITEM_OF(value) ((item_t)(value))
#endif

/* An item of any alignment. */
#define ITEM_AS(type, source) (((const struct __attribute__((packed)) { type value; } *)(source))->value)

STAGE item_t converted(const char *source, int dtype) {
    switch (dtype) {
    case SO_BOOL: return ITEM_OF(*source != 0);
    case SO_INT8: return ITEM_OF(ITEM_AS(int8_t, source));
    case SO_INT16: return ITEM_OF(ITEM_AS(int16_t, source));
    case SO_INT32: return ITEM_OF(ITEM_AS(int32_t, source));
    case SO_INT64: return ITEM_OF(ITEM_AS(int64_t, source));
    case SO_UINT8: return ITEM_OF(ITEM_AS(uint8_t, source));
    case SO_UINT16: return ITEM_OF(ITEM_AS(uint16_t, source));
    case SO_UINT32: return ITEM_OF(ITEM_AS(uint32_t, source));
    case SO_UINT64: return ITEM_OF(ITEM_AS(uint64_t, source));
#if IS_COMPLEX
    case SO_COMPLEX64: return (item_t){ITEM_AS(float, source), ITEM_AS(float, source + sizeof(float))};
#endif
    case SO_FLOAT32: return ITEM_OF(ITEM_AS(float, source));
    default: return ITEM_OF(ITEM_AS(double, source));
    }
}

/* A pair of dtypes that promotion never gives leaves no code. */
STAGE void convert_from(const char *source, int dtype, char *target, int64_t count) {
    const bool is_narrower = SO_ITEM_BYTES(dtype) < ITEM_BYTES || dtype == SO_BOOL;
    if (dtype < SO_FLOAT16 ? is_narrower || SO_DTYPE == SO_FLOAT64 : is_narrower && dtype < SO_DTYPE) {
        VECTORIZE for (int64_t i = 0; i < count; i++) {
            store_item(target + i * ITEM_BYTES, converted(source + i * SO_ITEM_BYTES(dtype), dtype));
        }
    }
}

STAGE void convert_halves(const char *source, int dtype, char *target, int64_t count) {
    enum { STEP = VECTOR_BYTES / sizeof(float) };
    for (int64_t at = 0; SO_DTYPE >= SO_FLOAT32 && at < count; at += STEP) {
        halfv halves = {0};
        const bool is_whole = at + STEP <= count;
        if (is_whole)
            memcpy(&halves, source + 2 * at, sizeof halves);
        else
            memcpy(&halves, source + 2 * at, (size_t)(count - at) * 2);
        const f32v floats = dtype == SO_FLOAT16 ? from_float16(halves) : from_bfloat16(halves);
        item_t items[STEP];
        UNROLL for (int i = 0; i < STEP; i++) items[i] = ITEM_OF(floats[i]);
        if (is_whole)
            memcpy(target + at * ITEM_BYTES, items, sizeof items);
        else
            memcpy(target + at * ITEM_BYTES, items, (size_t)(count - at) * ITEM_BYTES);
    }
}

KERNEL void convert(const char *source, int dtype, char *target, int64_t count) {
    UNROLL for (int known = 0; known < SO_COMPLEX128; known++) {
        if (known == dtype && (known == SO_FLOAT16 || known == SO_BFLOAT16))
            convert_halves(source, known, target, count);
        else if (known == dtype)
            convert_from(source, known, target, count);
    }
}
