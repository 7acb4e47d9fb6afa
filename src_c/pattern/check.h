/* Checks a whole index array, on all threads. */
#pragma once

#include "common/faults.h"

typedef struct {
    const index_t *indices;
    int64_t count, tasks, limit;
    int64_t *faults; /* [tasks] */
} check_job;

STAGE void check_task(const check_job *job, int64_t task, bool falls) {
    job->faults[task] = find_fault(job->indices, part_start(job->count, job->tasks, task),
                                   part_start(job->count, job->tasks, task + 1), job->limit, falls);
}

static void range_task(const void *job, int64_t task) { check_task(job, task, false); }
static void decrease_task(const void *job, int64_t task) { check_task(job, task, true); }

static int64_t first_fault(const so_team *team, so_task *task, const index_t *indices, int64_t count,
                           int64_t limit) {
    int64_t faults[MAX_TASKS];
    const check_job job = {indices, count, task_count((double)count * sizeof(index_t) / 16), limit, faults};
    if (!team->run(task, &job, job.tasks))
        return 0;
    for (int64_t i = 0; i < job.tasks; i++)
        if (faults[i] >= 0)
            return faults[i];
    return -1;
}

static int64_t first_outside(const so_team *team, const void *indices, int64_t count, int64_t limit) {
    return first_fault(team, range_task, indices, count, limit);
}

static int64_t first_decrease(const so_team *team, const void *indices, int64_t count) {
    return first_fault(team, decrease_task, indices, larger(count - 1, 0), 0);
}
