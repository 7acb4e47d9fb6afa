/* Fused attention. A tile of edges is scored, weighed and summed before the next is begun, so each key and
 * value is read once and nothing is kept for each edge. A row longer than a tile keeps a running softmax. */
#pragma once

#include "products/sides.h"
#include "softmax.h"

typedef struct {
    so_attention a;
    int64_t offsets[LANES]; /* Of each head of a block, in a query or a key. */
    bool prefetch, streams;
} attention_job;

KERNEL void score_edges(const attention_job *job, softmax_tile *t, head_block b) {
    const so_attention *a = &job->a;
    const int64_t items = t->count * b.size;
    if (!items)
        return;
    index_t rows[TILE + ID_RUN];
    expand_rows(t->indptr, 0, 0, t->count, rows);
    const so_dots scores = {
        .lhs = {.data = (const stored_t *)a->query.data + t->first_row * a->query.row + b.first * a->depth,
                .row = a->query.row,
                .ids = rows,
                .offsets = job->offsets},
        .rhs = {.data = (const stored_t *)a->key.data + b.first * a->depth,
                .row = a->key.row,
                .ids = (const index_t *)a->view.indices + t->begin,
                .offsets = job->offsets,
                .prefetch = job->prefetch},
        .nnz = a->view.nnz - t->begin,
        .groups = b.size,
        .depth = a->depth,
        .has_long_runs = true,
    };
    products->dot_range(&scores, 0, t->count, t->scores, true);
    store_real(t->scores + items, splat(0));
    const real_t scale = (real_t)a->scale, *bias = a->bias.data ? t->weights : NULL;
    if (bias) {
        take_edge_heads(&a->view, t, a->bias, b, t->weights);
        store_real(t->weights + items, splat(0));
    }
    for (int64_t i = 0; i < items; i += LANES)
        store_real(t->scores + i, load_real(t->scores + i) * scale + (bias ? load_real(bias + i) : splat(0)));
}

static void sum_values(const attention_job *job, softmax_tile *t, head_block b, so_array out) {
    const so_attention *a = &job->a;
    const so_gather sum = {
        .view = {t->indptr, (const index_t *)a->view.indices + t->begin, NULL, t->rows, 0,
                 a->view.nnz - t->begin, NULL},
        .groups = b.size,
        .width = a->width,
        .dense = {(stored_t *)a->value.data + b.first * a->width, a->value.row, a->width, false},
        .weights = {t->weights, b.size, 1, true},
        .out = out,
        .add_to_out = out.real,
        .prefetch = job->prefetch,
        .streams = job->streams,
    };
    products->gather_rows(&sum);
}

/* A piece's state is a running_softmax for each block of heads, and then the weighted sums, [heads][width].
 */
STAGE int64_t sums_offset(const so_attention *a) {
    return block_count(a->heads) * (int64_t)sizeof(running_softmax);
}
STAGE real_t *state_sums(const so_attention *a, const void *state) {
    return (real_t *)((char *)state + sums_offset(a));
}

static void scale_sums(const so_attention *a, real_t *sums, head_block b, const vec *factors) {
    for (int64_t h = 0; h < b.size; h++)
        for (int64_t k = 0; (*factors)[h] != 1 && k < a->width; k++)
            sums[(b.first + h) * a->width + k] *= (*factors)[h];
}

static void attention_piece(const void *job_, int64_t row, const index_t span[2], void *state) {
    const attention_job *job = job_;
    const so_attention *a = &job->a;
    real_t *sums = memset(state_sums(a, state), 0, (size_t)(a->heads * a->width) * sizeof(real_t));
    softmax_tile t;
    vec factors[2];
    for (head_block b = first_block(a->heads); b.size; b = next_block(b, a->heads)) {
        running_softmax s = FRESH_SOFTMAX;
        for (int64_t e = span[0]; e < span[1]; e += TILE) {
            cover_part(&t, row, e, span[1]);
            score_edges(job, &t, b);
            join_softmax(&s, weigh_row(&t, 0, b.size, s.peak), factors);
            scale_sums(a, sums, b, &factors[0]);
            sum_values(job, &t, b, (so_array){sums + b.first * a->width, 0, a->width, true});
        }
        ((running_softmax *)state)[b.number] = s;
    }
}

