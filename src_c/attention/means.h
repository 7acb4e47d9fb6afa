/* For a tiled mask in half precision: each query's mean of its weights' gradients, found from its entries.
 *
 * A score's gradient is the difference between its weight's gradient and that mean, which is often small. A
 * mean that came from the rounded result would be wrong by more. */
#pragma once

#include "blocks.h"
#include "entry_gradients.h"

/* Lays the terms of a block's queries along the lanes, with zeros after the last. */
static void load_terms(const plane *p, int64_t first, int64_t count, across terms[TERMS]) {
    memset(terms, 0, TERMS * sizeof *terms);
    for (int64_t r = 0; r < count; r++)
        for (int term = 0; term < TERMS; term++)
            ((real_t *)terms[term])[r] = p->terms[(first + r) * TERMS + term];
}

static void add_tiled_means(const plane *p, int64_t block, int64_t count, key_chunk keys, const workspace *w,
                            double *means) {
    across terms[TERMS], sums;
    tile_tags tags;
    load_terms(p, block * SO_BLOCK, count, terms);
    load_block(p->queries.scored, block * SO_BLOCK, count, p->scale, &w->scored);
    load_block(p->queries.weighed, block * SO_BLOCK, count, 1, &w->weighed);
    w->ahead->count = w->ahead->next = 0;
    for (int64_t at = 0; at < keys.count; at += CHUNK) {
        const key_chunk c = chunk_at(keys, at);
        dot_chunk(p->keys.weighed, c, &w->weighed, w->to_tile, w->ahead);
        dot_chunk(p->keys.scored, c, &w->scored, w->tile, w->ahead);
        if (p->dropout.is_on)
            tag_tile(&p->dropout, block, c, &tags);
        for (int64_t v = 0; v < BLOCK_VECTORS; v++) {
            vec sum = {0};
            for (int64_t k = 0; k < c.count; k++) {
                const vec kept = p->dropout.is_on ? tile_dropout(&p->dropout, &tags, k, v) : splat(1);
                const vec term =
                    exp_of_nonpositive(w->tile[k][v] - terms[PEAK][v]) * (w->to_tile[k][v] * kept);
                sum += SELECT(holding_lanes(c.holders[k], v), term, splat(0));
            }
            sums[v] = sum * terms[INVERSE_TOTAL][v];
        }
        for (int64_t r = 0; r < count; r++)
            means[r] += ((const real_t *)sums)[r];
    }
}

/* `means` begins at the batch's first row. */
KERNEL void add_batch_means(const plane *p, entry_batch *e, double *means) {
    _Alignas(CACHE_LINE) real_t to_weights[TILE + 2 * LANES];
    const head_block b = first_block(1);
    list_entries(e, &p->queries);
    score_entries(p, &p->queries, &p->keys, e, b);
    dot_entries(&p->queries, e, b, p->queries.weighed, p->keys.weighed, to_weights);
    if (p->dropout.is_on)
        drop_entries(&p->dropout, e, false, to_weights);
    recall_weights(p, e, false, b);
    for (int64_t i = 0; i < e->t.count; i++)
        means[e->rows[i]] += e->t.scores[i] * to_weights[i];
}

static void find_means(const tiled_job *job, const plane *p, int64_t number, int64_t block,
                       const workspace *w) {
    (void)number;
    const key_chunk keys = keys_of(&job->call->a->tiles, block);
    const int64_t first = block * SO_BLOCK, end = first + queries_in(job->call->a, block);
    const index_t *indptr = p->queries.view.indptr;
    double means[SO_BLOCK] = {0};
    entry_batch e;
    if (keys.count)
        add_tiled_means(p, block, end - first, keys, w, means);
    for (int64_t row = first; indptr[row] < indptr[end]; row += larger(e.t.rows, 1)) {
        if (cover_rows(&e.t, indptr, row, end)) {
            add_batch_means(p, &e, means + (row - first));
            continue;
        }
        for (int64_t at = indptr[row]; at < indptr[row + 1] && !is_interrupted(p, at - indptr[row]);
             at += TILE) {
            cover_part(&e.t, row, at, indptr[row + 1]);
            add_batch_means(p, &e, means + (row - first));
        }
    }
    for (int64_t row = first; row < end; row++)
        p->terms[row * TERMS + MEAN_GRADIENT] = (real_t)means[row - first];
}
