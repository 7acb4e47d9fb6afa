/* The backward pass over a tiled mask.
 *
 * A task owns the gradients of a range of keys, and goes through the blocks in order. If that range is all of
 * a plane's, it gets the queries' gradients from the same tiles; otherwise they take a pass of their own.
 * Each sum is in the same order either way, so the choice may follow the number of threads. */
#pragma once

#include "blocks.h"
#include "entry_gradients.h"
#include "means.h"

enum {
    /* What a thread may keep for its keys' gradients, beyond the size of the result. */
    KEY_SUMS_BYTES = THREAD_SCRATCH_BYTES / 2,
    /* Products for each tile: with one pass, and with two. */
    JOINT_PRODUCTS = 5,
    SEPARATE_PRODUCTS = 7,
    /* Ranges of keys for each thread. More of them even out a causal mask; each loads its blocks again. */
    RANGES_PER_THREAD = 4,
};

/* What one walk through a block's tiles is to add to. */
typedef struct {
    bool to_queries, to_keys, guarded;
    int64_t first_key;
} tile_pass;

/* Turns scores into weights after dropout, and the gradients of those into the gradients of query . key. */
STAGE void weigh_gradients_as(const plane *p, int64_t count, across terms[TERMS], const tile_tags *tags,
                              across *tile, across *to_tile) {
    const dropout d = p->dropout;
    const real_t scale = p->scale;
    for (int64_t v = 0; v < BLOCK_VECTORS; v++) {
        const vec peak = terms[PEAK][v], inverse = terms[INVERSE_TOTAL][v], mean = terms[MEAN_GRADIENT][v];
        _Pragma("GCC unroll 2") for (int64_t k = 0; k < count; k++) {
            const vec weight = exp_of_nonpositive(tile[k][v] - peak) * inverse;
            const vec kept = tags ? tile_dropout(&d, tags, k, v) : splat(1);
            tile[k][v] = weight * kept;
            to_tile[k][v] = weight * (to_tile[k][v] * kept - mean) * scale;
        }
    }
}

KERNEL void weigh_gradients(const plane *p, int64_t block, key_chunk c, across terms[TERMS],
                            const workspace *w) {
    if (p->dropout.is_on) {
        tile_tags tags;
        tag_tile(&p->dropout, block, c, &tags);
        weigh_gradients_as(p, c.count, terms, &tags, w->tile, w->to_tile);
    } else {
        weigh_gradients_as(p, c.count, terms, NULL, w->tile, w->to_tile);
    }
}

/* The queries' gradients are left in w->to_query. */
static void differentiate_tiles(const plane *p, int64_t block, int64_t count, key_chunk keys, tile_pass pass,
                                const workspace *w) {
    const int64_t first = block * SO_BLOCK;
    const int64_t sum_items = round_up(p->depth, LANES) * SO_BLOCK;
    const bool is_long = pass.to_queries && is_long_sum(keys.count / CHUNK);
    across terms[TERMS], ones;
    load_terms(p, first, count, terms);
    fill_across(ones, 1);
    load_block(p->queries.scored, first, count, p->scale, &w->scored);
    load_block(p->queries.weighed, first, count, 1, &w->weighed);
    memset(w->sums, 0, (size_t)sum_items * REAL_BYTES);
    if (is_long)
        memset(w->high_sums, 0, (size_t)sum_items * REAL_BYTES);
    for (int64_t at = 0; at < keys.count; at += CHUNK) {
        const key_chunk c = chunk_at(keys, at);
        dot_chunk(p->keys.weighed, c, &w->weighed, w->to_tile, w->ahead);
        score_chunk(p, c, w);
        weigh_gradients(p, block, c, terms, w);
        if (pass.to_queries)
            sum_over_keys(w->scored.chunk, c, w->to_tile, ones, pass.guarded, w->sums, w->ahead);
        if (is_long && ends_chain(at / CHUNK))
            carry_reals((real_t *)w->high_sums, (real_t *)w->sums, sum_items);
        if (pass.to_keys) {
            sum_over_queries(w->scored.rows, c, w->to_tile, pass.guarded, w->to_key, pass.first_key);
            sum_over_queries(w->weighed.rows, c, w->tile, pass.guarded, w->to_value, pass.first_key);
        }
    }
    if (is_long)
        add_reals((real_t *)w->sums, (real_t *)w->high_sums, sum_items);
    if (pass.to_queries)
        columns_to_rows(w->sums, ones, w->to_query);
}

/* Writes the gradients of a block's queries, and adds to those of its keys if the pass says so. */
static void differentiate_block(const tiled_job *job, const plane *p, int64_t number, int64_t block,
                                tile_pass pass, const workspace *w) {
    const key_chunk keys = keys_of(&job->call->a->tiles, block);
    const int64_t first = block * SO_BLOCK, count = queries_in(job->call->a, block);
    const so_array to_query = plane_of(job->call->to->query, number, p->depth, false);
    if (keys.count) {
        look_ahead(w->ahead, job->call->a, p, block, to_query);
        differentiate_tiles(p, block, count, keys, pass, w);
        if (!pass.guarded && !are_finite(w->to_query, count))
            differentiate_tiles(p, block, count, keys, (tile_pass){.to_queries = true, .guarded = true}, w);
    } else {
        memset(w->to_query.data, 0, (size_t)(count * w->to_query.pitch) * REAL_BYTES);
    }
    differentiate_rows(p, false, first, first + count, (side_gradients){.scored = as_array(w->to_query)});
    unpack_rows(w->to_query, count, from_row(to_query, first));
}

