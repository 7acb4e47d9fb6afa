/* Sparse matrix times vector, through a form of the pattern that is smaller than its indices. */
#pragma once

#include "bitmap_dot.h"
#include "offset_dot.h"
#include "results.h"

typedef struct {
    const so_rows *pattern;
    const void *form; /* The so_bitmap or so_offsets. */
    const stored_t *values;
    const vec *x; /* Padded to a multiple of WORD_BITS items. */
    const so_epilogue *epilogue;
    stored_t *out;
    int64_t tasks;
} mv_job;

/* The most values beyond its own that a row's product may read. */
enum { MV_OVERREAD = LANES > OFFSET_GROUP ? LANES : OFFSET_GROUP };

typedef vec row_product(const mv_job *, int64_t row, bool is_last);

STAGE void multiply_rows(const mv_job job, int64_t task, row_product *product) {
    const so_rows pattern = *job.pattern;
    const int64_t end = part_start(pattern.rows, job.tasks, task + 1), entries = pattern.indptr[pattern.rows];
    for (int64_t first = part_start(pattern.rows, job.tasks, task); first < end; first += LANES) {
        vec sums[LANES];
        const int64_t count = smaller(LANES, end - first);
        for (int64_t i = 0; i < count; i++)
            sums[i] = UNLIKELY(entries - pattern.indptr[first + i + 1] < MV_OVERREAD)
                          ? product(&job, first + i, true)
                          : product(&job, first + i, false);
        for (int64_t i = count; i < LANES; i++)
            sums[i] = (vec){0};
        store_sums(job.epilogue, batch_totals(sums), 0, first, count, job.out + first);
    }
}

/* Runs a job whose `x` and `tasks` are yet to be set, and whose epilogue is that of a column. */
STAGE bool run_mv(const so_team *team, so_task *task, mv_job job, const stored_t *x, double cycles) {
    const int64_t columns = job.pattern->columns, length = round_up(columns, WORD_BITS);
    vec *padded = allocate(length / LANES, sizeof(vec));
    if (!padded)
        return false;
    for (int64_t at = 0; at < length; at += LANES)
        padded[at / LANES] = at < columns ? load_up_to(x + at, columns - at) : (vec){0};
    const so_epilogue turned = job.epilogue ? transposed_epilogue(*job.epilogue) : (so_epilogue){0};
    job.x = padded, job.epilogue = job.epilogue ? &turned : NULL, job.tasks = task_count(cycles);
    team->run(task, &job, job.tasks);
    free(padded);
    return true;
}

#if CAN_EXPAND
STAGE vec bitmap_row(const mv_job *job, int64_t row, bool is_last) {
    return bitmap_dot(job->form, row, job->values, job->x, is_last);
}

static void bitmap_task(const void *job, int64_t task) {
    multiply_rows(*(const mv_job *)job, task, bitmap_row);
}

static bool bitmap_mv(const so_team *team, const so_bitmap *bitmap, const void *values, const void *x,
                      const so_epilogue *epilogue, void *out) {
    const so_rows *pattern = &bitmap->pattern;
    const mv_job job = {pattern, bitmap, values, NULL, epilogue, out, 0};
    return run_mv(team, bitmap_task, job, x, (double)pattern->rows * (double)words_of(pattern) * WORD_CYCLES);
}
#endif

#if HAS_OFFSET_DOT
STAGE vec offset_row(const mv_job *job, int64_t row, bool is_last) {
    return offset_dot(job->form, row, job->values, (const real_t *)job->x, is_last);
}

static void offset_task(const void *job, int64_t task) {
    multiply_rows(*(const mv_job *)job, task, offset_row);
}

static bool offset_mv(const so_team *team, const so_offsets *offsets, const void *values, const void *x,
                      const so_epilogue *epilogue, void *out) {
    const so_rows *pattern = &offsets->pattern;
    const mv_job job = {pattern, offsets, values, NULL, epilogue, out, 0};
    const int64_t groups = pattern->indptr[pattern->rows] / OFFSET_GROUP + pattern->rows;
    return run_mv(team, offset_task, job, x, (double)groups * GROUP_CYCLES);
}
#endif
