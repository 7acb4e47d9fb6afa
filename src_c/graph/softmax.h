/* The stages of a softmax over a tile of entries from one or more rows, for a block of heads.
 *
 * Scores lie packed, [entry][head]. A block has a power of two of heads, so a vector holds whole entries and
 * lane i always belongs to head i % heads. */
#pragma once

#include "common/locality.h"
#include "common/reduction.h"
#include "exp.h"
#include "graph.h"

/* A tile's scores and the operand rows in flight stay in L1. */
enum { TILE = 256 };

/* Logits whose nodes are looked up at a time: few enough for that to overlap with the arithmetic. */
enum { STRETCH = 256 };

typedef struct {
    int64_t number, first, size;
} head_block;

STAGE head_block block_at(int64_t number, int64_t first, int64_t heads) {
    const int64_t left = smaller(heads - first, LANES);
    return (head_block){number, first, left ? INT64_C(1) << (63 - __builtin_clzll((uint64_t)left)) : 0};
}
/* After the last block comes one of size 0. */
STAGE head_block first_block(int64_t heads) { return block_at(0, 0, heads); }
STAGE head_block next_block(head_block b, int64_t heads) {
    return block_at(b.number + 1, b.first + b.size, heads);
}
STAGE int64_t block_count(int64_t heads) {
    return heads / LANES + __builtin_popcount((unsigned)(heads % LANES));
}

typedef struct {
    int64_t begin, count; /* Its entries' positions in the view. */
    int64_t first_row, rows;
    index_t indptr[TILE + 1]; /* From begin. */
    _Alignas(CACHE_LINE) real_t scores[(TILE + 1) * LANES], weights[(TILE + 1) * LANES];
} softmax_tile;

/* A softmax under way. Its peak starts at the lowest finite number, so that -inf minus it is not NaN. */
typedef struct {
    vec peak, total;
} running_softmax;
#define FRESH_SOFTMAX ((running_softmax){splat(-REAL_MAX), splat(0)})

/* Covers as many whole rows from `first` as fit. False if not even one does. */
STAGE bool cover_rows(softmax_tile *t, const index_t *indptr, int64_t first, int64_t end) {
    const index_t begin = indptr[first];
    const int64_t rows = row_at(indptr + first, smaller(end - first, TILE), 0, (int64_t)begin + TILE);
    for (int64_t r = 0; r <= rows; r++)
        t->indptr[r] = indptr[first + r] - begin;
    t->begin = begin, t->count = t->indptr[rows], t->first_row = first, t->rows = rows;
    return rows > 0;
}

/* Covers the next part of a long row. */
STAGE void cover_part(softmax_tile *t, int64_t row, int64_t begin, int64_t end) {
    t->begin = begin, t->count = smaller(end - begin, TILE), t->first_row = row, t->rows = 1;
    t->indptr[0] = 0;
    t->indptr[1] = (index_t)t->count;
}

/* target[i][:size] = the first `size` items of row ids[i], which are `stride` items apart. */
STAGE void copy_rows(const void *source, int64_t stride, const index_t *ids, int64_t count, int64_t size,
                     real_t *target) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++)
        memcpy(target + i * size, (const real_t *)source + ids[i] * stride, (size_t)size * sizeof *target);
}

/* The same, with moves of a known size where it is a block's. */
KERNEL void look_up_heads(const void *source, int64_t stride, const index_t *ids, int64_t count, int64_t size,
                          real_t *target) {
    switch (size) {
    case 1: copy_rows(source, stride, ids, count, 1, target); break;
    case 2: copy_rows(source, stride, ids, count, 2, target); break;
    case 4: copy_rows(source, stride, ids, count, 4, target); break;
    case 8: copy_rows(source, stride, ids, count, 8, target); break;
    case 16: copy_rows(source, stride, ids, count, 16, target); break;
    default: copy_rows(source, stride, ids, count, size, target);
    }
}

/* Lays out a block of heads of a per-edge operand for the tile's entries. */
static void take_edge_heads(const so_view *view, const softmax_tile *t, so_array edges, head_block b,
                            real_t *target) {
    const stored_t *data = (const stored_t *)edges.data + b.first * edges.group;
    const index_t *order = view->order;
    const bool adjacent = edges.group == 1 || b.size == 1;
    if (!IS_HALF && order && adjacent) {
        look_up_heads(data, edges.row, order + t->begin, t->count, b.size, target);
        return;
    }
    for (int64_t i = 0, e = t->begin, count = t->count; i < count; i++, e++) {
        const stored_t *own = data + (order ? order[e] : e) * edges.row;
        store_real(target + i * b.size, edges.group ? load_first(own, b.size) : load_splat(own));
    }
}

/* Gives every lane the maximum, or the sum, over the lanes of its head. */
#define JOIN_BIT(x, bit, heads, largest)                                                                     \
    (LANES <= (bit) || (heads) > (bit) ? (x)                                                                 \
     : (largest)                       ? vec_max(x, SHUFFLE(x, x, FLIP, (bit) % LANES))                      \
                                       : (x) + SHUFFLE(x, x, FLIP, (bit) % LANES))
STAGE vec over_entries(vec x, int64_t heads, bool largest) {
    x = JOIN_BIT(x, 8, heads, largest);
    x = JOIN_BIT(x, 4, heads, largest);
    x = JOIN_BIT(x, 2, heads, largest);
    return JOIN_BIT(x, 1, heads, largest);
}

/* Sets the weights of the tile's row r to exp(score - peak), for a peak no lower than `floor`. It may spoil
 * the weights of later rows. */
STAGE running_softmax weigh_row(softmax_tile *t, int64_t r, int64_t heads, vec floor) {
    const int64_t begin = t->indptr[r] * heads, end = t->indptr[r + 1] * heads;
    const int64_t last = begin + (larger(end - begin - 1, 0) & -LANES);
    const vec rest =
        SELECT(LANE_NUMBERS < (lane_int)(end - last), load_real(t->scores + last), splat(-INFINITY));
    vec peak = vec_max(rest, floor), weights;
    for (int64_t i = begin; i < last; i += LANES)
        peak = vec_max(load_real(t->scores + i), peak);
    peak = over_entries(peak, heads, true);
    vec total = exp_of_nonpositive(rest - peak);
    store_real(t->weights + last, total);
    for (int64_t i = begin; i < last; i += LANES, total += weights)
        store_real(t->weights + i, weights = exp_of_nonpositive(load_real(t->scores + i) - peak));
    return (running_softmax){peak, over_entries(total, heads, false)};
}

/* The peak's own term makes a total at least 1, unless every score is -inf and every weight 0. */
STAGE vec divisor_of(vec total) { return vec_max(splat(1), total); }

/* Joins a later part into `s`. What was summed under each one's peak must be multiplied by its factor. */
STAGE void join_softmax(running_softmax *s, running_softmax later, vec factors[2]) {
    const vec peak = vec_max(s->peak, later.peak);
    factors[0] = exp_of_nonpositive(s->peak - peak);
    factors[1] = exp_of_nonpositive(later.peak - peak);
    *s = (running_softmax){peak, s->total * factors[0] + later.total * factors[1]};
}
