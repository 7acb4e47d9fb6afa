/* Sparse rows times a vector of floats, straight from the compressed arrays. */
#pragma once

#include "common/locality.h"
#include "common/long_sums.h"
#include "common/look_up.h"
#include "products.h"

STAGE void prefetch_row_entries(const index_t *indices, const stored_t *values, int64_t e) {
    if (values)
        prefetch_stream(values + e);
    /* A task checks its indices before it starts, so they are fetched to L2 during the one before. */
    __builtin_prefetch(indices + e + TASK_CYCLES, 0, 2);
}

STAGE vec entry_products(const index_t *indices, const stored_t *values, const stored_t *x, int64_t e) {
    prefetch_row_entries(indices, values, e);
    const vec operand = look_up(x, indices + e, sizeof *indices);
    return values ? load(values + e) * operand : operand;
}

STAGE real_t entry_product(const index_t *indices, const stored_t *values, const stored_t *x, int64_t e) {
    return values ? load_one(values + e) * load_one(x + indices[e]) : load_one(x + indices[e]);
}

/* The sum of `vectors` whole vectors of products. */
KERNEL vec long_dot(const index_t *indices, const stored_t *values, const stored_t *x, int64_t e,
                    int64_t vectors) {
    vec high = {0}, low = {0};
    for (int64_t i = 0; i < vectors; i++) {
        low += entry_products(indices, values, x, e + i * LANES);
        if (ends_chain(i))
            carry(&high, &low);
    }
    return high + low;
}

STAGE real_t row_dot(const index_t *indices, const stored_t *values, const stored_t *x, int64_t e,
                     int64_t end) {
    vec sums = {0};
    if (LIMITS_CHAINS && UNLIKELY(end - e > LONGEST_CHAIN * LANES)) {
        sums = long_dot(indices, values, x, e, (end - e) / LANES);
        e = end - (end - e) % LANES;
    }
    real_t rest = 0;
    for (; e + LANES <= end; e += LANES)
        sums += entry_products(indices, values, x, e);
    for (; e < end; e++)
        rest += entry_product(indices, values, x, e);
    return lane_total(sums)[0] + rest;
}

KERNEL real_t span_dot(const so_mv *job, const index_t span[2]) {
    if (job->values)
        return row_dot(job->view.indices, job->values, job->x, span[0], span[1]);
    return row_dot(job->view.indices, NULL, job->x, span[0], span[1]);
}

enum {
    /* The end of a short row is a mispredicted branch that costs more than the row's work. So such rows are
     * summed from a tile of products, in runs under a mask. A longer run ends more rows with no branch, and
     * wastes more additions. */
    SHORTEST_RUN = LANES > 8 ? LANES : 8,
    MIDDLE_RUN = 16,
    LONGEST_RUN = LANES > 4 ? 32 : MIDDLE_RUN,
    /* The mean row lengths from which each longer run is taken, and from which no tile is. */
    MIDDLE_RUN_ROW = 6,
    LONGEST_RUN_ROW = 12,
    UNTILED_ROW = LONGEST_RUN * 5 / 4,
    PRODUCT_TILE = 512,
    /* A stencil's rows come in runs of one length, and each length up to this has a loop with no branch. */
    LONGEST_STENCIL = 9,
    /* Rows are taken for a stencil's if, in a sample of this many, the length changes at most that often. */
    STENCIL_SAMPLE = 32,
    STENCIL_CHANGES = 4,
};

STAGE void long_rows(so_mv job, const stored_t *values, int64_t first, int64_t end, real_t *sums) {
    const index_t *indptr = job.view.indptr;
    for (int64_t row = first; row < end; row++)
        *sums++ = row_dot(job.view.indices, values, job.x, indptr[row], indptr[row + 1]);
}

STAGE void stage_products(const so_mv *job, const stored_t *values, int64_t begin, int64_t end,
                          real_t *tile) {
    int64_t e = begin;
    for (; e + LANES <= end; e += LANES)
        store_real(tile + (e - begin), entry_products(job->view.indices, values, job->x, e));
    for (; e < end; e++)
        tile[e - begin] = entry_product(job->view.indices, values, job->x, e);
}

STAGE real_t masked_sum(const real_t *products, int64_t count, int run) {
    vec sums[2] = {{0}};
    for (; count > run; count -= run, products += run) {
        UNROLL for (int i = 0; i < run; i += LANES) sums[i / LANES % 2] += load_real(products + i);
    }
    UNROLL for (int i = 0; i < run; i += LANES) sums[i / LANES % 2] +=
        (vec)((ivec)load_real(products + i) & (LANE_NUMBERS + i < (lane_int)count));
    return lane_total(run > LANES ? sums[0] + sums[1] : sums[0])[0];
}

