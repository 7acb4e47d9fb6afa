/* Sparse matrix times vector, from the compressed arrays or from slices. */
#pragma once

#include "gather.h"
#include "slices.h"

enum {
    /* Where rows are on average shorter than this, a mispredicted end costs more than the row's work. */
    SHORT_ROW = 16,
    /* Such rows are summed from a tile of products, this many at a time under a mask. */
    MASKED_RUN = LANES > 8 ? LANES : 8,
    PRODUCT_TILE = 512,
};

STAGE void long_rows(mv_job job, const stored_t *values, int64_t first, int64_t end) {
    const index_t *indptr = job.view.indptr;
    for (int64_t row = first; row < end; row++)
        store_one(job.out + row, row_dot(job.view.indices, values, job.x, indptr[row], indptr[row + 1]));
}

STAGE void stage_products(const mv_job *job, const stored_t *values, int64_t begin, int64_t end,
                          real_t *tile) {
    int64_t e = begin;
    for (; e + LANES <= end; e += LANES)
        store_real(tile + (e - begin), entry_products(job->view.indices, values, job->x, e));
    for (; e < end; e++)
        tile[e - begin] = entry_product(job->view.indices, values, job->x, e);
}

STAGE real_t masked_sum(const real_t *products, int64_t count) {
    vec sums = {0};
    for (; count > MASKED_RUN; count -= MASKED_RUN, products += MASKED_RUN) {
        UNROLL for (int i = 0; i < MASKED_RUN; i += LANES) sums += load_real(products + i);
    }
    UNROLL for (int i = 0; i < MASKED_RUN; i += LANES) sums +=
        (vec)((ivec)load_real(products + i) & (LANE_NUMBERS + i < (lane_int)count));
    return lane_total(sums)[0];
}

STAGE void short_rows(const mv_job *shared, const stored_t *values, int64_t row, int64_t end) {
    const mv_job job = *shared;
    const index_t *indptr = job.view.indptr;
    _Alignas(CACHE_LINE) real_t tile[PRODUCT_TILE + MASKED_RUN];
    while (row < end) {
        const int64_t begin = indptr[row], staged = smaller(begin + PRODUCT_TILE, indptr[end]);
        if (indptr[row + 1] > staged) {
            store_one(job.out + row, span_dot(shared, indptr + row));
            row++;
            continue;
        }
        stage_products(&job, values, begin, staged, tile);
        for (; row < end && indptr[row + 1] <= staged; row++)
            store_one(job.out + row, masked_sum(tile + (indptr[row] - begin), indptr[row + 1] - indptr[row]));
    }
}

static void compressed_rows(const void *job_, int64_t task, int64_t first, int64_t end, void *scratch) {
    (void)task, (void)scratch;
    const mv_job *job = job_;
    const index_t *indptr = job->view.indptr;
    if (indptr[end] - indptr[first] < SHORT_ROW * (end - first))
        job->values ? short_rows(job, job->values, first, end) : short_rows(job, NULL, first, end);
    else
        job->values ? long_rows(*job, job->values, first, end) : long_rows(*job, NULL, first, end);
}

static void mv_piece(const void *job, int64_t row, const index_t span[2], void *state) {
    (void)row;
    *(real_t *)state = span_dot(job, span);
}

static void mv_merge(const void *job, void *state, void *later) {
    (void)job;
    *(real_t *)state += *(const real_t *)later;
}

static void mv_finish(const void *job, int64_t row, void *state) {
    store_one(((const mv_job *)job)->out + row, *(real_t *)state);
}

/* Slices are built and run through this one description, so that both see the same tasks. */
static row_reduction mv_reduction(const mv_job *job) {
    return (row_reduction){
        .job = job,
        .indptr = job->view.indptr,
        .rows = job->view.rows,
        .entry_cycles = job->slices ? 0.6 : 1,
        .state_bytes = REAL_BYTES,
        .admit = admit_entries,
        .whole_rows = job->slices ? sliced_rows : compressed_rows,
        .piece = mv_piece,
        .merge = mv_merge,
        .finish = mv_finish,
    };
}

static bool mv(const so_team *team, const so_view *view, const void *values, const so_slices *slices,
               const void *x, void *out) {
    const mv_job job = {*view, values, slices, x, out};
    const row_reduction reduction = mv_reduction(&job);
    return reduce_rows(team, &reduction);
}
