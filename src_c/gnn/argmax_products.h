/* Both gradients of the maximum of lhs[source] * rhs[edge], in one pass by source. An edge reads its
 * destination's gradient and argmax once, and keeps the lanes whose argmax is the edge itself. */
#pragma once

#include "edges.h"
#include "groups/lanes.h"
#include "products/totals.h"

typedef struct {
    edges g;
    so_argmax_products p;
    int64_t width;
    bool prefetch;
} products_job;

/* Up to PANEL vectors of a row, none of which crosses from one head to the next. */
typedef struct {
    int64_t at[PANEL], lanes[PANEL], head[PANEL]; /* One that is unused has no lanes. */
    bool begins_head[PANEL];
} head_vectors;

/* With a depth of 1, rhs advances along the lanes, so the row is one run. */
STAGE int64_t run_length(const so_argmax_products *p) { return p->depth == 1 ? p->heads : p->depth; }

static head_vectors vectors_from(const products_job *job, int64_t first) {
    const int64_t run = run_length(&job->p), each = ceil_div(run, LANES);
    head_vectors v;
    for (int i = 0; i < PANEL; i++) {
        const int64_t head = (first + i) / each, k = (first + i) % each * LANES;
        v.at[i] = head * run + k, v.head[i] = head, v.begins_head[i] = !k;
        v.lanes[i] = v.at[i] < job->width ? lanes_at(k, run) : 0;
    }
    return v;
}

/* Adds the total of each vector of terms to its head's. */
STAGE void add_totals(const head_vectors *v, const vec terms[PANEL], real_t *heads, bool is_one_head) {
    if (is_one_head) {
        const real_t total = lane_total((terms[0] + terms[1]) + (terms[2] + terms[3]))[0];
        heads[v->head[0]] = v->begins_head[0] ? total : heads[v->head[0]] + total;
        return;
    }
    vec pairs[2] = {fold(terms[0], terms[1], 1), fold(terms[2], terms[3], 1)};
    if (LANES > 2)
        pairs[0] = fold(pairs[0], pairs[1], 2);
    if (LANES > 4)
        pairs[0] += SHUFFLE(pairs[0], pairs[0], FLIP, 4 % LANES);
    if (LANES > 8)
        pairs[0] += SHUFFLE(pairs[0], pairs[0], FLIP, 8 % LANES);
    UNROLL for (int i = 0; i < PANEL; i++) {
        const real_t total = pairs[i / LANES][i % LANES];
        if (v->lanes[i])
            heads[v->head[i]] = v->begins_head[i] ? total : heads[v->head[i]] + total;
    }
}

/* Products are masked after they are taken, since an edge that lost may hold an infinity. */
STAGE void differentiate_span(const products_job *job, const head_vectors *v, bool is_full, int64_t source,
                              const index_t span[2], real_t *to_lhs) {
    const so_argmax_products *p = &job->p;
    const real_t *lhs = p->lhs, *rhs = p->rhs;
    const bool is_one_head = v->head[0] == v->head[PANEL - 1] || p->heads == 1;
    vec own[PANEL] = {0}, sums[PANEL] = {0}, high[PANEL] = {0};
    UNROLL for (int i = 0; i < PANEL; i++) {
        if (p->to_rhs && (is_full || v->lanes[i]))
            own[i] = load_some(lhs + source * job->width + v->at[i], is_full ? LANES : v->lanes[i]);
    }
    for (int64_t position = span[0]; position < span[1]; position++) {
        const int64_t edge = edge_at(&job->g, position), row = job->g.ids[position] * job->width;
        const int64_t ahead = job->g.ids[ahead_of(&job->g, position)] * job->width;
        const real_t *grad = (const real_t *)p->grad + row;
        const index_t *argmax = (const index_t *)p->argmax + row;
        vec terms[PANEL] = {0};
        UNROLL for (int i = 0; i < PANEL; i++) {
            const int64_t at = is_full ? v->at[0] + i * LANES : v->at[i],
                          lanes = is_full ? LANES : v->lanes[i];
            if (!lanes)
                continue;
            if (job->prefetch) {
                __builtin_prefetch((const real_t *)p->grad + ahead + at, 0, 2);
                __builtin_prefetch((const index_t *)p->argmax + ahead + at, 0, 2);
            }
            const vec x = load_some(grad + at, lanes);
            if (p->to_lhs) {
                const vec factor = p->depth == 1 ? load_some(rhs + edge * p->heads + at, lanes)
                                                 : splat(rhs[edge * p->heads + v->head[i]]);
                sums[i] += where_chosen(x * factor, argmax + at, (index_t)edge, lanes);
            }
            if (p->to_rhs)
                terms[i] = where_chosen(x * own[i], argmax + at, (index_t)edge, lanes);
            if (p->to_rhs && p->depth == 1)
                store_some_reals((real_t *)p->to_rhs + edge * p->heads + at, terms[i], lanes);
        }
        if (p->to_rhs && p->depth > 1)
            add_totals(v, terms, (real_t *)p->to_rhs + edge * p->heads, is_one_head);
        if (ends_chain(position))
            carry_vectors(high, sums, PANEL);
    }
    settle_vectors(high, sums, PANEL);
    UNROLL for (int i = 0; i < PANEL; i++) {
        if (p->to_lhs && (is_full || v->lanes[i]))
            store_some_reals(to_lhs + v->at[i], sums[i], is_full ? LANES : v->lanes[i]);
    }
}

