/* Several short rows of a product at once, by sorting their terms.
 *
 * Taken alone, an irregular short row costs mostly the mispredicted ends of its loops, and the wait of each
 * step for the one before. Regular rows have faster ways, which are looked for in the rows that go alone. */
#pragma once

#include "sorted_row.h"

STAGE void take_rows_of(const so_product *p, tile *t, int64_t first, int64_t end, int64_t room,
                        tiled_rows *rows, contents what) {
    const index_t *indptr = (const index_t *)p->a.indptr + first;
    const int64_t most = smaller(end - first, MOST_TILED_ROWS);
    const int64_t longest = smaller(SHORT_ROW_TERMS, most_sorted_terms(p));
    int64_t count = 0;
    t->entry = indptr[0], t->count = rows->starts[0] = 0;
    for (; count < most; rows->starts[++count] = (int32_t)t->count) {
        t->end = indptr[count + 1];
        take_rows_that_fit(p, t, smaller(t->count + longest, room), what);
        if (!row_is_done(t))
            break;
    }
    rows->count = count;
}

/* Multiplies the rows from `first` on while they are short, are before `end`, and have no more than `room`
 * terms in all. `rows` says how many that were, and where each one's entries begin. */
KERNEL void multiply_short_rows(const row_rules *rules, workspace *w, int64_t first, int64_t end,
                                target_row out, tiled_rows *rows) {
    const so_product *p = rules->p;
    tile *t = &w->tile;
    const int64_t room = smaller(out.room, TILE_TERMS);
    p->b.values ? take_rows_of(p, t, first, end, room, rows, PRODUCTS)
                : take_rows_of(p, t, first, end, room, rows, WEIGHTS);
    book_terms(t, t->count);
    if (!rows->count) {
        note_row(w, OTHER_ROW);
        return;
    }
    sum_sorted_terms(p, t, rows, out.columns, out.values, room);
    if (rules->drop_zeros && may_hold_zero(out.values, rows->starts[rows->count]))
        for (int64_t r = 1, from = 0; r <= rows->count; r++) {
            const int64_t stop = rows->starts[r];
            rows->starts[r] = (int32_t)keep_nonzeros(out, from, stop, rows->starts[r - 1]);
            from = stop;
        }
}
