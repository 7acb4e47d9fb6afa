/* The product at the entries of a mask: by whole rows, or by a dot product for each entry. */
#pragma once

#include "result.h"
#include "stamps.h"
#include "table.h"

typedef struct {
    const so_product *p;
    const so_rows *third; /* The mask, or for dot products the left operand. */
    stored_t *out;
    bool is_hashed;
} masked_job;

/* Only the mask's columns are cleared and read; the other sums hold leftovers. */
STAGE void sample_sums(const so_product *p, workspace *w, const index_t *columns, int64_t count,
                       stored_t *out) {
    number *sums = reserve(w, &w->sums, p->b.columns, sizeof *sums);
    if (!sums)
        return;
    for (int64_t i = 0; i < count; i++)
        sums[columns[i]] = (number){{0}};
    while (next_terms(p, &w->tile))
        add_terms(&w->tile, sums);
    for (int64_t i = 0; i < count; i++)
        store_number(out, i, sums[columns[i]]);
}

/* Sums for the columns of a row, by slot and all zero; NULL if memory ran out. */
static number *sums_for_row(workspace *w, table *h, const index_t *columns, int64_t count) {
    number *sums = reserve(w, &w->row_sums, 1 + count, sizeof *sums);
    return sums && insert_row(w, h, columns, count) ? memset(sums, 0, (size_t)(1 + count) * sizeof *sums)
                                                    : NULL;
}

STAGE void sample_table(const so_product *p, workspace *w, const index_t *columns, int64_t count,
                        stored_t *out) {
    tile *t = &w->tile;
    table h = {0};
    number *sums = sums_for_row(w, &h, columns, count);
    if (!sums)
        return;
    while (next_terms(p, t)) {
        int64_t kept = 0;
        for (int64_t i = 0, end = t->count; i < end; i++) {
            const index_t slot = cell_of(&h, t->columns[i])->slot;
            t->columns[kept] = slot, t->terms[kept] = t->terms[i];
            kept += slot != 0;
        }
        t->count = kept;
        add_terms(t, sums);
    }
    for (int64_t i = 0; i < count; i++)
        store_number(out, i, sums[cell_of(&h, columns[i])->slot]);
}

static void masked_task(const void *job_, workspace *w, int64_t task) {
    const masked_job *job = job_;
    const so_product *p = job->p;
    const index_t *indptr = job->third->indptr, *columns = job->third->indices;
    for (int64_t row = p->cut->first_row[task]; row < p->cut->first_row[task + 1] && !is_stopped(&w->tile);
         row++) {
        const int64_t at = indptr[row], count = indptr[row + 1] - at;
        if (!count)
            continue;
        start_row(p, &w->tile, row);
        job->is_hashed ? sample_table(p, w, columns + at, count, job->out + at * PARTS)
                       : sample_sums(p, w, columns + at, count, job->out + at * PARTS);
    }
    unify_nans(job->out, indptr[p->cut->first_row[task]], indptr[p->cut->first_row[task + 1]]);
}

static bool masked(const so_team *team, const so_product *p, const so_rows *mask, void *out) {
    const masked_job job = {p, mask, out,
                            !affords_width(team, p->cut, p->b.columns, sizeof(number), bytes_of(mask))};
    return run_tasks(team, masked_task, &job, p->cut->tasks, 0);
}

/* A dot product with a term for every pair of entries that meet. */
KERNEL number dot_by_pairs(const so_rows *a, int64_t row, const so_rows *right, int64_t column, tile *t) {
    const index_t *a_indptr = a->indptr, *a_inner = a->indices, *indptr = right->indptr,
                  *inner = right->indices;
    number sum = {{0}};
    for (int64_t i = a_indptr[row]; i < a_indptr[row + 1] && !is_stopped(t); i++) {
        for (int64_t j = indptr[column]; j < indptr[column + 1]; j++)
            if (a_inner[i] == inner[j])
                add_number(&sum, times(load_number(a->values, i), load_number(right->values, j)));
        book_terms(t, indptr[column + 1] - indptr[column]);
    }
    return sum;
}

/* Spreads out a row of the left operand, and runs the right one's columns past it. */
STAGE void dot_row(const masked_job *job, workspace *w, int64_t row, bool is_hashed) {
    const so_rows *a = job->third, right = job->p->b;
    const index_t *mask_indptr = job->p->a.indptr, *mask_columns = job->p->a.indices;
    const index_t *a_indptr = a->indptr, *a_inner = a->indices;
    const index_t *indptr = right.indptr, *inner = right.indices;
    const int64_t begin = a_indptr[row], end = a_indptr[row + 1];
    table h = {0};
    number *sums = is_hashed ? sums_for_row(w, &h, a_inner + begin, end - begin)
                             : reserve(w, &w->sums, a->columns, sizeof *sums);
    uint16_t *stamps = is_hashed ? NULL : stamps_for_row(w, a->columns);
    const uint16_t stamp = w->stamp;
    if (!sums || !(is_hashed || stamps))
        return;
    int64_t distinct = h.count;
    for (int64_t e = begin; e < end; e++) {
        const index_t slot = is_hashed ? cell_of(&h, a_inner[e])->slot : a_inner[e];
        add_number(sums + slot, load_number(a->values, e));
        if (!is_hashed)
            distinct += stamps[slot] < stamp, stamps[slot] = stamp;
    }
    for (int64_t entry = mask_indptr[row]; entry < mask_indptr[row + 1] && !is_stopped(&w->tile); entry++) {
        const int64_t from = indptr[mask_columns[entry]], stop = indptr[mask_columns[entry] + 1];
        number sum = {{0}};
        for (int64_t e = from; e < stop; e++) {
            const index_t slot = is_hashed ? cell_of(&h, inner[e])->slot : inner[e];
            /* An absent entry times infinity must add nothing, so the term is masked, and not its factor. */
            add_number(&sum, number_if(is_hashed ? slot != 0 : stamps[slot] == stamp,
                                       times(sums[slot], load_number(right.values, e))));
        }
        /* Duplicates have been summed first, which hides the NaN of 0 * inf + 1 * inf. */
        if (UNLIKELY(distinct < end - begin && is_infinite(sum)))
            sum = dot_by_pairs(a, row, &job->p->b, mask_columns[entry], &w->tile);
        store_number(job->out, entry, sum);
        book_terms(&w->tile, stop - from);
    }
    for (int64_t e = begin; !is_hashed && e < end; e++)
        sums[a_inner[e]] = (number){{0}};
}

static void dots_task(const void *job_, workspace *w, int64_t task) {
    const masked_job *job = job_;
    const so_cut *cut = job->p->cut;
    const index_t *indptr = job->p->a.indptr;
    for (int64_t row = cut->first_row[task]; row < cut->first_row[task + 1] && !is_stopped(&w->tile); row++)
        if (indptr[row] < indptr[row + 1])
            job->is_hashed ? dot_row(job, w, row, true) : dot_row(job, w, row, false);
    unify_nans(job->out, indptr[cut->first_row[task]], indptr[cut->first_row[task + 1]]);
}

static bool masked_dots(const so_team *team, const so_product *p, const so_rows *a, void *out) {
    const masked_job job = {p, a, out,
                            !affords_width(team, p->cut, a->columns, STAMPED_SUM_BYTES, bytes_of(&p->a))};
    return run_tasks(team, dots_task, &job, p->cut->tasks, 0);
}
