/* Between a row id for each entry and compressed rows, in both directions. */
#pragma once

#include "common/rows.h"

/* Ids pass through a tile, since expand_rows writes beyond its end, into what another task owns. */
enum { EXPAND_TILE = 1024 };

typedef struct {
    const index_t *indptr;
    int64_t rows, tasks;
    index_t *ids;
} expand_job;

static void expand_task(const void *job_, int64_t task) {
    const expand_job *job = job_;
    const int64_t nnz = job->indptr[job->rows], end = part_start(nnz, job->tasks, task + 1);
    int64_t begin = part_start(nnz, job->tasks, task), row = row_at(job->indptr, job->rows, 0, begin);
    index_t tile[EXPAND_TILE + ID_RUN];
    for (; begin < end; begin += EXPAND_TILE) {
        const int64_t count = smaller(EXPAND_TILE, end - begin);
        row = expand_rows(job->indptr, row, begin, begin + count, tile);
        memcpy(job->ids + begin, tile, (size_t)count * sizeof *tile);
    }
}

static void expand(const so_team *team, const void *indptr, int64_t rows, void *ids) {
    const double cycles = (double)((const index_t *)indptr)[rows] + 4.0 * (double)rows;
    const expand_job job = {indptr, rows, task_count(cycles), ids};
    team->run(expand_task, &job, job.tasks);
}

/* A counting sort in which each task has its own share of the entries and its own counts. */
typedef struct {
    const index_t *keys, *others;
    int64_t nnz, rows, tasks;
    index_t *places; /* [tasks][rows]: counts, then where each task's next entry of a row goes */
    index_t *indices, *order;
} group_job;

static void count_task(const void *job_, int64_t task) {
    const group_job job = *(const group_job *)job_;
    index_t *counts = job.places + task * job.rows;
    memset(counts, 0, (size_t)job.rows * sizeof *counts);
    for (int64_t e = part_start(job.nnz, job.tasks, task), end = part_start(job.nnz, job.tasks, task + 1);
         e < end; e++)
        counts[job.keys[e]]++;
}

static void place_task(const void *job_, int64_t task) {
    const group_job job = *(const group_job *)job_;
    index_t *places = job.places + task * job.rows;
    for (int64_t e = part_start(job.nnz, job.tasks, task), end = part_start(job.nnz, job.tasks, task + 1);
         e < end; e++) {
        const index_t place = places[job.keys[e]]++;
        job.indices[place] = job.others[e];
        job.order[place] = (index_t)e;
    }
}

static bool group(const so_team *team, const void *keys, const void *others, int64_t nnz, int64_t rows,
                  void *indptr_, void *indices, void *order) {
    /* The counts never outgrow the entries. */
    const int64_t tasks = smaller(smaller(task_count(8.0 * (double)nnz), team->size()), 1 + nnz / (rows + 1));
    const group_job job = {keys,    others, nnz, rows, tasks, allocate(rows, tasks * sizeof(index_t)),
                           indices, order};
    if (!job.places)
        return false;
    if (!team->run(count_task, &job, tasks)) {
        free(job.places);
        return false;
    }
    index_t *indptr = indptr_, total = 0;
    for (int64_t row = 0; row < rows; row++) {
        indptr[row] = total;
        for (int64_t task = 0; task < tasks; task++) {
            const index_t count = job.places[task * rows + row];
            job.places[task * rows + row] = total;
            total += count;
        }
    }
    indptr[rows] = total;
    team->run(place_task, &job, tasks);
    free(job.places);
    return true;
}
