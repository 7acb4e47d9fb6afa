/* The forward pass for the shape that graph networks use most: narrow heads, in fours.
 *
 * A step is as many entries of a row as fill one vector with scores. A round of steps is scored, then
 * weighed, then summed, and only the last stage branches on where a row ends, so short rows cost little more
 * than long ones. Each stage prefetches for the other, which keeps keys and values in flight throughout. */
#pragma once

#include "common/prefetch.h"
#include "graph/softmax.h"
#include "plane.h"
#include "products/totals.h"

enum {
    HELD_HEADS = 4,
    /* With fewer lanes a step would be a single entry. */
    CAN_HOLD_HEADS = LANES >= 2 * HELD_HEADS,
    STEP_ENTRIES = CAN_HOLD_HEADS ? LANES / HELD_HEADS : 1,
    /* More entries in a round overlap more of their latency; fewer keep the prefetched rows in L1. */
    ROUND_STEPS = 32 / STEP_ENTRIES,
    /* Queries are read in order, but the hardware's prefetcher falls behind among the other misses. */
    QUERIES_AHEAD = 8,
    /* Wider heads are no faster here than in the batches of entries.h. */
    MOST_HEAD_VECTORS = VECTOR_BYTES == 64 ? 1 : 2,
    MOST_HELD_VECTORS = HELD_HEADS * MOST_HEAD_VECTORS,
};

static bool can_hold_heads(const plane *p) {
    return CAN_HOLD_HEADS && p->heads % HELD_HEADS == 0 && p->depth == p->width && !p->bias.data &&
           p->queries.view.nnz && (p->width == LANES || p->width == MOST_HEAD_VECTORS * LANES);
}

/* Up to STEP_ENTRIES entries of one row. An empty row has one step. */
typedef struct {
    int64_t row, begin, count;
    bool ends_row;
} step;

typedef struct {
    int count;
    step steps[ROUND_STEPS];
    /* Each step's rows of value. Those past its last entry are zeros, as a weight of 0 would not silence an
     * infinity. */
    const stored_t *values[ROUND_STEPS][STEP_ENTRIES];
    vec weights[ROUND_STEPS]; /* Scores, until they are weighed. */
} step_round;

STAGE int64_t key_at(const plane *p, int64_t entry) {
    return ((const index_t *)p->queries.view.indices)[smaller(entry, p->queries.view.nnz - 1)];
}

STAGE void prefetch_heads(const void *row, int n, bool far) {
    prefetch_gathered(row, HELD_HEADS * n * LANES, HELD_HEADS * n * LANES, far);
}

/* Arithmetic, because compilers would make a branch of it. */
STAGE const stored_t *row_or_zeros(const stored_t *row, bool is_wanted) {
    static const _Alignas(CACHE_LINE) stored_t zeros[MOST_HELD_VECTORS * LANES];
    return (const stored_t *)((uintptr_t)zeros +
                              (((uintptr_t)row - (uintptr_t)zeros) & -(uintptr_t)is_wanted));
}

STAGE void score_step(const plane *p, int n, step_round *r, int s) {
    const step at = r->steps[s];
    const stored_t *query = row_of(p->queries.scored, at.row);
    vec terms[STEP_ENTRIES * HELD_HEADS];
    prefetch_heads(query + QUERIES_AHEAD * p->queries.scored.row, n, false);
    UNROLL for (int i = 0; i < STEP_ENTRIES; i++) {
        const int64_t id = key_at(p, at.begin + i);
        const stored_t *key = row_of(p->keys.scored, id), *value = row_of(p->keys.weighed, id);
        r->values[s][i] = row_or_zeros(value, i < at.count);
        if (p->queries.prefetch)
            prefetch_heads(value, n, p->far);
        UNROLL for (int h = 0; h < HELD_HEADS; h++) {
            const int k = h * n * LANES;
            const vec term = load(query + k) * load(key + k);
            terms[i * HELD_HEADS + h] =
                n == 1 ? term : term + load(query + k + LANES) * load(key + k + LANES);
        }
    }
    r->weights[s] = SELECT(LANE_NUMBERS < (lane_int)at.count * HELD_HEADS, batch_totals(terms) * p->scale,
                           splat(-INFINITY));
}

/* The row that is under way. */
typedef struct {
    vec peak, total, sums[MOST_HELD_VECTORS];
} held_row;

