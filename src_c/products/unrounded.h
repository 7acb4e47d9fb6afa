/* Blocks of sums that wait in a buffer, because they must be rounded or combined on their way to the result.
 */
#pragma once

#include "combine.h"

/* Sums in such a buffer. More make the passes over it longer; fewer leave more of L1 to the operands. */
enum { BUFFERED_SUMS = 4096 };

/* If not, a kernel sums straight into the result. */
STAGE bool needs_buffer(const so_epilogue *epilogue) { return IS_HALF || epilogue; }

/* Where a block of sums belongs. Columns and strides are in stored items. */
typedef struct {
    int64_t row, rows, column, width;
    int64_t out_row;
} result_block;

/* Stores sums[rows][width] in their block of `out`, which is the whole result. */
KERNEL void store_block(const so_epilogue *epilogue, const real_t *sums, result_block b, stored_t *out) {
    so_epilogue e = epilogue ? *epilogue : (so_epilogue){0};
    out += b.row * b.out_row + b.column;
    if (e.input)
        e.input = (const stored_t *)e.input + b.row * e.row + b.column / PARTS * e.column;
    /* Rows that follow each other in the result and in the input make one run, which fills its vectors. */
    if (b.width == PARTS)
        e.column = e.row;
    if (b.out_row == b.width && (!e.input || e.row == b.width / PARTS * e.column))
        b.width *= b.rows, b.rows = 1;
    for (int64_t row = 0; row < b.rows; row++, sums += b.width, out += b.out_row) {
        if (epilogue)
            store_combined(&e, sums, row, 0, b.width, out);
        else
            store_quotients(out, sums, b.width, 1);
    }
}

/* The same for the items [first, end) of a real vector. */
STAGE void store_items(const so_epilogue *epilogue, const real_t *sums, int64_t first, int64_t end,
                       stored_t *out) {
    store_block(epilogue, sums, (result_block){first, end - first, 0, 1, 1}, out);
}
