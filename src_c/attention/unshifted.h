/* The forward pass for the shapes that graph networks use most: heads that together fill 4 or 8 vectors.
 *
 * Its softmax subtracts no peak. A weight is 2^64 exp(score), which needs nothing from the rest of its row.
 * So one loop, with no branch on where rows end, scores an entry and adds an earlier one to its row's sums.
 * Keys and values are then asked for at an even pace, and the arithmetic hides behind the wait for them.
 *
 * That is as exact as the usual softmax if nothing overflows and each row's total is at least 1, as it is for
 * peaks between about -40 and 40. Both are checked, and the caller takes a batch that fails the usual way. */
#pragma once

#include "batch.h"
#include "common/prefetch.h"
#include "products/totals.h"

enum {
    /* Fewer vectors leave too little to hide an entry's exp behind, and more leave a batch too few rows. */
    FEWEST_PASSED_VECTORS = 4,
    MOST_PASSED_VECTORS = 8,
    /* More heads than fit take several passes, which pay only with this many in each. */
    FEWEST_PASSED_HEADS = 4,
    /* The sums of a batch's rows, which should stay in L1 beside the keys and values in flight. */
    BATCH_SUMS = (12 << 10) / VECTOR_BYTES,
    /* The bytes of keys, and those of values, that have been prefetched and not yet used. */
    BYTES_IN_FLIGHT = 8 << 10,
    /* Entries between a score and the use of its weight: whole vectors of them, and enough to hide an exp. */
    WEIGHT_LAG = 32,
};

/* The heads that one pass over a batch takes, and the vectors of each. */
typedef struct {
    int heads, head_vectors;
} pass_shape;

STAGE int vectors_of(pass_shape s) { return s.heads * s.head_vectors; }

/* It has no heads if this loop does not suit the plane. Otherwise they divide every block of heads. */
static pass_shape unshifted_shape(const plane *p) {
    const int64_t n = p->width / LANES;
    if (VECTOR_BYTES == 16 || p->depth != p->width || p->bias.data || p->softmax.data || p->dropout.is_on ||
        !n || p->width % LANES || MOST_PASSED_VECTORS % n)
        return (pass_shape){0};
    const int64_t heads = smaller(smaller(p->heads & -p->heads, MOST_PASSED_VECTORS / n), LANES);
    const bool pays = heads * n >= FEWEST_PASSED_VECTORS && heads >= smaller(p->heads, FEWEST_PASSED_HEADS);
    return (pass_shape){pays ? (int)heads : 0, (int)n};
}

/* How many rows a batch may have. Each takes its sums, and one more vector for its heads' totals. */
STAGE int64_t most_unshifted_rows(pass_shape s) { return BATCH_SUMS / (vectors_of(s) + 1); }

/* The row of keys or values for a batch's entry. A later entry's is prefetched. */
STAGE const stored_t *gathered_row(const plane *p, const entry_batch *e, pass_shape s, so_array rows,
                                   int64_t i) {
    const int64_t items = vectors_of(s) * LANES, ahead = BYTES_IN_FLIGHT / (vectors_of(s) * VECTOR_BYTES);
    const stored_t *data = rows.data;
    const index_t *ids = p->queries.view.indices;
    if (p->queries.prefetch)
        prefetch_gathered(data + ids[smaller(e->t.begin + i + ahead, p->queries.view.nnz - 1)] * rows.row,
                          items, items, p->far);
    return data + e->others[i] * rows.row;
}

/* For each head, a vector whose lanes add up to the entry's dot product. */
STAGE void score_entry(const plane *p, const entry_batch *e, pass_shape s, int64_t i, vec *terms) {
    const stored_t *query = (const stored_t *)p->queries.scored.data + e->rows[i] * p->queries.scored.row;
    const stored_t *key = gathered_row(p, e, s, p->keys.scored, i);
    vec sum = {0};
    UNROLL for (int v = 0; v < vectors_of(s); v++) {
        const vec x = load(query + v * LANES), y = load(key + v * LANES);
        sum = v % s.head_vectors ? sum + x * y : x * y;
        if ((v + 1) % s.head_vectors == 0)
            terms[v / s.head_vectors] = sum;
    }
}

/* Adds an entry's weighted values, and then its weights, to the sums of its row. */
STAGE void add_entry(const plane *p, const entry_batch *e, pass_shape s, int64_t i, vec *sums) {
    const stored_t *value = gathered_row(p, e, s, p->keys.weighed, i);
    const real_t *weights = e->t.weights + i * s.heads;
    vec *own = sums + e->rows[i] * (vectors_of(s) + 1);
    UNROLL for (int v = 0; v < vectors_of(s); v++) own[v] +=
        weights[v / s.head_vectors] * load(value + v * LANES);
    own[vectors_of(s)] += load_real(weights);
}