static void attention_merge(const void *job, void *state, void *later) {
    const so_attention *a = &((const attention_job *)job)->a;
    vec factors[2];
    for (head_block b = first_block(a->heads); b.size; b = next_block(b, a->heads)) {
        join_softmax((running_softmax *)state + b.number, ((const running_softmax *)later)[b.number],
                     factors);
        scale_sums(a, state_sums(a, state), b, &factors[0]);
        scale_sums(a, state_sums(a, later), b, &factors[1]);
    }
    add_reals(state_sums(a, state), state_sums(a, later), a->heads * a->width);
}

static void attention_finish(const void *job, int64_t row, void *state) {
    const so_attention *a = &((const attention_job *)job)->a;
    for (head_block b = first_block(a->heads); b.size; b = next_block(b, a->heads)) {
        const running_softmax s = ((running_softmax *)state)[b.number];
        for (int64_t h = b.first; h < b.first + b.size; h++)
            store_quotients((stored_t *)a->out + (row * a->heads + h) * a->width,
                            state_sums(a, state) + h * a->width, a->width, divisor_of(s.total)[h - b.first]);
    }
}

static void attend_whole_rows(const attention_job *job, softmax_tile *t, head_block b) {
    const so_attention *a = &job->a;
    score_edges(job, t, b);
    for (int64_t r = 0; r < t->rows; r++) {
        const int64_t begin = t->indptr[r] * b.size, end = t->indptr[r + 1] * b.size;
        const running_softmax s = begin < end ? weigh_row(t, r, b.size, splat(-REAL_MAX)) : FRESH_SOFTMAX;
        const vec scale = 1 / divisor_of(s.total);
        for (int64_t i = begin; i < end; i += LANES)
            store_real(t->weights + i, load_real(t->weights + i) * scale);
    }
    stored_t *out = (stored_t *)a->out + (t->first_row * a->heads + b.first) * a->width;
    sum_values(job, t, b, (so_array){out, a->heads * a->width, a->width, false});
}

static void attention_rows(const void *job_, int64_t task, int64_t row, int64_t end, void *scratch) {
    (void)task;
    const attention_job *job = job_;
    const index_t *indptr = job->a.view.indptr;
    softmax_tile t;
    for (; row < end; row += larger(t.rows, 1)) {
        if (!cover_rows(&t, indptr, row, end)) {
            attention_piece(job, row, indptr + row, scratch);
            attention_finish(job, row, scratch);
            continue;
        }
        for (head_block b = first_block(job->a.heads); b.size; b = next_block(b, job->a.heads))
            attend_whole_rows(job, &t, b);
    }
    finish_streaming();
}

static bool attention(const so_team *team, const so_attention *a) {
    const so_view *view = &a->view;
    const bool prefetch = prefetch_pays(view->indices, view->nnz, view->columns,
                                        a->heads * (a->depth + a->width) * (int64_t)sizeof(stored_t));
    attention_job job = {.a = *a, .prefetch = prefetch};
    const double head_bytes = (double)a->heads * REAL_BYTES, rows = (double)view->rows,
                 sources = (double)view->columns;
    job.streams =
        a->width % LANES == 0 &&
        streaming_pays(a->out, rows * (double)a->width * head_bytes,
                       (rows * (double)a->depth + sources * (double)(a->depth + a->width)) * head_bytes);
    for (int64_t h = 0; h < LANES; h++)
        job.offsets[h] = h * a->depth;
    const row_reduction reduction = {
        .job = &job,
        .indptr = view->indptr,
        .rows = view->rows,
        .entry_cycles = 6 + (double)a->heads * (2 + (double)(a->depth + a->width) / LANES),
        .state_bytes = sums_offset(a) + a->heads * a->width * REAL_BYTES,
        .result_bytes = view->rows * a->heads * a->width * (int64_t)sizeof(stored_t),
        .needs_scratch = true,
        .whole_rows = attention_rows,
        .piece = attention_piece,
        .merge = attention_merge,
        .finish = attention_finish,
    };
    return reduce_rows(team, &reduction);
}
