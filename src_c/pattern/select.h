/* Copies the entries of chosen rows or columns of compressed rows. One pass checks and counts each task's
 * entries, which tells the next where they go. */
#pragma once

#include "common/faults.h"
#include "items.h"

typedef struct {
    so_selection s;
    int64_t tasks;
    int64_t
        *starts; /* [tasks + 1]. After the count, starts[task + 1] is the task's size, or -1 for a fault. */
} selection_job;

static so_outcome run_selection(const so_team *team, const so_selection *s, double cycles, so_task *count,
                                so_task *copy) {
    int64_t starts[MAX_TASKS + 1];
    const selection_job job = {*s, task_count(cycles), starts};
    if (!team->run(count, &job, job.tasks))
        return SO_DONE;
    starts[0] = 0;
    for (int64_t task = 0; task < job.tasks; task++) {
        if (starts[task + 1] < 0)
            return SO_BAD_KEY;
        starts[task + 1] = smaller(starts[task] + starts[task + 1], s->room);
    }
    team->run(copy, &job, job.tasks);
    return SO_DONE;
}

static void count_rows_task(const void *job_, int64_t task) {
    const selection_job *job = job_;
    const index_t *indptr = job->s.offsets, *rows = job->s.chosen;
    const int64_t end = part_start(job->s.count, job->tasks, task + 1);
    int64_t size = 0;
    for (int64_t i = part_start(job->s.count, job->tasks, task); i < end && size >= 0; i++) {
        const int64_t row = rows[i];
        const bool is_valid = row >= 0 && row < job->s.length && indptr[row] >= 0 &&
                              indptr[row] <= indptr[row + 1] && indptr[row + 1] <= job->s.nnz;
        size = is_valid ? size + indptr[row + 1] - indptr[row] : -1;
    }
    job->starts[task + 1] = size;
}

/* Rows between a prefetch of a row's first entries and their copy. */
enum { SELECTED_AHEAD = 8 };

static void copy_rows_task(const void *job_, int64_t task) {
    const selection_job *job = job_;
    const so_selection s = job->s;
    const index_t *indptr = s.offsets, *rows = s.chosen, *indices = s.indices;
    const char *values = s.values;
    int64_t i = part_start(s.count, job->tasks, task);
    for (int64_t at = job->starts[task], end = job->starts[task + 1]; at < end; i++) {
        const int64_t ahead = indptr[rows[smaller(i + SELECTED_AHEAD, s.count - 1)]];
        __builtin_prefetch(indices + ahead);
        __builtin_prefetch(values + ahead * s.item_bytes);
        const int64_t from = indptr[rows[i]], size = smaller(indptr[rows[i] + 1] - from, end - at);
        memcpy((index_t *)s.new_indices + at, indices + from, (size_t)size * sizeof *indices);
        memcpy((char *)s.new_values + at * s.item_bytes, values + from * s.item_bytes,
               (size_t)(size * s.item_bytes));
        at += size;
    }
}

static so_outcome select_rows(const so_team *team, const so_selection *s) {
    return run_selection(team, s, 20. * (double)s->count + (double)s->room, count_rows_task, copy_rows_task);
}

STAGE int64_t first_place(const index_t *ends, int64_t column) {
    return UNLIKELY(column == 0) ? 0 : ends[column - 1];
}

static void count_columns_task(const void *job_, int64_t task) {
    const selection_job *job = job_;
    const index_t *indices = job->s.indices, *ends = job->s.offsets;
    const int64_t begin = part_start(job->s.nnz, job->tasks, task),
                  end = part_start(job->s.nnz, job->tasks, task + 1);
    int64_t size = find_fault(indices, begin, end, job->s.length, false) < 0 ? 0 : -1;
    for (int64_t e = size < 0 ? end : begin; e < end; e++)
        size += ends[indices[e]] - first_place(ends, indices[e]);
    job->starts[task + 1] = size;
}

/* Every entry is written, and overwritten unless its column was chosen, which needs no branch. */
STAGE void copy_columns(const so_selection s, int64_t e, int64_t at, int64_t end, int size) {
    const index_t *indices = s.indices, *ends = s.offsets, *places = s.chosen;
    index_t *new_indices = s.new_indices;
    for (; at < end; e++) {
        const int64_t first = first_place(ends, indices[e]), times = ends[indices[e]] - first;
        new_indices[at] = places[smaller(first, s.count - 1)];
        move_item(s.new_values, at, s.values, e, size);
        for (int64_t i = 1; UNLIKELY(i < times) && at + i < end; i++) {
            new_indices[at + i] = places[first + i];
            move_item(s.new_values, at + i, s.values, e, size);
        }
        at += times;
    }
}

static void copy_columns_task(const void *job_, int64_t task) {
    const selection_job *job = job_;
    WITH_ITEM_BYTES(job->s.item_bytes, copy_columns, job->s, part_start(job->s.nnz, job->tasks, task),
                    job->starts[task], job->starts[task + 1]);
}

static so_outcome select_columns(const so_team *team, const so_selection *s) {
    return run_selection(team, s, 2. * (double)s->nnz, count_columns_task, copy_columns_task);
}
