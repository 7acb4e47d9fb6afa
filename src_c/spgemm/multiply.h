/* The whole product, with sorted rows. Each row takes the method that suits its terms.
 *
 * - Already in order: they are copied.
 * - In the columns of an earlier row, shifted: they are summed by column.
 * - Many for the width: they are summed by column, and a scan of all columns finds them in order.
 * - Few, of which few share a column: the terms themselves are sorted. This needs no array of the width.
 * - Otherwise they are summed by column, or in a hash table if the width is too large, and the distinct
 *   columns are sorted. */
#pragma once

#include "result.h"
#include "stamps.h"
#include "table.h"

enum {
    /* Up to this many columns for each entry of a row, scanning them costs less than a sort. */
    SCANNED_COLUMNS = 32,
    /* Up to this many terms for each entry, sorting the terms costs less than summing them first. */
    SORTED_TERMS = 2,
};

typedef struct {
    const so_product *p;
    const so_result *out;
    bool drop_zeros, affords_width;
} multiply_job;

/* A row of the result. */
typedef struct {
    index_t *columns;
    stored_t *values;
    int64_t count;
} target_row;

/* Moves the sums at list[i] + shift into the row. */
STAGE void write_sums(number *sums, const index_t *list, index_t shift, target_row out) {
    UNROLL_TERMS for (int64_t i = 0; i < out.count; i++) {
        const int64_t column = list[i] + shift;
        out.columns[i] = (index_t)column;
        store_number(out.values, i, take_sum(sums, column));
    }
}

/* An entry with one term. Like any sum it starts from 0, which makes -0.0 positive. */
STAGE void write_term(target_row out, int64_t place, index_t column, number term) {
    number sum = {{0}};
    add_number(&sum, term);
    out.columns[place] = column;
    store_number(out.values, place, sum);
}

/* Each of these begins with the row's first tile. */
KERNEL void sum_in_known_columns(const so_product *p, workspace *w, const index_t *columns, index_t shift,
                                 target_row out) {
    number *sums = reserve(w, &w->sums, p->b.columns, sizeof *sums);
    if (!sums)
        return;
    do
        add_terms(&w->tile, sums);
    while (more_terms(p, w, sums));
    write_sums(sums, columns, shift, out);
}

KERNEL void sum_by_column(const so_product *p, workspace *w, target_row out) {
    const bool scans = p->b.columns / SCANNED_COLUMNS <= out.count;
    if (!(scans ? sum_and_scan(p, w, out.count) : sum_and_list(p, w)))
        return;
    if (!scans)
        sort_keys(w->list.data, out.count);
    write_sums(w->sums.data, w->list.data, 0, out);
}

KERNEL void sum_by_hash(const so_product *p, workspace *w, target_row out) {
    table h = {0};
    const number *sums = sum_in_table(p, w, &h);
    if (!sums)
        return;
    index_t *list = memmove(h.columns, h.columns + 1, (size_t)out.count * sizeof *list);
    sort_keys((sort_key *)list, out.count);
    for (int64_t i = 0; i < out.count; i++) {
        out.columns[i] = list[i];
        store_number(out.values, i, sums[cell_of(&h, list[i])->slot]);
    }
}

/* The bits that number a tile's terms. */
STAGE int position_bits(const tile *t) { return 64 - __builtin_clzll((uint64_t)(t->count - 1) | 1); }

/* For a row of one tile. A key is a term's column above its position, so a column's terms stay in order. */
KERNEL void sum_sorted_terms(const tile *t, target_row out) {
    key_vec key_room[TILE_TERMS / INDEX_LANES];
    sort_key *keys = (sort_key *)key_room;
    const int bits = position_bits(t);
    const sort_key positions = ((sort_key)1 << bits) - 1;
    const int64_t count = t->count;
    for (int64_t i = 0; i < count; i += INDEX_LANES)
        *(key_vec *)(keys + i) = (key_vec)load_indices(t->columns + i) << bits | (KEY_LANES + (sort_key)i);
    sort_keys(keys, count);
    if (count == out.count) {
        UNROLL_TERMS for (int64_t i = 0; i < count; i++) {
            const sort_key key = keys[i];
            write_term(out, i, (index_t)(key >> bits), t->terms[key & positions]);
        }
        return;
    }
    number unrounded[IS_HALF ? TILE_TERMS : 1], *sums = IS_HALF ? unrounded : (number *)out.values;
    memset(sums, 0, (size_t)out.count * sizeof *sums);
    sort_key before = keys[0] >> bits;
    UNROLL_TERMS for (int64_t i = 0, at = 0; i < count; i++) {
        const sort_key key = keys[i], column = key >> bits;
        at += before < column, before = column;
        out.columns[at] = (index_t)column;
        add_number(sums + at, t->terms[key & positions]);
    }
    if (IS_HALF)
        store_quotients(out.values, (real_t *)sums, out.count, 1);
}

