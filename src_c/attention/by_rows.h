/* Both passes over a graph with no tiles, as reductions over its rows: a node of any degree is shared out. */
#pragma once

#include "entry_gradients.h"

/* A piece's state is a running_softmax for each block of heads, and then the sums, [heads][width]. */
STAGE int64_t sums_offset(const plane *p) { return block_count(p->heads) * (int64_t)sizeof(running_softmax); }
STAGE real_t *state_sums(const plane *p, void *state) { return (real_t *)((char *)state + sums_offset(p)); }

static void attend_piece(const void *job, int64_t row, const index_t span[2], void *state) {
    const plane *p = job;
    real_t *sums = memset(state_sums(p, state), 0, (size_t)(p->heads * p->width) * sizeof(real_t));
    for (head_block b = first_block(p->heads); b.size; b = next_block(b, p->heads)) {
        running_softmax *softmax = (running_softmax *)state + b.number;
        *softmax = FRESH_SOFTMAX;
        continue_row(p, row, span, b, softmax, (so_array){sums, 0, p->width, true});
    }
}

static void merge_attended(const void *job, void *state, void *later) {
    const plane *p = job;
    vec factors[2];
    for (head_block b = first_block(p->heads); b.size; b = next_block(b, p->heads)) {
        join_softmax((running_softmax *)state + b.number, ((const running_softmax *)later)[b.number],
                     factors);
        scale_sums(p->width, state_sums(p, state), b, &factors[0]);
        scale_sums(p->width, state_sums(p, later), b, &factors[1]);
    }
    add_reals(state_sums(p, state), state_sums(p, later), p->heads * p->width);
}

static void finish_attended(const void *job, int64_t row, void *state) {
    const plane *p = job;
    for (head_block b = first_block(p->heads); b.size; b = next_block(b, p->heads))
        finish_row(p, row, b, (running_softmax *)state + b.number, state_sums(p, state));
}

static void attend_whole_rows(const void *job, int64_t task, int64_t first, int64_t end, void *scratch) {
    (void)task;
    attend_rows(job, first, end, scratch);
    finish_streaming();
}

static bool forward_by_rows(const attention_call *call) {
    plane p = plane_at(call, 0);
    const so_view *view = &p.queries.view;
    const double head_bytes = (double)p.heads * REAL_BYTES, rows = (double)view->rows;
    p.far = is_far(view->columns, p.heads * (p.depth + p.width) * (int64_t)sizeof(stored_t));
    p.streams = streaming_pays(
        p.out.data, rows * (double)p.width * head_bytes,
        (rows * (double)p.depth + (double)view->columns * (double)(p.depth + p.width)) * head_bytes);
    const row_reduction reduction = {
        .job = &p,
        .indptr = view->indptr,
        .rows = view->rows,
        .entry_cycles = entry_cycles(&p),
        .state_bytes = sums_offset(&p) + p.heads * p.width * REAL_BYTES,
        .result_bytes = view->rows * p.heads * p.width * (int64_t)sizeof(stored_t),
        .needs_scratch = true,
        .whole_rows = attend_whole_rows,
        .piece = attend_piece,
        .merge = merge_attended,
        .finish = finish_attended,
    };
    return reduce_rows(call->team, &reduction);
}

/* One side's backward pass. A piece's state is its row's two gradients, unrounded. */
typedef struct {
    plane p;
    bool by_key;
    side_gradients to;
    int64_t scored_items, weighed_items;
} side_job;

static void differentiate_piece(const void *job_, int64_t row, const index_t span[2], void *state) {
    const side_job *job = job_;
    real_t *sums = memset(state, 0, (size_t)(job->scored_items + job->weighed_items) * sizeof *sums);
    differentiate_row(
        &job->p, job->by_key, row, span,
        (side_gradients){{sums, .is_accumulator = true}, {sums + job->scored_items, .is_accumulator = true}});
}

static void merge_gradients(const void *job_, void *state, void *later) {
    const side_job *job = job_;
    add_reals(state, later, job->scored_items + job->weighed_items);
}

static void finish_gradients(const void *job_, int64_t row, void *state) {
    const side_job *job = job_;
    const side_gradients to = gradients_from(job->to, row);
    store_quotients(to.scored.data, state, job->scored_items, 1);
    store_quotients(to.weighed.data, (real_t *)state + job->scored_items, job->weighed_items, 1);
}

static void differentiate_whole_rows(const void *job_, int64_t task, int64_t row, int64_t end,
                                     void *scratch) {
    (void)task;
    const side_job *job = job_;
    const index_t *indptr = (job->by_key ? job->p.keys : job->p.queries).view.indptr;
    entry_batch e;
    for (; row < end; row += larger(e.t.rows, 1)) {
        if (cover_rows(&e.t, indptr, row, end)) {
            differentiate_batch(&job->p, job->by_key, !job->by_key, &e, gradients_from(job->to, row));
        } else {
            differentiate_piece(job, row, indptr + row, scratch);
            finish_gradients(job, row, scratch);
        }
    }
}

static bool differentiate_side(const attention_call *call, bool by_key) {
    const so_attend *a = call->a;
    const so_view *view = by_key ? &call->to->by_key : &a->by_query;
    side_job job = {plane_at(call, 0), by_key, .scored_items = a->heads * a->depth};
    job.to.scored = plane_of(by_key ? call->to->key : call->to->query, 0, a->depth, false);
    if (by_key) {
        job.to.weighed = plane_of(call->to->value, 0, a->width, false);
        job.weighed_items = a->heads * a->width;
    }
    const row_reduction reduction = {
        .job = &job,
        .indptr = view->indptr,
        .rows = view->rows,
        .entry_cycles = 2 * entry_cycles(&job.p),
        .state_bytes = (job.scored_items + job.weighed_items) * REAL_BYTES,
        .result_bytes = view->rows * (job.scored_items + job.weighed_items) * (int64_t)sizeof(stored_t),
        .needs_scratch = true,
        .whole_rows = differentiate_whole_rows,
        .piece = differentiate_piece,
        .merge = merge_gradients,
        .finish = finish_gradients,
    };
    return reduce_rows(call->team, &reduction);
}

static bool backward_by_rows(const attention_call *call) {
    return find_long_terms(call) && differentiate_side(call, false) && differentiate_side(call, true);
}