static void differentiate_queries(const tiled_job *job, const plane *p, int64_t number, int64_t block,
                                  const workspace *w) {
    differentiate_block(job, p, number, block, (tile_pass){.to_queries = true}, w);
}

/* Sums the gradients of the keys from pass.first_key to `end`, over the planes that share them. False after
 * Ctrl-C. */
static bool sum_key_gradients(const tiled_job *job, int64_t shared, int64_t end, tile_pass pass,
                              const workspace *w) {
    const so_attend *a = job->call->a;
    const side_gradients to = {as_array(w->to_key), as_array(w->to_value)};
    const int64_t keys = end - pass.first_key, carried = carries_keys(a) ? keys : 0;
    memset(w->to_key.data, 0, (size_t)(keys * w->to_key.pitch) * REAL_BYTES);
    memset(w->to_value.data, 0, (size_t)(keys * w->to_value.pitch) * REAL_BYTES);
    memset(w->high_to_key, 0, (size_t)(carried * w->to_key.pitch) * REAL_BYTES);
    memset(w->high_to_value, 0, (size_t)(carried * w->to_value.pitch) * REAL_BYTES);
    for (int64_t number = shared * a->sharing, visits = 0; number < (shared + 1) * a->sharing; number++) {
        const plane p = plane_at(job->call, number);
        for (int64_t block = 0; block < blocks_of(a); block++) {
            if (stops_before(job, block))
                return false;
            if (ends_chain(visits++)) {
                carry_reals(w->high_to_key, w->to_key.data, carried * w->to_key.pitch);
                carry_reals(w->high_to_value, w->to_value.data, carried * w->to_value.pitch);
            }
            if (pass.to_queries) {
                differentiate_block(job, &p, number, block, pass, w);
                continue;
            }
            const key_chunk all = keys_of(&a->tiles, block);
            const int64_t skipped = keys_below(all, pass.first_key);
            const key_chunk own = {all.keys + skipped, all.holders + skipped, keys_below(all, end) - skipped};
            if (own.count)
                differentiate_tiles(&p, block, queries_in(a, block), own, pass, w);
        }
        differentiate_rows(&p, true, pass.first_key, end, to);
    }
    add_reals(w->to_key.data, w->high_to_key, carried * w->to_key.pitch);
    add_reals(w->to_value.data, w->high_to_value, carried * w->to_value.pitch);
    return true;
}

static void differentiate_keys(const void *job_, int64_t task, int slot) {
    const tiled_job *job = job_;
    const so_attend *a = job->call->a;
    const workspace w = workspace_in(job, slot, &(carver){0});
    const int64_t ranges = a->planes / a->sharing * job->key_parts;
    for (int64_t i = part_start(ranges, job->tasks, task); i < part_start(ranges, job->tasks, task + 1);
         i++) {
        const int64_t shared = i / job->key_parts, first = i % job->key_parts * job->part_keys;
        const int64_t count = smaller(job->part_keys, a->by_query.columns - first);
        const tile_pass pass = {job->key_parts == 1, true, false, first}, again = {false, true, true, first};
        if (!sum_key_gradients(job, shared, first + count, pass, &w))
            return;
        if (!are_finite(w.to_key, count) || !are_finite(w.to_value, count))
            sum_key_gradients(job, shared, first + count, again, &w);
        unpack_rows(w.to_key, count, from_row(plane_of(job->call->to->key, shared, a->depth, false), first));
        unpack_rows(w.to_value, count,
                    from_row(plane_of(job->call->to->value, shared, a->width, false), first));
    }
}

/* How many ranges to make of a plane's keys: one, unless threads would idle or the sums take too much memory.
 */
static int64_t key_parts_for(const so_attend *a, int64_t threads) {
    const int64_t shared = a->planes / a->sharing, keys = a->by_query.columns;
    const double sums = (double)keys * (double)(pitch_for(a->depth) + pitch_for(a->width)) * REAL_BYTES *
                        (1 + carries_keys(a));
    const double result = ((double)shared * (double)keys * (double)(a->depth + a->width) +
                           (double)a->planes * (double)a->by_query.rows * (double)a->depth) *
                          sizeof(stored_t);
    const bool fits = (double)smaller(threads, shared) * (sums - KEY_SUMS_BYTES) <= result;
    const bool is_even = JOINT_PRODUCTS * round_up(shared, threads) <= SEPARATE_PRODUCTS * shared;
    if (fits && is_even)
        return 1;
    return larger(ceil_div(RANGES_PER_THREAD * threads, shared), (int64_t)(sums / KEY_SUMS_BYTES) + 1);
}

static bool backward_by_tiles(const attention_call *call) {
    const so_attend *a = call->a;
    if (!recall_terms(call) || (IS_HALF && !for_each_block((tiled_job){call, .visit = find_means})))
        return false;
    const int64_t keys = a->by_query.columns, most_tasks = task_count(forward_cycles(a) * JOINT_PRODUCTS / 2);
    const int threads = slot_count(call->team, most_tasks);
    tiled_job job = {call, .part_keys = larger(ceil_div(keys, key_parts_for(a, threads)), 1)};
    job.key_parts = larger(ceil_div(keys, job.part_keys), 1);
    job.tasks = smaller(a->planes / a->sharing * job.key_parts, most_tasks);
    return run_with_scratch(differentiate_keys, job, (int)smaller(threads, job.tasks)) &&
           (job.key_parts == 1 || for_each_block((tiled_job){call, .visit = differentiate_queries}));
}
