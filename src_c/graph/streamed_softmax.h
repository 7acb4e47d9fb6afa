/* Softmax over each node's edges, in two passes that both read the logits in entry order.
 *
 * Moderate logits need no peak subtracted: `raised_exp` has room for every term that can matter. So the first
 * pass only adds each term to its node's total. Those show afterwards whether the logits were moderate. */
#pragma once

#include "common/prefetch.h"
#include "groups/shares.h"
#include "softmax.h"

enum {
    /* More heads fill whole cache lines, which are as cheap to gather by node. */
    MOST_STREAMED_HEADS = 12,
    /* Each part of the edges clears and merges a table, which pays with this many edges for each node. */
    PART_DEGREE = 16,
    MOST_PARTS = 32,
    /* Edges between two questions about Ctrl-C. */
    POLLED_EDGES = 1 << 16,
    /* A step takes a whole number of batches of logits, and is short enough to overlap with the next. */
    BATCH_ITEMS = EXP_BATCH * LANES,
    MOST_STEP_ITEMS = BATCH_ITEMS * MOST_STREAMED_HEADS,
    /* Where a node's edges come in runs this long, each addition waits for the last, and gathering is cheap.
     */
    LONG_RUN = 16,
    RUN_SAMPLES = 32,
};

typedef struct {
    const so_team *team;
    const index_t *ids;
    const stored_t *logits;
    int64_t nnz, nodes, heads, parts, shares, merge_tasks, tasks;
    double
        *tables; /* [parts][table_items]. A hub's terms are added one by one, which floats would not bear. */
    real_t *totals; /* [table_items] */
    bool *is_extreme;
    stored_t *out;
    bool prefetch, streams;
} streamed_job;

/* Padded, so that the tables are whole vectors and share no cache line. */
STAGE int64_t table_items(const streamed_job *job) { return round_up(job->nodes, OWNED_BLOCK) * job->heads; }

STAGE int64_t step_edges(int64_t heads) { return larger(BATCH_ITEMS / (heads & -heads), 1); }

/* No term is 0, so a total of 0 means no edges. One that is clamped from above makes its total too large. */
STAGE void store_terms(const stored_t *logits, real_t *terms) {
    vec x[EXP_BATCH];
    UNROLL for (int i = 0; i < EXP_BATCH; i++) x[i] =
        vec_min(splat(RAISED_HIGHEST), vec_max(splat(RAISED_LOWEST), load(logits + i * LANES)));
    raised_exp(x, EXP_BATCH);
    UNROLL for (int i = 0; i < EXP_BATCH; i++) store_real(terms + i * LANES, x[i]);
}

STAGE void prefetch_batch(const stored_t *items) {
    UNROLL for (size_t i = 0; i < BATCH_ITEMS; i += CACHE_LINE / sizeof *items)
        prefetch_line((const char *)(items + i) + STREAM_AHEAD_BYTES, true);
}

STAGE void add_to_doubles(double *totals, const real_t *terms, int64_t count) {
    typedef double four_doubles __attribute__((vector_size(32), aligned(8)));
    typedef real_t four_reals __attribute__((vector_size(4 * REAL_BYTES), aligned(REAL_BYTES)));
    int64_t i = 0;
    _Pragma("GCC unroll 2") for (; i + 4 <= count; i += 4) {
        const four_reals x = *(const four_reals *)(terms + i);
        *(four_doubles *)(totals + i) += (four_doubles){x[0], x[1], x[2], x[3]};
    }
    _Pragma("GCC unroll 2") for (; i < count; i++) totals[i] += terms[i];
}

STAGE void add_terms(double *table, const index_t *ids, int64_t count, int64_t heads, const real_t *terms,
                     const index_t *coming) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) {
        if (coming)
            __builtin_prefetch(table + coming[i] * heads);
        add_to_doubles(table + ids[i] * heads, terms + i * heads, heads);
    }
}

/* Adds the terms of `count` edges. Their logits go on to the end of a step. */
STAGE void add_steps(const streamed_job *job, int64_t heads, double *table, const index_t *ids,
                     const stored_t *logits, int64_t count) {
    _Alignas(CACHE_LINE) real_t terms[MOST_STEP_ITEMS];
    const int64_t step = step_edges(heads), ahead = larger(step, 32);
    for (int64_t e = 0; e < count; e += step) {
        for (int64_t i = 0; i < step * heads; i += BATCH_ITEMS) {
            prefetch_batch(logits + e * heads + i);
            store_terms(logits + e * heads + i, terms + i);
        }
        if (job->prefetch && e + step + ahead <= count)
            add_terms(table, ids + e, step, heads, terms, ids + e + ahead);
        else
            add_terms(table, ids + e, smaller(step, count - e), heads, terms, NULL);
    }
}

