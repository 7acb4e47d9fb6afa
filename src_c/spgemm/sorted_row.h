/* One sorted row of a product, by the method that suits its terms.
 *
 * - Already in order: they are copied.
 * - In the columns of an earlier row, shifted: they are summed by column.
 * - Many for the width: they are summed by column, and a scan of all columns finds them in order.
 * - Few, of which few share a column: the terms themselves are sorted.
 * - Otherwise they are summed by column, or in a hash table if the width is too large, and the distinct
 *   columns are sorted. */
#pragma once

#include "sorted_terms.h"
#include "stamps.h"
#include "table.h"

enum {
    /* Up to this many columns for each entry of a row, scanning them costs less than a sort. */
    SCANNED_COLUMNS = 20,
    /* Up to this many terms for each 10 entries, sorting the terms costs less than summing them first. */
    SORTED_TERMS = 14,
    /* Up to this many terms are sorted in registers, and their rows may go together: see short_rows.h. */
    SHORT_ROW_TERMS = SORT_BLOCK * INDEX_LANES,
    /* Bounds the votes of the latest rows, so that a change is soon followed. */
    MOST_VOTES = 8,
};

/* A row's vote on taking the next ones together, which is done while the votes add up to more than 0. */
typedef enum { REGULAR_ROW = -2, OTHER_ROW = -1, IRREGULAR_SHORT_ROW = 1 } row_kind;

STAGE void note_row(workspace *w, row_kind kind) {
    if (kind > 0 ? w->votes < MOST_VOTES : w->votes > -MOST_VOTES)
        w->votes += kind;
}

typedef struct {
    const so_product *p;
    bool drop_zeros, affords_width;
} row_rules;

/* A row of the result. If it has been counted, `room` and `expected` are both its number of entries. */
typedef struct {
    index_t *columns;
    stored_t *values;
    int64_t room, expected;
} target_row;

/* Moves the sums at list[i] + shift into the row. */
STAGE void write_sums(number *sums, const index_t *list, int64_t count, index_t shift, target_row out) {
    UNROLL_TERMS for (int64_t i = 0; i < count; i++) {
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

/* Each of these begins with the row's first tile, and returns its number of entries: 0 if the job has
 * stopped. */
KERNEL int64_t sum_in_known_columns(const so_product *p, workspace *w, const known_row *like, index_t shift,
                                    const target_row *out) {
    number *sums = reserve(w, &w->sums, p->b.columns, sizeof *sums);
    if (!sums)
        return 0;
    do
        add_terms(&w->tile, sums);
    while (more_terms(p, w, sums));
    write_sums(sums, like->columns, like->count, shift, *out);
    return like->count;
}

KERNEL int64_t sum_by_column(const so_product *p, workspace *w, bool scans, const target_row *out) {
    const int64_t count = scans ? sum_and_scan(p, w, out->room) : sum_and_list(p, w);
    if (count && !scans)
        sort_keys(w->list.data, count);
    write_sums(w->sums.data, w->list.data, count, 0, *out);
    return count;
}

KERNEL int64_t sum_by_hash(const so_product *p, workspace *w, target_row out) {
    table h = {0};
    const number *sums = sum_in_table(p, w, &h);
    if (!sums)
        return 0;
    index_t *list = memmove(h.columns, h.columns + 1, (size_t)h.count * sizeof *list);
    sort_keys((sort_key *)list, h.count);
    for (int64_t i = 0; i < h.count; i++) {
        out.columns[i] = list[i];
        store_number(out.values, i, sums[cell_of(&h, list[i])->slot]);
    }
    return h.count;
}

STAGE int64_t sum_row(const row_rules *rules, workspace *w, const target_row *out) {
    const so_product *p = rules->p;
    const tile *t = &w->tile;
    const int64_t columns = p->b.columns, expected = out->expected;
    const bool has_width =
        rules->affords_width || outgrows_width((double)expected, columns, STAMPED_SUM_BYTES);
    const bool fits_keys = row_is_done(t) && t->count <= most_sorted_terms(p);
    const bool scans = has_width && columns / SCANNED_COLUMNS <= expected;
    if (fits_keys && t->count <= SHORT_ROW_TERMS)
        note_row(w, scans || t->count > 2 * expected ? OTHER_ROW : IRREGULAR_SHORT_ROW);
    if (fits_keys && !scans && (10 * t->count <= SORTED_TERMS * expected || !has_width)) {
        tiled_rows one;
        one.count = 1, one.starts[0] = 0, one.starts[1] = (int32_t)t->count;
        sum_sorted_terms(p, t, &one, out->columns, out->values, out->room);
        return one.starts[1];
    }
    return has_width ? sum_by_column(p, w, scans, out) : sum_by_hash(p, w, *out);
}

STAGE bool may_hold_zero(const stored_t *values, int64_t count) {
    ivec zeros = {0};
    int64_t at = 0;
    for (; at + LANES <= count * PARTS; at += LANES)
        zeros |= load(values + at) == 0;
    if (at < count * PARTS)
        zeros |= (load_first(values + at, count * PARTS - at) == 0) &
                 (LANE_NUMBERS < (lane_int)(count * PARTS - at));
    return any_lane((u8v)zeros);
}

/* Moves those of the entries [from, end) that are not zero down to `to`, and returns where they end. */
KERNEL int64_t keep_nonzeros(target_row out, int64_t from, int64_t end, int64_t to) {
    for (; from < end; from++) {
        const number x = load_number(out.values, from);
        out.columns[to] = out.columns[from];
        store_number(out.values, to, x);
        to += !is_zero(x);
    }
    return to;
}

STAGE int64_t kept_entries(const row_rules *rules, target_row out, int64_t count) {
    return rules->drop_zeros && may_hold_zero(out.values, count) ? keep_nonzeros(out, 0, count, 0) : count;
}

/* Begins with the row's first tile, which is not empty. Returns how many entries it wrote. */
STAGE int64_t multiply_row(const row_rules *rules, workspace *w, int64_t row, target_row out) {
    const so_product *p = rules->p;
    if (out.room == w->tile.count && is_in_order(p, &w->tile, row)) {
        for (int64_t i = 0; i < out.room; i++)
            write_term(out, i, w->tile.columns[i], w->tile.terms[i]);
        note_row(w, OTHER_ROW);
        return kept_entries(rules, out, out.room);
    }
    index_t shift = 0;
    known_row *like = look_up_row(&w->known, p, &w->tile, row, &shift);
    const bool is_known = like->count && rules->affords_width;
    if (is_known)
        note_row(w, REGULAR_ROW);
    const int64_t count = is_known ? sum_in_known_columns(p, w, like, shift, &out) : sum_row(rules, w, &out);
    const int64_t kept = kept_entries(rules, out, count);
    if (!like->count && kept == count)
        like->columns = out.columns, like->count = count;
    return kept;
}
