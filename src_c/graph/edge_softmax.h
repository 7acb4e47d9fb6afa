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

STAGE void take_logits(const so_view view, const stored_t *logits, int64_t stride, int64_t heads,
                       softmax_tile *t) {
    peak_search search = start_scores(t, splat_heads(-REAL_MAX));
    for (int64_t i = 0, begin = t->begin, count = t->count; i < count; i++)
        take_score(t, &search, i, load_edge_heads(&view, logits, stride, begin + i, heads));
}

KERNEL void weigh_logits(const softmax_job *job, softmax_tile *t, int64_t head) {
    if (job->heads - head >= HEAD_BLOCK)
        take_logits(job->view, job->logits + head, job->heads, HEAD_BLOCK, t);
    else
        take_logits(job->view, job->logits + head, job->heads, job->heads - head, t);
    exponentiate(t);
}

STAGE void store_node(const softmax_job *job, int64_t row, int64_t head, running_softmax s) {
    real_t *node = job->nodes + 2 * row * job->heads + head;
    const heads_t scale = 1 / divisor_of(s.total);
    if (job->heads - head >= HEAD_BLOCK) {
        store_heads(node, s.peak);
        store_heads(node + job->heads, scale);
        return;
    }
    UNROLL for (int h = 0; h < HEAD_BLOCK - 1; h++) if (head + h < job->heads) node[h] = s.peak[h],
                                                                               node[job->heads + h] =
                                                                                   scale[h];
}

/* A piece's state is a running_softmax for each block of heads. */
static void softmax_piece(const void *job_, int64_t row, const index_t span[2], void *state) {
    const softmax_job *job = job_;
    softmax_tile t;
    heads_t factors[2];
    for (int64_t head = 0; head < job->heads; head += HEAD_BLOCK) {
        running_softmax s = FRESH_SOFTMAX;
        for (int64_t e = span[0]; e < span[1]; e += TILE) {
            cover_part(&t, row, e, span[1]);
            weigh_logits(job, &t, head);
            join_softmax(&s, (running_softmax){t.peaks[0], t.totals[0]}, factors);
        }
        ((running_softmax *)state)[head / HEAD_BLOCK] = s;
    }
}

static void softmax_merge(const void *job, void *state, void *later) {
    heads_t factors[2];
    for (int64_t block = 0; block * HEAD_BLOCK < ((const softmax_job *)job)->heads; block++)
        join_softmax((running_softmax *)state + block, ((const running_softmax *)later)[block], factors);
}

static void softmax_finish(const void *job, int64_t row, void *state) {
    for (int64_t head = 0; head < ((const softmax_job *)job)->heads; head += HEAD_BLOCK)
        store_node(job, row, head, ((running_softmax *)state)[head / HEAD_BLOCK]);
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
        for (int64_t head = 0; head < job.heads; head += HEAD_BLOCK) {
            weigh_logits(job_, &t, head);
            for (int64_t r = 0; r < t.rows; r++)
                store_node(&job, row + r, head, (running_softmax){t.peaks[r], t.totals[r]});
        }
    }
}

/* Items whose peaks and scales are laid out at a time: few enough that the look-ups overlap with the
 * arithmetic. */
enum { STRETCH = 256 };

/* Lays the node's peak and scale beside each logit from that head of edge e on, and returns how many. */
STAGE int64_t lay_nodes(const softmax_job *job, int64_t heads, int64_t *e, int64_t *head, int64_t end,
                        real_t *peaks, real_t *scales) {
    int64_t count = 0;
    while (count < STRETCH && *e < end) {
        const real_t *node = job->nodes + 2 * heads * job->ids[*e] + (heads > HEAD_BLOCK ? *head : 0);
        __builtin_prefetch(job->nodes + 2 * heads * job->ids[smaller(*e + 2 * PREFETCH_AHEAD, end - 1)]);
        store_heads(peaks + count, load_heads(node));
        store_heads(scales + count, load_heads(node + heads));
        if (heads <= HEAD_BLOCK)
            count += heads, ++*e;
        else if (heads - *head <= HEAD_BLOCK)
            count += heads - *head, *head = 0, ++*e;
        else
            count += HEAD_BLOCK, *head += HEAD_BLOCK;
    }
    return count;
}

static void weights_task(const void *job_, int64_t task) {
    const softmax_job job = *(const softmax_job *)job_;
    _Alignas(CACHE_LINE) real_t peaks[STRETCH + 2 * LANES] = {0}, scales[STRETCH + 2 * LANES] = {0};
    const int64_t end = part_start(job.view.nnz, job.tasks, task + 1);
    for (int64_t e = part_start(job.view.nnz, job.tasks, task), head = 0; e < end;) {
        const int64_t start = e * job.heads + head;
        const int64_t count =
            job.heads <= HEAD_BLOCK
                ? lay_nodes(&job, smaller(job.heads, HEAD_BLOCK), &e, &head, end, peaks, scales)
                : lay_nodes(&job, job.heads, &e, &head, end, peaks, scales);
        int64_t i = 0;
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
    const int64_t blocks = ceil_div(heads, HEAD_BLOCK);
    const double entry_cycles = 10 * (double)blocks;
    /* The spare rows let a whole block be read from the last node. */
    real_t *nodes = allocate(view->rows + HEAD_BLOCK, 2 * heads * REAL_BYTES);
    const softmax_job job = {*view, ids, logits, heads, task_count((double)view->nnz * entry_cycles / 2),
                             nodes, out};
    const row_reduction reduction = {
        .job = &job,
        .indptr = view->indptr,
        .rows = view->rows,
        .entry_cycles = entry_cycles,
        .state_bytes = blocks * (int64_t)sizeof(running_softmax),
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
