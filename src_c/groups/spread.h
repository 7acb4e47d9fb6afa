/* The gradient of an extreme, for the rows that were grouped: each is written once, in order. */
#pragma once

#include "lanes.h"

typedef struct {
    const stored_t *values;
    const index_t *argmax;
    so_index index;
    int64_t rows, width, tasks;
    stored_t *out;
    bool streams;
} spread_job;

STAGE void spread_lanes(const spread_job *job, int64_t row, int64_t from, int64_t column, int64_t count) {
    const vec x = where_chosen(load_some(job->values + from + column, count), job->argmax + from + column,
                               (index_t)row, count);
    if (IS_KNOWN(count, LANES) && job->streams)
        stream_bytes(job->out + row * job->width + column, (u8v)x);
    else
        store_as(job->out, row * job->width + column, x, count, false);
}

static void spread_task(const void *job_, int64_t task) {
    const spread_job job = *(const spread_job *)job_;
    const int64_t end = part_start(job.rows, job.tasks, task + 1), whole = job.width - job.width % LANES;
    for (int64_t row = part_start(job.rows, job.tasks, task); row < end; row++) {
        const int64_t from = group_of(job.index, row) * job.width;
        const int64_t ahead = group_of(job.index, smaller(row + PREFETCH_AHEAD, end - 1)) * job.width;
        for (int64_t column = 0; column < whole; column += LANES) {
            __builtin_prefetch(job.values + ahead + column);
            __builtin_prefetch(job.argmax + ahead + column);
            spread_lanes(&job, row, from, column, LANES);
        }
        if (whole < job.width)
            spread_lanes(&job, row, from, whole, job.width - whole);
    }
    finish_streaming();
}

static void spread(const so_team *team, const void *values, const void *argmax, so_index index, int64_t rows,
                   int64_t width, void *out) {
    const double cycles = (double)rows * (4 + 4 * (double)width / LANES);
    const bool streams =
        !IS_HALF && width % LANES == 0 && streaming_pays(out, (double)(rows * width) * REAL_BYTES, 0);
    const spread_job job = {values, argmax, index, rows, width, task_count(cycles), out, streams};
    team->run(spread_task, &job, job.tasks);
}