/* Sums the rows from `row` on that end within a tile of the entries [indptr[row], staged). Returns the next.
 */
STAGE int64_t sum_tile(const index_t *indptr, const real_t *tile, int64_t staged, int run, int64_t row,
                       int64_t end, real_t *sums) {
    for (const int64_t begin = indptr[row]; row < end && indptr[row + 1] <= staged; row++)
        *sums++ = masked_sum(tile + (indptr[row] - begin), indptr[row + 1] - indptr[row], run);
    return row;
}

STAGE void short_rows(const so_mv *shared, const stored_t *values, int64_t row, int64_t end, real_t *sums) {
    const so_mv job = *shared;
    const index_t *indptr = job.view.indptr;
    _Alignas(CACHE_LINE) real_t tile[PRODUCT_TILE + LONGEST_RUN];
    const int64_t mean_row = (indptr[end] - indptr[row]) / (end - row);
    while (row < end) {
        const int64_t begin = indptr[row], staged = smaller(begin + PRODUCT_TILE, indptr[end]);
        if (indptr[row + 1] > staged) {
            *sums++ = span_dot(shared, indptr + row);
            row++;
            continue;
        }
        stage_products(&job, values, begin, staged, tile);
        const int64_t next =
            mean_row < MIDDLE_RUN_ROW    ? sum_tile(indptr, tile, staged, SHORTEST_RUN, row, end, sums)
            : mean_row < LONGEST_RUN_ROW ? sum_tile(indptr, tile, staged, MIDDLE_RUN, row, end, sums)
                                         : sum_tile(indptr, tile, staged, LONGEST_RUN, row, end, sums);
        sums += next - row, row = next;
    }
}

/* Sums rows for as long as they have that length, and returns the first that has not. */
STAGE int64_t equal_rows(so_mv job, int length, int64_t row, int64_t end, real_t *sums) {
    const index_t *indptr = job.view.indptr;
    for (int64_t e = indptr[row]; row < end && indptr[row + 1] == e + length; row++, e += length) {
        real_t sum = 0;
        prefetch_row_entries(job.view.indices, job.values, e);
        UNROLL for (int i = 0; i < length; i++) sum +=
            entry_product(job.view.indices, job.values, job.x, e + i);
        *sums++ = sum;
    }
    return row;
}

/* For a matrix with values. */
KERNEL void stencil_rows(const so_mv *job, int64_t first, int64_t end, real_t *sums) {
    const index_t *indptr = job->view.indptr;
    for (int64_t row = first; job->values && row < end;) {
        const int64_t start = row;
        UNROLL for (int length = 1; length <= LONGEST_STENCIL; length++) {
            if (row == start && indptr[row + 1] - indptr[row] == length)
                row = equal_rows(*job, length, row, end, sums + (row - first));
        }
        if (row == start)
            sums[row++ - first] = span_dot(job, indptr + start);
    }
}

STAGE bool is_stencil(const index_t *indptr, int64_t first, int64_t end) {
    if (end - first <= STENCIL_SAMPLE || indptr[end] - indptr[first] > LONGEST_STENCIL * (end - first))
        return false;
    const index_t *sample = indptr + (first + end - STENCIL_SAMPLE) / 2;
    int changes = 0;
    for (int i = 0; i < STENCIL_SAMPLE; i++)
        changes += sample[i + 2] - sample[i + 1] != sample[i + 1] - sample[i] || sample[i + 1] == sample[i];
    return changes <= STENCIL_CHANGES;
}

KERNEL void sum_rows(const so_mv *job, int64_t first, int64_t end, real_t *sums) {
    const index_t *indptr = job->view.indptr;
    /* With only two lanes, the masks cost more than the branch that they save. */
    const bool has_masks = LANES > 2;
    if (!IS_HALF && job->values && is_stencil(indptr, first, end))
        stencil_rows(job, first, end, sums);
    else if (has_masks && indptr[end] - indptr[first] < UNTILED_ROW * (end - first))
        job->values ? short_rows(job, job->values, first, end, sums)
                    : short_rows(job, NULL, first, end, sums);
    else
        job->values ? long_rows(*job, job->values, first, end, sums)
                    : long_rows(*job, NULL, first, end, sums);
}
