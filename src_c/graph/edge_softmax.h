/* Softmax over each node's edges. One pass gathers each node's peak and total; a second writes the weights in
 * entry order, so that the result is streamed and never scattered.
 *
 * With few edges for each node, the table of nodes would outgrow the result. Then the first pass scatters the
 * weights of the rows that fit a tile, and only the longer rows have a place in the table. */
#pragma once

#include "message.h"
#include "softmax.h"

typedef struct {
    so_view view;
    const index_t *ids;
    const stored_t *logits;
    int64_t heads, tasks;
    bool scatters;
    real_t *nodes; /* [rows, or if it scatters nnz / TILE][2][heads]: the peaks, then the reciprocal totals */
    stored_t *out;
} softmax_job;

STAGE void take_logits(const softmax_job *job, softmax_tile *t, head_block b) {
    take_edge_heads(&job->view, t, (so_array){(void *)job->logits, job->heads, 1, false}, b, t->scores);
}

/* No two rows that are longer than a tile begin within one. */
STAGE real_t *node_of(const softmax_job *job, int64_t row) {
    return job->nodes +
           2 * job->heads * (job->scatters ? ((const index_t *)job->view.indptr)[row] / TILE : row);
}

STAGE void scatter_row(const softmax_job *job, const softmax_tile *t, int64_t r, head_block b,
                       running_softmax s) {
    const vec scale = 1 / divisor_of(s.total);
    for (int64_t i = t->indptr[r]; i < t->indptr[r + 1]; i++)
        store_first(job->out + edge_at(&job->view, t->begin + i) * job->heads + b.first,
                    load_real(t->weights + i * b.size) * scale, b.size);
}

STAGE void store_node(const softmax_job *job, int64_t row, head_block b, running_softmax s) {
    real_t *node = node_of(job, row) + b.first;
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
            for (int64_t r = 0; r < t.rows; r++) {
                if (t.indptr[r] == t.indptr[r + 1])
                    continue;
                const running_softmax s = weigh_row(&t, r, b.size, splat(-REAL_MAX));
                job.scatters ? scatter_row(&job, &t, r, b, s) : store_node(&job, row + r, b, s);
            }
        }
    }
}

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

static void long_rows_task(const void *job_, int64_t task) {
    const softmax_job job = *(const softmax_job *)job_;
    const index_t *indptr = job.view.indptr;
    const int64_t heads = job.heads, begin = part_start(job.view.nnz, job.tasks, task);
    const int64_t end = part_start(job.view.nnz, job.tasks, task + 1);
    for (int64_t row = row_at(indptr, job.view.rows, 0, begin); indptr[row] < end; row++) {
        if (indptr[row + 1] - indptr[row] <= TILE)
            continue;
        const real_t *node = node_of(&job, row);
        for (int64_t i = larger(indptr[row], begin); i < smaller(indptr[row + 1], end); i++) {
            const int64_t at = edge_at(&job.view, i) * heads;
            write_weights(job.logits + at, node, node + heads, heads, job.out + at);
        }
    }
}

static bool edge_softmax(const so_team *team, const so_view *view, const void *ids, const void *logits,
                         int64_t heads, void *out) {
    _Static_assert((int)TILE <= (int)UNCUT_ROW, "a row that is cut needs a place in the table");
    const double entry_cycles = 4 + 12 * (double)heads / LANES;
    const int64_t result_bytes = view->nnz * heads * (int64_t)sizeof(stored_t),
                  node_bytes = 2 * heads * REAL_BYTES;
    const bool scatters = view->rows > (result_bytes + THREAD_SCRATCH_BYTES / 2) / node_bytes;
    real_t *nodes = allocate(scatters ? view->nnz / TILE : view->rows, node_bytes);
    const softmax_job job = {*view,    ids,   logits, heads, task_count((double)view->nnz * entry_cycles),
                             scatters, nodes, out};
    const row_reduction reduction = {
        .job = &job,
        .indptr = view->indptr,
        .rows = view->rows,
        .entry_cycles = entry_cycles,
        .state_bytes = block_count(heads) * (int64_t)sizeof(running_softmax),
        .result_bytes = scatters ? result_bytes / 2 : larger(result_bytes - view->rows * node_bytes, 0),
        .needs_scratch = true,
        .whole_rows = softmax_rows,
        .piece = softmax_piece,
        .merge = softmax_merge,
        .finish = softmax_finish,
    };
    const bool done = nodes && reduce_rows(team, &reduction);
    if (done)
        team->run(scatters ? long_rows_task : weights_task, &job, job.tasks);
    free(nodes);
    return done;
}