/* False if a score is out of range. */
STAGE bool sum_unshifted(const plane *p, entry_batch *e, pass_shape s, vec *sums) {
    const int64_t count = e->t.count, step = LANES / s.heads;
    ivec is_in_range = ~(ivec){0};
    vec terms[BATCH];
    int64_t i = 0;
    for (; i < count; i += step) {
        for (int64_t k = 0; k < step; k++) {
            score_entry(p, e, s, smaller(i + k, count - 1), terms + k * s.heads);
            if (i >= WEIGHT_LAG)
                add_entry(p, e, s, i + k - WEIGHT_LAG, sums);
        }
        vec weights = batch_totals(terms) * p->scale;
        is_in_range &= (weights >= RAISED_LOWEST) & (weights <= RAISED_HIGHEST);
        raised_exp(&weights, 1);
        store_real(e->t.weights + i * s.heads, weights);
    }
    store_real(e->t.weights + i * s.heads, splat(0));
    for (i = larger(i - WEIGHT_LAG, 0); i < count; i++)
        add_entry(p, e, s, i, sums);
    return !any_lane((u8v)~is_in_range);
}

/* Divides each row's sums by its totals. False if a total or a result is out of range. */
STAGE bool finish_unshifted(const plane *p, const softmax_tile *t, pass_shape s, const vec *sums) {
    const int64_t items = vectors_of(s) * LANES;
    const bool streams = !IS_HALF && p->streams && !p->out.is_accumulator;
    ivec is_wrong = {0};
    for (int64_t r = 0; r < t->rows; r++, sums += vectors_of(s) + 1) {
        /* The next batch's queries: the hardware's prefetcher falls behind among the other misses. */
        prefetch_items(row_of(p->queries.scored, t->rows + r), items, items);
        const vec totals = sums[vectors_of(s)] + (real_t)(t->indptr[r] == t->indptr[r + 1]);
        const vec inverses = 1 / divisor_of(totals);
        is_wrong |= (LANE_NUMBERS < s.heads) & ((totals < 1) | (totals > REAL_MAX / 4));
        UNROLL for (int v = 0; v < vectors_of(s); v++) {
            const vec result = sums[v] * inverses[v / s.head_vectors];
            const int64_t at = r * p->out.row + v * LANES;
            is_wrong |= result - result != 0;
            streams ? stream_bytes((stored_t *)p->out.data + at, (u8v)result)
                    : store_as(p->out.data, at, result, LANES, p->out.is_accumulator);
        }
    }
    return !any_lane((u8v)is_wrong);
}

/* Takes a copy of the plane, which stores cannot alias. */
STAGE bool run_pass(const plane p, entry_batch *e, pass_shape s, vec *sums) {
    return sum_unshifted(&p, e, s, sums) && finish_unshifted(&p, &e->t, s, sums);
}

STAGE bool run_pass_of(const plane *p, entry_batch *e, int heads, int vectors, vec *sums) {
    if (heads == 1)
        return run_pass(*p, e, (pass_shape){1, vectors}, sums);
    if (heads == 2)
        return run_pass(*p, e, (pass_shape){2, vectors / 2}, sums);
    if (heads == 4 || vectors < 8 || LANES < 8)
        return run_pass(*p, e, (pass_shape){4, vectors / 4}, sums);
    return run_pass(*p, e, (pass_shape){8, 1}, sums);
}

/* Writes a block of heads of a listed batch to `out`, which begins at their first item; false if it is
 * spoilt. Unless it is NULL, `log_totals` gets the logarithm of the first row's sum of exp(score), for each
 * head. */
KERNEL bool attend_unshifted(const plane *whole, entry_batch *e, pass_shape s, head_block b, so_array out,
                             vec *log_totals) {
    if (VECTOR_BYTES == 16)
        return false;
    vec sums[BATCH_SUMS];
    for (int64_t head = 0; head < b.size; head += s.heads) {
        plane p = *whole;
        p.queries.scored = from_row(p.queries.scored, e->t.first_row), p.out = out;
        so_array *arrays[] = {&p.queries.scored, &p.keys.scored, &p.keys.weighed};
        UNROLL for (int i = 0; i < 3; i++) arrays[i]->data =
            (stored_t *)arrays[i]->data + (b.first + head) * p.width;
        p.out.data = item_at(out.data, head * p.width, out.is_accumulator);
        memset(sums, 0, (size_t)(e->t.rows * (vectors_of(s) + 1)) * sizeof *sums);
        if (vectors_of(s) == MOST_PASSED_VECTORS ? !run_pass_of(&p, e, s.heads, MOST_PASSED_VECTORS, sums)
                                                 : !run_pass_of(&p, e, s.heads, FEWEST_PASSED_VECTORS, sums))
            return false;
        for (int i = 0; log_totals && i < s.heads; i++)
            (*log_totals)[head + i] = (real_t)log(sums[vectors_of(s)][i] * 0x1p-64);
    }
    return true;
}
