/* Spells out the terms of a row, a tile at a time.
 *
 * The rows of b are mostly short and of unequal lengths, so a loop over each would end in a mispredicted
 * branch. Here they are copied in whole steps, each row over the excess of the one before. Every accumulator
 * is then one flat loop, which knows nothing of patterns, half precision or complex products. */
#pragma once

#include "common/faults.h"
#include "number.h"
#include "spgemm.h"

enum {
    /* More terms spread the cost of a tile; fewer leave L1 to the accumulator. */
    TILE_TERMS = 1024,
    /* Longer steps take fewer branches, and waste more on a short row. */
    STEP = VECTOR_BYTES == 64 ? 16 : 8,
    /* The step where no row of b is longer. It moves whole vectors, so it may reach as far as the other. */
    SHORT_STEP = 8,
    /* Entries of a between the prefetch of a row of b and its use. */
    ROWS_AHEAD = 8,
    /* The entries of a row that are prefetched. The hardware follows a longer one by itself. */
    PREFETCHED_ENTRIES = 16,
    /* Terms between two looks for an interrupt: about a millisecond. */
    POLL_TERMS = 1 << 20,
};

#define UNROLL_TERMS _Pragma("GCC unroll 4")

typedef struct {
    _Alignas(CACHE_LINE) index_t columns[TILE_TERMS + STEP];
    _Alignas(CACHE_LINE) number terms[TILE_TERMS + STEP];
    int64_t count;
    /* What is left of the row: entries of a, less the terms of the first that have been taken. */
    int64_t entry, end, taken;
    int64_t begin;  /* The row's first entry of a. */
    int64_t total;  /* The terms so far, of all rows. */
    int64_t polled; /* The total at the last look for an interrupt. */
    const so_team *team;
    bool *stopped; /* Shared by all threads. Once it is set, rows end early, and nothing in them can be
                      trusted. */
} tile;

/* What a tile gets beside its columns: nothing, the values of a where those of b are ones, or the products.
 */
typedef enum { COLUMNS, WEIGHTS, PRODUCTS } contents;

STAGE bool row_is_done(const tile *t) { return t->entry == t->end; }

STAGE bool is_stopped(const tile *t) { return __atomic_load_n(t->stopped, __ATOMIC_RELAXED); }

STAGE void stop_job(const tile *t) { __atomic_store_n(t->stopped, true, __ATOMIC_RELAXED); }

/* Books terms that have been done, and ends the row if the job has stopped. */
STAGE void book_terms(tile *t, int64_t count) {
    t->total += count;
    if (UNLIKELY(t->total - t->polled > POLL_TERMS)) {
        t->polled = t->total;
        if (is_stopped(t) || t->team->interrupted())
            stop_job(t), t->entry = t->end;
    }
}

STAGE number weight_of(const stored_t *values, int64_t entry, contents what) {
    return what == COLUMNS ? (number){{0}} : load_number(values, entry);
}

STAGE void copy_step(tile *t, int64_t at, const so_rows *b, int64_t from, int step, number weight,
                     contents what) {
    memcpy(t->columns + at, (const index_t *)b->indices + from, (size_t)step * sizeof(index_t));
    if (what == COLUMNS)
        return;
    const vec ones = __builtin_convertvector(1 - LANE_NUMBERS % PARTS, vec);
    const vec turn = splat(weight.part[PARTS - 1]) * (vec){EACH_LANE(ALTERNATE, (real_t)1)};
    UNROLL for (int i = 0; i < step * PARTS; i += LANES) {
        const vec x = what == PRODUCTS ? load((const stored_t *)b->values + from * PARTS + i) : ones;
        const vec product = splat(weight.part[0]) * x;
        store_real((real_t *)(t->terms + at) + i,
                   IS_COMPLEX ? product + turn * SHUFFLE(x, x, FLIP, 1) : product);
    }
}

STAGE void prefetch_row(const so_rows *b, const index_t *coming, contents what) {
    const index_t *indptr = b->indptr, *columns = b->indices;
    __builtin_prefetch(indptr + coming[2 * ROWS_AHEAD]);
    const int64_t begin = indptr[coming[ROWS_AHEAD]];
    __builtin_prefetch(columns + begin);
    __builtin_prefetch(columns + begin + PREFETCHED_ENTRIES);
    if (what == PRODUCTS)
        prefetch_items((const stored_t *)b->values + begin * PARTS, PREFETCHED_ENTRIES * PARTS,
                       PREFETCHED_ENTRIES * PARTS + 1);
}

/* Takes entries of a while the tile then has no more than `room` terms, and whole steps stay within b. */
STAGE void take_whole_rows(const so_product *p, tile *t, int64_t room, contents what, bool prefetches) {
    const so_rows a = p->a, b = p->b;
    const index_t *inner = a.indices, *indptr = b.indptr;
    const int64_t end = t->end, last_step = b.nnz - STEP;
    int64_t count = t->count, entry = t->entry;
    for (; entry < end; entry++) {
        if (prefetches)
            prefetch_row(&b, inner + entry, what);
        int64_t from = indptr[inner[entry]], at = count;
        const int64_t stop = (indptr + 1)[inner[entry]];
        if (UNLIKELY(count + stop - from > room || stop > last_step))
            break;
        const number weight = weight_of(a.values, entry, what);
        count += stop - from;
        copy_step(t, at, &b, from, STEP, weight, what);
        while ((from += STEP) < stop)
            copy_step(t, at += STEP, &b, from, STEP, weight, what);
    }
    t->count = count, t->entry = entry;
}

