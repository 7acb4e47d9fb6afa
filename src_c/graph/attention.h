/* Fused attention. A tile of edges is scored, weighed and summed before the next is begun, so each key and
 * value is read once and nothing is kept for each edge. A row longer than a tile keeps a running softmax. */
#pragma once

#include "products/sides.h"
#include "softmax.h"

typedef struct {
    so_attention a;
    int64_t offsets[HEAD_BLOCK]; /* Of each head of a block, in a query or a key. */
    bool prefetch;
} attention_job;

/* Leaves the tile with the weights of the block of heads from `head`, relative to peaks no lower than
 * `floor`. */
KERNEL void weigh_edges(const attention_job *job, softmax_tile *t, int64_t head, const heads_t *floor) {
    const so_attention *a = &job->a;
    const int64_t heads = smaller(HEAD_BLOCK, a->heads - head), count = t->count;
    const so_dots scores = {
        .lhs = {.data = (const stored_t *)a->query.data + t->first_row * a->query.row + head * a->depth,
                .row = a->query.row,
                .ids = t->ids,
                .offsets = job->offsets},
        .rhs = {.data = (const stored_t *)a->key.data + head * a->depth,
                .row = a->key.row,
                .ids = (const index_t *)a->view.indices + t->begin,
                .offsets = job->offsets,
                .prefetch = job->prefetch},
        .nnz = a->view.nnz - t->begin,
        .groups = heads,
        .depth = a->depth,
    };
    _Alignas(CACHE_LINE) real_t dots[(TILE + 1) * HEAD_BLOCK];
    products->dot_range(&scores, 0, count, dots, true);
    store_heads(dots + count * heads, splat_heads(0));
    const real_t scale = (real_t)a->scale;
    const so_view view = a->view;
    const so_array bias = a->bias;
    peak_search search = start_scores(t, *floor);
    for (int64_t i = 0, begin = t->begin; i < count; i++) {
        heads_t score = load_heads(dots + i * heads) * scale;
        if (bias.data) {
            const heads_t own = load_edge_heads(&view, (const stored_t *)bias.data + head * bias.group,
                                                bias.row, begin + i, bias.group ? heads : 1);
            score += bias.group ? own : splat_heads(own[0]);
        }
        take_score(t, &search, i, score);
    }
    exponentiate(t);
}

static void sum_values(const attention_job *job, softmax_tile *t, int64_t head, so_array out) {
    const so_attention *a = &job->a;
    const so_gather sum = {
        .view = {t->indptr, (const index_t *)a->view.indices + t->begin, NULL, t->rows, 0,
                 a->view.nnz - t->begin, NULL},
        .groups = smaller(HEAD_BLOCK, a->heads - head),
        .width = a->width,
        .dense = {(stored_t *)a->value.data + head * a->width, a->value.row, a->width, false},
        .weights = {t->weights, HEAD_BLOCK, 1, true},
        .out = out,
        .add_to_out = out.real,
        .prefetch = job->prefetch,
    };
    products->gather_rows(&sum);
}

static void store_log_sums(const so_attention *a, int64_t row, int64_t head, const heads_t *peak,
                           const heads_t *total) {
    for (int64_t h = 0; h < smaller(HEAD_BLOCK, a->heads - head); h++)
        ((real_t *)a->log_sums)[row * a->heads + head + h] = (real_t)((*peak)[h] + log((*total)[h]));
}

/* A piece's state is a running_softmax for each block of heads, and then the weighted sums, [heads][width].
 */
STAGE int64_t sums_offset(const so_attention *a) {
    return ceil_div(a->heads, HEAD_BLOCK) * (int64_t)sizeof(running_softmax);
}
STAGE real_t *state_sums(const so_attention *a, const void *state) {
    return (real_t *)((char *)state + sums_offset(a));
}

static void scale_sums(const so_attention *a, real_t *sums, int64_t head, const heads_t *factors) {
    for (int64_t h = head; h < smaller(head + HEAD_BLOCK, a->heads); h++)
        for (int64_t k = 0; k < a->width; k++)
            sums[h * a->width + k] *= (*factors)[h - head];
}

