/* The backward pass over scattered entries. It goes over them by query and again by key, so that every
 * gradient is gathered. With w an entry's weight, a score's gradient is w * (w's gradient - their mean under
 * w). */
#pragma once

#include "terms.h"

/* Where a side's gradients go, from some row on. Queries have no `weighed`. */
typedef struct {
    so_array scored, weighed;
} side_gradients;

STAGE side_gradients gradients_from(side_gradients to, int64_t row) {
    return (side_gradients){from_row(to.scored, row),
                            to.weighed.data ? from_row(to.weighed, row) : to.weighed};
}

/* out[entry][head] = a term of the entry's query, and then a vector of zeros. */
STAGE void look_up_term(const plane *p, const entry_batch *e, bool by_key, head_block b, int term,
                        real_t *out) {
    const int64_t stride = TERMS * p->heads;
    look_up_heads(p->terms + (by_key ? 0 : e->t.first_row * stride) + term * p->heads + b.first, stride,
                  by_key ? e->others : e->rows, e->t.count, b.size, out);
    store_real(out + e->t.count * b.size, splat(0));
}

static void store_bias_gradients(const plane *p, const softmax_tile *t, head_block b,
                                 const real_t *to_scores) {
    const index_t *order = p->queries.view.order;
    for (int64_t i = 0, at = t->begin; i < t->count; i++, at++)
        store_real_first(p->to_bias + (order ? order[at] : at) * p->heads + b.first,
                         load_real(to_scores + i * b.size), b.size);
}

/* Turns a batch's scores into weights. It spoils t.weights. */
STAGE void recall_weights(const plane *p, entry_batch *e, bool by_key, head_block b) {
    real_t *scores = e->t.scores, *term = e->t.weights;
    const int64_t items = e->t.count * b.size;
    look_up_term(p, e, by_key, b, PEAK, term);
    /* A score may exceed the peak, if the loop that found that rounds another way. */
    for (int64_t i = 0; i < items; i += LANES)
        store_real(scores + i,
                   exp_of_nonpositive(vec_min(splat(0), load_real(scores + i) - load_real(term + i))));
    look_up_term(p, e, by_key, b, INVERSE_TOTAL, term);
    for (int64_t i = 0; i < items; i += LANES)
        store_real(scores + i, load_real(scores + i) * load_real(term + i));
}

KERNEL void differentiate_heads(const plane *p, bool by_key, bool finds_terms, entry_batch *e, head_block b,
                                side_gradients to) {
    const plane_side *own = by_key ? &p->keys : &p->queries, *other = by_key ? &p->queries : &p->keys;
    _Alignas(CACHE_LINE) real_t to_weights[(TILE + 1) * LANES];
    score_entries(p, own, other, e, b);
    dot_entries(own, e, b, own->weighed, other->weighed, to_weights);
    if (p->dropout.is_on)
        drop_entries(&p->dropout, e, by_key, to_weights);
    if (finds_terms)
        find_short_terms(p, &e->t, b, to_weights);
    recall_weights(p, e, by_key, b);

    /* Each array is written over one that has been read for the last time. */
    real_t *weights = e->t.scores, *means = e->t.weights, *to_scores = means, *to_dots = to_weights;
    look_up_term(p, e, by_key, b, MEAN_GRADIENT, means);
    for (int64_t i = 0, items = e->t.count * b.size; i < items; i += LANES) {
        const vec to_score = load_real(weights + i) * (load_real(to_weights + i) - load_real(means + i));
        store_real(to_scores + i, to_score);
        store_real(to_dots + i, to_score * p->scale);
    }
    sum_entries(own, e, b, to_dots, other->scored, to.scored, false);

    if (by_key) {
        if (p->dropout.is_on)
            drop_entries(&p->dropout, e, by_key, weights);
        sum_entries(own, e, b, weights, other->weighed, to.weighed, false);
    } else if (p->to_bias) {
        store_bias_gradients(p, &e->t, b, to_scores);
    }
}

static void differentiate_batch(const plane *p, bool by_key, bool finds_terms, entry_batch *e,
                                side_gradients to) {
    list_entries(e, by_key ? &p->keys : &p->queries);
    for (head_block b = first_block(p->heads); b.size; b = next_block(b, p->heads))
        differentiate_heads(p, by_key, finds_terms, e, b, to);
}

static void differentiate_span(const plane *p, bool by_key, int64_t row, const index_t span[2],
                               side_gradients to) {
    entry_batch e;
    for (int64_t at = span[0]; at < span[1] && !is_interrupted(p, at - span[0]); at += TILE) {
        cover_part(&e.t, row, at, span[1]);
        differentiate_batch(p, by_key, false, &e, to);
    }
}

KERNEL void differentiate_in_parts(const plane *p, bool by_key, int64_t row, const index_t span[2],
                                   side_gradients to) {
    const int64_t scored = p->heads * p->depth, weighed = by_key ? p->heads * p->width : 0;
    real_t sums[PART_ITEMS];
    for (int64_t at = span[0]; at < span[1] && !p->team->interrupted(); at += PART_ENTRIES) {
        const index_t part[2] = {(index_t)at, (index_t)smaller(at + PART_ENTRIES, span[1])};
        memset(sums, 0, (size_t)(scored + weighed) * sizeof *sums);
        differentiate_span(
            p, by_key, row, part,
            (side_gradients){{sums, .is_accumulator = true}, {sums + scored, .is_accumulator = true}});
        add_reals(to.scored.data, sums, scored);
        add_reals(to.weighed.data, sums + scored, weighed);
    }
}

/* Adds a span of a row's entries to its unrounded gradients. */
static void differentiate_row(const plane *p, bool by_key, int64_t row, const index_t span[2],
                              side_gradients to) {
    if (needs_parts(span, p->heads * (p->depth + p->width)))
        differentiate_in_parts(p, by_key, row, span, to);
    else
        differentiate_span(p, by_key, row, span, to);
}

/* The same for whole rows. */
static void differentiate_rows(const plane *p, bool by_key, int64_t first, int64_t end, side_gradients to) {
    const index_t *indptr = (by_key ? p->keys : p->queries).view.indptr;
    entry_batch e;
    for (int64_t row = first; indptr[row] < indptr[end]; row += larger(e.t.rows, 1)) {
        if (cover_rows(&e.t, indptr, row, end))
            differentiate_batch(p, by_key, false, &e, gradients_from(to, row - first));
        else
            differentiate_row(p, by_key, row, indptr + row, gradients_from(to, row - first));
    }
}
