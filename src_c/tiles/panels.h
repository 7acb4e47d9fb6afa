/* Moves between a dense operand and a panel: a few vectors of each of its rows, aligned, unrounded and padded
 * with zeros. An operand whose columns are contiguous is transposed on the way. */
#pragma once

#include "tiles.h"
#include "transpose.h"

/* A wider panel spreads the cost of an entry over more products; a narrower one fits more rows in L1. */
#if VECTOR_BYTES > 16
#define PANEL_VECTORS 4
#define PANEL_SIZES(X) X(1) X(2) X(3) X(4)
#else
#define PANEL_VECTORS 8
#define PANEL_SIZES(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
#endif

/* Rows between a prefetch and its use: enough to cover memory latency, few enough to stay in L1. */
enum { ROWS_AHEAD = 16 };

/* Some adjacent columns of an operand. */
typedef struct {
    int64_t first, width;
    int vectors;
} panel_span;

STAGE int64_t panels_in(int64_t width) { return ceil_div(width, PANEL_VECTORS * LANES); }

/* Panels are near-equal, so that none is needlessly narrow. */
static panel_span span_of(int64_t width, int64_t panel) {
    const int64_t vectors = ceil_div(width, LANES), panels = panels_in(width);
    const int64_t first = part_start(vectors, panels, panel), end = part_start(vectors, panels, panel + 1);
    return (panel_span){first * LANES, smaller(end * LANES, width) - first * LANES, (int)(end - first)};
}

/* Eight offsets in one load, the first in the lowest byte. */
STAGE uint64_t offsets_word(const uint8_t *offsets) {
    uint64_t word;
    memcpy(&word, offsets, sizeof word);
    return word;
}

/* The row of a panel of `n` vectors that byte i of the word names. One rotation both moves the byte and
 * scales it. The empty statements keep the compiler from undoing that, and keep the address in one register:
 * Intel splits a multiply-add whose address has two. For narrow rows, the addition costs more than that. */
STAGE const vec *panel_row(const vec *panel, uint64_t word, int i, int n) {
    const int scale = __builtin_ctz((unsigned)n * VECTOR_BYTES), turn = (8 * i - scale) & 63;
    uint64_t turned = word >> turn | word << (-turn & 63);
    __asm__("" : "+r"(turned));
    const char *row = (const char *)panel + (turned & 255u << scale) * (n * VECTOR_BYTES >> scale);
    if (n > (VECTOR_BYTES == 32 ? 2 : 1))
        __asm__("" : "+r"(row));
    return (const vec *)row;
}

STAGE vec load_up_to(const stored_t *source, int64_t count) {
    return count >= LANES ? load(source) : load_first(source, count);
}

STAGE void store_up_to(stored_t *target, vec value, int64_t count) {
    count >= LANES ? store(target, value) : store_first(target, value, count);
}

STAGE stored_t *address_in(so_strided matrix, int64_t row, int64_t column) {
    return (stored_t *)matrix.data + row * matrix.row + column * matrix.column;
}

/* A panel takes a short run from each row of a wide operand, which the hardware does not foresee. */
STAGE void prefetch_row(const stored_t *base, int64_t offset, int64_t width) {
    const uintptr_t start = (uintptr_t)base + (uintptr_t)offset * sizeof(stored_t);
    for (uintptr_t at = 0; at < (uintptr_t)width * sizeof(stored_t) + CACHE_LINE - 1; at += CACHE_LINE)
        __builtin_prefetch((const void *)(start + at));
}

/* target[i * step] = item i of each of `lines` runs of `length` items, for every i below LANES. */
KERNEL void load_transposed(const stored_t *source, int64_t stride, int64_t lines, int64_t length,
                            vec *target, int64_t step) {
    vec square[LANES];
    if (lines >= LANES && length >= LANES) {
        UNROLL for (int i = 0; i < LANES; i++) square[i] = load(source + i * stride);
    } else {
        vec part[LANES];
        for (int i = 0; i < LANES; i++)
            part[i] = i < lines ? load_up_to(source + i * stride, length) : (vec){0};
        UNROLL for (int i = 0; i < LANES; i++) square[i] = part[i];
    }
    transpose(square);
    UNROLL for (int i = 0; i < LANES; i++) target[i * step] = square[i];
}

/* Packs the rows from `first` to `end`. The panel has room for a multiple of LANES rows. */
KERNEL void pack(so_strided dense, int64_t first, int64_t end, panel_span span, vec *panel) {
    const stored_t *source = address_in(dense, first, span.first);
    const int64_t rows = end - first, width = span.width, n = span.vectors;
    if (dense.column == 1) {
        for (int64_t row = 0; row < rows; row++) {
            prefetch_row(source, (row + ROWS_AHEAD) * dense.row, width);
            for (int v = 0; v < n; v++)
                panel[row * n + v] = load_up_to(source + row * dense.row + v * LANES, width - v * LANES);
        }
        return;
    }
    for (int v = 0; v < n; v++) {
        for (int64_t row = 0; row < rows; row += LANES)
            load_transposed(source + v * LANES * dense.column + row, dense.column, width - v * LANES,
                            rows - row, panel + row * n + v, n);
    }
}
