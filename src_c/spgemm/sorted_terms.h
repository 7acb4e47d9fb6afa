/* Rows whose terms are all in the tile, summed by sorting those terms. This needs no array of the width.
 *
 * A key is a term's column above its position in the row, so a column's terms stay in order. Once each row is
 * sorted, one loop adds up the runs of them all. */
#pragma once

#include "common/sort.h"
#include "terms.h"

enum { MOST_TILED_ROWS = 128 };

/* Successive rows of the product. */
typedef struct {
    int64_t count;
    /* Where each row's terms begin in the tile, and after the sum where its entries begin. */
    int32_t starts[MOST_TILED_ROWS + 1];
} tiled_rows;

/* The bits that a key has left for a position: at least one, unless there are no columns. */
STAGE int position_bits(const so_product *p) {
    const int column_bits = 64 - __builtin_clzll((uint64_t)(p->b.columns - 1) | 1);
    return (int)smaller(8 * (int)sizeof(sort_key) - column_bits, __builtin_ctz(TILE_TERMS));
}

STAGE int64_t most_sorted_terms(const so_product *p) { return INT64_C(1) << position_bits(p); }

/* The tile's terms in their new order. One row's columns differ from the next one's in ROW_MARK. */
typedef struct {
    sort_key columns[TILE_TERMS + INDEX_LANES], positions[TILE_TERMS + INDEX_LANES];
} sorted_terms;

static const sort_key ROW_MARK = ~(~(sort_key)0 >> 1);

STAGE void sort_terms(const tile *t, const tiled_rows *rows, int bits, sorted_terms *sorted) {
    key_vec keys[TILE_TERMS / INDEX_LANES];
    sort_key mark = 0;
    for (int64_t r = 0; r < rows->count; r++) {
        const int64_t start = rows->starts[r], count = rows->starts[r + 1] - start;
        if (!count)
            continue;
        for (int64_t i = 0; i < count; i += INDEX_LANES)
            keys[i / INDEX_LANES] =
                (key_vec)load_indices(t->columns + start + i) << bits | (KEY_LANES + (sort_key)i);
        sort_keys((sort_key *)keys, count);
        for (int64_t i = 0; i < count; i += INDEX_LANES) {
            const key_vec key = keys[i / INDEX_LANES], columns = key >> bits | mark;
            const key_vec positions = (key & (((sort_key)1 << bits) - 1)) + (sort_key)start;
            memcpy(sorted->columns + start + i, &columns, sizeof columns);
            memcpy(sorted->positions + start + i, &positions, sizeof positions);
        }
        mark ^= ROW_MARK;
    }
}

/* Writes the rows' entries with no gaps, and may clear the rest of the room. No row has more than
 * `most_sorted_terms`. */
KERNEL void sum_sorted_terms(const so_product *p, const tile *t, tiled_rows *rows, index_t *columns,
                             stored_t *values, int64_t room) {
    const int64_t count = rows->starts[rows->count];
    sorted_terms sorted;
    number unrounded[IS_HALF ? TILE_TERMS : 1], *sums = IS_HALF ? unrounded : (number *)values;
    memset(sums, 0, (size_t)smaller(count, room) * sizeof *sums);
    sort_terms(t, rows, position_bits(p), &sorted);
    int32_t last_entries[TILE_TERMS + 1]; /* The entry that the term before each one went to. */
    sort_key before = ROW_MARK;
    int64_t entry = last_entries[0] = -1;
    UNROLL_TERMS for (int64_t i = 0; i < count; i++) {
        const sort_key column = sorted.columns[i];
        entry += column != before, before = column;
        columns[entry] = (index_t)(column & ~ROW_MARK), last_entries[i + 1] = (int32_t)entry;
        add_number(sums + entry, t->terms[sorted.positions[i]]);
    }
    if (IS_HALF)
        store_quotients(values, (real_t *)sums, entry + 1, 1);
    for (int64_t r = 1; r <= rows->count; r++)
        rows->starts[r] = last_entries[rows->starts[r]] + 1;
}
