/* Where each group of a sorted index begins. */
#pragma once

#include "lanes.h"

typedef struct {
    so_index index;
    int64_t rows, groups, tasks;
    index_t *indptr;
} bounds_job;

static void bounds_task(const void *job_, int64_t task) {
    const bounds_job job = *(const bounds_job *)job_;
    const int64_t begin = part_start(job.rows, job.tasks, task),
                  end = part_start(job.rows, job.tasks, task + 1);
    int64_t next = begin ? group_of(job.index, begin - 1) + 1 : 0;
    for (int64_t row = begin; row < end; row++)
        for (const int64_t group = group_of(job.index, row); next <= group; next++)
            job.indptr[next] = (index_t)row;
    for (; task == job.tasks - 1 && next <= job.groups; next++)
        job.indptr[next] = (index_t)job.rows;
}

static void bounds(const so_team *team, so_index index, int64_t rows, int64_t groups, void *indptr) {
    const double cycles = 2.0 * (double)rows + 12.0 * (double)smaller(rows, groups);
    const bounds_job job = {index, rows, groups, task_count(cycles), indptr};
    team->run(bounds_task, &job, job.tasks);
}
