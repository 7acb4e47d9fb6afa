/* The inner loops of masked_matmul: a dot product of `n` vectors for each entry of a tile, from two panels.
 */
#pragma once

#include "sweep.h"

enum {
    /* Entries of a row that share their horizontal sums. More would waste more at the end of a segment. */
    DOT_GROUP = LANES < 4 ? LANES : 4,
    /* Rows of a block whose sums fit the registers. */
    DOT_ROWS = VECTOR_BYTES == 64 ? BLOCK_ROWS : 2,
};

typedef struct {
    const so_segment *segments;
    const uint8_t *offsets;
    int blocks, singles;
    const vec *rows, *columns; /* The strip's panel, and the band's. */
    real_t *totals;            /* Of the entries from `first_entry` on. */
    int64_t first_entry;
    bool adds; /* To the totals of the panels before. */
} tile_dots;

/* Lane i of the result is the total of sums[i]. */
STAGE vec group_totals(const vec sums[DOT_GROUP]) {
    vec totals = fold(sums[0], sums[1], 1);
    if (DOT_GROUP == 4)
        totals = fold(totals, fold(sums[2 % DOT_GROUP], sums[3 % DOT_GROUP], 1), 2);
    if (LANES > 8)
        totals += SHUFFLE(totals, totals, FLIP, 8 % LANES);
    return LANES > 4 ? totals + SHUFFLE(totals, totals, FLIP, 4 % LANES) : totals;
}

STAGE void store_totals(real_t *target, vec totals, int64_t count, bool adds) {
    typedef real_t group __attribute__((vector_size(DOT_GROUP * sizeof(real_t)), aligned(sizeof(real_t))));
    if (__builtin_constant_p(count)) {
        group first;
        memcpy(&first, &totals, sizeof first);
        *(group *)target = adds ? *(group *)target + first : first;
    } else {
        store_real_first(target, adds ? totals + load_real_first(target, count) : totals, count);
    }
}

/* Takes `count` entries from position `e` on, in each of `height` segments with the same columns. */
STAGE void dot_group(const tile_dots *job, const so_segment *segments, const vec *rows,
                     const uint8_t *offsets, int64_t e, int64_t count, int height, int n) {
    /* Offsets beyond the count are those of other entries, and the panel has a row for any. */
    const uint64_t word = offsets_word(offsets + e);
    vec sums[DOT_ROWS][DOT_GROUP];
    UNROLL for (int i = 0; i < DOT_GROUP; i++) {
        const vec *column = panel_row(job->columns, word, i, n);
        UNROLL for (int r = 0; r < height; r++) {
            sums[r][i] = rows[r * n] * column[0];
            UNROLL for (int v = 1; v < n; v++) sums[r][i] += rows[r * n + v] * column[v];
        }
    }
    UNROLL for (int r = 0; r < height; r++) store_totals(
        job->totals + (segments[r].start - job->first_entry) + e, group_totals(sums[r]), count, job->adds);
}

STAGE void dot_segments(const tile_dots *job, const so_segment *shared, const uint8_t *offsets, int height,
                        int n) {
    so_segment segments[DOT_ROWS];
    vec rows[DOT_ROWS * PANEL_VECTORS];
    UNROLL for (int r = 0; r < height; r++) segments[r] = shared[r];
    UNROLL for (int i = 0; i < height * n; i++) rows[i] = job->rows[segments->row * n + i];
    int64_t e = 0;
    for (; e + DOT_GROUP <= segments->count; e += DOT_GROUP)
        dot_group(job, segments, rows, offsets, e, DOT_GROUP, height, n);
    if (e < segments->count)
        dot_group(job, segments, rows, offsets, e, segments->count - e, height, n);
}

/* Takes a copy, which stores cannot alias. */
STAGE void dot_tile(const tile_dots job, int n) {
    const so_segment *segment = job.segments;
    const uint8_t *offsets = job.offsets;
    for (int b = 0; b < job.blocks; b++, offsets += segment->count, segment += BLOCK_ROWS) {
        for (int r = 0; r < BLOCK_ROWS; r += DOT_ROWS)
            dot_segments(&job, segment + r, offsets, DOT_ROWS, n);
    }
    for (const so_segment *end = segment + job.singles; segment < end; offsets += segment++->count) {
        prefetch_ahead(segment, job.totals, job.first_entry, sizeof(real_t), n);
        dot_segments(&job, segment, offsets, 1, n);
    }
}

#define DEFINE_DOTS(n)                                                                                       \
    KERNEL void tile_dots_##n(const tile_dots *job) { dot_tile(*job, n); }
#define LIST_DOTS(n) [n] = tile_dots_##n,
PANEL_SIZES(DEFINE_DOTS)
static void (*const tile_dot_kernels[PANEL_VECTORS + 1])(const tile_dots *) = {PANEL_SIZES(LIST_DOTS)};
