/* Finds the first faulty index. Vectors clear a block at a time; only a faulty block is searched. */
#pragma once

#include "common/rows.h"
#include "common/vector.h"

typedef VECTOR_OF(index_t) index_vec;
enum { INDEX_LANES = VECTOR_BYTES / sizeof(index_t), CHECK_BLOCK = 16 * INDEX_LANES };

typedef struct {
    const index_t *indices;
    int64_t count, tasks;
    index_t largest; /* Allowed; unused when looking for a fall. */
    int64_t *faults; /* [tasks] */
} check_job;

STAGE index_vec load_indices(const index_t *source) {
    index_vec value;
    memcpy(&value, source, sizeof value);
    return value;
}

/* Among indices of which none is negative, a - b is negative exactly if a < b. */
STAGE index_vec wrapping_difference(index_vec a, index_vec b) {
    return sizeof(index_t) == 4 ? (index_vec)((u32v)a - (u32v)b) : (index_vec)((u64v)a - (u64v)b);
}

STAGE bool block_is_suspect(const index_t *indices, index_t largest, bool falls) {
    index_vec signs = {0};
    UNROLL for (int i = 0; i < CHECK_BLOCK; i += INDEX_LANES) {
        const index_vec here = load_indices(indices + i);
        const index_vec bound = falls ? load_indices(indices + i + 1) : (index_vec){0} + largest;
        signs |= here | bound | wrapping_difference(bound, here);
    }
    return any_lane((u8v)(signs < 0));
}

STAGE void check_task(const check_job *job, int64_t task, bool falls) {
    const index_t *indices = job->indices;
    const int64_t end = part_start(job->count, job->tasks, task + 1);
    job->faults[task] = -1;
    for (int64_t block = part_start(job->count, job->tasks, task); block < end; block += CHECK_BLOCK) {
        if (block + CHECK_BLOCK <= job->count && !block_is_suspect(indices + block, job->largest, falls))
            continue;
        for (int64_t i = block; i < smaller(block + CHECK_BLOCK, end); i++) {
            if (falls ? indices[i + 1] < indices[i] : indices[i] < 0 || indices[i] > job->largest) {
                job->faults[task] = i;
                return;
            }
        }
    }
}

static void range_task(const void *job, int64_t task) { check_task(job, task, false); }
static void fall_task(const void *job, int64_t task) { check_task(job, task, true); }

static int64_t first_fault(const so_team *team, so_task *task, const index_t *indices, int64_t count,
                           index_t largest) {
    int64_t faults[MAX_TASKS];
    const check_job job = {indices, count, task_count((double)count * sizeof(index_t) / 16), largest, faults};
    team->run(task, &job, job.tasks);
    for (int64_t i = 0; i < job.tasks; i++)
        if (faults[i] >= 0)
            return faults[i];
    return -1;
}

static int64_t first_outside(const so_team *team, const void *indices, int64_t count, int64_t limit) {
    const int64_t largest = sizeof(index_t) == 4 ? smaller(limit - 1, INT32_MAX) : limit - 1;
    return first_fault(team, range_task, indices, count, (index_t)largest);
}

static int64_t first_fall(const so_team *team, const void *indices, int64_t count) {
    return first_fault(team, fall_task, indices, larger(count - 1, 0), 0);
}
