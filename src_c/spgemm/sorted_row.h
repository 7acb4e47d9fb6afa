/* One sorted row of a product, by the method that suits its terms.
 *
 * - Already in order: they are copied.
 * - In the columns of an earlier row, shifted: they are summed by column.
 * - Many for the width: they are summed by column, and a scan of all columns finds them in order.
 * - Few, of which few share a column: the terms themselves are sorted. This needs no array of the width.
 * - Otherwise they are summed by column, or in a hash table if the width is too large, and the distinct
 *   columns are sorted. */
#pragma once

#include "stamps.h"
#include "table.h"

enum {
    /* Up to this many columns for each entry of a row, scanning them costs less than a sort. */
    SCANNED_COLUMNS = 20,
    /* Up to this many terms for each 10 entries, sorting the terms costs less than summing them first. */
    SORTED_TERMS = 14,
};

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

KERNEL int64_t sum_by_column(const so_product *p, workspace *w, const target_row *out) {
    const bool scans = p->b.columns / SCANNED_COLUMNS <= out->expected;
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

/* The bits that number a tile's terms. */
STAGE int position_bits(const tile *t) { return 64 - __builtin_clzll((uint64_t)(t->count - 1) | 1); }

/* For a row of one tile. A key is a term's column above its position, so a column's terms stay in order. */
KERNEL int64_t sum_sorted_terms(const tile *t, const target_row *target) {
    const target_row out = *target;
    key_vec key_room[TILE_TERMS / INDEX_LANES];
    sort_key *keys = (sort_key *)key_room;
    const int bits = position_bits(t);
    const sort_key positions = ((sort_key)1 << bits) - 1;
    const int64_t count = t->count;
    for (int64_t i = 0; i < count; i += INDEX_LANES)
        *(key_vec *)(keys + i) = (key_vec)load_indices(t->columns + i) << bits | (KEY_LANES + (sort_key)i);
    sort_keys(keys, count);
    number unrounded[IS_HALF ? TILE_TERMS : 1], *sums = IS_HALF ? unrounded : (number *)out.values;
    memset(sums, 0, (size_t)out.room * sizeof *sums);
    sort_key before = keys[0] >> bits;
    int64_t at = 0;
    for (int64_t i = 0; i < count; i++) {
        const sort_key key = keys[i], column = key >> bits;
        at += before < column, before = column;
        out.columns[at] = (index_t)column;
        add_number(sums + at, t->terms[key & positions]);
    }
    if (IS_HALF)
        store_quotients(out.values, (real_t *)sums, at + 1, 1);
    return at + 1;
}

STAGE int64_t sum_row(const row_rules *rules, workspace *w, const target_row *out) {
    const so_product *p = rules->p;
    const tile *t = &w->tile;
    const int64_t columns = p->b.columns, expected = out->expected;
    const bool has_width =
        rules->affords_width || outgrows_width((double)expected, columns, STAMPED_SUM_BYTES);
    const bool fits_keys = row_is_done(t) && (uint64_t)columns - 1 <= ~(sort_key)0 >> position_bits(t);
    const bool suits_sort = columns / SCANNED_COLUMNS > expected && 10 * t->count <= SORTED_TERMS * expected;
    if (fits_keys && (suits_sort || !has_width))
        return sum_sorted_terms(t, out);
    return has_width ? sum_by_column(p, w, out) : sum_by_hash(p, w, *out);
}

/* Returns how many of the row's entries are left. */
KERNEL int64_t without_zeros(index_t *columns, stored_t *values, int64_t count) {
    ivec zeros = {0};
    int64_t at = 0, kept = 0;
    for (; at + LANES <= count * PARTS; at += LANES)
        zeros |= load(values + at) == 0;
    kept = at = any_lane((u8v)zeros) ? 0 : at / PARTS;
    for (; at < count; at++) {
        const number x = load_number(values, at);
        columns[kept] = columns[at];
        store_number(values, kept, x);
        kept += !is_zero(x);
    }
    return kept;
}

/* Begins with the row's first tile, which is not empty. Returns how many entries it wrote. */
STAGE int64_t multiply_row(const row_rules *rules, workspace *w, int64_t row, target_row out) {
    const so_product *p = rules->p;
    if (out.room == w->tile.count && is_in_order(p, &w->tile, row)) {
        for (int64_t i = 0; i < out.room; i++)
            write_term(out, i, w->tile.columns[i], w->tile.terms[i]);
        return rules->drop_zeros ? without_zeros(out.columns, out.values, out.room) : out.room;
    }
    index_t shift = 0;
    known_row *like = look_up_row(&w->known, p, &w->tile, row, &shift);
    const int64_t count = like->count && rules->affords_width ? sum_in_known_columns(p, w, like, shift, &out)
                                                              : sum_row(rules, w, &out);
    const int64_t kept = rules->drop_zeros ? without_zeros(out.columns, out.values, count) : count;
    if (!like->count && kept == count)
        like->columns = out.columns, like->count = count;
    return kept;
}
