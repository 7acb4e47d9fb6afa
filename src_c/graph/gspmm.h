/* Messages reduced over each row. Copies and weighted sums are matmul's work; the loop here takes every other
 * operation, reduction and broadcast, and decides among them as it runs. */
#pragma once

#include "common/long_sums.h"
#include "common/reduction.h"
#include "message.h"

/* Vectors reduced together: enough to hide the latency of an addition and share the cost of the decisions. */
enum { BUNDLE = 4 };

/* From this many entries, a bundle takes long enough to be worth a look for Ctrl-C. */
enum { WATCHED_ENTRIES = 4096 };

typedef struct {
    const so_team *team;
    so_view view;
    so_messages messages;
    so_reduce reduce;
    stored_t *out;
    index_t *argmax;
} gspmm_job;

/* Where each of a bundle's vectors lies in the operands' rows and the result's. */
typedef struct {
    int64_t lhs[BUNDLE], rhs[BUNDLE], out[BUNDLE];
    int64_t lanes;
    bool is_first;
} bundle;

/* A run's last vector overlaps the one before it, and a short bundle repeats its last vector. */
static bundle bundle_at(const so_messages *m, int64_t first) {
    const int64_t each = ceil_div(m->width, LANES);
    bundle b = {.lanes = smaller(m->width, LANES), .is_first = first == 0};
    for (int i = 0; i < BUNDLE; i++) {
        const int64_t vector = smaller(first + i, m->groups * each - 1), g = vector / each;
        const int64_t k = smaller(vector % each * LANES, m->width - b.lanes);
        b.lhs[i] = m->lhs.offsets[g] + (m->lhs_advances ? k : 0);
        b.rhs[i] = m->rhs.offsets[g] + (m->rhs_advances ? k : 0);
        b.out[i] = g * m->width + k;
    }
    return b;
}

STAGE void load_bundle(const stored_t *row, const int64_t offsets[BUNDLE], bool advances, int64_t lanes,
                       vec *x) {
    if (!advances) {
        UNROLL for (int i = 0; i < BUNDLE; i++) x[i] = load_splat(row + offsets[i]);
    } else if (lanes == LANES) {
        UNROLL for (int i = 0; i < BUNDLE; i++) x[i] = load(row + offsets[i]);
    } else {
        UNROLL for (int i = 0; i < BUNDLE; i++) x[i] = load_first(row + offsets[i], lanes);
    }
}

STAGE void combine_bundle(so_message op, vec *x, const vec *y) {
    UNROLL for (int i = 0; i < BUNDLE; i++) x[i] = combine(op, x[i], y[i]);
}

STAGE void message_bundle(const so_messages *m, const bundle *b, int64_t e, vec *x) {
    vec y[BUNDLE];
    load_bundle(side_row(&m->lhs, e), b->lhs, m->lhs_advances, b->lanes, x);
    if (m->op == SO_COPY)
        return;
    load_bundle(side_row(&m->rhs, e), b->rhs, m->rhs_advances, b->lanes, y);
    if (m->op == SO_MUL)
        combine_bundle(SO_MUL, x, y);
    else if (m->op == SO_ADD)
        combine_bundle(SO_ADD, x, y);
    else if (m->op == SO_SUB)
        combine_bundle(SO_SUB, x, y);
    else
        combine_bundle(SO_DIV, x, y);
}

/* The first NaN beats everything; a tie goes to the earlier entry. */
#define BEATS(x, best, reduce)                                                                               \
    (((reduce) == SO_MAX ? (x) > (best) : (x) < (best)) | (((x) != (x)) & ((best) == (best))))

/* Reduces one bundle over the `rows` rows that begin at `indptr`. */
STAGE void reduce_bundle(const gspmm_job *job, so_reduce reduce, bundle b, const index_t *indptr,
                         int64_t rows, void *out, bool is_piece, index_t *argmax) {
    so_messages m = job->messages;
    stop_prefetch_at_end(&m.lhs, &m.rhs, b.is_first ? indptr[rows] : m.nnz, m.nnz);
    const int64_t features = m.groups * m.width;
    const int64_t lhs_items = items_read(&m, &m.lhs, m.lhs_advances),
                  rhs_items = items_read(&m, &m.rhs, m.rhs_advances);
    for (int64_t row = 0; row < rows; row++) {
        const int64_t begin = indptr[row], end = indptr[row + 1];
        const real_t start = reduce == SO_SUM || begin == end ? 0 : reduce == SO_MAX ? -INFINITY : INFINITY;
        vec results[BUNDLE], x[BUNDLE], high[BUNDLE] = {{0}};
        ivec places[BUNDLE] = {{0}}; /* Counted from `begin`; the task's size bounds them. */
        UNROLL for (int i = 0; i < BUNDLE; i++) results[i] = splat(start);
        for (int64_t e = begin; e < end; e++) {
            prefetch_sides(&m, e, lhs_items, rhs_items);
            message_bundle(&m, &b, e, x);
            UNROLL for (int i = 0; i < BUNDLE; i++) {
                const ivec wins = BEATS(x[i], results[i], reduce);
                results[i] = reduce == SO_SUM ? results[i] + x[i] : SELECT(wins, x[i], results[i]);
                places[i] = SELECT(wins, (ivec){0} + (lane_int)(e - begin), places[i]);
            }
            if (reduce == SO_SUM && ends_chain(e - begin))
                carry_vectors(high, results, BUNDLE);
        }
        if (reduce == SO_SUM)
            settle_vectors(high, results, BUNDLE);
        UNROLL for (int i = 0; i < BUNDLE; i++) {
            const int64_t at = row * features + b.out[i];
            if (reduce == SO_SUM && job->reduce == SO_MEAN && !is_piece)
                results[i] /= (real_t)larger(end - begin, 1);
            b.lanes == LANES ? store_as(out, at, results[i], LANES, is_piece)
                             : store_as(out, at, results[i], b.lanes, is_piece);
            for (int64_t lane = 0; reduce != SO_SUM && argmax && lane < b.lanes; lane++)
                argmax[at + lane] = begin == end ? -1 : edge_at(&job->view, begin + places[i][lane]);
        }
    }
}

