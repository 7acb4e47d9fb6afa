/* The forward pass for the shapes that graph networks use most: heads that together fill a few vectors.
 *
 * One loop scores an entry, weighs it and adds its value to sums that stay in registers. So keys and values
 * are asked for at an even pace, and the arithmetic hides behind the wait for them. A row's first score
 * stands in for its peak, until one exceeds it by much. */
#pragma once

#include "common/prefetch.h"
#include "graph/softmax.h"
#include "plane.h"
#include "products/totals.h"

enum {
    /* Fewer vectors leave too little to hide an entry's exp behind, and more do not fit the registers. */
    FEWEST_HELD_VECTORS = 4,
    MOST_HELD_VECTORS = 8,
    /* More heads than are held take several passes, which pay only with this many in each. */
    FEWEST_PASSED_HEADS = 4,
    /* Entries between a prefetch and its use. Each is two rows of several lines. */
    HELD_AHEAD = 9,
    /* Queries are read in order, but the hardware's prefetcher falls behind among the other misses. */
    QUERIES_AHEAD = 4,
    /* How far a score may exceed the peak. More shrinks the sums less often, and leaves them less headroom.
     */
    PEAK_SLACK = 6,
};

/* How many heads a pass holds, or 0 if this loop does not suit the plane. A single head is faster in the
 * batches of entries.h, where one exp serves a vector of entries. */
static int64_t held_heads(const plane *p) {
    const int64_t n = p->width / LANES;
    if (VECTOR_BYTES == 16 || p->heads < 2 || p->depth != p->width || p->bias.data || p->softmax.data ||
        p->dropout.is_on || !n || p->width % LANES || MOST_HELD_VECTORS % n)
        return 0;
    const int64_t heads = smaller(smaller(p->heads & -p->heads, MOST_HELD_VECTORS / n), LANES);
    return heads * n >= FEWEST_HELD_VECTORS && heads >= smaller(p->heads, FEWEST_PASSED_HEADS) ? heads : 0;
}

/* The row that is under way. */
typedef struct {
    running_softmax softmax;
    vec sums[MOST_HELD_VECTORS];
} held_row;

/* Here and below, each of the heads has n vectors. Lane i of the result is the score of head i % heads. */
STAGE vec held_scores(const stored_t *query, const stored_t *key, int heads, int n) {
    vec level[MOST_HELD_VECTORS];
    UNROLL for (int v = 0; v < heads * n; v++) {
        const vec x = load(query + v * LANES), y = load(key + v * LANES);
        level[v / n] = v % n ? level[v / n] + x * y : x * y;
    }
    UNROLL for (int step = 0; step < 3; step++) {
        UNROLL for (int i = 0; i < heads >> (step + 1); i++) level[i] =
            fold(level[2 * i], level[2 * i + 1], 1 << step);
    }
    return over_entries(level[0], heads, false);
}

STAGE held_row hold_entries(const plane *p, int heads, int n, const stored_t *query, int64_t begin,
                            int64_t end) {
    const index_t *ids = p->queries.view.indices;
    const stored_t *keys = p->keys.scored.data, *values = p->keys.weighed.data;
    const int64_t key_row = p->keys.scored.row, value_row = p->keys.weighed.row, items = heads * n * LANES;
    held_row held = {.softmax = FRESH_SOFTMAX};
    for (int64_t e = begin; e < end; e++) {
        const int64_t ahead = ids[smaller(e + HELD_AHEAD, p->queries.view.nnz - 1)];
        const stored_t *value = values + ids[e] * value_row;
        if (p->queries.prefetch)
            prefetch_gathered(keys + ahead * key_row, items, items, p->far);
        const vec scores = held_scores(query, keys + ids[e] * key_row, heads, n) * p->scale;
        vec *peak =
            &held.softmax.peak; /* It never falls below where it starts, so -inf minus it is not NaN. */
        *peak = vec_max(e == begin ? scores : *peak, *peak);
        if (UNLIKELY(any_lane((u8v)(scores - *peak > PEAK_SLACK)))) {
            const vec raised = vec_max(scores, *peak), factors = exp_of_nonpositive(*peak - raised);
            *peak = raised, held.softmax.total *= factors;
            UNROLL for (int v = 0; v < heads * n; v++) held.sums[v] *= factors[v / n];
        }
        const vec weights = exp_of_nonpositive(scores - *peak); /* It has room for the slack. */
        if (p->queries.prefetch)
            prefetch_gathered(values + ahead * value_row, items, items, p->far);
        held.softmax.total += weights;
        UNROLL for (int v = 0; v < heads * n; v++) held.sums[v] += weights[v / n] * load(value + v * LANES);
    }
    return held;
}

/* Whole rows of the result, or else an unfinished `part` of the first row: its entries [indptr[0],
 * indptr[1]). */
typedef struct {
    int64_t row, rows;
    const index_t *indptr;
    held_row *part;
} held_work;

STAGE void hold_rows_of(const plane *p, int heads, int n, held_work work) {
    const int64_t items = heads * n * LANES;
    for (int64_t r = 0; r < work.rows; r++) {
        const stored_t *query = row_of(p->queries.scored, work.row + r);
        stored_t *out = row_of(p->out, work.row + r);
        prefetch_items(query + QUERIES_AHEAD * p->queries.scored.row, items, items);
        const held_row held = hold_entries(p, heads, n, query, work.indptr[r], work.indptr[r + 1]);
        if (work.part) {
            *work.part = held;
            return;
        }
        const vec inverse = 1 / divisor_of(held.softmax.total);
        UNROLL for (int v = 0; v < heads * n; v++) {
            const vec result = held.sums[v] * inverse[v / n];
            !IS_HALF && p->streams ? stream_bytes(out + v * LANES, (u8v)result)
                                   : store(out + v * LANES, result);
        }
    }
}

STAGE void hold_vectors(const plane *p, int vectors, int64_t heads, held_work work) {
    if (heads == 2)
        hold_rows_of(p, 2, vectors / 2, work);
    else if (heads == 4)
        hold_rows_of(p, 4, vectors / 4, work);
    else if (vectors == 8 && LANES >= 8)
        hold_rows_of(p, 8, 1, work);
}

/* One pass, over the `heads` that `held_heads` gave, from that head on. */
KERNEL void hold_rows(const plane *whole, int64_t first_head, int64_t heads, held_work work) {
    if (VECTOR_BYTES == 16)
        return;
    plane p = *whole;
    so_array *arrays[] = {&p.queries.scored, &p.keys.scored, &p.keys.weighed, &p.out};
    UNROLL for (int i = 0; i < 4; i++) arrays[i]->data = (stored_t *)arrays[i]->data + first_head * p.width;
    if (heads * p.width == MOST_HELD_VECTORS * LANES)
        hold_vectors(&p, MOST_HELD_VECTORS, heads, work);
    else
        hold_vectors(&p, FEWEST_HELD_VECTORS, heads, work);
}
