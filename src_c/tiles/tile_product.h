/* The inner loops of matmul: one tile times a packed panel of `n` vectors, with the sums in registers. */
#pragma once

#include "common/spread.h"
#include "sweep.h"

enum {
    /* Vectors of each row whose sums a block keeps in registers. */
    BLOCK_VECTORS = VECTOR_BYTES == 64 ? 4 : 2,
    /* Entries whose offsets, and whose values, are loaded together: loads are what limits these loops. */
    ROUND = 8,
    /* Segments between a prefetch of values and their use, at the pace of a panel of up to two vectors and of
       a wider one. Neither exceeds PLAN_PADDING. */
    NARROW_AHEAD = 12,
    WIDE_AHEAD = 4,
};

typedef struct {
    const so_segment *segments;
    const uint8_t *offsets;
    int blocks, singles;
    const stored_t *values;
    const vec *panel;
    vec *sums; /* [STRIP_ROWS][n] */
    /* Those of the tile that is likely to follow, which are only prefetched. */
    const so_segment *next_segments;
    const uint8_t *next_offsets;
} tile_product;

STAGE const vec *sums_so_far(const tile_product *job, so_segment segment, int n) {
    static const vec zeros[PANEL_VECTORS];
    return segment.is_first ? zeros : job->sums + segment.row * n;
}

#define OF_GROUP(lane, which) ((lane) / (16 / REAL_BYTES) * (16 / REAL_BYTES) + (which) % (16 / REAL_BYTES))

/* Splats an item of a vector that repeats every 16 bytes. */
STAGE vec splat_of_group(vec group, int which) {
    return which == 0   ? SHUFFLE(group, group, OF_GROUP, 0)
           : which == 1 ? SHUFFLE(group, group, OF_GROUP, 1)
           : which == 2 ? SHUFFLE(group, group, OF_GROUP, 2)
                        : SHUFFLE(group, group, OF_GROUP, 3);
}

/* Splats value i of a round of `length`, which is ROUND or half of that. The compiler shares the loads. */
STAGE vec splat_of_round(const stored_t *values, int i, int length) {
    if (!IS_HALF) {
        const int which = i % (16 / REAL_BYTES);
        return splat_of_group((vec)load_repeated(values + i - which), which);
    }
    if (SO_DTYPE == SO_BFLOAT16 && length == ROUND) {
        const u32v pairs = (u32v)load_repeated(values);
        return splat_of_group((vec)(i % 2 ? pairs & 0xffff0000 : pairs << 16), i / 2);
    }
    uint64_t four;
    memcpy(&four, values + i / 4 * 4, sizeof four);
    const u64v repeated = (u64v){0} + four;
    return splat_of_group(load((const stored_t *)&repeated), i % 4);
}

/* Independent sums for each vector of the panel, which hide the latency of an addition. */
STAGE int chains_for(int n) { return n <= 2 ? 4 : n <= 4 ? 2 : 1; }

STAGE void add_round(vec sums[][PANEL_VECTORS], const stored_t *values, const uint8_t *offsets,
                     const vec *panel, int length, int n) {
    const uint64_t word = offsets_word(offsets);
    UNROLL for (int i = 0; i < length; i++) {
        const vec *x = panel_row(panel, word, i, n), weight = splat_of_round(values, i, length);
        UNROLL for (int v = 0; v < n; v++) sums[i % chains_for(n)][v] += weight * x[v];
    }
}

/* Meanwhile it prefetches as many values of a later segment. */
STAGE void multiply_single(const tile_product *job, so_segment segment, const uint8_t *offsets,
                           const stored_t *later_values, int n) {
    const stored_t *values = job->values + segment.start;
    const vec *before = sums_so_far(job, segment, n);
    vec sums[4][PANEL_VECTORS];
    UNROLL for (int c = 0; c < chains_for(n); c++) {
        UNROLL for (int v = 0; v < n; v++) sums[c][v] = (vec){0};
    }
    int64_t e = 0;
    for (; e + ROUND <= segment.count; e += ROUND) {
        __builtin_prefetch(later_values + e + ROUND);
        add_round(sums, values + e, offsets + e, job->panel, ROUND, n);
    }
    if (segment.count & ROUND / 2) {
        add_round(sums, values + e, offsets + e, job->panel, ROUND / 2, n);
        e += ROUND / 2;
    }
    UNROLL for (int i = 0; i < ROUND / 2 - 1; i++) {
        if (e + i >= segment.count)
            break;
        const vec *x = panel_row(job->panel, offsets[e + i], 0, n), weight = load_splat(values + e + i);
        UNROLL for (int v = 0; v < n; v++) sums[i % chains_for(n)][v] += weight * x[v];
    }
    vec *after = job->sums + segment.row * n;
    UNROLL for (int v = 0; v < n; v++) {
        sums[chains_for(n) - 1][v] += before[v];
        if (chains_for(n) == 4)
            sums[0][v] += sums[2][v], sums[1][v] += sums[3][v];
        after[v] = chains_for(n) > 1 ? sums[0][v] + sums[1][v] : sums[0][v];
    }
}

