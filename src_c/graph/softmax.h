/* The stages of a softmax over a tile of entries from one or more rows, for a block of heads.
 *
 * None of them branches on where a row ends: each entry stores its row's result so far. */
#pragma once

#include "common/locality.h"
#include "common/reduction.h"
#include "exp.h"
#include "graph.h"
#include "heads.h"

/* A tile's scores and the operand rows in flight stay in L1. */
enum { TILE = 256 };

typedef struct {
    int64_t begin, count; /* Its entries' positions in the view. */
    int64_t first_row, rows;
    index_t ids[TILE + ID_RUN]; /* Each entry's row, from first_row; zeros up to a whole vector's worth. */
    index_t indptr[TILE + 1];   /* From begin. */
    heads_t peaks[TILE], totals[TILE];
    heads_mask continues[TILE]; /* All set if the entry is in the same row as the one before. */
    _Alignas(CACHE_LINE) real_t weights[TILE * HEAD_BLOCK + LANES];
} softmax_tile;

/* A softmax under way. Its peak starts at the lowest finite number, so that -inf minus it is not NaN. */
typedef struct {
    heads_t peak, total;
} running_softmax;
#define FRESH_SOFTMAX ((running_softmax){splat_heads(-REAL_MAX), splat_heads(0)})

/* Covers as many whole rows from `first` as fit. False if not even one does. */
STAGE bool cover_rows(softmax_tile *t, const index_t *indptr, int64_t first, int64_t end) {
    t->begin = indptr[first];
    t->first_row = first;
    t->rows = row_at(indptr + first, smaller(end - first, TILE), 0, t->begin + TILE);
    t->count = indptr[first + t->rows] - t->begin;
    for (int64_t r = 0; r <= t->rows; r++)
        t->indptr[r] = (index_t)(indptr[first + r] - t->begin);
    if (t->count)
        expand_rows(t->indptr, 0, 0, t->count, t->ids);
    memset(t->ids + t->count, 0, BLOCKS_PER_VECTOR * sizeof *t->ids);
    return t->rows > 0;
}

/* Covers the next part of a long row. */
STAGE void cover_part(softmax_tile *t, int64_t row, int64_t begin, int64_t end) {
    t->begin = begin;
    t->count = smaller(end - begin, TILE);
    t->first_row = row;
    t->rows = 1;
    t->indptr[0] = 0;
    t->indptr[1] = (index_t)t->count;
    memset(t->ids, 0, sizeof t->ids);
}

/* The running peak while a tile's scores are taken. */
typedef struct {
    heads_t floor, peak;
    index_t row;
} peak_search;

/* No row's peak will be lower than `floor`. */
STAGE peak_search start_scores(softmax_tile *t, heads_t floor) {
    for (int64_t r = 0; r < t->rows; r++)
        t->peaks[r] = floor, t->totals[r] = splat_heads(0);
    store_real(t->weights + t->count * HEAD_BLOCK, splat(-INFINITY));
    return (peak_search){floor, floor, -1};
}

STAGE void take_score(softmax_tile *t, peak_search *s, int64_t i, heads_t score) {
    static const heads_mask masks[2] = {{0}, {EACH_HEAD(SAME, -1)}};
    const heads_mask same = t->continues[i] = masks[t->ids[i] == s->row];
    store_heads(t->weights + i * HEAD_BLOCK, score);
    s->row = t->ids[i];
    t->peaks[s->row] = s->peak =
        max_heads(score, (heads_t)(((heads_mask)s->peak & same) | ((heads_mask)s->floor & ~same)));
}

/* Turns each score into exp(score - peak), and totals those for each row. */
STAGE void exponentiate(softmax_tile *t) {
    const int64_t count = t->count;
    for (int64_t i = 0; i < count; i += BLOCKS_PER_VECTOR) {
        real_t *at = t->weights + i * HEAD_BLOCK;
        store_real(at, exp_of_nonpositive(load_real(at) - join_blocks(t->peaks, t->ids + i)));
    }
    heads_t total = {0};
    for (int64_t i = 0; i < count; i++)
        t->totals[t->ids[i]] = total =
            (heads_t)((heads_mask)total & t->continues[i]) + load_heads(t->weights + i * HEAD_BLOCK);
}

/* The peak's own term makes a total at least 1, unless every score is -inf and every weight 0. */
STAGE heads_t divisor_of(heads_t total) { return max_heads(splat_heads(1), total); }

STAGE heads_t exp_heads(heads_t x) {
    vec whole = {0};
    store_heads((real_t *)&whole, x);
    return first_block(exp_of_nonpositive(whole));
}

/* Joins a later part into `s`. What was summed under each one's peak must be multiplied by its factor. */
STAGE void join_softmax(running_softmax *s, running_softmax later, heads_t factors[2]) {
    const heads_t peak = max_heads(s->peak, later.peak);
    factors[0] = exp_heads(s->peak - peak);
    factors[1] = exp_heads(later.peak - peak);
    *s = (running_softmax){peak, s->total * factors[0] + later.total * factors[1]};
}

/* `count` heads of the per-edge operand of the entry at a position. */
STAGE heads_t load_edge_heads(const so_view *view, const stored_t *data, int64_t stride, int64_t position,
                              int64_t count) {
    const index_t *order = view->order;
    if (order) {
        __builtin_prefetch(data + order[smaller(position + 4 * PREFETCH_AHEAD, view->nnz - 1)] * stride);
        position = order[position];
    }
    return load_stored_heads(data + position * stride, count);
}
