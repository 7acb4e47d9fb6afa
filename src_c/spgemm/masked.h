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
    add_row_terms(p, w, sums);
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
    for (bool has_tile = next_terms(p, t); has_tile; has_tile = more_terms(p, w, sums)) {
        /* A tile that may be drawn from keeps all its terms in place. Slot 0 takes the unwanted ones. */
        const bool keeps_all = LIMITS_CHAINS && !row_is_done(t);
        int64_t kept = 0;
        for (int64_t i = 0, end = t->count; i < end; i++) {
            const index_t slot = cell_of(&h, t->columns[i])->slot;
            t->columns[kept] = slot, t->terms[kept] = t->terms[i];
            kept += keeps_all | (slot != 0);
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
    return run_tasks(team, masked_task, &job, p->cut->tasks);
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

/* The left operand's row in hand, by inner index: in a hash table, or else in stamped arrays of its width. */
typedef struct {
    table h;
    number *sums;
    uint16_t *stamps, stamp;
    bool is_hashed;
} spread_row;

STAGE index_t slot_of(const spread_row *row, index_t inner) {
    return row->is_hashed ? cell_of(&row->h, inner)->slot : inner;
}

/* Adds the entries [begin, end) of `a` to the row's sums. Returns how many distinct indices they have. */
STAGE int64_t spread_entries(workspace *w, const spread_row *row, const so_rows *a, int64_t begin,
                             int64_t end) {
    const index_t *inner = a->indices;
    const int64_t most = most_drawn(end - begin, a->columns);
    void *memory = most ? reserve_uncleared(w, &w->carried, most, drawn_row_bytes(PARTS)) : NULL;
    carries c = memory ? start_carries(memory, most, PARTS) : (carries){0};
    int64_t distinct = row->h.count;
    for (int64_t e = begin; e < end; e++) {
        const index_t slot = slot_of(row, inner[e]);
        add_number(row->sums + slot, load_number(a->values, e));
        if (!row->is_hashed)
            distinct += row->stamps[slot] < row->stamp, row->stamps[slot] = row->stamp;
        for (int draw = 0; ends_chain(e - begin) && memory && draw < DRAWS; draw++)
            carry_row(&c, (real_t *)row->sums, slot_of(row, inner[e - drawn_term(e - begin, draw)]), 0);
    }
    settle_carries(&c, (real_t *)row->sums);
    return distinct;
}

/* Adds the products of the row with the entries [begin, end) of the right operand to `sum`. */
STAGE number add_products(const spread_row *row, const so_rows *right, int64_t begin, int64_t end,
                          number sum) {
    for (int64_t e = begin; e < end; e++) {
        const index_t slot = slot_of(row, ((const index_t *)right->indices)[e]);
        /* An absent entry times infinity must add nothing, so the term is masked, and not its factor. */
        add_number(&sum, number_if(row->is_hashed ? slot != 0 : row->stamps[slot] == row->stamp,
                                   times(row->sums[slot], load_number(right->values, e))));
    }
    return sum;
}

STAGE number dot_product(const spread_row *row, const so_rows *right, int64_t begin, int64_t end) {
    number low = {{0}}, high = {{0}};
    if (!is_long_sum(end - begin))
        return add_products(row, right, begin, end, low);
    for (; begin < end; begin += LONGEST_CHAIN) {
        low = add_products(row, right, begin, smaller(begin + LONGEST_CHAIN, end), low);
        UNROLL for (int i = 0; i < PARTS; i++) carry_real(high.part + i, low.part + i);
    }
    return high;
}

/* Spreads out a row of the left operand, and runs the right one's columns past it. */
STAGE void dot_row(const masked_job *job, workspace *w, int64_t row, bool is_hashed) {
    const so_rows *a = job->third, right = job->p->b;
    const index_t *mask_indptr = job->p->a.indptr, *mask_columns = job->p->a.indices;
    const index_t *a_indptr = a->indptr, *a_inner = a->indices;
    const index_t *indptr = right.indptr;
    const int64_t begin = a_indptr[row], end = a_indptr[row + 1];
    table h = {0};
    number *sums = is_hashed ? sums_for_row(w, &h, a_inner + begin, end - begin)
                             : reserve(w, &w->sums, a->columns, sizeof *sums);
    uint16_t *stamps = is_hashed ? NULL : stamps_for_row(w, a->columns);
    if (!sums || !(is_hashed || stamps))
        return;
    const spread_row left = {h, sums, stamps, w->stamp, is_hashed};
    const int64_t distinct = spread_entries(w, &left, a, begin, end);
    for (int64_t entry = mask_indptr[row]; entry < mask_indptr[row + 1] && !is_stopped(&w->tile); entry++) {
        const int64_t from = indptr[mask_columns[entry]], stop = indptr[mask_columns[entry] + 1];
        number sum = dot_product(&left, &right, from, stop);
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
    return run_tasks(team, dots_task, &job, p->cut->tasks);
}
