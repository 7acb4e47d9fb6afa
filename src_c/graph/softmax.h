/* The stages of a softmax over a tile of entries from one or more rows, for a block of up to LANES heads.
 *
 * Scores lie packed, [entry][head], so that exp fills its vectors whatever the number of heads. The other
 * stages take one entry at a time with the heads in the lanes; they read and write whole vectors, whose spare
 * lanes belong to later entries. None of them branches on where a row ends. */
#pragma once

#include "common/reduction.h"
#include "common/locality.h"
#include "exp.h"
#include "graph.h"

/* A tile's scores and the operand rows in flight stay in L1. */
enum { TILE = 256 };

typedef struct {
    int64_t begin, count, heads; /* Its entries' positions in the view, and the heads in the block. */
    int64_t first_row, rows;
    index_t ids[TILE + ID_RUN]; /* Each entry's row, from first_row. */
    index_t indptr[TILE + 1];   /* From begin. */
    vec peaks[TILE], totals[TILE];
    _Alignas(CACHE_LINE) real_t scores[(TILE + 1) * LANES], weights[(TILE + 1) * LANES];
} softmax_tile;

/* A softmax under way. The peak starts at the lowest finite number, so that -inf minus it is -inf, not NaN.
 */
typedef struct {
    vec peak, total;
} running_softmax;
#define FRESH_SOFTMAX ((running_softmax){splat(-REAL_MAX), splat(0)})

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
    memset(t->ids, 0, TILE * sizeof *t->ids);
}

/* All lanes set if entry i is in the same row as the one before. */
STAGE ivec continues_row(const softmax_tile *t, int64_t i) {
    return (ivec){0} + (lane_int)t->ids[i] == (lane_int)t->ids[i - (i > 0)];
}

/* Sets each row's peak, no lower than `floor`; each weight to exp(score - peak); and each row's total of
 * them. */
STAGE void exponentiate(softmax_tile *t, vec floor) {
    const int64_t count = t->count, heads = t->heads;
    for (int64_t r = 0; r < t->rows; r++)
        t->peaks[r] = floor, t->totals[r] = splat(0);
    vec peak = floor, total = splat(0);
    for (int64_t i = 0; i < count; i++)
        t->peaks[t->ids[i]] = peak =
            vec_max(load_real(t->scores + i * heads), SELECT(continues_row(t, i), peak, floor));
    for (int64_t i = 0; i < count; i++)
        store_real(t->weights + i * heads, load_real(t->scores + i * heads) - t->peaks[t->ids[i]]);
    store_real(t->weights + count * heads, splat(0));
    for (int64_t i = 0; i < count * heads; i += LANES)
        store_real(t->weights + i, exp_of_nonpositive(load_real(t->weights + i)));
    for (int64_t i = 0; i < count; i++)
        t->totals[t->ids[i]] = total =
            (vec)((ivec)total & continues_row(t, i)) + load_real(t->weights + i * heads);
}

/* The peak's own term makes a total at least 1, unless every score is -inf and every weight 0. */
STAGE vec reciprocal_total(vec total) { return 1 / vec_max(splat(1), total); }

/* Joins a later part into `s`. What was summed under each one's peak must be multiplied by its factor. */
STAGE void join_softmax(running_softmax *s, running_softmax later, vec factors[2]) {
    const vec peak = vec_max(s->peak, later.peak);
    factors[0] = exp_of_nonpositive(s->peak - peak);
    factors[1] = exp_of_nonpositive(later.peak - peak);
    *s = (running_softmax){peak, s->total * factors[0] + later.total * factors[1]};
}

/* `count` heads of the per-edge operand of the entry at a position. */
STAGE vec load_edge_heads(const so_view *view, const stored_t *data, int64_t stride, int64_t position,
                          int64_t count) {
    const index_t *order = view->order;
    if (order) {
        __builtin_prefetch(data + order[smaller(position + 2 * PREFETCH_AHEAD, view->nnz - 1)] * stride);
        position = order[position];
    }
    return count == LANES ? load(data + position * stride) : load_first(data + position * stride, count);
}
