/* The attention weights of GAT and GATv2. A tile of edges is scored and normalised in L1, with the lanes over
 * the heads, so each weight is written once. */
#pragma once

#include "edges.h"
#include "graph/exp.h"
#include "products/totals.h"

/* A vector for each of a tile's entries, and two for each of its rows, stay in L1. */
enum { TILE_ENTRIES = 8192 / VECTOR_BYTES, TILE_ROWS = 64 };

/* Whole rows whose entries pass in one loop, since the end of each short row would be mispredicted. */
typedef struct {
    int64_t first_row, rows, begin, count;
    index_t row_of[TILE_ENTRIES + ID_RUN]; /* For each entry, counted from first_row. */
} row_tile;

typedef struct {
    edges g;
    so_additive call;
    real_t *weights;
} weights_job;

/* Covers as many whole rows from `first` as fit. False if not even one does. */
STAGE bool cover_tile(row_tile *t, const edges *g, int64_t first, int64_t end) {
    const index_t *indptr = g->indptr + first;
    t->first_row = first, t->begin = indptr[0];
    t->rows = row_at(indptr, smaller(end - first, TILE_ROWS), 0, t->begin + TILE_ENTRIES);
    t->count = indptr[t->rows] - t->begin;
    if (t->count)
        expand_rows(indptr, 0, t->begin, t->begin + t->count, t->row_of);
    return t->rows > 0;
}

/* vector * leaky_relu(key + query + edge), for `count` items from `at` on. */
STAGE vec score_terms(const so_additive *call, const real_t *key, const real_t *query, const real_t *edge,
                      int64_t at, int64_t count) {
    vec sum = load_run(key + at, count) + load_run(query + at, count);
    if (edge)
        sum += load_run(edge + at, count);
    return sum * leaky_slopes(sum, (real_t)call->slope) * load_run((const real_t *)call->vector + at, count);
}

/* The scores of the entry at that position, in `count` heads from `head` on. */
STAGE vec scores_at(const weights_job *job, int64_t row, int64_t position, int64_t head, int64_t count,
                    int64_t depth) {
    const edges *g = &job->g;
    const so_additive *call = &job->call;
    const int64_t width = call->heads * depth, ahead = ahead_of(g, position);
    const real_t *keys = call->key, *key = keys + g->ids[position] * width;
    const real_t *query = (const real_t *)call->query + row * width;
    const real_t *edge = call->edge ? (const real_t *)call->edge + edge_at(g, position) * width : NULL;
    __builtin_prefetch(job->weights + edge_at(g, position) * call->heads + head, 1);
    if (depth == 1)
        return score_terms(call, key, query, edge, head, count);
    prefetch_items(keys + g->ids[ahead] * width + head * depth, count * depth, count * depth);
    vec sums[LANES] = {0};
    UNROLL for (int h = 0; h < LANES; h++) {
        if (h >= count)
            break;
        const int64_t start = (head + h) * depth;
        int64_t c = 0;
        for (; c + LANES <= depth; c += LANES)
            sums[h] += score_terms(call, key, query, edge, start + c, LANES);
        if (c < depth)
            sums[h] += score_terms(call, key, query, edge, start + c, depth - c);
    }
    return batch_totals(sums);
}

STAGE real_t *weights_at(const weights_job *job, int64_t position, int64_t head) {
    return job->weights + edge_at(&job->g, position) * job->call.heads + head;
}

STAGE void weigh_tile(const weights_job *job, const row_tile *t, int64_t head, int64_t count, int64_t depth) {
    vec scores[TILE_ENTRIES], peaks[TILE_ROWS], totals[TILE_ROWS];
    for (int64_t r = 0; r < t->rows; r++)
        peaks[r] = splat(-REAL_MAX), totals[r] = splat(0);
    for (int64_t i = 0; i < t->count; i++) {
        const int64_t r = t->row_of[i];
        scores[i] = scores_at(job, t->first_row + r, t->begin + i, head, count, depth);
        peaks[r] = vec_max(scores[i], peaks[r]);
    }
    for (int64_t i = 0; i < t->count; i += EXP_BATCH) {
        UNROLL for (int k = 0; k < EXP_BATCH; k++) scores[i + k] =
            i + k < t->count ? scores[i + k] - peaks[t->row_of[i + k]] : splat(0);
        exps_of_nonpositive(scores + i, EXP_BATCH);
    }
    for (int64_t i = 0; i < t->count; i++)
        totals[t->row_of[i]] += scores[i];
    for (int64_t i = 0; i < t->count; i++)
        store_first(weights_at(job, t->begin + i, head), scores[i] / totals[t->row_of[i]], count);
}

/* A row that exceeds a tile is normalised where its weights lie. */
STAGE void weigh_long_row(const weights_job *job, int64_t row, int64_t head, int64_t count, int64_t depth) {
    const int64_t begin = job->g.indptr[row], end = job->g.indptr[row + 1];
    vec peak = splat(-REAL_MAX), total = {0}, high = {0};
    for (int64_t p = begin; p < end; p++) {
        const vec scores = scores_at(job, row, p, head, count, depth);
        store_first(weights_at(job, p, head), scores, count);
        peak = vec_max(scores, peak);
    }
    for (int64_t p = begin; p < end; p++) {
        const vec weights = exp_of_nonpositive(load_first(weights_at(job, p, head), count) - peak);
        store_first(weights_at(job, p, head), weights, count);
        total += weights;
        if (ends_chain(p - begin))
            carry(&high, &total);
    }
    settle_vectors(&high, &total, 1);
    for (int64_t p = begin; p < end; p++)
        store_first(weights_at(job, p, head), load_first(weights_at(job, p, head), count) / total, count);
}

STAGE void weigh_rows(const weights_job *job, int64_t task, int64_t head, int64_t count, int64_t depth) {
    const int64_t end = task_row(&job->g, task + 1);
    row_tile t;
    for (int64_t row = task_row(&job->g, task); row < end; row += larger(t.rows, 1)) {
        if (cover_tile(&t, &job->g, row, end))
            weigh_tile(job, &t, head, count, depth);
        else
            weigh_long_row(job, row, head, count, depth);
    }
}

static void weights_task(const void *context, int64_t task) {
    const weights_job job = *(const weights_job *)context;
    const int64_t heads = job.call.heads, depth = job.call.depth;
    for (int64_t head = 0; head < heads; head += LANES) {
        const int64_t count = lanes_at(head, heads);
        if (depth == 1 && count == LANES / 2)
            weigh_rows(&job, task, head, LANES / 2, 1);
        else if (depth == 1)
            weigh_rows(&job, task, head, count, 1);
        else if (depth == LANES)
            weigh_rows(&job, task, head, count, LANES);
        else if (depth == 2 * LANES)
            weigh_rows(&job, task, head, count, 2 * LANES);
        else
            weigh_rows(&job, task, head, count, depth);
    }
}

static void additive_weights(const so_team *team, const so_view *view, const so_additive *call,
                             void *weights) {
    const weights_job job = {edges_of(view, call->heads * call->depth), *call, weights};
    team->run(weights_task, &job, job.g.tasks);
}
