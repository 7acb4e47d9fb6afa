/* Moves items of any dtype: by an order, or as they lie. */
#pragma once

#include "common/locality.h"
#include "items.h"

/* Items between a prefetch and its use. A move takes so few cycles that it needs many to cover a miss. */
enum { TAKE_AHEAD = 128 };

typedef struct {
    const char *source;
    const index_t *order;
    int64_t count, tasks;
    int item_bytes;
    char *target;
} take_job;

STAGE void take_items(take_job job, int64_t task, int size) {
    const int64_t end = part_start(job.count, job.tasks, task + 1);
    const int64_t prefetched_end = job.count * size > CACHED_BYTES ? smaller(end, job.count - TAKE_AHEAD) : 0;
    int64_t i = part_start(job.count, job.tasks, task);
    for (; i < prefetched_end; i++) {
        __builtin_prefetch(job.source + (int64_t)job.order[i + TAKE_AHEAD] * size);
        move_item(job.target, i, job.source, job.order[i], size);
    }
    for (; i < end; i++)
        move_item(job.target, i, job.source, job.order[i], size);
}

static void take_task(const void *job_, int64_t task) {
    const take_job *job = job_;
    WITH_ITEM_BYTES(job->item_bytes, take_items, *job, task);
}

static void take(const so_team *team, const void *source, const void *order, int64_t count, int item_bytes,
                 void *target) {
    const take_job job = {source, order, count, task_count(3.0 * (double)count), item_bytes, target};
    team->run(take_task, &job, job.tasks);
}

typedef struct {
    const char *source;
    char *target;
    int64_t bytes, tasks;
} bytes_job;

static void copy_bytes_task(const void *job_, int64_t task) {
    const bytes_job *job = job_;
    const int64_t lines = ceil_div(job->bytes, CACHE_LINE),
                  begin = part_start(lines, job->tasks, task) * CACHE_LINE;
    const int64_t end = smaller(part_start(lines, job->tasks, task + 1) * CACHE_LINE, job->bytes);
    memcpy(job->target + begin, job->source + begin, (size_t)(end - begin));
}

static void copy_bytes(const so_team *team, const void *source, int64_t bytes, void *target) {
    const bytes_job job = {source, target, bytes, task_count((double)bytes / 8)};
    team->run(copy_bytes_task, &job, job.tasks);
}
