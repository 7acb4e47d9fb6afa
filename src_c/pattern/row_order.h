/* Finds out whether compressed rows are sorted. Indices of both widths are read by the same build. */
#pragma once

#include "common/vector.h"
#include "pattern.h"

/* Entries whose marks stay in L1. */
enum { MARKED_ENTRIES = 1024 };

/* Calls a stage with the width of an index as its last argument, and as a constant. */
#define WITH_INDEX_BYTES(is_wide, stage, ...) ((is_wide) ? stage(__VA_ARGS__, 8) : stage(__VA_ARGS__, 4))

STAGE int64_t read_index(const void *indices, int64_t i, int index_bytes) {
    return index_bytes == 8 ? ((const int64_t *)indices)[i] : ((const int32_t *)indices)[i];
}

STAGE int64_t start_of_row(const so_rows *r, int64_t row) {
    return read_index(r->indptr, row, r->is_wide ? 8 : 4);
}

/* The first row that begins at or after a task's share of the entries and rows. It never falls as the task
 * rises, even if indptr does. */
static int64_t first_row_of_task(const so_rows *r, int64_t tasks, int64_t task) {
    if (task == tasks)
        return r->rows;
    const int64_t position = part_start(start_of_row(r, r->rows) + r->rows, tasks, task);
    int64_t low = 0, high = task ? r->rows : 0;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        start_of_row(r, middle) < position - middle ? (low = middle + 1) : (high = middle);
    }
    return low;
}

/* How an index may compare with the one before it. */
typedef enum { FALL, REPEAT, FALL_OR_REPEAT } step_kind;
#define IS_STEP(kind, before, here)                                                                          \
    ((kind) == FALL ? (here) < (before) : (kind) == REPEAT ? (here) == (before) : (here) <= (before))

/* Counts the steps of one kind at [begin, end), apart from those whose marks, from `begin` on, are set. */
STAGE int64_t steps_in(const void *indices, int64_t begin, int64_t end, const void *marks, step_kind kind,
                       int index_bytes) {
    const int lanes = VECTOR_BYTES / index_bytes;
    i32v found = {0};
    int64_t e = begin, steps = 0;
    for (; e + lanes <= end; e += lanes) {
        i32v before, here, marked = {0};
        memcpy(&before, (const char *)indices + (e - 1) * index_bytes, sizeof before);
        memcpy(&here, (const char *)indices + e * index_bytes, sizeof here);
        if (marks)
            memcpy(&marked, (const char *)marks + (e - begin) * index_bytes, sizeof marked);
        found -= ~marked & (index_bytes == 8 ? (i32v)IS_STEP(kind, (i64v)before, (i64v)here)
                                             : IS_STEP(kind, before, here));
    }
    for (int lane = 0; lane < VECTOR_BYTES / 4; lane += index_bytes / 4)
        steps += found[lane];
    for (; e < end; e++)
        steps += (!marks || !read_index(marks, e - begin, index_bytes)) &
                 IS_STEP(kind, read_index(indices, e - 1, index_bytes), read_index(indices, e, index_bytes));
    return steps;
}

/* The first entry of each row is marked, so that no branch depends on a row's length. */
STAGE int64_t steps_in_rows(const so_rows *r, int64_t row, int64_t end_row, step_kind kind, int index_bytes) {
    const void *indptr = r->indptr;
    const int64_t begin = read_index(indptr, row, index_bytes),
                  end = read_index(indptr, end_row, index_bytes);
    if (begin < 0 || end > start_of_row(r, r->rows) ||
        steps_in(indptr, row + 1, end_row + 1, NULL, FALL, index_bytes))
        return -1;
    _Alignas(VECTOR_BYTES) char marks[MARKED_ENTRIES * sizeof(int64_t)];
    int64_t steps = 0;
    for (int64_t first = begin; first < end; first += MARKED_ENTRIES) {
        const int64_t stop = smaller(first + MARKED_ENTRIES, end), skipped = first == begin;
        memset(marks, 0, (size_t)((stop - first) * index_bytes));
        for (; row + 4 <= end_row && read_index(indptr, row + 3, index_bytes) < stop; row += 4)
            UNROLL for (int i = 0; i < 4; i++)
                memset(marks + (read_index(indptr, row + i, index_bytes) - first) * index_bytes, -1,
                       (size_t)index_bytes);
        for (int64_t start; (start = read_index(indptr, row, index_bytes)) < stop; row++)
            memset(marks + (start - first) * index_bytes, -1, (size_t)index_bytes);
        steps +=
            steps_in(r->indices, first + skipped, stop, marks + skipped * index_bytes, kind, index_bytes);
    }
    return steps;
}

/* The steps of one kind within the rows [row, end_row), or -1 if indptr falls there or points outside the
 * entries. */
KERNEL int64_t count_steps(const so_rows *r, int64_t row, int64_t end_row, step_kind kind) {
    switch (kind) {
    case FALL: return WITH_INDEX_BYTES(r->is_wide, steps_in_rows, r, row, end_row, FALL);
    case REPEAT: return WITH_INDEX_BYTES(r->is_wide, steps_in_rows, r, row, end_row, REPEAT);
    default: return WITH_INDEX_BYTES(r->is_wide, steps_in_rows, r, row, end_row, FALL_OR_REPEAT);
    }
}

typedef struct {
    so_rows r;
    int64_t tasks;
    step_kind kind;
    bool *found;
} order_job;

static void order_task(const void *job_, int64_t task) {
    const order_job *job = job_;
    if (!__atomic_load_n(job->found, __ATOMIC_RELAXED) &&
        count_steps(&job->r, first_row_of_task(&job->r, job->tasks, task),
                    first_row_of_task(&job->r, job->tasks, task + 1), job->kind))
        __atomic_store_n(job->found, true, __ATOMIC_RELAXED);
}

static int64_t survey_tasks(const so_rows *r) {
    return task_count((double)start_of_row(r, r->rows) / 2 + (double)r->rows);
}

static bool rows_rise(const so_team *team, const so_rows *r, bool strictly) {
    bool found = false;
    const order_job job = {*r, survey_tasks(r), strictly ? FALL_OR_REPEAT : FALL, &found};
    team->run(order_task, &job, job.tasks);
    return !found;
}