KERNEL void reduce_messages(const gspmm_job *job, const index_t *indptr, int64_t rows, void *out,
                            bool is_piece, index_t *argmax) {
    const so_messages *m = &job->messages;
    for (int64_t first = 0; first < m->groups * ceil_div(m->width, LANES); first += BUNDLE) {
        if (first && indptr[rows] - indptr[0] >= WATCHED_ENTRIES && job->team->interrupted())
            return;
        const bundle b = bundle_at(m, first);
        if (job->reduce == SO_MAX)
            reduce_bundle(job, SO_MAX, b, indptr, rows, out, is_piece, argmax);
        else if (job->reduce == SO_MIN)
            reduce_bundle(job, SO_MIN, b, indptr, rows, out, is_piece, argmax);
        else
            reduce_bundle(job, SO_SUM, b, indptr, rows, out, is_piece, argmax);
    }
}

STAGE int64_t feature_count(const gspmm_job *job) { return job->messages.groups * job->messages.width; }

static void gspmm_rows(const void *job_, int64_t task, int64_t first, int64_t end, void *scratch) {
    (void)task, (void)scratch;
    const gspmm_job *job = job_;
    const int64_t at = first * feature_count(job);
    reduce_messages(job, (const index_t *)job->view.indptr + first, end - first, job->out + at, false,
                    job->argmax ? job->argmax + at : NULL);
}

/* A piece's state is real_t[features], and then the argmax, if it is wanted. */
STAGE int64_t argmax_offset(const gspmm_job *job) {
    return round_up(feature_count(job) * REAL_BYTES, sizeof(index_t));
}
STAGE index_t *state_argmax(const gspmm_job *job, const void *state) {
    return job->argmax ? (index_t *)((char *)state + argmax_offset(job)) : NULL;
}

static void gspmm_piece(const void *job, int64_t row, const index_t span[2], void *state) {
    (void)row;
    reduce_messages(job, span, 1, state, true, state_argmax(job, state));
}

static void gspmm_merge(const void *job_, void *state, void *later) {
    const gspmm_job *job = job_;
    real_t *merged = state;
    const real_t *more = later;
    if (job->reduce == SO_SUM || job->reduce == SO_MEAN) {
        add_reals(merged, more, feature_count(job));
        return;
    }
    for (int64_t i = 0; i < feature_count(job); i++) {
        if (BEATS(more[i], merged[i], job->reduce)) {
            merged[i] = more[i];
            if (job->argmax)
                state_argmax(job, state)[i] = state_argmax(job, later)[i];
        }
    }
}

static void gspmm_finish(const void *job_, int64_t row, void *state) {
    const gspmm_job *job = job_;
    const index_t *indptr = job->view.indptr;
    const int64_t features = feature_count(job);
    store_quotients(job->out + row * features, state, features,
                    job->reduce == SO_MEAN ? (real_t)(indptr[row + 1] - indptr[row]) : 1);
    if (job->argmax)
        memcpy(job->argmax + row * features, state_argmax(job, state), (size_t)features * sizeof(index_t));
}

/* The side as an array of groups; one with null data if its groups are not evenly spaced. */
static so_array as_array(const so_side *side, int64_t groups) {
    const int64_t stride = groups > 1 ? side->offsets[1] : 0;
    for (int64_t g = 0; g < groups; g++)
        if (side->offsets[g] != g * stride)
            return (so_array){0};
    return (so_array){.data = (void *)side->data, .row = side->row, .group = stride};
}

static bool gspmm(const so_team *team, const so_view *view, const so_messages *m, so_reduce reduce, void *out,
                  void *argmax) {
    const bool is_copy = m->op == SO_COPY;
    const bool is_weighted_sum =
        m->op == SO_MUL && (reduce == SO_SUM || reduce == SO_MEAN) && !m->rhs_advances;
    if ((is_copy || is_weighted_sum) && m->lhs.ids && (m->lhs_advances || m->width == 1) && !argmax) {
        const so_gather g = {
            .view = {view->indptr, m->lhs.ids, view->order, view->rows, m->lhs.rows, view->nnz, NULL},
            .groups = m->groups,
            .width = m->width,
            .dense = as_array(&m->lhs, m->groups),
            .weights = is_copy ? (so_array){0} : as_array(&m->rhs, m->groups),
            .out = {.data = out, .row = m->groups * m->width, .group = m->width},
            .reduce = reduce,
        };
        if (g.dense.data && (is_copy || g.weights.data))
            return products->gather(team, &g);
    }
    const gspmm_job job = {team, *view, with_prefetch(m), reduce, out, argmax};
    const row_reduction reduction = {
        .job = &job,
        .indptr = view->indptr,
        .rows = view->rows,
        .entry_cycles = 4 + message_cycles(m),
        .state_bytes = argmax_offset(&job) + (argmax ? feature_count(&job) * (int64_t)sizeof(index_t) : 0),
        .result_bytes = view->rows * feature_count(&job) * (int64_t)sizeof(stored_t),
        .whole_rows = gspmm_rows,
        .piece = gspmm_piece,
        .merge = gspmm_merge,
        .finish = gspmm_finish,
    };
    return reduce_rows(team, &reduction);
}