/* Takes `count` vectors of the panel, from `first` on. */
STAGE void multiply_block(const tile_product *job, const so_segment *segments, const uint8_t *offsets, int n,
                          int first, int count) {
    const stored_t *values[BLOCK_ROWS];
    vec sums[BLOCK_ROWS][BLOCK_VECTORS];
    UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
        values[r] = job->values + segments[r].start;
        UNROLL for (int v = 0; v < count; v++) sums[r][v] = (vec){0};
    }
    int64_t e = 0;
    for (; IS_HALF && e + ROUND / 2 <= segments->count; e += ROUND / 2) {
        UNROLL for (int i = 0; i < ROUND / 2; i++) {
            const vec *x = panel_row(job->panel + first, offsets_word(offsets + e), i, n);
            UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
                const vec weight = splat_of_round(values[r] + e, i, ROUND / 2);
                UNROLL for (int v = 0; v < count; v++) sums[r][v] += weight * x[v];
            }
        }
    }
    for (; e < segments->count; e++) {
        const vec *x = panel_row(job->panel + first, offsets[e], 0, n);
        UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
            const vec weight = load_splat(values[r] + e);
            UNROLL for (int v = 0; v < count; v++) sums[r][v] += weight * x[v];
        }
    }
    UNROLL for (int r = 0; r < BLOCK_ROWS; r++) {
        const vec *before = sums_so_far(job, segments[r], n) + first;
        UNROLL for (int v = 0; v < count; v++) job->sums[(segments->row + r) * n + first + v] =
            before[v] + sums[r][v];
    }
}

/* Takes a copy, which stores cannot alias. */
STAGE void multiply_tile(const tile_product job, int n) {
    const so_segment *segment = job.segments;
    const uint8_t *offsets = job.offsets;
    /* In the narrowest vectors, a block's many splats cost more than the loads that it saves. */
    const int blocks = VECTOR_BYTES > 16 ? job.blocks : 0;
    for (int b = 0; b < blocks; b++, offsets += segment->count, segment += BLOCK_ROWS) {
        for (int r = 0; r < BLOCK_ROWS; r++)
            prefetch_ahead(segment + r, job.values, 0, sizeof(stored_t), n);
        int first = 0;
        for (; first + BLOCK_VECTORS <= n; first += BLOCK_VECTORS)
            multiply_block(&job, segment, offsets, n, first, BLOCK_VECTORS);
        if (n % BLOCK_VECTORS)
            multiply_block(&job, segment, offsets, n, first, n % BLOCK_VECTORS);
    }
    for (int i = 0; i < (job.blocks - blocks) * BLOCK_ROWS; i++, segment++) {
        multiply_single(&job, *segment, offsets, job.values + segment[BLOCK_ROWS].start, n);
        if ((i + 1) % BLOCK_ROWS == 0) /* The rows of a block share their offsets. */
            offsets += segment->count;
    }
    /* The weights of a whole model are in no cache, and the next tile is elsewhere in the plan. */
    const so_segment *end = segment + job.singles,
                     *ahead = segment + smaller(job.singles, n <= 2 ? NARROW_AHEAD : WIDE_AHEAD);
    const ptrdiff_t to_next_segments = job.next_segments - job.segments,
                    to_next_offsets = job.next_offsets - job.offsets;
    for (; segment < end; offsets += segment->count, segment++, ahead++) {
        if (ahead == end)
            ahead = job.next_segments;
        const stored_t *later_values = job.values + ahead->start;
        __builtin_prefetch(later_values);
        __builtin_prefetch(later_values + ahead->count);
        __builtin_prefetch(offsets + to_next_offsets);
        __builtin_prefetch(segment + to_next_segments);
        UNROLL for (int v = 0; v < n; v += CACHE_LINE / VECTOR_BYTES)
            __builtin_prefetch(job.sums + segment->row * n + v, 1);
        multiply_single(&job, *segment, offsets, later_values, n);
    }
}

/* On Zen 3 the loop over rounds is a fifth slower at about half of its possible places within a cache line.
 * This keeps edits elsewhere from moving it, and with GCC 12 puts it in a fast one. After an edit here, time
 * it with 0, 16, 32 and 48 bytes of padding. */
#if VECTOR_BYTES == 32 && defined(__ELF__)
#define PINNED __attribute__((aligned(CACHE_LINE), patchable_function_entry(16)))
#else
#define PINNED
#endif

#define DEFINE_PRODUCT(n)                                                                                    \
    KERNEL PINNED void tile_product_##n(const tile_product *job) { multiply_tile(*job, n); }
#define LIST_PRODUCT(n) [n] = tile_product_##n,
PANEL_SIZES(DEFINE_PRODUCT)
static void (*const tile_products[PANEL_VECTORS + 1])(const tile_product *) = {PANEL_SIZES(LIST_PRODUCT)};
