/* Counts the distinct columns of each row of a product. */
#pragma once

#include "result.h"
#include "stamps.h"
#include "table.h"

enum {
    /* Up to this many columns for each term of a row, reading all stamps once beats reading one for each
       term. */
    TALLIED_COLUMNS = INDEX_LANES / 2,
    /* Terms for each column between two looks at whether a row is full. */
    FILLING_TERMS = 4,
    /* A sample refuses a product alone if half of it puts the size at this many times the limit. */
    SURE_EXCESS = 4,
};

typedef struct {
    const so_product *p;
    bool is_stamped;
    int64_t row_limit, limit;
    index_t *indptr;
    int64_t *total;  /* Of the rows so far. */
    double *samples; /* [tasks] */
} count_job;

/* These begin with the row's first tile. */
STAGE int64_t count_by_stamps(const so_product *p, tile *t, uint16_t *stamps, uint16_t stamp, int64_t limit) {
    int64_t distinct = 0;
    do {
        UNROLL_TERMS for (int64_t i = 0, count = t->count; i < count; i++) {
            const int64_t column = t->columns[i];
            distinct += stamps[column] < stamp;
            stamps[column] = stamp;
        }
    } while (distinct < limit && next_columns(p, t));
    return distinct;
}

STAGE int64_t stamped_columns(const uint16_t *stamps, int64_t columns, uint16_t stamp) {
    int64_t distinct = 0;
    for (int64_t at = 0; at < columns; at += WORD_BITS)
        distinct += __builtin_popcountll(matching_bits(stamps + at, stamp));
    return distinct;
}

/* A row with very many terms for its width often has all columns long before its end. */
STAGE int64_t count_by_scan(const so_product *p, tile *t, uint16_t *stamps, uint16_t stamp) {
    const int64_t columns = p->b.columns, step = FILLING_TERMS * columns;
    int64_t look_at = t->total + step;
    do {
        UNROLL_TERMS for (int64_t i = 0, count = t->count; i < count; i++) stamps[t->columns[i]] = stamp;
        if (t->total >= look_at &&
            (look_at = t->total + step, stamped_columns(stamps, columns, stamp) == columns))
            return columns;
    } while (next_columns(p, t));
    return stamped_columns(stamps, columns, stamp);
}

KERNEL int64_t count_in_table(const so_product *p, workspace *w, int64_t limit) {
    table h = {0};
    while (insert_tile(w, &h) && h.count < limit && next_columns(p, &w->tile))
        continue;
    return h.count;
}

STAGE int64_t count_row(const count_job *job, workspace *w) {
    const so_product *p = job->p;
    const int64_t limit = job->row_limit, columns = p->b.columns;
    if (!job->is_stamped)
        return smaller(count_in_table(p, w, limit), limit);
    uint16_t *stamps = stamps_for_row(w, columns);
    if (!stamps)
        return 0;
    if (limit == columns && columns / TALLIED_COLUMNS <= terms_left(p, &w->tile))
        return count_by_scan(p, &w->tile, stamps, w->stamp);
    return smaller(count_by_stamps(p, &w->tile, stamps, w->stamp, limit), limit);
}

static void count_task(const void *job_, workspace *w, int64_t task) {
    const count_job *job = job_;
    const so_product *p = job->p;
    if (p->cut->first_drafted[task] >= 0)
        return;
    const int64_t room = job->limit - __atomic_load_n(job->total, __ATOMIC_RELAXED),
                  end = p->cut->first_row[task + 1];
    int64_t entries = 0;
    index_t shift;
    for (int64_t row = p->cut->first_row[task]; row < end && entries <= room && !is_stopped(&w->tile);
         row++) {
        start_row(p, &w->tile, row);
        next_columns(p, &w->tile);
        int64_t count = smaller(w->tile.count, job->row_limit);
        if (count && !is_in_order(p, &w->tile, row)) {
            known_row *like = look_up_row(&w->known, p, &w->tile, row, &shift);
            count = like->count = like->count ? like->count : count_row(job, w);
        }
        job->indptr[row + 1] = (index_t)count, entries += count;
    }
    p->cut->first_entry[task + 1] = entries;
    __atomic_fetch_add(job->total, entries, __ATOMIC_RELAXED);
}

/* The entries for each term in a task's last row. A row is last with a chance in proportion to its work. */
static void sample_task(const void *job_, workspace *w, int64_t task) {
    const count_job *job = job_;
    tile *t = &w->tile;
    const int64_t before = t->total;
    start_row(job->p, t, job->p->cut->first_row[task + 1] - 1);
    const int64_t count =
        !is_stopped(&w->tile) && next_columns(job->p, t) && t->count ? count_row(job, w) : 0;
    while (count && next_columns(job->p, t))
        continue;
    job->samples[task] = count ? (double)count / (double)(t->total - before) : 0;
}

/* Gives every row the same room. */
static void allot_room(so_cut *cut, int64_t room, index_t *indptr) {
    for (int64_t task = 0; task <= cut->tasks; task++)
        cut->first_entry[task] = cut->first_row[task] * room;
    for (int64_t row = 0; row < cut->first_row[cut->tasks]; row++)
        indptr[row + 1] = (index_t)room;
}

static bool count_entries(const so_team *team, const so_product *p, int64_t row_limit, int64_t limit,
                          void *indptr) {
    so_cut *cut = p->cut;
    const int64_t columns = p->b.columns;
    if (row_limit < columns && row_limit <= smaller(p->a.nnz, limit) / larger(p->a.rows, 1)) {
        allot_room(cut, row_limit, indptr);
        return true;
    }
    const bool is_stamped = prefers_width(team, p, sizeof(uint16_t));
    int64_t total = 0, excessive = 0, drafted = 0;
    for (int64_t task = 0; task < cut->tasks; task++)
        if (cut->first_drafted[task] >= 0)
            drafted++, total += cut->first_entry[task + 1];
    double samples[MAX_TASKS], estimate = 0;
    const count_job job = {p, is_stamped, smaller(row_limit, columns), limit, indptr, &total, samples};
    if (fmin(cut->terms, (double)p->a.rows * (double)job.row_limit) > (double)limit) {
        if (!run_tasks(team, sample_task, &job, cut->tasks))
            return false;
        for (int64_t task = 0; task < cut->tasks; task++) {
            estimate += cut->terms * samples[task] / (double)cut->tasks;
            excessive += cut->terms * samples[task] > SURE_EXCESS * (double)limit;
        }
    }
    /* With few tasks, some row is a large part of the work, and the samples do not stand for equal shares. */
    const bool is_sure = cut->tasks > MAX_TASKS * 7 / 8 && 2 * excessive > cut->tasks;
    if (!is_sure && drafted < cut->tasks && !run_tasks(team, count_task, &job, cut->tasks))
        return false;
    if (is_sure || total > limit)
        cut->first_entry[cut->tasks] = larger((int64_t)fmin(round(estimate), 0x1p62), total);
    else
        place_tasks(cut);
    return true;
}
