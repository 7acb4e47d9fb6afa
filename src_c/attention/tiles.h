/* The forward pass over a tiled mask. A block's running softmax takes in its chunks of keys, and then its
 * scattered entries. */
#pragma once

#include "blocks.h"
#include "entries.h"

typedef struct {
    across peak, total;
} block_softmax;

/* Turns a tile of scores into weights. What was summed before must be multiplied by `factors`. */
KERNEL void weigh_tile(across *tile, int64_t count, block_softmax *s, vec *factors) {
    for (int64_t v = 0; v < BLOCK_VECTORS; v += 2) {
        vec peak[2] = {s->peak[v], s->peak[v + 1]}, total[2] = {{0}};
        for (int64_t k = 0; k < count; k++) {
            UNROLL for (int i = 0; i < 2; i++) peak[i] = vec_max(tile[k][v + i], peak[i]);
        }
        for (int64_t k = 0; k < count; k++) {
            UNROLL for (int i = 0; i < 2; i++) total[i] += tile[k][v + i] =
                exp_of_nonpositive(tile[k][v + i] - peak[i]);
        }
        UNROLL for (int i = 0; i < 2; i++) {
            factors[v + i] = exp_of_nonpositive(s->peak[v + i] - peak[i]);
            s->total[v + i] = s->total[v + i] * factors[v + i] + total[i];
            s->peak[v + i] = peak[i];
        }
    }
}

KERNEL void drop_tile(const dropout d, int64_t block, key_chunk c, across *tile) {
    tile_tags tags;
    tag_tile(&d, block, c, &tags);
    for (int64_t k = 0; k < c.count; k++)
        for (int64_t v = 0; v < BLOCK_VECTORS; v++)
            tile[k][v] *= tile_dropout(&d, &tags, k, v);
}

/* Leaves the weighted sums in w->sums, not yet divided by the totals. */
static void attend_chunks(const plane *p, int64_t block, key_chunk keys, bool guarded, const workspace *w,
                          block_softmax *s) {
    fill_across(s->peak, -REAL_MAX);
    fill_across(s->total, 0);
    memset(w->sums, 0, (size_t)round_up(p->width, LANES) * sizeof *w->sums);
    for (int64_t first = 0; first < keys.count; first += CHUNK) {
        const key_chunk c = chunk_at(keys, first);
        across factors;
        score_chunk(p, c, w);
        weigh_tile(w->tile, c.count, s, factors);
        if (p->dropout.is_on)
            drop_tile(p->dropout, block, c, w->tile);
        pack_rows(p->keys.weighed, c.keys, c.count, w->weighed.chunk);
        sum_over_keys(w->weighed.chunk, c, w->tile, factors, guarded, w->sums, w->ahead);
    }
}

/* The same for any number of keys. Many chunks are taken in parts, so that no chain of additions is long. */
static void attend_keys(const plane *p, int64_t block, key_chunk keys, bool guarded, const workspace *w,
                        block_softmax *s) {
    enum { PART_KEYS = CHUNK * LONGEST_CHAIN / 2 };
    const int64_t columns = round_up(p->width, LANES);
    key_chunk part = {keys.keys, keys.holders, LIMITS_CHAINS ? smaller(PART_KEYS, keys.count) : keys.count};
    attend_chunks(p, block, part, guarded, w, s);
    for (int64_t at = part.count; at < keys.count; at += PART_KEYS) {
        block_softmax later;
        memcpy(w->high_sums, w->sums, (size_t)columns * sizeof *w->sums);
        part = (key_chunk){keys.keys + at, keys.holders + at, smaller(PART_KEYS, keys.count - at)};
        attend_chunks(p, block, part, guarded, w, &later);
        for (int64_t v = 0; v < BLOCK_VECTORS; v++) {
            running_softmax joined = {s->peak[v], s->total[v]};
            vec factors[2];
            join_softmax(&joined, (running_softmax){later.peak[v], later.total[v]}, factors);
            s->peak[v] = joined.peak, s->total[v] = joined.total;
            for (int64_t i = 0; i < columns; i++)
                w->sums[i][v] = w->high_sums[i][v] * factors[0] + w->sums[i][v] * factors[1];
        }
    }
}

STAGE real_t lane_of(const vec *lanes, int64_t query) { return ((const real_t *)lanes)[query]; }

static void finish_with_entries(const plane *p, int64_t first, int64_t count, const block_softmax *s,
                                so_array sums) {
    running_softmax rows[SO_BLOCK];
    for (int64_t r = 0; r < count; r++)
        rows[r] = (running_softmax){splat(lane_of(s->peak, r)), splat(lane_of(s->total, r))};
    continue_rows(p, first, first + count, rows, sums);
    for (int64_t r = 0; r < count; r++)
        finish_row(p, first + r, first_block(1), rows + r, row_of(sums, r));
}

static void attend_block(const tiled_job *job, const plane *p, int64_t number, int64_t block,
                         const workspace *w) {
    (void)number;
    const key_chunk keys = keys_of(&job->call->a->tiles, block);
    const int64_t first = block * SO_BLOCK, count = queries_in(job->call->a, block);
    const padded_rows sums = w->weighed.rows;
    if (!keys.count) {
        attend_rows(p, first, first + count, sums.data);
        return;
    }
    const index_t *indptr = p->queries.view.indptr;
    const bool has_entries = indptr[first] < indptr[first + count];
    block_softmax s;
    across factors;
    load_block(p->queries.scored, first, count, p->scale, &w->scored);
    look_ahead(w->ahead, job->call->a, p, block, p->out);
    for (bool guarded = false;; guarded = true) {
        attend_keys(p, block, keys, guarded, w, &s);
        for (int v = 0; v < BLOCK_VECTORS; v++)
            factors[v] = has_entries ? splat(1) : 1 / divisor_of(s.total[v]);
        columns_to_rows(w->sums, factors, sums);
        if (guarded || are_finite(sums, count))
            break;
    }
    if (has_entries) {
        finish_with_entries(p, first, count, &s, as_array(sums));
        return;
    }
    unpack_rows(sums, count, from_row(p->out, first));
    for (int64_t r = 0; r < count; r++)
        save_softmax(p, first + r, lane_of(s.peak, r), lane_of(factors, r));
}

static bool forward_by_tiles(const attention_call *call) {
    return for_each_block((tiled_job){call, .visit = attend_block});
}
