/* Kernels that only move items: strided, repeating and transposing copies, and byte swaps. */
#pragma once

#include "item.h"

enum {
    SIDE = SO_TRANSPOSED_BYTES / ITEM_BYTES,
    /* Between the prefetch of a strided line and its use. */
    COLUMNS_AHEAD = 16,
    /* A transposition narrower than this is faster row by row. */
    WORTHWHILE_SIDE = 8,
    /* A row of fewer items spends most of its time starting. */
    WORTHWHILE_ROW = 12,
};

#if ITEM_BYTES <= 8
typedef unsigned_t square_row __attribute__((vector_size(SO_TRANSPOSED_BYTES)));

/* The lanes of two rows in turn, beginning at lane `i`. */
#define TURNS_8(i) (i), (i) + SIDE
#define TURNS_4(i) TURNS_8(i), TURNS_8((i) + 1)
#define TURNS_2(i) TURNS_4(i), TURNS_4((i) + 2)
#define TURNS_1(i) TURNS_2(i), TURNS_2((i) + 4)
#if ITEM_BYTES == 1
#define TURNS TURNS_1
#elif ITEM_BYTES == 2
#define TURNS TURNS_2
#elif ITEM_BYTES == 4
#define TURNS TURNS_4
#else
#define TURNS TURNS_8
#endif
#ifdef __clang__
#define INTERLEAVE(a, b, i) __builtin_shufflevector(a, b, TURNS(i))
#else
#define INTERLEAVE(a, b, i) __builtin_shuffle(a, b, (square_row){TURNS(i)})
#endif

/* Each round of interleaving moves one bit of the row's number into the lane's. */
STAGE void transpose_square(const char *source, int64_t source_stride, char *target, int64_t target_stride) {
    square_row rows[SIDE], mixed[SIDE];
    UNROLL for (int i = 0; i < SIDE; i++) memcpy(&rows[i], source + i * source_stride, sizeof rows[i]);
    UNROLL for (int round = 0; round < __builtin_ctz(SIDE); round++) {
        UNROLL for (int i = 0; i < SIDE / 2; i++) {
            mixed[2 * i] = INTERLEAVE(rows[i], rows[i + SIDE / 2], 0);
            mixed[2 * i + 1] = INTERLEAVE(rows[i], rows[i + SIDE / 2], SIDE / 2);
        }
        UNROLL for (int i = 0; i < SIDE; i++) rows[i] = mixed[i];
    }
    UNROLL for (int i = 0; i < SIDE; i++) memcpy(target + i * target_stride, &rows[i], sizeof rows[i]);
}

/* The source is contiguous along `down`, and the target along `across`. The last squares overlap others. */
KERNEL void transpose(const char *source, char *target, so_copy_loop down, so_copy_loop across) {
    for (int64_t next = 0; next < across.size; next += SIDE) {
        const int64_t column = smaller(next, across.size - SIDE);
        const char *from = source + column * across.source_stride;
        for (int64_t i = COLUMNS_AHEAD; i < smaller(COLUMNS_AHEAD + SIDE, across.size - column); i++) {
            for (int64_t at = 0; at < down.size * ITEM_BYTES + CACHE_LINE - 1; at += CACHE_LINE)
                prefetch(from, i * across.source_stride + at);
        }
        for (int64_t below = 0; below < down.size; below += SIDE) {
            const int64_t row = smaller(below, down.size - SIDE);
            transpose_square(from + row * ITEM_BYTES, across.source_stride,
                             target + row * down.target_stride + column * ITEM_BYTES, down.target_stride);
        }
    }
}

/* Fills each row with one item, `step` bytes at a time. What spills over is overwritten by the next row. */
STAGE void repeat_items(const char *source, char *target, so_copy_loop rows, int64_t step) {
    for (int64_t row = 0; row < rows.size; row++) {
        const vec copies = load_splat(source + row * rows.source_stride);
        for (int64_t at = 0; at < rows.target_stride; at += step)
            memcpy(target + row * rows.target_stride + at, &copies, (size_t)step);
    }
}

KERNEL void swap_bytes(const char *source, char *target, int64_t count) {
    VECTORIZE for (int64_t i = 0; i < count; i++) {
        const item_t item = load_item(source + i * ITEM_BYTES);
        store_item(target + i * ITEM_BYTES, ITEM_BYTES == 2   ? __builtin_bswap16(item)
                                            : ITEM_BYTES == 4 ? __builtin_bswap32(item)
                                                              : __builtin_bswap64(item));
    }
}
#endif

STAGE void gather_by_vectors(const char *source, int64_t items_apart, char *target, int64_t count) {
    VECTORIZE for (int64_t i = 0; i < count; i++) {
        store_item(target + i * ITEM_BYTES, load_item(source + i * items_apart * ITEM_BYTES));
    }
}

STAGE void copy_row(const char *source, char *target, so_copy_loop items) {
    if (items.target_stride == ITEM_BYTES) {
        switch (items.source_stride) {
        case -ITEM_BYTES: gather_by_vectors(source, -1, target, items.size); return;
        case 0: gather_by_vectors(source, 0, target, items.size); return;
        case ITEM_BYTES: memcpy(target, source, (size_t)items.size * ITEM_BYTES); return;
        case 2 * ITEM_BYTES: gather_by_vectors(source, 2, target, items.size); return;
        case 3 * ITEM_BYTES: gather_by_vectors(source, 3, target, items.size); return;
        case 4 * ITEM_BYTES: gather_by_vectors(source, 4, target, items.size); return;
        }
    }
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < items.size; i++) {
        store_item(target + i * items.target_stride, load_item(source + i * items.source_stride));
    }
}

KERNEL void copy(const char *source, char *target, so_copy_loop rows, so_copy_loop items) {
#if ITEM_BYTES <= 8
    if (items.source_stride == 0 && rows.target_stride == items.size * ITEM_BYTES) {
        if (rows.target_stride <= 16)
            repeat_items(source, target, rows, 16);
        else
            repeat_items(source, target, rows, VECTOR_BYTES);
        return;
    }
    if (smaller(rows.size, items.size) >= larger(SIDE, WORTHWHILE_SIDE)) {
        const bool rows_are_read = rows.source_stride == ITEM_BYTES && items.target_stride == ITEM_BYTES;
        if (rows_are_read || (items.source_stride == ITEM_BYTES && rows.target_stride == ITEM_BYTES)) {
            transpose(source, target, rows_are_read ? rows : items, rows_are_read ? items : rows);
            return;
        }
    }
#endif
    const bool by_columns = items.size < WORTHWHILE_ROW && rows.size > items.size;
    const so_copy_loop outer = by_columns ? items : rows, inner = by_columns ? rows : items;
    for (int64_t i = 0; i < outer.size; i++)
        copy_row(source + i * outer.source_stride, target + i * outer.target_stride, inner);
}
