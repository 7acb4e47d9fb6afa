/* The backward pass of additive_weights.h. It gathers by destination, and then again by source, and works out
 * each edge's sum of key and query afresh both times. */
#pragma once

#include "edges.h"

typedef struct {
    edges g;
    so_additive call;
    const real_t *own, *other; /* The operands on the rows of `g`, and at the far ends of its edges. */
    const real_t *weights, *grad;
    real_t *to_own, *to_edge, *to_scores;
    real_t *to_vector; /* [tasks][heads][depth] */
} gradients_job;

/* A vector's worth of a row, and the head that it starts in. */
typedef struct {
    int64_t offset, count, head;
} lane_run;

/* At a depth of 1 the lanes run over the heads, and otherwise along one head. Runs past the last are empty.
 */
STAGE lane_run lane_run_of(const so_additive *call, int64_t number, bool over_heads) {
    if (over_heads)
        return (lane_run){number * LANES, lanes_at(number * LANES, call->heads), number * LANES};
    const int64_t per_head = ceil_div(call->depth, LANES), head = number / per_head,
                  c = number % per_head * LANES;
    return head < call->heads ? (lane_run){head * call->depth + c, lanes_at(c, call->depth), head}
                              : (lane_run){0};
}

/* Back through the softmax, for `count` heads from `head` on. */
STAGE void score_gradients(const gradients_job *job, const edges *g, int64_t row, int64_t head,
                           int64_t count) {
    const int64_t begin = g->indptr[row], end = g->indptr[row + 1], heads = job->call.heads;
    vec mean = {0}, high = {0};
    for (int64_t p = begin; p < end; p++) {
        const int64_t at = edge_at(g, p) * heads + head, ahead = edge_at(g, ahead_of(g, p)) * heads + head;
        __builtin_prefetch(job->weights + ahead);
        __builtin_prefetch(job->grad + ahead);
        __builtin_prefetch(job->to_scores + ahead, 1);
        mean += load_first(job->weights + at, count) * load_first(job->grad + at, count);
        if (ends_chain(p - begin))
            carry(&high, &mean);
    }
    settle_vectors(&high, &mean, 1);
    for (int64_t p = begin; p < end; p++) {
        const int64_t at = edge_at(g, p) * heads + head;
        const vec centred = load_first(job->grad + at, count) - mean;
        store_first(job->to_scores + at, load_first(job->weights + at, count) * centred, count);
    }
}

/* Sums one panel of each of the task's rows. The pass by destination also gives the other gradients. Unless
 * `lanes` is 0, it is the count of every run, and the edges have no terms of their own. */
STAGE void sum_panel(const gradients_job *job, int64_t task, int64_t first_run, bool over_heads,
                     bool by_destination, int64_t lanes) {
    const edges g = job->g;
    const so_additive call = job->call;
    const int64_t width = call.heads * call.depth, end = task_row(&g, task + 1),
                  size = over_heads ? 1 : PANEL;
    const real_t *edge = lanes ? NULL : call.edge, *vector = call.vector;
    lane_run runs[PANEL];
    vec to_vector[PANEL] = {0}, high_to_vector[PANEL] = {0};
    UNROLL for (int i = 0; i < size; i++) {
        runs[i] = lane_run_of(&call, first_run + i, over_heads);
        runs[i].count = lanes ? lanes : runs[i].count;
    }
    for (int64_t row = task_row(&g, task); row < end; row++) {
        vec own[PANEL], sums[PANEL] = {0}, high[PANEL] = {0};
        UNROLL for (int i = 0; i < size; i++) own[i] =
            load_run(job->own + row * width + runs[i].offset, runs[i].count);
        for (int64_t p = g.indptr[row]; p < g.indptr[row + 1]; p++) {
            const int64_t e = edge_at(&g, p), ahead = ahead_of(&g, p);
            const real_t *other = job->other + g.ids[p] * width, *to_scores = job->to_scores + e * call.heads;
            __builtin_prefetch(job->to_scores + edge_at(&g, ahead) * call.heads);
            UNROLL for (int i = 0; i < size; i++) {
                const int64_t at = runs[i].offset, count = runs[i].count;
                __builtin_prefetch(job->other + g.ids[ahead] * width + at);
                vec sum = own[i] + load_run(other + at, count);
                if (edge)
                    sum += load_run(edge + e * width + at, count);
                const vec to_score =
                    over_heads ? load_run(to_scores + at, count) : splat(to_scores[runs[i].head]);
                const vec term = to_score * leaky_slopes(sum, (real_t)call.slope);
                sums[i] += term;
                if (by_destination)
                    to_vector[i] += term * sum;
                if (by_destination && edge && count)
                    store_first(job->to_edge + e * width + at, term * load_run(vector + at, count), count);
            }
            if (ends_chain(p)) {
                carry_vectors(high, sums, size);
                carry_vectors(high_to_vector, to_vector, by_destination ? size : 0);
            }
        }
        settle_vectors(high, sums, size);
        UNROLL for (int i = 0; i < size; i++) {
            const int64_t at = runs[i].offset, count = runs[i].count;
            if (count)
                store_first(job->to_own + row * width + at, sums[i] * load_run(vector + at, count), count);
        }
    }
    settle_vectors(high_to_vector, to_vector, size);
    UNROLL for (int i = 0; i < size; i++) {
        if (by_destination && runs[i].count)
            store_first(job->to_vector + task * width + runs[i].offset, to_vector[i], runs[i].count);
    }
}

