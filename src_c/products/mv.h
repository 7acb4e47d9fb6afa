/* Sparse matrix times vector, from the compressed arrays or from slices. */
#pragma once

#include "gather.h"
#if HAS_SLICES
#include "slices.h"
#elif IS_FLOAT
#include "row_dot.h"
#else
#include "integer_rows.h"
#endif

#if HAS_SLICES
/* Fills in the sums of those of the rows [first, end) that are too long for slices. */
static void sum_unsliced_rows(const so_mv *job, int64_t first, int64_t end, real_t *sums) {
    const index_t *indptr = job->view.indptr;
    for (int64_t row = first; (row = next_long_row(indptr, row, end, LONGEST_SLICED_ROW)) < end; row++)
        sums[row - first] = span_dot(job, indptr + row);
}
#endif

/* A window of rows at a time, since a buffer holds no more. */
static void mv_rows(const void *job_, int64_t task, int64_t first, int64_t end, void *scratch) {
    (void)task, (void)scratch;
    const so_mv *job = job_;
    _Alignas(CACHE_LINE) real_t buffer[BUFFERED_SUMS];
#if HAS_SLICES
    _Static_assert((int)WINDOW <= (int)BUFFERED_SUMS, "a window of slices fits the buffer");
    const record *r = job->slices ? (const record *)(job->slices->bytes + job->slices->starts[task]) : NULL;
#else
    enum { WINDOW = BUFFERED_SUMS };
#endif
    for (int64_t window = first; window < end; window += WINDOW) {
        const int64_t stop = smaller(window + WINDOW, end);
        real_t *sums = needs_buffer(job->epilogue) ? buffer : (real_t *)job->out + window;
#if HAS_SLICES
        if (r) {
            r = run_window(r, job->x, stop - window, sums);
            sum_unsliced_rows(job, window, stop, sums);
        } else
#endif
            sum_rows(job, window, stop, sums);
        if (needs_buffer(job->epilogue))
            store_items(job->epilogue, sums, window, stop, job->out);
    }
}

static void mv_piece(const void *job, int64_t row, const index_t span[2], void *state) {
    (void)row;
    *(real_t *)state = span_dot(job, span);
}

static void mv_merge(const void *job, void *state, void *later) {
    (void)job;
    *(real_t *)state += *(const real_t *)later;
}

static void mv_finish(const void *job_, int64_t row, void *state) {
    const so_mv *job = job_;
    store_items(job->epilogue, state, row, row + 1, job->out);
}

/* Slices are built and run through this one description, so that both see the same tasks. */
static row_reduction mv_reduction(const so_mv *job) {
    return (row_reduction){
        .job = job,
        .indptr = job->view.indptr,
        .rows = job->view.rows,
        .entry_cycles = job->slices ? 0.4 : 1,
        .state_bytes = REAL_BYTES,
        .admit = admit_entries,
        .whole_rows = mv_rows,
        .piece = mv_piece,
        .merge = mv_merge,
        .finish = mv_finish,
    };
}

static bool mv(const so_team *team, const so_mv *job) {
    const row_reduction reduction = mv_reduction(job);
    return reduce_rows(team, &reduction);
}