STAGE void sum_row(const multiply_job *job, workspace *w, target_row out) {
    const so_product *p = job->p;
    const tile *t = &w->tile;
    const int64_t columns = p->b.columns;
    const bool has_width =
        job->affords_width || outgrows_width((double)out.count, columns, STAMPED_SUM_BYTES);
    const bool fits_keys = row_is_done(t) && (uint64_t)columns - 1 <= ~(sort_key)0 >> position_bits(t);
    const bool suits_sort = columns / SCANNED_COLUMNS > out.count && t->count <= SORTED_TERMS * out.count;
    if (fits_keys && (suits_sort || !has_width))
        sum_sorted_terms(t, out);
    else
        has_width ? sum_by_column(p, w, out) : sum_by_hash(p, w, out);
}

/* Returns how many entries are left. */
KERNEL int64_t without_zeros(target_row row) {
    ivec zeros = {0};
    int64_t at = 0, kept = 0;
    for (; at + LANES <= row.count * PARTS; at += LANES)
        zeros |= load(row.values + at) == 0;
    kept = at = any_lane((u8v)zeros) ? 0 : at / PARTS;
    for (; at < row.count; at++) {
        const number x = load_number(row.values, at);
        row.columns[kept] = row.columns[at];
        store_number(row.values, kept, x);
        kept += !is_zero(x);
    }
    return kept;
}

/* Returns how many entries it wrote. */
STAGE int64_t multiply_row(const multiply_job *job, workspace *w, int64_t row, target_row out) {
    const so_product *p = job->p;
    start_row(p, &w->tile, row);
    next_terms(p, &w->tile);
    if (is_stopped(&w->tile))
        return 0;
    if (out.count == w->tile.count && is_in_order(p, &w->tile, row)) {
        for (int64_t i = 0; i < out.count; i++)
            write_term(out, i, w->tile.columns[i], w->tile.terms[i]);
        return job->drop_zeros ? without_zeros(out) : out.count;
    }
    index_t shift = 0;
    known_row *like = look_up_row(&w->known, p, &w->tile, row, &shift);
    if (like->count && job->affords_width)
        sum_in_known_columns(p, w, like->columns, shift, out);
    else
        sum_row(job, w, out);
    const int64_t kept = job->drop_zeros ? without_zeros(out) : out.count;
    if (!like->count && kept == out.count)
        like->columns = out.columns, like->count = out.count;
    return kept;
}

static void multiply_task(const void *job_, workspace *w, int64_t task) {
    const multiply_job *job = job_;
    const so_product *p = job->p;
    index_t *indptr = job->out->indptr, *indices = job->out->indices;
    stored_t *values = job->out->values;
    int64_t at = p->cut->first_entry[task];
    for (int64_t row = p->cut->first_row[task], end = p->cut->first_row[task + 1];
         row < end && !is_stopped(&w->tile); row++) {
        const target_row out = {indices + at, values + at * PARTS, indptr[row + 1]};
        if (out.count)
            at += multiply_row(job, w, row, out);
        indptr[row + 1] = (index_t)at;
    }
    unify_nans(values, p->cut->first_entry[task], at);
}

static bool multiply(const so_team *team, const so_product *p, bool drop_zeros, const so_result *out) {
    const so_cut *cut = p->cut;
    const double bytes = bytes_of(&(so_rows){.rows = p->a.rows, .nnz = cut->first_entry[cut->tasks]});
    const multiply_job job = {p, out, drop_zeros,
                              affords_width(team, cut, p->b.columns, STAMPED_SUM_BYTES, bytes)};
    if (!run_tasks(team, multiply_task, &job, cut->tasks))
        return false;
    close_gaps(cut, out);
    return true;
}
