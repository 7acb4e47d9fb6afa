/* Integer values of any width, read as they are: a copy of them in int64 would take as long as their product
 * with a vector. */
#pragma once

#include "common/element.h"

enum {
    /* A run of fixed length, which compilers turn into vector instructions. */
    WIDENED_RUN = 32,
};

STAGE real_t integer_at(const void *values, int dtype, int64_t e) {
    switch (dtype) {
    case SO_BOOL: return ((const uint8_t *)values)[e] != 0;
    case SO_INT8: return (real_t)((const int8_t *)values)[e];
    case SO_INT16: return (real_t)((const int16_t *)values)[e];
    case SO_INT32: return (real_t)((const int32_t *)values)[e];
    case SO_UINT8: return ((const uint8_t *)values)[e];
    case SO_UINT16: return ((const uint16_t *)values)[e];
    default: return ((const uint32_t *)values)[e];
    }
}

STAGE void widen_from(const void *values, int dtype, int64_t begin, int64_t count, real_t *restrict tile) {
    int64_t i = 0;
    for (; i + WIDENED_RUN <= count; i += WIDENED_RUN)
        for (int64_t j = 0; j < WIDENED_RUN; j++)
            tile[i + j] = integer_at(values, dtype, begin + i + j);
    for (; i < count; i++)
        tile[i] = integer_at(values, dtype, begin + i);
}

STAGE int64_t integer_bytes(int dtype) {
    return dtype == SO_BOOL ? 1 : 1 << (dtype - SO_INT8) % (SO_UINT8 - SO_INT8);
}

/* `count` values from `begin` in 64 bits: the array's own if they are that wide, and otherwise in `tile`. */
KERNEL __attribute__((returns_nonnull)) const real_t *
widened(const void *restrict values, int dtype, int64_t begin, int64_t count, real_t *restrict tile) {
    switch (dtype) {
    case SO_BOOL: widen_from(values, SO_BOOL, begin, count, tile); break;
    case SO_INT8: widen_from(values, SO_INT8, begin, count, tile); break;
    case SO_INT16: widen_from(values, SO_INT16, begin, count, tile); break;
    case SO_INT32: widen_from(values, SO_INT32, begin, count, tile); break;
    case SO_UINT8: widen_from(values, SO_UINT8, begin, count, tile); break;
    case SO_UINT16: widen_from(values, SO_UINT16, begin, count, tile); break;
    case SO_UINT32: widen_from(values, SO_UINT32, begin, count, tile); break;
    default: return (const real_t *)values + begin;
    }
    return tile;
}
