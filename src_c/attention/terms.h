/* What the backward pass needs of each query's softmax, before it can differentiate any of its entries.
 *
 * With tiles, these terms follow from what the forward pass left. A graph's are found from the entries: a
 * short row's on the way to its gradient, and a long row's in a pass before. */
#pragma once

#include "entries.h"

static real_t dot_rows(const stored_t *a, const stored_t *b, int64_t width) {
    vec sum = {0};
    int64_t i = 0;
    for (; i + LANES <= width; i += LANES)
        sum += load(a + i) * load(b + i);
    return lane_total(i < width ? sum + load_first(a + i, width - i) * load_first(b + i, width - i) : sum)[0];
}

typedef struct {
    const attention_call *call;
    int64_t tasks;
} recall_job;

/* The mean of a query's weights' gradients is its result times the result's gradient. In half precision
 * the result has been rounded, so means.h finds the mean instead. */
static void recall_rows(const void *job_, int64_t task) {
    const recall_job *job = job_;
    const so_attend *a = job->call->a;
    const int64_t rows = a->by_query.rows, end = part_start(a->planes * rows, job->tasks, task + 1);
    for (int64_t at = part_start(a->planes * rows, job->tasks, task); at < end;) {
        const plane p = plane_at(job->call, at / rows);
        for (int64_t row = at % rows; row < rows && at < end; row++, at++) {
            real_t *terms =
                memcpy(p.terms + row * TERMS, row_of(p.softmax, row), SAVED_TERMS * sizeof *terms);
            terms[MEAN_GRADIENT] =
                IS_HALF ? 0 : dot_rows(row_of(p.out, row), row_of(p.queries.weighed, row), p.width);
        }
    }
}

static bool recall_terms(const attention_call *call) {
    const so_attend *a = call->a;
    const recall_job job = {call,
                            task_count((double)(a->planes * a->by_query.rows) * (8 + (double)a->width / 2))};
    return call->team->run(recall_rows, &job, job.tasks);
}

typedef struct {
    running_softmax softmax;
    vec sum; /* Of each weight times its gradient. */
} running_terms;

/* Those of a scored batch's row r, which is not empty. */
STAGE running_terms terms_of_row(softmax_tile *t, int64_t r, int64_t heads, const real_t *to_weights) {
    const running_softmax softmax = weigh_row(t, r, heads, splat(-REAL_MAX));
    vec sum = {0};
    for (int64_t i = t->indptr[r] * heads, end = t->indptr[r + 1] * heads; i < end; i += LANES)
        sum += (vec)((ivec)(load_real(t->weights + i) * load_real(to_weights + i)) &
                     (LANE_NUMBERS < (lane_int)(end - i)));
    return (running_terms){softmax, over_entries(sum, heads, false)};
}

STAGE void store_terms(const plane *p, int64_t row, head_block b, running_terms found) {
    real_t *terms = p->terms + row * TERMS * p->heads + b.first;
    const vec inverse = 1 / divisor_of(found.softmax.total);
    store_real_first(terms + PEAK * p->heads, found.softmax.peak, b.size);
    store_real_first(terms + INVERSE_TOTAL * p->heads, inverse, b.size);
    store_real_first(terms + MEAN_GRADIENT * p->heads, found.sum * inverse, b.size);
}

/* For a scored batch of whole rows. It spoils the weights. */
KERNEL void find_short_terms(const plane *p, softmax_tile *t, head_block b, const real_t *to_weights) {
    for (int64_t r = 0; r < t->rows; r++)
        if (t->indptr[r] < t->indptr[r + 1])
            store_terms(p, t->first_row + r, b, terms_of_row(t, r, b.size, to_weights));
}

static void join_terms(running_terms *terms, const running_terms *later) {
    vec factors[2];
    join_softmax(&terms->softmax, later->softmax, factors);
    terms->sum = terms->sum * factors[0] + later->sum * factors[1];
}

/* A piece's state is a running_terms for each block of heads. */
static void find_piece_terms(const void *job, int64_t row, const index_t span[2], void *state) {
    const plane *p = job;
    _Alignas(CACHE_LINE) real_t to_weights[(TILE + 1) * LANES];
    entry_batch e;
    for (head_block b = first_block(p->heads); b.size; b = next_block(b, p->heads)) {
        running_terms *terms = (running_terms *)state + b.number;
        *terms = (running_terms){FRESH_SOFTMAX, splat(0)};
        for (int64_t at = span[0]; at < span[1]; at += TILE) {
            cover_part(&e.t, row, at, span[1]);
            list_entries(&e, &p->queries);
            score_entries(p, &p->queries, &p->keys, &e, b);
            dot_entries(&p->queries, &e, b, p->queries.weighed, p->keys.weighed, to_weights);
            const running_terms later = terms_of_row(&e.t, 0, b.size, to_weights);
            join_terms(terms, &later);
        }
    }
}

static void merge_terms(const void *job, void *state, void *later) {
    for (int64_t i = 0; i < block_count(((const plane *)job)->heads); i++)
        join_terms((running_terms *)state + i, (const running_terms *)later + i);
}

static void finish_terms(const void *job, int64_t row, void *state) {
    const plane *p = job;
    for (head_block b = first_block(p->heads); b.size; b = next_block(b, p->heads))
        store_terms(p, row, b, ((const running_terms *)state)[b.number]);
}

static void find_whole_long_terms(const void *job, int64_t task, int64_t row, int64_t end, void *scratch) {
    (void)task;
    for (const index_t *indptr = ((const plane *)job)->queries.view.indptr; row < end; row++) {
        if (indptr[row + 1] - indptr[row] > TILE) {
            find_piece_terms(job, row, indptr + row, scratch);
            finish_terms(job, row, scratch);
        }
    }
}

_Static_assert((int)UNCUT_ROW >= (int)TILE, "A row that is cut into pieces must count as long.");

static bool find_long_terms(const attention_call *call) {
    const plane p = plane_at(call, 0);
    const row_reduction reduction = {
        .job = &p,
        .indptr = p.queries.view.indptr,
        .rows = p.queries.view.rows,
        .entry_cycles = entry_cycles(&p),
        .state_bytes = block_count(p.heads) * (int64_t)sizeof(running_terms),
        .result_bytes = p.queries.view.rows * p.heads * TERMS * REAL_BYTES,
        .needs_scratch = true,
        .whole_rows = find_whole_long_terms,
        .piece = find_piece_terms,
        .merge = merge_terms,
        .finish = finish_terms,
    };
    return reduce_rows(call->team, &reduction);
}