/* All of a row's steps in the round share one peak, so only the first row has earlier sums to shrink. */
STAGE void weigh_steps(step_round *r, int n, held_row *held) {
    vec peaks[ROUND_STEPS], peak = held->peak;
    const vec earlier = peak;
    for (int s = 0; s < r->count; s++) {
        peaks[s] = vec_max(r->weights[s], peak);
        peak = SELECT((ivec){0} - (lane_int)r->steps[s].ends_row, splat(-REAL_MAX), peaks[s]);
    }
    held->peak = peak = over_entries(peak, HELD_HEADS, true);
    for (int s = r->count - 1; s >= 0; s--) {
        peak = SELECT((ivec){0} - (lane_int)r->steps[s].ends_row, over_entries(peaks[s], HELD_HEADS, true),
                      peak);
        r->weights[s] -= peak;
    }
    for (int s = 0; s < r->count; s += EXP_BATCH)
        exps_of_nonpositive(r->weights + s, EXP_BATCH);
    const vec factors = exp_of_nonpositive(earlier - peak);
    held->total *= factors;
    UNROLL for (int v = 0; v < HELD_HEADS * n; v++) held->sums[v] *= factors[v / n];
}

STAGE void sum_step(const plane *p, int n, const step_round *r, int s, int64_t ahead, held_row *held) {
    const real_t *weights = (const real_t *)&r->weights[s];
    held->total += r->weights[s];
    UNROLL for (int i = 0; i < STEP_ENTRIES; i++) {
        if (p->queries.prefetch)
            prefetch_heads(row_of(p->keys.scored, key_at(p, ahead + i)), n, p->far);
        UNROLL for (int v = 0; v < HELD_HEADS * n; v++) held->sums[v] +=
            weights[i * HELD_HEADS + v / n] * load(r->values[s][i] + v * LANES);
    }
}

STAGE void finish_held_row(const plane *p, int n, int64_t row, held_row *held) {
    const vec inverse = 1 / divisor_of(over_entries(held->total, HELD_HEADS, false));
    stored_t *out = row_of(p->out, row);
    UNROLL for (int v = 0; v < HELD_HEADS * n; v++) {
        const vec result = held->sums[v] * inverse[v / n];
        !IS_HALF && p->streams ? stream_bytes(out + v * LANES, (u8v)result) : store(out + v * LANES, result);
        held->sums[v] = splat(0);
    }
    held->total = splat(0);
}

/* The plane's arrays begin at the first of the four heads, each of which has n vectors. */
STAGE void attend_four_heads(const plane *p, int n, int64_t row, int64_t end) {
    const index_t *indptr = p->queries.view.indptr;
    step_round r;
    memset(r.weights, 0, sizeof r.weights); /* A short round weighs a few more than it scores. */
    held_row held = {.peak = splat(-REAL_MAX)};
    for (int64_t entry = indptr[row]; row < end;) {
        for (r.count = 0; r.count < ROUND_STEPS && row < end; r.count++) {
            const int64_t left = indptr[row + 1] - entry, count = smaller(left, STEP_ENTRIES);
            r.steps[r.count] = (step){row, entry, count, left <= STEP_ENTRIES};
            entry += count, row += left <= STEP_ENTRIES;
            score_step(p, n, &r, r.count);
        }
        weigh_steps(&r, n, &held);
        for (int s = 0; s < r.count; s++) {
            sum_step(p, n, &r, s, entry + s * STEP_ENTRIES, &held);
            if (r.steps[s].ends_row)
                finish_held_row(p, n, r.steps[s].row, &held);
        }
    }
}

KERNEL void attend_held_rows(const plane *whole, int64_t first, int64_t end) {
    plane p = *whole;
    for (int64_t head = 0; CAN_HOLD_HEADS && head < p.heads; head += HELD_HEADS) {
        if (MOST_HEAD_VECTORS == 1 || p.width == LANES)
            attend_four_heads(&p, 1, first, end);
        else
            attend_four_heads(&p, MOST_HEAD_VECTORS, first, end);
        so_array *arrays[] = {&p.queries.scored, &p.keys.scored, &p.keys.weighed, &p.out};
        UNROLL for (int i = 0; i < 4; i++) arrays[i]->data =
            (stored_t *)arrays[i]->data + HELD_HEADS * p.width;
    }
}
