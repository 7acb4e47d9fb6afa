/* The attention weights of GAT and GATv2. A task scores its edges, and normalises them while they are cached.
 */
#pragma once

#include "edges.h"
#include "graph/exp.h"

typedef struct {
    edges g;
    so_additive call;
    real_t *weights;
} weights_job;

/* vector * leaky_relu(key + query + edge), for `count` items from `at` on. */
STAGE vec score_terms(const so_additive *call, const real_t *key, const real_t *query, const real_t *edge,
                      int64_t at, int64_t count) {
    vec sum = load_first(key + at, count) + load_first(query + at, count);
    if (edge)
        sum += load_first(edge + at, count);
    return sum * leaky_slopes(sum, (real_t)call->slope) *
           load_first((const real_t *)call->vector + at, count);
}

/* At a depth of 1 the lanes run over the heads, and otherwise along one head. */
STAGE void score_rows(const weights_job *job, int64_t first, int64_t end, int64_t depth) {
    const edges g = job->g;
    const so_additive call = job->call;
    const int64_t heads = call.heads, width = heads * depth;
    const real_t *keys = call.key;
    for (int64_t row = first; row < end; row++) {
        const real_t *query = (const real_t *)call.query + row * width;
        for (int64_t p = g.indptr[row]; p < g.indptr[row + 1]; p++) {
            const int64_t e = edge_at(&g, p), ahead = ahead_of(&g, p);
            const real_t *key = keys + g.ids[p] * width;
            const real_t *edge = call.edge ? (const real_t *)call.edge + e * width : NULL;
            real_t *scores = job->weights + e * heads;
            __builtin_prefetch(job->weights + edge_at(&g, ahead) * heads, 1);
            if (depth == 1) {
                for (int64_t h = 0; h < heads; h += LANES) {
                    const int64_t count = lanes_at(h, heads);
                    store_first(scores + h, score_terms(&call, key, query, edge, h, count), count);
                }
                continue;
            }
            for (int64_t h = 0; h < heads; h++) {
                vec sum = {0};
                for (int64_t c = 0; c < depth; c += LANES) {
                    __builtin_prefetch(keys + g.ids[ahead] * width + h * depth + c);
                    sum += score_terms(&call, key, query, edge, h * depth + c, lanes_at(c, depth));
                }
                scores[h] = lane_total(sum)[0];
            }
        }
    }
}

/* The softmax, in place, of `count` adjacent heads. */
STAGE void normalise_row(const edges *g, int64_t row, real_t *scores, int64_t heads, int64_t count) {
    const int64_t begin = g->indptr[row], end = g->indptr[row + 1];
    vec largest = splat(-REAL_MAX), total = {0}, high = {0};
    for (int64_t p = begin; p < end; p++)
        largest = vec_max(load_first(scores + edge_at(g, p) * heads, count), largest);
    for (int64_t p = begin; p < end; p++) {
        real_t *own = scores + edge_at(g, p) * heads;
        const vec weight = exp_of_nonpositive(load_first(own, count) - largest);
        store_first(own, weight, count);
        total += weight;
        if (ends_chain(p - begin))
            carry(&high, &total);
    }
    settle_vectors(&high, &total, 1);
    const vec inverse = 1 / total;
    for (int64_t p = begin; p < end; p++) {
        real_t *own = scores + edge_at(g, p) * heads;
        store_first(own, load_first(own, count) * inverse, count);
    }
}

static void weights_task(const void *context, int64_t task) {
    const weights_job *job = context;
    const edges g = job->g;
    const int64_t first = task_row(&g, task), end = task_row(&g, task + 1);
    const int64_t heads = job->call.heads, depth = job->call.depth;
    if (depth == 1)
        score_rows(job, first, end, 1);
    else if (depth == LANES)
        score_rows(job, first, end, LANES);
    else
        score_rows(job, first, end, depth);
    for (int64_t h = 0; h < heads; h += LANES)
        for (int64_t row = first; row < end; row++)
            normalise_row(&g, row, job->weights + h, heads, lanes_at(h, heads));
}

static void additive_weights(const so_team *team, const so_view *view, const so_additive *call,
                             void *weights) {
    const weights_job job = {edges_of(view, call->heads * call->depth), *call, weights};
    team->run(weights_task, &job, job.g.tasks);
}