STAGE void sum_panels(const gradients_job *job, int64_t task, bool by_destination) {
    const int64_t heads = job->call.heads, depth = job->call.depth, runs = heads * ceil_div(depth, LANES);
    for (int64_t run = 0; depth == 1 && run < ceil_div(heads, LANES); run++) {
        if (!job->call.edge && heads == LANES / 2)
            sum_panel(job, task, run, true, by_destination, LANES / 2);
        else
            sum_panel(job, task, run, true, by_destination, 0);
    }
    for (int64_t run = 0; depth != 1 && run < runs; run += PANEL) {
        if (!job->call.edge && depth % LANES == 0 && run + PANEL <= runs)
            sum_panel(job, task, run, false, by_destination, LANES);
        else
            sum_panel(job, task, run, false, by_destination, 0);
    }
}

static void destinations_task(const void *context, int64_t task) {
    const gradients_job job = *(const gradients_job *)context;
    const int64_t first = task_row(&job.g, task), end = task_row(&job.g, task + 1);
    for (int64_t h = 0; h < job.call.heads; h += LANES)
        for (int64_t row = first; row < end; row++)
            score_gradients(&job, &job.g, row, h, lanes_at(h, job.call.heads));
    sum_panels(&job, task, true);
}

static void sources_task(const void *context, int64_t task) {
    const gradients_job job = *(const gradients_job *)context;
    sum_panels(&job, task, false);
}

static bool additive_gradients(const so_team *team, const so_view *view, const so_view *by_source,
                               const so_additive *call, const void *weights, const void *grad,
                               const so_additive_gradients *to) {
    const int64_t width = call->heads * call->depth, row_bytes = width * REAL_BYTES;
    gradients_job job = {edges_of(view, width),
                         *call,
                         call->query,
                         call->key,
                         weights,
                         grad,
                         to->query,
                         to->edge,
                         to->scores,
                         NULL};
    job.g.tasks = smaller(job.g.tasks, scratch_limit((view->rows + 1) * row_bytes) / larger(row_bytes, 1));
    if (!(job.to_vector = allocate(job.g.tasks, row_bytes)))
        return false;
    if (team->run(destinations_task, &job, job.g.tasks)) {
        memset(to->vector, 0, (size_t)row_bytes);
        for (int64_t task = 0; task < job.g.tasks; task++)
            add_reals(to->vector, job.to_vector + task * width, width);
        job.g = edges_of(by_source, width);
        job.own = call->key, job.other = call->query, job.to_own = to->key;
        team->run(sources_task, &job, job.g.tasks);
    }
    free(job.to_vector);
    return true;
}
