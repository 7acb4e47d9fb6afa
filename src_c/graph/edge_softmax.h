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

KERNEL void weigh_logits(const softmax_job *job, softmax_tile *t, int64_t head) {
    const so_view view = job->view;
    const stored_t *logits = job->logits + head;
    const int64_t heads = t->heads = smaller(LANES, job->heads - head), stride = job->heads;
    for (int64_t i = 0, begin = t->begin, count = t->count; i < count; i++)
        store_real(t->scores + i * heads, load_edge_heads(&view, logits, stride, begin + i, heads));
    exponentiate(t, splat(-REAL_MAX));
}

STAGE void store_node(const softmax_job *job, int64_t row, int64_t head, running_softmax s) {
    real_t *node = job->nodes + 2 * row * job->heads + head;
    const int64_t count = smaller(LANES, job->heads - head);
    store_real_first(node, s.peak, count);
    store_real_first(node + job->heads, reciprocal_total(s.total), count);
}

/* A piece's state is a running_softmax for each block of heads. */
static void softmax_piece(const void *job_, int64_t row, const index_t span[2], void *state) {
    const softmax_job *job = job_;
    softmax_tile t;
    vec factors[2];
    for (int64_t head = 0; head < job->heads; head += LANES) {
        running_softmax s = FRESH_SOFTMAX;
        for (int64_t e = span[0]; e < span[1]; e += TILE) {
            cover_part(&t, row, e, span[1]);
            weigh_logits(job, &t, head);
            join_softmax(&s, (running_softmax){t.peaks[0], t.totals[0]}, factors);
        }
        ((running_softmax *)state)[head / LANES] = s;
    }
}

static void softmax_merge(const void *job, void *state, void *later) {
    vec factors[2];
    for (int64_t block = 0; block * LANES < ((const softmax_job *)job)->heads; block++)
        join_softmax((running_softmax *)state + block, ((const running_softmax *)later)[block], factors);
}

static void softmax_finish(const void *job, int64_t row, void *state) {
    for (int64_t head = 0; head < ((const softmax_job *)job)->heads; head += LANES)
        store_node(job, row, head, ((running_softmax *)state)[head / LANES]);
}

static void softmax_rows(const void *job_, int64_t task, int64_t row, int64_t end, void *scratch) {
    (void)task;
    const softmax_job *job = job_;
    const index_t *indptr = job->view.indptr;
    softmax_tile t;
    for (; row < end; row += larger(t.rows, 1)) {
        if (!cover_rows(&t, indptr, row, end)) {
            softmax_piece(job, row, indptr + row, scratch);
            softmax_finish(job, row, scratch);
            continue;
        }
        for (int64_t head = 0; head < job->heads; head += LANES) {
            weigh_logits(job, &t, head);
            for (int64_t r = 0; r < t.rows; r++)
                store_node(job, row + r, head, (running_softmax){t.peaks[r], t.totals[r]});
        }
    }
}

/* Lays the node's peak and reciprocal beside each logit of a flat stretch, which then fills whole vectors. */
static void weights_task(const void *job_, int64_t task) {
    const softmax_job job = *(const softmax_job *)job_;
    enum { STRETCH = 1024 };
    _Alignas(CACHE_LINE) real_t peaks[STRETCH + 2 * LANES], scales[STRETCH + 2 * LANES];
    const int64_t end = part_start(job.view.nnz, job.tasks, task + 1);
    for (int64_t e = part_start(job.view.nnz, job.tasks, task), head = 0; e < end;) {
        const int64_t start = e * job.heads + head;
        int64_t count = 0, i = 0;
        while (count < STRETCH && e < end) {
            const real_t *node = job.nodes + 2 * job.heads * job.ids[e] + head;
            __builtin_prefetch(job.nodes + 2 * job.heads * job.ids[smaller(e + 2 * PREFETCH_AHEAD, end - 1)]);
            store_real(peaks + count, load_real(node));
            store_real(scales + count, load_real(node + job.heads));
            if (job.heads - head <= LANES)
                count += job.heads - head, head = 0, e++;
            else
                count += LANES, head += LANES;
        }
        for (; i + LANES <= count; i += LANES) {
            const vec shifted = load(job.logits + start + i) - load_real(peaks + i);
            store(job.out + start + i, exp_of_nonpositive(shifted) * load_real(scales + i));
        }
        if (i < count) {
            const vec shifted = load_first(job.logits + start + i, count - i) - load_real(peaks + i);
            store_first(job.out + start + i, exp_of_nonpositive(shifted) * load_real(scales + i), count - i);
        }
    }
}

static bool edge_softmax(const so_team *team, const so_view *view, const void *ids, const void *logits,
                         int64_t heads, void *out) {
    const double entry_cycles = 6 + 12 * (double)heads / LANES;
    /* The spare rows let a vector be read from the last node. */
    real_t *nodes = allocate(view->rows + LANES, 2 * heads * REAL_BYTES);
    const softmax_job job = {*view, ids, logits, heads, task_count((double)view->nnz * entry_cycles),
                             nodes, out};
    const row_reduction reduction = {
        .job = &job,
        .indptr = view->indptr,
        .rows = view->rows,
        .entry_cycles = entry_cycles,
        .state_bytes = ceil_div(heads, LANES) * (int64_t)sizeof(running_softmax),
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
