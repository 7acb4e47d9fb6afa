/* Between compressed rows and a sorted row id for each entry, in both directions.
 *
 * Both are ranks. An entry's row is how many rows end at or before it, and a row ends after as many entries
 * as have its id or a lower one. */
#pragma once

#include "common/rows.h"

enum {
    /* Ranks are written in tiles of this many, which stay in L1. */
    RANK_TILE = 1024,
    /* A tile whose runs of equal ranks are this long on average is written run by run. */
    LONG_RANK_RUN = 6,
    /* A run is written this many ranks at a time, and its excess overwritten, which saves mispredictions. */
    RANK_STORE = 8,
    /* Equal items are passed over this many at a time. */
    EQUAL_ITEMS = 16,
};

/* How many of sorted[count] are at most `bound`. */
STAGE int64_t rank_of(const index_t *sorted, int64_t count, int64_t bound) {
    return count && sorted[0] <= bound ? row_at(sorted, count - 1, 0, bound) + 1 : 0;
}

/* In the next two stages, the items sorted[rank, last_rank) lie in (begin, begin + count). */
STAGE void write_runs(const index_t *sorted, int64_t rank, int64_t last_rank, int64_t begin, int64_t count,
                      index_t *ranks) {
    for (int64_t at = 0; rank <= last_rank; rank++) {
        const int64_t stop = rank < last_rank ? sorted[rank] - begin : count;
        for (; at < stop && at + RANK_STORE <= count; at += RANK_STORE)
            UNROLL for (int i = 0; i < RANK_STORE; i++) ranks[at + i] = (index_t)rank;
        for (; at < stop; at++)
            ranks[at] = (index_t)rank;
        at = stop;
    }
}

/* Each item marks where its run begins, and a running maximum fills the rest. */
STAGE void write_marks(const index_t *sorted, int64_t rank, int64_t last_rank, int64_t begin, int64_t count,
                       index_t *ranks) {
    memset(ranks, 0, (size_t)count * sizeof *ranks);
    index_t highest = (index_t)rank;
    for (; rank + EQUAL_ITEMS <= last_rank; rank += EQUAL_ITEMS)
        if (sorted[rank] == sorted[rank + EQUAL_ITEMS - 1])
            ranks[sorted[rank] - begin] = (index_t)(rank + EQUAL_ITEMS);
        else
            UNROLL for (int i = 0; i < EQUAL_ITEMS; i++) ranks[sorted[rank + i] - begin] =
                (index_t)(rank + i + 1);
    for (; rank < last_rank; rank++)
        ranks[sorted[rank] - begin] = (index_t)(rank + 1);
    UNROLL for (int64_t i = 0; i < count; i++) ranks[i] = highest = ranks[i] > highest ? ranks[i] : highest;
}

/* The rank of `bound`, which is known to be at least `rank`, and is likely to be near it. */
STAGE int64_t next_rank(const index_t *sorted, int64_t items, int64_t rank, int64_t bound) {
    int64_t reach = 1;
    for (; rank + reach <= items && sorted[rank + reach - 1] <= bound; reach *= 4)
        rank += reach;
    return rank + rank_of(sorted + rank, smaller(reach - 1, items - rank), bound);
}

/* Writes the ranks of [begin, begin + count) among sorted[items], and returns the last. `rank` is at most the
 * first. */
KERNEL int64_t write_ranks(const index_t *sorted, int64_t items, int64_t rank, int64_t begin, int64_t count,
                           index_t *ranks) {
    rank = next_rank(sorted, items, rank, begin);
    const int64_t last_rank = next_rank(sorted, items, rank, begin + count - 1);
    if ((last_rank - rank) * LONG_RANK_RUN <= count)
        write_runs(sorted, rank, last_rank, begin, count, ranks);
    else
        write_marks(sorted, rank, last_rank, begin, count, ranks);
    return last_rank;
}

typedef struct {
    const index_t *sorted;
    int64_t count, end, tasks;
    index_t *ranks;
} rank_job;

static void rank_task(const void *job_, int64_t task) {
    const rank_job *job = job_;
    const int64_t end = part_start(job->end, job->tasks, task + 1);
    for (int64_t at = part_start(job->end, job->tasks, task), rank = 0; at < end; at += RANK_TILE)
        rank = write_ranks(job->sorted, job->count, rank, at, smaller(RANK_TILE, end - at), job->ranks + at);
}

/* ranks[i] is how many of sorted[count] are at most i, for each i in [0, end). */
static bool find_ranks(const so_team *team, const index_t *sorted, int64_t count, int64_t end,
                       index_t *ranks) {
    const double cycles = (double)end + (double)smaller(count, EQUAL_ITEMS * end);
    const rank_job job = {sorted, count, end, smaller(task_count(cycles), end), ranks};
    return team->run(rank_task, &job, job.tasks);
}

static void expand(const so_team *team, const void *indptr, int64_t rows, void *ids) {
    find_ranks(team, (const index_t *)indptr + 1, rows, ((const index_t *)indptr)[rows], ids);
}
