/* Vocabulary that every C file uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "variants.h"

/* A stage of a kernel: inlined, so that arguments known to the caller become constants. */
#define STAGE static inline __attribute__((always_inline))
/* A kernel made of stages: kept apart, so that its loop has all the registers. */
#define KERNEL static __attribute__((noinline))
#ifdef __SANITIZE_ADDRESS__ /* Instrumented loops cannot be unrolled, and GCC would warn of each. */
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum { CACHE_LINE = 64, WORD_BITS = 64 };

STAGE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
STAGE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
STAGE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
STAGE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/* Where part `part` of `total` items in `parts` near-equal parts begins. None is larger than the first. The
 * larger ones are spread out, so that threads which take runs of parts tie. */
STAGE int64_t part_start(int64_t total, int64_t parts, int64_t part) {
    return total / parts * part + ceil_div(total % parts * part, parts);
}

STAGE bool is_intel(void) {
#ifdef __x86_64__
    return __builtin_cpu_is("intel");
#else
    return false;
#endif
}

/* Uninitialised memory on a cache line boundary, for free(); NULL if there is not that much. */
static inline void *allocate(int64_t count, int64_t item_bytes) {
    int64_t bytes;
    if (__builtin_mul_overflow(count, item_bytes, &bytes) || bytes > INT64_MAX / 2)
        return NULL;
    return aligned_alloc(CACHE_LINE, (size_t)round_up(bytes + 1, CACHE_LINE));
}