/* The same, where each row of b is one short step, and the tile has room for a step for each entry. */
STAGE void take_short_rows(const so_product *p, tile *t, contents what) {
    const so_rows a = p->a, b = p->b;
    const index_t *inner = a.indices, *indptr = b.indptr;
    const int64_t end = t->end, last_step = b.nnz - STEP;
    int64_t count = t->count, entry = t->entry;
    _Pragma("GCC unroll 2") for (; entry < end; entry++) {
        const int64_t row = inner[entry], from = indptr[row];
        if (UNLIKELY(from > last_step))
            break;
        copy_step(t, count, &b, from, SHORT_STEP, weight_of(a.values, entry, what), what);
        count += indptr[row + 1] - from;
    }
    t->count = count, t->entry = entry;
}

/* Takes what fits of the next entry's row of b. Returns whether that was all the rest of it. */
STAGE bool take_part_of_row(const so_product *p, tile *t, contents what) {
    const so_rows b = p->b;
    const index_t *bounds = (const index_t *)b.indptr + ((const index_t *)p->a.indices)[t->entry];
    const int64_t at = t->count, from = bounds[0] + t->taken, left = bounds[1] - from;
    const int64_t count = smaller(left, TILE_TERMS - at), stepped = smaller(count, b.nnz - from - STEP);
    const number weight = weight_of(p->a.values, t->entry, what);
    int64_t i = 0;
    for (; i < stepped; i += STEP)
        copy_step(t, at + i, &b, from + i, STEP, weight, what);
    for (; i < count; i++) {
        t->columns[at + i] = ((const index_t *)b.indices)[from + i];
        if (what != COLUMNS)
            t->terms[at + i] = times(weight, load_number(b.values, from + i));
    }
    t->count += count, t->taken = count < left ? t->taken + count : 0;
    t->entry += count == left;
    return count == left;
}

STAGE void take_rows_that_fit(const so_product *p, tile *t, int64_t room, contents what) {
    if (p->cut->prefetches && t->end + 2 * ROWS_AHEAD <= p->a.nnz)
        take_whole_rows(p, t, room, what, true);
    else if (p->cut->has_short_rows && (what == COLUMNS || p->a.values) &&
             t->count + (t->end - t->entry) * SHORT_STEP <= room)
        take_short_rows(p, t, what);
    else
        take_whole_rows(p, t, room, what, false);
}

STAGE void expand(const so_product *p, tile *t, contents what) {
    t->count = 0;
    for (bool in_part = t->taken; !in_part || take_part_of_row(p, t, what); in_part = true) {
        take_rows_that_fit(p, t, TILE_TERMS, what);
        if (row_is_done(t))
            break;
    }
    book_terms(t, t->count);
}

KERNEL void expand_terms(const so_product *p, tile *t) {
    p->b.values ? expand(p, t, PRODUCTS) : expand(p, t, WEIGHTS);
}

KERNEL void expand_columns(const so_product *p, tile *t) { expand(p, t, COLUMNS); }

STAGE void start_row(const so_product *p, tile *t, int64_t row) {
    const index_t *indptr = p->a.indptr;
    t->begin = t->entry = indptr[row], t->end = indptr[row + 1], t->taken = t->count = 0;
}

/* These replace the tile with the row's next one. They return false, and leave it, if there is none. */
STAGE bool next_terms(const so_product *p, tile *t) { return !row_is_done(t) && (expand_terms(p, t), true); }

STAGE bool next_columns(const so_product *p, tile *t) {
    return !row_is_done(t) && (expand_columns(p, t), true);
}

/* Whether the row's first tile is all of it, with rising columns, as after scaling by a diagonal matrix on
 * either side. Rows that merge several longer rows of b are seldom so, and are not looked at. */
STAGE bool is_in_order(const so_product *p, const tile *t, int64_t row) {
    const int64_t entries = t->end - ((const index_t *)p->a.indptr)[row];
    if (!row_is_done(t) || (entries > 1 && entries < t->count))
        return false;
    for (int64_t i = 1; i < t->count; i++)
        if (t->columns[i - 1] >= t->columns[i])
            return false;
    return true;
}

/* The terms in the tile and in the rest of its row. */
STAGE int64_t terms_left(const so_product *p, const tile *t) {
    const index_t *inner = p->a.indices, *indptr = p->b.indptr;
    int64_t terms = t->count - t->taken;
    for (int64_t entry = t->entry; entry < t->end; entry++)
        terms += indptr[inner[entry] + 1] - indptr[inner[entry]];
    return terms;
}

/* sums[column] += term, for each of the tile's terms. */
STAGE void add_terms(const tile *t, number *sums) {
    UNROLL_TERMS for (int64_t i = 0, count = t->count; i < count; i++)
        add_number(sums + t->columns[i], t->terms[i]);
}
