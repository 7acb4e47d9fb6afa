/* A copy of a matrix from one layout to the other, on every thread. */
#pragma once

#include "elementwise.h"

enum {
    /* A tile reads a cache line of the source for each item of a long run of the target. */
    TILE_TARGET_ITEMS = 1024,
    /* Target rows that are a multiple of this far apart compete for a set of L1, so a tile has half as many.
     */
    CONFLICTING_STRIDE = 2048,
    LEAST_TILE_ROWS = 8,
};

/* The source's items are closest along `down`, and the target's along `across`. */
typedef struct {
    const char *source;
    char *target;
    so_copy_loop down, across;
    int item_bytes, isa;
} so_transposition;

static inline int64_t transposition_tasks(const so_transposition *t) {
    return task_count((double)t->down.size * (double)t->across.size);
}

static void transposition_task(const void *job, int64_t task) {
    const so_transposition *t = job;
    const int64_t source_bytes = t->down.target_stride % CONFLICTING_STRIDE ? CACHE_LINE : CACHE_LINE / 2;
    const int64_t usual_rows = larger(source_bytes / t->item_bytes, LEAST_TILE_ROWS);
    /* Where runs are short, a tile has more of them. */
    const int64_t rows = usual_rows * larger(TILE_TARGET_ITEMS / 4 / t->across.size, 1);
    const int64_t tiles_down = ceil_div(t->down.size, rows),
                  tiles_across = ceil_div(t->across.size, TILE_TARGET_ITEMS);
    const int64_t tiles = tiles_down * tiles_across,
                  end = part_start(tiles, transposition_tasks(t), task + 1);
    for (int64_t tile = part_start(tiles, transposition_tasks(t), task); tile < end; tile++) {
        const int64_t i = tile / tiles_across * rows, j = tile % tiles_across * TILE_TARGET_ITEMS;
        so_copy_loop down = t->down, across = t->across;
        down.size = smaller(rows, down.size - i), across.size = smaller(TILE_TARGET_ITEMS, across.size - j);
        so_elementwise[t->isa][t->item_bytes == 16 ? SO_COMPLEX128
                                                   : SO_UINT8 + __builtin_ctz((unsigned)t->item_bytes)]
            ->copy(t->source + i * down.source_stride + j * across.source_stride,
                   t->target + i * down.target_stride + j * across.target_stride, down, across);
    }
}

/* The source must not repeat one item along `across`, for which `copy` writes beyond its target. */
static inline void so_transpose(const so_team *team, const so_transposition *t) {
    if (t->down.size && t->across.size)
        team->run(transposition_task, t, transposition_tasks(t));
}
