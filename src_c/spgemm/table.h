/* A hash table that numbers a row's distinct columns, in the order of their first terms.
 *
 * It stands in for arrays of the result's width where that is too large. Its size follows the row's. */
#pragma once

#include "workspace.h"

enum {
    /* A table of up to this many columns is kept an eighth full, which saves mispredicted branches. A larger
     * one is kept half full, which saves cache. */
    ROOMY_TABLE = 2048,
};

typedef struct {
    index_t column, slot; /* Slots start from 1, and an empty cell has 0. */
} cell;

/* All zeros is a table with no room yet. */
typedef struct {
    cell *cells;
    index_t *columns; /* By slot. */
    int64_t count, room;
    int bits;
} table;

/* The cell that holds the column, or the empty one where it belongs. */
STAGE cell *cell_of(const table *h, index_t column) {
    uint64_t at = hash_to_bits((uint64_t)column, h->bits);
    /* One branch, which tells neither of these outcomes from the other. */
    while (UNLIKELY(smaller((uint64_t)h->cells[at].slot, h->cells[at].column ^ column) != 0))
        at = (at + 1) & ((UINT64_C(1) << h->bits) - 1);
    return h->cells + at;
}

/* Makes room for `more` columns. */
static bool make_room(workspace *w, table *h, int64_t more) {
    const int64_t wanted = h->count + larger(more, 1);
    if (wanted <= h->room)
        return true;
    const int spare_bits = wanted <= ROOMY_TABLE ? 3 : 1;
    h->bits = 64 - __builtin_clzll((uint64_t)(wanted - 1) | 1) + spare_bits;
    h->room = INT64_C(1) << (h->bits - spare_bits);
    h->cells = reserve(w, &w->cells, INT64_C(1) << h->bits, sizeof(cell));
    h->columns = reserve(w, &w->list, 1 + h->room + INDEX_LANES, sizeof(index_t));
    if (!h->cells || !h->columns)
        return false;
    memset(h->cells, 0, sizeof(cell) << h->bits);
    for (int64_t slot = 1; slot <= h->count; slot++)
        *cell_of(h, h->columns[slot]) = (cell){h->columns[slot], (index_t)slot};
    return true;
}

/* The column's slot, which is a new one if it had none. There must be room. */
STAGE index_t insert_column(table *h, index_t column) {
    cell *c = cell_of(h, column);
    const index_t is_new = c->slot == 0, slot = c->slot | (-is_new & (index_t)(h->count + 1));
    *c = (cell){column, slot};
    h->columns[h->count + 1] = column;
    h->count += is_new;
    return slot;
}

/* Replaces each of the tile's columns with its slot. */
KERNEL bool insert_tile(workspace *w, table *h) {
    tile *t = &w->tile;
    const int64_t count = t->count;
    if (!make_room(w, h, count))
        return false;
    table local = *h;
    for (int64_t i = 0; i < count; i++)
        t->columns[i] = insert_column(&local, t->columns[i]);
    h->count = local.count;
    return true;
}

/* Sums the tile and the rest of its row, into an empty table. Returns the sums by slot, or NULL. */
static number *sum_in_table(const so_product *p, workspace *w, table *h) {
    number *sums;
    do {
        const int64_t before = h->count;
        if (!insert_tile(w, h) || !(sums = reserve(w, &w->row_sums, 1 + h->count, sizeof *sums)))
            return NULL;
        memset(sums + 1 + before, 0, (size_t)(h->count - before) * sizeof *sums);
        add_terms(&w->tile, sums);
    } while (more_terms(p, w, sums));
    return is_stopped(&w->tile) ? NULL : sums;
}

/* An empty table takes in a row of a matrix. */
static bool insert_row(workspace *w, table *h, const index_t *columns, int64_t count) {
    if (!make_room(w, h, count))
        return false;
    for (int64_t i = 0; i < count; i++)
        insert_column(h, columns[i]);
    return true;
}
