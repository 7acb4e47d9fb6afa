/* Softmax over each node's edges. One pass gathers each node's peak and total; a second writes the weights in
 * entry order, so that the result is streamed and never scattered. */
#pragma once

#include "softmax.h"

typedef struct {
    so_view view;
    const index_t *ids;
    const stored_t *logits;
    int64_t heads, tasks;
    real_t *nodes; /* [rows][2][heads]: the peaks, then the reciprocal totals */
    stored_t *out;
} softmax_job;

STAGE void take_logits(const softmax_job *job, softmax_tile *t, head_block b) {
    take_edge_heads(&job->view, t, (so_array){(void *)job->logits, job->heads, 1, false}, b, t->scores);
}

STAGE void store_node(const softmax_job *job, int64_t row, head_block b, running_softmax s) {
    real_t *node = job->nodes + 2 * row * job->heads + b.first;
    store_real_first(node, s.peak, b.size);
    store_real_first(node + job->heads, 1 / divisor_of(s.total), b.size);
}

/* A piece's state is a running_softmax for each block of heads. */
static void softmax_piece(const void *job_, int64_t row, const index_t span[2], void *state) {
    const softmax_job *job = job_;
    softmax_tile t;
    vec factors[2];
    for (head_block b = first_block(job->heads); b.size; b = next_block(b, job->heads)) {
        running_softmax s = FRESH_SOFTMAX;
        for (int64_t e = span[0]; e < span[1]; e += TILE) {
            cover_part(&t, row, e, span[1]);
            take_logits(job, &t, b);
            join_softmax(&s, weigh_row(&t, 0, b.size, s.peak), factors);
        }
        ((running_softmax *)state)[b.number] = s;
    }
}

static void softmax_merge(const void *job, void *state, void *later) {
    vec factors[2];
    for (int64_t i = 0; i < block_count(((const softmax_job *)job)->heads); i++)
        join_softmax((running_softmax *)state + i, ((const running_softmax *)later)[i], factors);
}

static void softmax_finish(const void *job_, int64_t row, void *state) {
    const softmax_job *job = job_;
    for (head_block b = first_block(job->heads); b.size; b = next_block(b, job->heads))
        store_node(job, row, b, ((running_softmax *)state)[b.number]);
}

static void softmax_rows(const void *job_, int64_t task, int64_t row, int64_t end, void *scratch) {
    (void)task;
    const softmax_job job = *(const softmax_job *)job_;
    const index_t *indptr = job.view.indptr;
    softmax_tile t;
    for (; row < end; row += larger(t.rows, 1)) {
        if (!cover_rows(&t, indptr, row, end)) {
            softmax_piece(job_, row, indptr + row, scratch);
            softmax_finish(job_, row, scratch);
            continue;
        }
        for (head_block b = first_block(job.heads); b.size; b = next_block(b, job.heads)) {
            take_logits(job_, &t, b);
            for (int64_t r = 0; r < t.rows; r++)
                if (t.indptr[r] < t.indptr[r + 1])
                    store_node(&job, row + r, b, weigh_row(&t, r, b.size, splat(-REAL_MAX)));
        }
    }
}

/* Logits whose nodes are looked up at a time: few enough for that to overlap with the arithmetic. */
enum { STRETCH = 256 };

STAGE void write_weights(const stored_t *logits, const real_t *peaks, const real_t *scales, int64_t count,
                         stored_t *out) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        __builtin_prefetch(logits + i + 2 * STRETCH);
        __builtin_prefetch(out + i + 2 * STRETCH);
        store(out + i, exp_of_nonpositive(load(logits + i) - load_real(peaks + i)) * load_real(scales + i));
    }
    if (i < count) {
        const vec shifted = load_first(logits + i, count - i) - load_real_first(peaks + i, count - i);
        store_first(out + i, exp_of_nonpositive(shifted) * load_real_first(scales + i, count - i), count - i);
    }
}

/* With few heads, each node's peak and scale are first laid beside its logits, which then fill whole vectors.
 */
static void weights_task(const void *job_, int64_t task) {
    const softmax_job job = *(const softmax_job *)job_;
    _Alignas(CACHE_LINE) real_t peaks[STRETCH], scales[STRETCH];
    const int64_t heads = job.heads, step = heads > 2 * LANES ? 1 : STRETCH / heads;
    const int64_t end = part_start(job.view.nnz, job.tasks, task + 1);
    for (int64_t e = part_start(job.view.nnz, job.tasks, task); e < end; e += step) {
        const int64_t count = smaller(step, end - e);
        const real_t *node = job.nodes + 2 * heads * job.ids[e];
        if (step > 1) {
            look_up_heads(job.nodes, 2 * heads, job.ids + e, count, heads, peaks);
            look_up_heads(job.nodes + heads, 2 * heads, job.ids + e, count, heads, scales);
        }
        write_weights(job.logits + e * heads, step > 1 ? peaks : node, step > 1 ? scales : node + heads,
                      count * heads, job.out + e * heads);
    }
}

static bool edge_softmax(const so_team *team, const so_view *view, const void *ids, const void *logits,
                         int64_t heads, void *out) {
    const double entry_cycles = 4 + 12 * (double)heads / LANES;
    real_t *nodes = allocate(view->rows, 2 * heads * REAL_BYTES);
    const softmax_job job = {*view, ids, logits, heads, task_count((double)view->nnz * entry_cycles),
                             nodes, out};
    const row_reduction reduction = {
        .job = &job,
        .indptr = view->indptr,
        .rows = view->rows,
        .entry_cycles = entry_cycles,
        .state_bytes = block_count(heads) * (int64_t)sizeof(running_softmax),
        .whole_rows = softmax_rows,
        .piece = softmax_piece,
        .merge = softmax_merge,
        .finish = softmax_finish,
    };
    const bool done = nodes && reduce_rows(team, &reduction);
    if (done)
        team->run(weights_task, &job, job.tasks);
    free(nodes);
    return done;
}