static void attention_piece(const void *job_, int64_t row, const index_t span[2], void *state) {
    const attention_job *job = job_;
    const so_attention *a = &job->a;
    real_t *sums = memset(state_sums(a, state), 0, (size_t)(a->heads * a->width) * sizeof(real_t));
    softmax_tile t;
    heads_t factors[2];
    for (int64_t head = 0; head < a->heads; head += HEAD_BLOCK) {
        running_softmax s = FRESH_SOFTMAX;
        for (int64_t e = span[0]; e < span[1]; e += TILE) {
            cover_part(&t, row, e, span[1]);
            weigh_edges(job, &t, head, &s.peak);
            join_softmax(&s, (running_softmax){t.peaks[0], t.totals[0]}, factors);
            scale_sums(a, sums, head, &factors[0]);
            sum_values(job, &t, head, (so_array){sums + head * a->width, 0, a->width, true});
        }
        ((running_softmax *)state)[head / HEAD_BLOCK] = s;
    }
}

static void attention_merge(const void *job, void *state, void *later) {
    const so_attention *a = &((const attention_job *)job)->a;
    heads_t factors[2];
    for (int64_t head = 0; head < a->heads; head += HEAD_BLOCK) {
        join_softmax((running_softmax *)state + head / HEAD_BLOCK,
                     ((const running_softmax *)later)[head / HEAD_BLOCK], factors);
        scale_sums(a, state_sums(a, state), head, &factors[0]);
        scale_sums(a, state_sums(a, later), head, &factors[1]);
    }
    add_reals(state_sums(a, state), state_sums(a, later), a->heads * a->width);
}

static void attention_finish(const void *job, int64_t row, void *state) {
    const so_attention *a = &((const attention_job *)job)->a;
    for (int64_t h = 0; h < a->heads; h++) {
        const running_softmax *s = (running_softmax *)state + h / HEAD_BLOCK;
        store_quotients((stored_t *)a->out + (row * a->heads + h) * a->width,
                        state_sums(a, state) + h * a->width, a->width, divisor_of(s->total)[h % HEAD_BLOCK]);
        if (a->log_sums && h % HEAD_BLOCK == 0)
            store_log_sums(a, row, h, &s->peak, &s->total);
    }
}

static void attend_whole_rows(const attention_job *job, softmax_tile *t, int64_t head) {
    const so_attention *a = &job->a;
    const heads_t floor = splat_heads(-REAL_MAX);
    weigh_edges(job, t, head, &floor);
    for (int64_t r = 0; r < t->rows; r++) {
        if (a->log_sums)
            store_log_sums(a, t->first_row + r, head, &t->peaks[r], &t->totals[r]);
        t->totals[r] = 1 / divisor_of(t->totals[r]);
    }
    for (int64_t i = 0, count = t->count; i < count; i += BLOCKS_PER_VECTOR) {
        real_t *at = t->weights + i * HEAD_BLOCK;
        store_real(at, load_real(at) * join_blocks(t->totals, t->ids + i));
    }
    stored_t *out = (stored_t *)a->out + (t->first_row * a->heads + head) * a->width;
    sum_values(job, t, head, (so_array){out, a->heads * a->width, a->width, false});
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
        for (int64_t head = 0; head < job->a.heads; head += HEAD_BLOCK)
            attend_whole_rows(job, &t, head);
    }
}

static bool attention(const so_team *team, const so_attention *a) {
    const so_view *view = &a->view;
    const bool prefetch = prefetch_pays(view->indices, view->nnz, view->columns,
                                        a->heads * (a->depth + a->width) * (int64_t)sizeof(stored_t));
    attention_job job = {.a = *a, .prefetch = prefetch};
    for (int64_t h = 0; h < HEAD_BLOCK; h++)
        job.offsets[h] = h * a->depth;
    const row_reduction reduction = {
        .job = &job,
        .indptr = view->indptr,
        .rows = view->rows,
        .entry_cycles = 10 + (double)a->heads * (2 + (double)(a->depth + a->width) / LANES),
        .state_bytes = sums_offset(a) + a->heads * a->width * REAL_BYTES,
        .whole_rows = attention_rows,
        .piece = attention_piece,
        .merge = attention_merge,
        .finish = attention_finish,
    };
    return reduce_rows(team, &reduction);
}
