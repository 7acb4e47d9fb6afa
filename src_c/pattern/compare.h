/* A caller's indices, of either width and any stride, against a private copy in the build's index type. */
#pragma once

#include "common/faults.h"
#include "pattern.h"

enum { WIDE_LANES = VECTOR_BYTES / sizeof(int64_t) };
typedef index_t index_per_wide_lane __attribute__((vector_size(WIDE_LANES * sizeof(index_t))));

typedef struct {
    so_given_indices given;
    index_t *copy;
    int64_t tasks;
    uint64_t limit;
    bool *failed;
} given_job;

STAGE int64_t given_at(const so_given_indices *given, int64_t position) {
    const int64_t place = position * given->step;
    return given->is_wide ? ((const int64_t *)given->data)[place] : ((const int32_t *)given->data)[place];
}

STAGE bool run_differs(const so_given_indices *given, const index_t *copy, int64_t i, int64_t end) {
    if (given->step == 1 && given->is_wide == (sizeof(index_t) == 8))
        return memcmp((const index_t *)given->data + i, copy + i, (size_t)(end - i) * sizeof(index_t));
    i64v lanes = {0};
    if (given->step == 1 && given->is_wide)
        for (; i + WIDE_LANES <= end; i += WIDE_LANES) {
            i64v wide;
            index_per_wide_lane narrow;
            memcpy(&wide, (const int64_t *)given->data + i, sizeof wide);
            memcpy(&narrow, copy + i, sizeof narrow);
            lanes |= wide ^ __builtin_convertvector(narrow, i64v);
        }
    int64_t bits = 0;
    for (; i < end; i++)
        bits |= given_at(given, i) ^ copy[i];
    for (int lane = 0; lane < WIDE_LANES; lane++)
        bits |= lanes[lane];
    return bits;
}

/* Each index is read once, so the copy holds what was checked even if the caller writes meanwhile. */
STAGE bool copied_run_is_outside(const so_given_indices *given, index_t *copy, int64_t i, int64_t end,
                                 uint64_t limit) {
    u64v signs = {0};
    if (given->step == 1 && !given->is_wide && sizeof(index_t) == 4) {
        const u32v largest = (u32v){0} + (uint32_t)smaller((int64_t)limit - 1, INT32_MAX);
        u32v narrow, narrow_signs = {0};
        for (; i + INDEX_LANES <= end; i += INDEX_LANES) {
            memcpy(&narrow, (const int32_t *)given->data + i, sizeof narrow);
            narrow_signs |= narrow | (largest - narrow);
            memcpy(copy + i, &narrow, sizeof narrow);
        }
        signs = (u64v)narrow_signs | (u64v)narrow_signs << 32;
    } else if (given->step == 1 && given->is_wide) {
        for (; i + WIDE_LANES <= end; i += WIDE_LANES) {
            u64v wide;
            memcpy(&wide, (const int64_t *)given->data + i, sizeof wide);
            signs |= wide | (limit - 1 - wide);
            const index_per_wide_lane narrow = __builtin_convertvector(wide, index_per_wide_lane);
            memcpy(copy + i, &narrow, sizeof narrow);
        }
    }
    uint64_t sign = 0;
    for (; i < end; i++) {
        const uint64_t index = (uint64_t)given_at(given, i);
        sign |= index | (limit - 1 - index);
        copy[i] = (index_t)index;
    }
    for (int lane = 0; lane < WIDE_LANES; lane++)
        sign |= signs[lane];
    return sign >> 63;
}

STAGE void copy_or_compare(const given_job *job, int64_t task, bool copies) {
    if (__atomic_load_n(job->failed, __ATOMIC_RELAXED))
        return;
    const so_given_indices given = job->given;
    const int64_t begin = part_start(given.count, job->tasks, task);
    const int64_t end = part_start(given.count, job->tasks, task + 1);
    if (copies ? copied_run_is_outside(&given, job->copy, begin, end, job->limit)
               : run_differs(&given, job->copy, begin, end))
        __atomic_store_n(job->failed, true, __ATOMIC_RELAXED);
}

static void compare_task(const void *job, int64_t task) { copy_or_compare(job, task, false); }
static void checked_copy_task(const void *job, int64_t task) { copy_or_compare(job, task, true); }

static bool all_runs_pass(const so_team *team, so_task *task, const so_given_indices *given, index_t *copy,
                          int64_t limit) {
    bool failed = false;
    const given_job job = {*given, copy, task_count((double)given->count / 2), (uint64_t)limit, &failed};
    return team->run(task, &job, job.tasks) && !failed;
}

static bool equals_copy(const so_team *team, const so_given_indices *given, const void *copy) {
    return all_runs_pass(team, compare_task, given, (index_t *)copy, 0);
}

static bool copy_in_range(const so_team *team, const so_given_indices *given, int64_t limit, void *copy) {
    return all_runs_pass(team, checked_copy_task, given, copy, limit);
}
