/* Stores a strip's sums in the result, through the epilogue. */
#pragma once

#include "panels.h"
#include "products/combine.h"

/* Stores up to LANES of the `count` sums that belong in a line of the result from `item` on. */
STAGE void store_sums(const so_epilogue *epilogue, vec sums, int64_t line, int64_t item, int64_t count,
                      stored_t *target) {
    store_up_to(target, epilogue ? combined(epilogue, sums, line, item, smaller(count, LANES)) : sums, count);
}

/* Whole vectors, with an epilogue that is absent or has one item for each row, as a layer's bias does. */
STAGE void store_whole_rows(const vec *sums, const so_epilogue *epilogue, so_strided out, int64_t first,
                            int64_t end, panel_span span) {
    const vec alpha = splat(epilogue ? (real_t)epilogue->alpha.real : 1);
    stored_t *target = address_in(out, first, span.first);
    for (int64_t row = first; row < end; row++, target += out.row) {
        const vec addend =
            epilogue ? times_scalar(load_splat((const stored_t *)epilogue->input + row * epilogue->row),
                                    epilogue->beta)
                     : (vec){0};
        for (int v = 0; v < span.vectors; v++, sums++) {
            __builtin_prefetch(target + ROWS_AHEAD / 2 * out.row + v * LANES, 1);
            store(target + v * LANES, epilogue ? *sums * alpha + addend : *sums);
        }
    }
}

KERNEL void store_by_rows(const vec *sums, const so_epilogue *epilogue, so_strided out, int64_t first,
                          int64_t end, panel_span span) {
    if (span.width == span.vectors * LANES && (!epilogue || (epilogue->input && !epilogue->column))) {
        epilogue ? store_whole_rows(sums, epilogue, out, first, end, span)
                 : store_whole_rows(sums, NULL, out, first, end, span);
        return;
    }
    for (int64_t row = first; row < end; row++) {
        prefetch_row(address_in(out, row, span.first), ROWS_AHEAD * out.row, span.width);
        for (int64_t c = 0; c < span.width; c += LANES)
            store_sums(epilogue, *sums++, row, span.first + c, span.width - c,
                       address_in(out, row, span.first + c));
    }
}

/* Reads the sums of a multiple of LANES rows. */
KERNEL void store_by_columns(const vec *sums, const so_epilogue *epilogue, so_strided out, int64_t first,
                             int64_t end, panel_span span) {
    const so_epilogue turned = epilogue ? transposed_epilogue(*epilogue) : (so_epilogue){0};
    for (int64_t c = 0; c < span.width; c += LANES, sums++) {
        /* A whole strip is turned first, so that each column is then written in one run. */
        vec columns[STRIP_ROWS / LANES][LANES];
        for (int64_t r = 0; r < end - first; r += LANES) {
            vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) square[i] = sums[(r + i) * span.vectors];
            transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) columns[r / LANES][i] = square[i];
        }
        for (int64_t i = 0; i < smaller(LANES, span.width - c); i++) {
            const int64_t column = span.first + c + i;
            for (int64_t row = first; row < end; row += LANES)
                store_sums(epilogue ? &turned : NULL, columns[(row - first) / LANES][i], column, row,
                           end - row, address_in(out, row, column));
        }
    }
}

/* The result's rows from `first` to `end`, from sums[STRIP_ROWS][span.vectors]. */
static void store_strip(const vec *sums, const so_epilogue *epilogue, so_strided out, int64_t first,
                        int64_t end, panel_span span) {
    if (out.column == 1)
        store_by_rows(sums, epilogue, out, first, end, span);
    else
        store_by_columns(sums, epilogue, out, first, end, span);
}