KERNEL void add_edges(const streamed_job *job, double *table, const index_t *ids, const stored_t *logits,
                      int64_t count) {
    switch (job->heads) {
    case 1: add_steps(job, 1, table, ids, logits, count); break;
    case 2: add_steps(job, 2, table, ids, logits, count); break;
    case 4: add_steps(job, 4, table, ids, logits, count); break;
    case 8: add_steps(job, 8, table, ids, logits, count); break;
    default: add_steps(job, job->heads, table, ids, logits, count);
    }
}

/* Copies out the share's edges, and so can pad their last step. */
KERNEL void add_owned_edges(const streamed_job *job, double *table, share s, int64_t begin, int64_t end) {
    _Alignas(CACHE_LINE) stored_t logits[(LISTED_POSITIONS + BATCH_ITEMS) * MOST_STREAMED_HEADS];
    index_t edges[LISTED_POSITIONS], ids[LISTED_POSITIONS];
    const so_index index = {job->ids, sizeof *ids == 8};
    const int64_t heads = job->heads;
    while (begin < end) {
        const int64_t count = list_owned(index, (updates){job->logits, heads, heads}, &begin, end, s, edges);
        for (int64_t i = 0; i < count; i++) {
            ids[i] = job->ids[edges[i]];
            if (IS_HALF)
                memcpy(logits + i * heads, job->logits + edges[i] * heads, (size_t)heads * sizeof *logits);
        }
        if (!IS_HALF)
            look_up_heads(job->logits, heads, edges, count, heads, (real_t *)logits);
        memset(logits + count * heads, 0, (size_t)(step_edges(heads) * heads) * sizeof *logits);
        add_edges(job, table, ids, logits, count);
    }
}

static void totals_task(const void *job_, int64_t task) {
    const streamed_job *job = job_;
    const int64_t part = task / job->shares, end = part_start(job->nnz, job->parts, part + 1);
    const share s = share_of_task(task, job->shares);
    double *table = job->tables + part * table_items(job);
    for (int64_t node = 0; node < job->nodes; node += OWNED_BLOCK)
        if (owns(s, node))
            memset(table + node * job->heads, 0, (size_t)(OWNED_BLOCK * job->heads) * sizeof *table);
    for (int64_t e = part_start(job->nnz, job->parts, part); e < end; e += POLLED_EDGES) {
        const int64_t count = smaller(POLLED_EDGES, end - e);
        const int64_t in_place = s.count == 1 ? count - count % BATCH_ITEMS : 0;
        add_edges(job, table, job->ids + e, job->logits + e * job->heads, in_place);
        add_owned_edges(job, table, s, e + in_place, e + count);
        if (e + count < end && job->team->interrupted())
            return;
    }
}

STAGE vec merged_totals(const streamed_job *job, int64_t at) {
    enum { HALVES = sizeof(double) / REAL_BYTES };
    f64v sums[HALVES] = {{0}};
    for (int64_t part = 0; part < job->parts; part++) {
        UNROLL for (int i = 0; i < HALVES; i++) sums[i] +=
            ((const f64v *)(job->tables + part * table_items(job) + at))[i];
    }
    return HALVES == 1 ? (vec)sums[0] : (vec)join_to_f32(sums[0], sums[HALVES - 1]);
}

/* With a total of 1 or more, any term below the range of `raised_exp` has a weight that is all but 0. */
static void merge_totals_task(const void *job_, int64_t task) {
    const streamed_job job = *(const streamed_job *)job_;
    const int64_t vectors = table_items(&job) / LANES, end = part_start(vectors, job.merge_tasks, task + 1);
    ivec is_extreme = {0};
    for (int64_t i = part_start(vectors, job.merge_tasks, task); i < end; i++) {
        const vec totals = merged_totals(&job, i * LANES);
        is_extreme |= ((totals > 0) & (totals < 1)) | (totals > REAL_MAX / 8);
        store_real(job.totals + i * LANES, totals);
    }
    if (any_lane((u8v)is_extreme))
        __atomic_store_n(job.is_extreme, true, __ATOMIC_RELAXED);
}

/* It divides, so that a node's only edge gets exactly 1. */
STAGE void store_weights(const stored_t *logits, const real_t *totals, stored_t *out, bool streams) {
    vec x[EXP_BATCH];
    UNROLL for (int i = 0; i < EXP_BATCH; i++) x[i] = vec_max(splat(RAISED_LOWEST), load(logits + i * LANES));
    raised_exp(x, EXP_BATCH);
    UNROLL for (int i = 0; i < EXP_BATCH; i++) {
        const ivec vanishes = load(logits + i * LANES) < RAISED_LOWEST;
        const vec weights = (vec)((ivec)x[i] & ~vanishes) / load_real(totals + i * LANES);
        (!IS_HALF && streams) ? stream_bytes(out + i * LANES, (u8v)weights) : store(out + i * LANES, weights);
    }
}

