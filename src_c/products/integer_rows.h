/* Sparse rows times a vector of integers.
 *
 * These sums are exact, so a row's is the difference of two running totals, and no loop ends with a row. */
#pragma once

#include "common/locality.h"
#include "integers.h"
#include "products.h"

/* Entries at a time. More leave less of L1 to the vector; fewer spend more on starting. */
enum { INTEGER_TILE = 1024, LINE_VALUES = CACHE_LINE / sizeof(real_t) };
/* From this mean length, the mispredicted end of a row costs less than storing its running totals. */
enum { LONG_INTEGER_ROW = 32 };

/* Sets totals[i + 1] to totals[i] plus the product of entry begin + i, for at most a tile of entries. */
KERNEL void run_totals(const so_mv *job, int64_t begin, int64_t count, real_t *totals) {
    const index_t *indices = (const index_t *)job->view.indices + begin;
    const real_t *x = job->x;
    real_t total = totals[0];
    if (!job->values) {
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) totals[i + 1] = total += x[indices[i]];
        return;
    }
    const real_t *values = widened(job->values, job->value_dtype, begin, count, totals + 1);
    /* The next tile's values, and the next task's indices, arrive while this one is summed. */
    const int64_t size = integer_bytes(job->value_dtype);
    const char *next = (const char *)job->values + (begin + INTEGER_TILE) * size;
    int64_t i = 0;
    for (; i + LINE_VALUES <= count; i += LINE_VALUES) {
        __builtin_prefetch(next + i * size);
        __builtin_prefetch(indices + i + TASK_CYCLES, 0, 2);
        UNROLL for (int j = 0; j < LINE_VALUES; j++) totals[i + j + 1] = total +=
            values[i + j] * x[indices[i + j]];
    }
    for (; i < count; i++)
        totals[i + 1] = total += values[i] * x[indices[i]];
}

/* The sums of the `rows` rows that begin at `indptr`. */
KERNEL void integer_rows(const so_mv *job, const index_t *indptr, int64_t rows, real_t *sums) {
    real_t totals[1 + INTEGER_TILE], before = totals[0] = 0;
    const int64_t end = indptr[rows];
    for (int64_t row = 0, begin = indptr[0]; row < rows; begin += INTEGER_TILE) {
        const int64_t count = smaller(INTEGER_TILE, end - begin);
        run_totals(job, begin, count, totals);
        for (; row < rows && indptr[row + 1] <= begin + count; row++) {
            const real_t after = totals[indptr[row + 1] - begin];
            sums[row] = after - before;
            before = after;
        }
        totals[0] = totals[count];
    }
}

/* The same, a row at a time, for values of 64 bits. */
KERNEL void long_integer_rows(const so_mv *job, const index_t *indptr, int64_t rows, real_t *sums) {
    const index_t *indices = job->view.indices;
    const real_t *values = job->values, *x = job->x;
    for (int64_t row = 0; row < rows; row++) {
        real_t sum = 0;
        _Pragma("GCC unroll 4") for (int64_t e = indptr[row]; e < indptr[row + 1]; e++) sum +=
            values[e] * x[indices[e]];
        sums[row] = sum;
    }
}

STAGE void sum_spans(const so_mv *job, const index_t *indptr, int64_t rows, real_t *sums) {
    const bool are_long = indptr[rows] - indptr[0] >= LONG_INTEGER_ROW * rows;
    if (are_long && job->values && integer_bytes(job->value_dtype) == REAL_BYTES)
        long_integer_rows(job, indptr, rows, sums);
    else
        integer_rows(job, indptr, rows, sums);
}

STAGE real_t span_dot(const so_mv *job, const index_t span[2]) {
    real_t sum;
    sum_spans(job, span, 1, &sum);
    return sum;
}

STAGE void sum_rows(const so_mv *job, int64_t first, int64_t end, real_t *sums) {
    sum_spans(job, (const index_t *)job->view.indptr + first, end - first, sums);
}
