/* Sums the duplicates in sorted compressed rows, where they lie. */
#pragma once

#include "items.h"
#include "row_order.h"

/* A task's whole rows. */
typedef struct {
    int64_t row, entry; /* Where they begin. */
    int64_t duplicates;
    int64_t target, waiting_end; /* Where their entries go, and up to where those wait in the spare arrays. */
} row_share;

typedef struct {
    so_rows r;
    int64_t tasks;
    row_share *shares; /* [tasks + 1] */
    /* A task may overwrite only its own entries. What belongs before those waits here, at the same position.
     */
    index_t *spare_indices;
    char *spare_values;
} duplicates_job;

static void survey_task(const void *job_, int64_t task) {
    const duplicates_job *job = job_;
    row_share *share = &job->shares[task];
    share->duplicates = count_steps(&job->r, share->row, share[1].row, REPEAT);
}

typedef union {
    uint64_t integer;
    float singles[2];
    double doubles[2];
} number;

/* Integers wrap, and the sum of bools is whether either is set. Only the low bytes of `integer` count. */
STAGE void add_number(number *sum, number term, char kind, int size) {
    const int parts = kind == 'c' ? 2 : 1;
    if (kind == 'b')
        sum->integer = (sum->integer | term.integer) != 0;
    else if (kind == 'i')
        sum->integer += term.integer;
    else
        for (int i = 0; i < parts; i++)
            size / parts == 4 ? (void)(sum->singles[i] += term.singles[i])
                              : (void)(sum->doubles[i] += term.doubles[i]);
}

STAGE number number_at(const void *values, int64_t position, int size) {
    number value = {0};
    move_item(&value, 0, values, position, size);
    return value;
}

/* Where the next row and entry are read, and where that entry goes. */
typedef struct {
    int64_t row, entry, target;
} cursor;

/* Sums rows into the given arrays, up to `end_row` or until the target reaches `end_target`. */
STAGE cursor sum_rows(const so_rows *r, cursor at, int64_t end_row, int64_t end_target, index_t *new_indices,
                      char *new_values, char kind, int size) {
    index_t *indptr = r->indptr;
    const index_t *indices = r->indices;
    const char *values = r->values;
    for (; at.row < end_row && at.target < end_target; indptr[++at.row] = (index_t)at.target)
        for (const int64_t end = indptr[at.row + 1]; at.entry < end; at.target++) {
            const index_t index = indices[at.entry];
            number sum = number_at(values, at.entry++, size);
            for (; at.entry < end && indices[at.entry] == index; at.entry++)
                add_number(&sum, number_at(values, at.entry, size), kind, size);
            new_indices[at.target] = index;
            move_item(new_values, at.target, &sum, 0, size);
        }
    return at;
}

STAGE void sum_share(const duplicates_job *job, row_share *share, char kind, int size) {
    cursor at = {share->row, share->entry, share->target};
    at = sum_rows(&job->r, at, share[1].row, share->entry, job->spare_indices, job->spare_values, kind, size);
    share->waiting_end = at.target;
    sum_rows(&job->r, at, share[1].row, INT64_MAX, job->r.indices, job->r.values, kind, size);
}

static void sum_task(const void *job_, int64_t task) {
    const duplicates_job *job = job_;
    row_share *share = &job->shares[task];
    const int size = job->r.item_bytes;
    switch (job->r.kind) {
    case 'b': sum_share(job, share, 'b', 1); break;
    case 'f': size == 4 ? sum_share(job, share, 'f', 4) : sum_share(job, share, 'f', 8); break;
    case 'c': size == 8 ? sum_share(job, share, 'c', 8) : sum_share(job, share, 'c', 16); break;
    default: WITH_ITEM_BYTES(size, sum_share, job, share, 'i');
    }
}

/* Each task moves a slice of every share's waiting entries, since the later shares have far more. */
static void deliver_task(const void *job_, int64_t task) {
    const duplicates_job *job = job_;
    const int size = job->r.item_bytes;
    for (const row_share *share = job->shares + 1; share < job->shares + job->tasks; share++) {
        const int64_t waiting = share->waiting_end - share->target;
        const int64_t begin = share->target + part_start(waiting, job->tasks, task);
        const size_t count = (size_t)(share->target + part_start(waiting, job->tasks, task + 1) - begin);
        memcpy((index_t *)job->r.indices + begin, job->spare_indices + begin, count * sizeof(index_t));
        memcpy((char *)job->r.values + begin * size, job->spare_values + begin * size, count * (size_t)size);
    }
}

/* One task for each thread, since more would make more entries wait. No sum crosses a task. */
static bool sum_duplicates(const so_team *team, const so_rows *r) {
    row_share shares[MAX_TASKS + 1];
    duplicates_job job = {*r, slot_count(team, survey_tasks(r)), .shares = shares};
    for (int64_t task = 0; task <= job.tasks; task++) {
        const int64_t row = first_row_of_task(r, job.tasks, task);
        shares[task] = (row_share){.row = row, .entry = start_of_row(r, row)};
    }
    if (job.tasks == 1) {
        sum_task(&job, 0);
        return true;
    }
    team->run(survey_task, &job, job.tasks);
    for (row_share *share = shares; share < shares + job.tasks; share++)
        share[1].target = share->target + share[1].entry - share->entry - share->duplicates;
    const int64_t kept = shares[job.tasks].target;
    if (kept == shares[job.tasks].entry)
        return true;
    /* Only the pages that entries wait in are ever touched. */
    job.spare_indices = allocate(kept, (int64_t)sizeof(index_t) + r->item_bytes);
    if (!job.spare_indices)
        return false;
    job.spare_values = (char *)(job.spare_indices + kept);
    team->run(sum_task, &job, job.tasks);
    team->run(deliver_task, &job, job.tasks);
    free(job.spare_indices);
    return true;
}