/* Whole steps. Totals are laid beside their logits a step early, as a wide load waits long for narrow stores.
 */
STAGE void weigh_steps(const streamed_job job, int64_t heads, int64_t begin, int64_t end) {
    _Alignas(CACHE_LINE) real_t totals[2][MOST_STEP_ITEMS];
    const int64_t step = step_edges(heads), ahead = larger(2 * step, 48);
    look_up_heads(job.totals, heads, job.ids + begin, step, heads, totals[0]);
    for (int64_t e = begin, turn = 0; e < end; e += step, turn ^= 1) {
        if (job.prefetch && e + ahead + step <= job.nnz) {
            _Pragma("GCC unroll 4") for (int64_t i = 0; i < step; i++)
                __builtin_prefetch(job.totals + job.ids[e + ahead + i] * heads);
        }
        if (e + step < end)
            copy_rows(job.totals, heads, job.ids + e + step, step, heads, totals[turn ^ 1]);
        for (int64_t i = 0, at = e * heads; i < step * heads; i += BATCH_ITEMS, at += BATCH_ITEMS) {
            prefetch_batch(job.logits + at);
            if (!job.streams)
                prefetch_batch(job.out + at);
            store_weights(job.logits + at, totals[turn] + i, job.out + at, job.streams);
        }
    }
}

KERNEL void weigh_edges(const streamed_job *job, int64_t begin, int64_t end) {
    switch (job->heads) {
    case 1: weigh_steps(*job, 1, begin, end); break;
    case 2: weigh_steps(*job, 2, begin, end); break;
    case 4: weigh_steps(*job, 4, begin, end); break;
    case 8: weigh_steps(*job, 8, begin, end); break;
    default: weigh_steps(*job, job->heads, begin, end);
    }
}

/* Any BATCH_ITEMS edges make whole steps. The last ones overlap those before them. */
static void quotients_task(const void *job_, int64_t task) {
    streamed_job job = *(const streamed_job *)job_;
    const int64_t runs = job.nnz / BATCH_ITEMS;
    weigh_edges(&job, part_start(runs, job.tasks, task) * BATCH_ITEMS,
                part_start(runs, job.tasks, task + 1) * BATCH_ITEMS);
    finish_streaming();
    job.streams = false;
    if (task == job.tasks - 1 && job.nnz % BATCH_ITEMS)
        weigh_edges(&job, job.nnz - BATCH_ITEMS, job.nnz);
}

static bool has_long_runs(const index_t *ids, int64_t nnz) {
    int64_t count = 0;
    for (int64_t i = 0; nnz > LONG_RUN && i < RUN_SAMPLES; i++) {
        const index_t *sample = ids + part_start(nnz - LONG_RUN - 1, RUN_SAMPLES, i);
        count += sample[0] == sample[LONG_RUN];
    }
    return 4 * count > 3 * RUN_SAMPLES;
}

static bool streamed_softmax(const so_team *team, const void *ids, int64_t nnz, int64_t nodes,
                             const void *logits, int64_t heads, void *out) {
    if (nnz < BATCH_ITEMS || !heads || heads > MOST_STREAMED_HEADS || nodes > nnz || has_long_runs(ids, nnz))
        return false;
    bool is_extreme = false;
    streamed_job job = {team, ids, logits, nnz, nodes, heads, .is_extreme = &is_extreme, .out = out};
    const int64_t result_bytes = nnz * heads * (int64_t)sizeof(stored_t), items = table_items(&job);
    const int64_t table_bytes = items * (int64_t)sizeof *job.tables;
    const int64_t fitting = (scratch_limit(result_bytes) - items * REAL_BYTES) / table_bytes;
    if (fitting < 1)
        return false;
    job.tasks = smaller(task_count((double)nnz * (2 + 12 * (double)heads / LANES)), nnz / BATCH_ITEMS);
    job.parts =
        smaller(smaller(larger(nnz / nodes / PART_DEGREE, 2), MOST_PARTS), smaller(fitting, job.tasks));
    job.parts -= job.parts > 1 && job.parts % 2;
    job.shares = share_count(team, job.parts, job.tasks, nodes);
    job.merge_tasks = task_count((double)(job.parts * items) / 2);
    job.prefetch = table_bytes > 2 * CACHED_BYTES;
    job.streams = streaming_pays(out, (double)result_bytes, (double)result_bytes);
    job.tables = allocate(job.parts, table_bytes), job.totals = allocate(items, REAL_BYTES);
    const bool done = job.tables && job.totals && team->run(totals_task, &job, job.parts * job.shares) &&
                      team->run(merge_totals_task, &job, job.merge_tasks) && !is_extreme &&
                      team->run(quotients_task, &job, job.tasks);
    free(job.tables);
    free(job.totals);
    return done;
}
