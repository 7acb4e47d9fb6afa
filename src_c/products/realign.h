/* A copy of a dense operand in which every vector is aligned.
 *
 * NumPy aligns to 16 bytes, so most wide loads straddle two cache lines, and a short row fills one line more
 * than it needs. That halves the speed of a kernel, and is worth a copy when each row is read many times. */
#pragma once

#include "common/element.h"
#include "common/locality.h"
#include "common/scratch.h"

enum {
    STORED_VECTOR_BYTES = LANES * sizeof(stored_t),
    /* Reads of each row that repay its copy. */
    REPAYING_REUSE = 32,
    /* Beyond L2, only rows this short save enough of their cache lines. So a copy is smaller than L2 or the
     * matrix. */
    SHORT_ROW_BYTES = 2 * CACHE_LINE,
};

STAGE bool rows_are_aligned(const void *data, int64_t stride) {
    return ((uintptr_t)data | (uintptr_t)stride * sizeof(stored_t)) % STORED_VECTOR_BYTES == 0;
}

/* Intel cores can wait for only a few straddling loads at once, so those want a prefetch even from L2. */
STAGE bool splits_stall(const void *data, int64_t rows, int64_t stride) {
    const double bytes = (double)rows * (double)llabs(stride) * sizeof(stored_t);
    return LANES * sizeof(stored_t) == CACHE_LINE && !rows_are_aligned(data, stride) &&
           llabs(stride) > LANES && bytes > CACHED_BYTES / 8 && bytes <= CACHED_BYTES;
}

typedef struct {
    const stored_t *source;
    stored_t *copy;
    int64_t rows, stride, width, tasks;
} realign_job;

static void realign_task(const void *job_, int64_t task) {
    const realign_job job = *(const realign_job *)job_;
    const int64_t padded = round_up(job.width, LANES), end = part_start(job.rows, job.tasks, task + 1);
    for (int64_t row = part_start(job.rows, job.tasks, task); row < end; row++)
        for (int64_t k = 0; k < padded; k += LANES)
            memcpy(job.copy + row * padded + k, job.source + row * job.stride + smaller(k, job.width - LANES),
                   STORED_VECTOR_BYTES);
}

/* Returns a copy for free(), or NULL if none pays or fits. Its rows are round_up(width, LANES) apart, and the
 * last vector of each holds the row's last LANES items. */
static stored_t *realigned(const so_team *team, const stored_t *data, int64_t rows, int64_t stride,
                           int64_t width, int64_t reads, bool jumps, int64_t result_bytes) {
    if (width < LANES || rows_are_aligned(data, stride) || !rows)
        return NULL;
    const int64_t row_bytes = round_up(width, LANES) * (int64_t)sizeof(stored_t), reuse = reads / rows;
    const bool is_cached = VECTOR_BYTES > 16 && (double)rows * (double)row_bytes <= 2 * CACHED_BYTES;
    const bool saves_lines = jumps && row_bytes <= SHORT_ROW_BYTES && SHORT_ROW_BYTES % row_bytes == 0;
    if (reuse < REPAYING_REUSE || !(is_cached || saves_lines) ||
        rows * row_bytes > scratch_limit(result_bytes))
        return NULL;
    const realign_job job = {data,  allocate(rows, row_bytes),
                             rows,  stride,
                             width, task_count((double)rows * (double)row_bytes / 8)};
    if (job.copy)
        team->run(realign_task, &job, job.tasks);
    return job.copy;
}
