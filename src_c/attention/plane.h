/* One plane of a call, with its pointers worked out. */
#pragma once

#include "attention.h"
#include "common/locality.h"
#include "dropout.h"

/* Queries or keys, as a pass over scattered entries sees them. */
typedef struct {
    so_view view;     /* The entries, grouped by this side. */
    so_array scored;  /* Query or key: the two sides' dot product is a score. */
    so_array weighed; /* The result's gradient, or value: their dot product is a weight's gradient. */
    bool prefetch;    /* Whether to prefetch the other side's rows. */
} plane_side;

/* Of a query's softmax: the largest score, the inverse of the denominator, and the mean of the weights'
 * gradients under it. */
enum { PEAK, INVERSE_TOTAL, MEAN_GRADIENT, SAVED_TERMS = MEAN_GRADIENT, TERMS };

typedef struct {
    const so_team *team;
    plane_side queries, keys;
    so_array out, softmax, bias;
    real_t *terms; /* For the backward pass, [queries][TERMS][heads]. */
    real_t *to_bias;
    int64_t heads, depth, width;
    real_t scale;
    dropout dropout;
    bool far;     /* As in prefetch.h, for the keys and values. */
    bool streams; /* Whether a loop that stores whole vectors of the result should write past the cache. */
} plane;

STAGE so_array plane_of(so_planes planes, int64_t number, int64_t head_items, bool is_accumulator) {
    return (so_array){planes.data ? item_at(planes.data, planes.starts[number], is_accumulator) : NULL,
                      planes.row, head_items, is_accumulator};
}

STAGE void *row_of(so_array array, int64_t row) {
    return item_at(array.data, row * array.row, array.is_accumulator);
}

STAGE so_array from_row(so_array array, int64_t row) {
    array.data = row_of(array, row);
    return array;
}

static bool prefetches(const so_attend *a, const so_view *view) {
    return prefetch_pays(view->indices, view->nnz, view->columns,
                         a->heads * (a->depth + a->width) * (int64_t)sizeof(stored_t));
}

/* A call, and what is decided once for all of its planes. */
typedef struct {
    const so_team *team;
    const so_attend *a;
    const so_gradients *to; /* NULL in the forward pass. */
    real_t *terms;          /* [planes][queries][TERMS][heads] */
    bool prefetch_keys, prefetch_queries;
} attention_call;

static plane plane_at(const attention_call *call, int64_t number) {
    const so_attend *a = call->a;
    const int64_t shared = number / a->sharing;
    plane p = {
        .team = call->team,
        .queries = {a->by_query, plane_of(a->query, number, a->depth, false),
                    .prefetch = call->prefetch_keys},
        .keys = {.scored = plane_of(a->key, shared, a->depth, false),
                 .weighed = plane_of(a->value, shared, a->width, false),
                 .prefetch = call->prefetch_queries},
        .out = plane_of(a->out, number, a->width, false),
        .softmax = plane_of(a->softmax, number, SAVED_TERMS, true),
        .bias = a->bias,
        .heads = a->heads,
        .depth = a->depth,
        .width = a->width,
        .scale = (real_t)a->scale,
        .dropout = dropout_for(a->dropout, a->seed, number),
    };
    if (call->to) {
        p.queries.weighed = plane_of(call->to->out, number, a->width, false);
        p.keys.view = call->to->by_key;
        p.terms = call->terms + number * a->by_query.rows * TERMS * a->heads;
        p.to_bias = call->to->bias;
    }
    return p;
}

STAGE void save_softmax(const plane *p, int64_t row, real_t peak, real_t inverse_total) {
    if (p->softmax.data) {
        real_t *saved = row_of(p->softmax, row);
        saved[PEAK] = peak, saved[INVERSE_TOTAL] = inverse_total;
    }
}