/* The `rows` sources from `first`, whose entries `indptr` gives. */
KERNEL void differentiate_sources(const products_job *shared, int64_t first, const index_t *indptr,
                                  int64_t rows, real_t *to_lhs) {
    const products_job job = *shared;
    const int64_t run = run_length(&job.p), vectors = job.width / run * ceil_div(run, LANES);
    for (int64_t vector = 0; vector < vectors; vector += PANEL) {
        const head_vectors v = vectors_from(&job, vector);
        const bool is_full = v.lanes[0] + v.lanes[1] + v.lanes[2] + v.lanes[3] == PANEL * LANES;
        for (int64_t row = 0; row < rows; row++) {
            real_t *own = to_lhs ? to_lhs + row * job.width : NULL;
            is_full ? differentiate_span(&job, &v, true, first + row, indptr + row, own)
                    : differentiate_span(&job, &v, false, first + row, indptr + row, own);
        }
    }
}

STAGE real_t *lhs_gradient(const products_job *job, int64_t source) {
    return job->p.to_lhs ? (real_t *)job->p.to_lhs + source * job->width : NULL;
}

/* That of a piece, which is its source's gradient. */
STAGE int64_t state_items(const products_job *job) { return job->p.to_lhs ? job->width : 0; }

static void products_rows(const void *job_, int64_t task, int64_t first, int64_t end, void *scratch) {
    (void)task, (void)scratch;
    const products_job *job = job_;
    differentiate_sources(job, first, job->g.indptr + first, end - first, lhs_gradient(job, first));
}

static void products_piece(const void *job, int64_t source, const index_t span[2], void *state) {
    differentiate_sources(job, source, span, 1, state);
}

static void products_merge(const void *job, void *state, void *later) {
    add_reals(state, later, state_items(job));
}

static void products_finish(const void *job, int64_t source, void *state) {
    store_quotients(lhs_gradient(job, source), state, state_items(job), 1);
}

static bool argmax_products(const so_team *team, const so_view *by_source, const so_argmax_products *p) {
    const int64_t width = p->heads * p->depth;
    const bool prefetch =
        prefetch_pays(by_source->indices, by_source->nnz, by_source->columns, 2 * width * REAL_BYTES);
    const products_job job = {edges_of(by_source, width), *p, width, prefetch};
    const row_reduction reduction = {
        .job = &job,
        .indptr = by_source->indptr,
        .rows = by_source->rows,
        .entry_cycles = (double)(EDGE_CYCLES + VECTOR_CYCLES * ceil_div(width, LANES)),
        .state_bytes = state_items(&job) * REAL_BYTES,
        .result_bytes = by_source->rows * state_items(&job) * REAL_BYTES,
        .whole_rows = products_rows,
        .piece = products_piece,
        .merge = products_merge,
        .finish = products_finish,
    };
    return reduce_rows(team, &reduction);
}
