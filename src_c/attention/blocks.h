/* What both passes over a tiled mask share: a thread's scratch, a block's scores, and the cut into tasks. */
#pragma once

#include "common/long_sums.h"
#include "plane.h"
#include "tile_products.h"
#include "tiling.h"

/* A block's rows of a query-side array, both ways round, and room for a chunk of the key-side array. */
typedef struct {
    padded_rows rows, chunk;
    across *columns;
} operand_space;

typedef struct {
    operand_space scored, weighed;
    across *sums;      /* Columns of the result, or of the query's gradient. */
    across *high_sums; /* Their high parts, if a block has many chunks: see long_sums.h. */
    across *tile, *to_tile;
    lookahead *ahead;
    padded_rows to_query;
    padded_rows to_key, to_value;        /* For a range of keys. */
    real_t *high_to_key, *high_to_value; /* Their high parts, if there are many blocks. */
} workspace;

/* Hands out aligned parts of one allocation. With no memory, it only measures. */
typedef struct {
    real_t *memory;
    int64_t used;
} carver;

static void *carve(carver *c, int64_t items) {
    const int64_t start = c->used;
    c->used += round_up(items, CACHE_LINE / REAL_BYTES);
    return c->memory ? c->memory + start : NULL;
}

static padded_rows carve_rows(carver *c, int64_t rows, int64_t width) {
    return (padded_rows){carve(c, rows * pitch_for(width) + STRIP), width, pitch_for(width)};
}

static across *carve_columns(carver *c, int64_t width) {
    return carve(c, (round_up(width, LANES) + STRIP) * SO_BLOCK);
}

static workspace carve_workspace(carver *c, const so_attend *a) {
    workspace w = {.sums = carve_columns(c, larger(a->depth, a->width))};
    w.tile = carve(c, CHUNK * SO_BLOCK);
    w.to_tile = carve(c, CHUNK * SO_BLOCK);
    w.ahead = carve(c, sizeof *w.ahead / REAL_BYTES);
    w.to_query = carve_rows(c, SO_BLOCK, a->depth);
    /* Keys and values take turns in one place, to leave more of L1 to the rest. */
    real_t *chunk = carve_rows(c, CHUNK, larger(a->depth, a->width)).data;
    for (int i = 0; i < 2; i++) {
        operand_space *space = i ? &w.weighed : &w.scored;
        const int64_t width = i ? a->width : a->depth;
        space->rows = carve_rows(c, SO_BLOCK, width);
        space->chunk = (padded_rows){chunk, width, pitch_for(width)};
        space->columns = carve_columns(c, width);
    }
    return w;
}

/* A call's tasks, and the scratch of each thread. */
typedef struct tiled_job {
    const attention_call *call;
    int64_t tasks;
    int64_t key_parts, part_keys; /* In the backward pass, how the keys of a plane are cut. */
    real_t *scratch;
    int64_t slot_items;
    void (*visit)(const struct tiled_job *, const plane *, int64_t plane_number, int64_t block,
                  const workspace *);
} tiled_job;

STAGE int64_t blocks_of(const so_attend *a) { return ceil_div(a->by_query.rows, SO_BLOCK); }

/* Each block of each plane that shares a key is one addition to that key's gradients. */
STAGE bool carries_keys(const so_attend *a) { return is_long_sum(blocks_of(a) * a->sharing); }

static workspace workspace_in(const tiled_job *job, int slot, carver *c) {
    *c = (carver){job->scratch ? job->scratch + slot * job->slot_items : NULL, 0};
    workspace w = carve_workspace(c, job->call->a);
    w.to_key = carve_rows(c, job->part_keys, job->call->a->depth);
    w.to_value = carve_rows(c, job->part_keys, job->call->a->width);
    const int64_t carried_keys = carries_keys(job->call->a) ? job->part_keys : 0;
    w.high_to_key = carve(c, carried_keys * w.to_key.pitch);
    w.high_to_value = carve(c, carried_keys * w.to_value.pitch);
    w.high_sums = carve_columns(c, larger(job->call->a->depth, job->call->a->width));
    return w;
}

static bool run_with_scratch(so_slot_task *task, tiled_job job, int slots) {
    carver measured, cleared = {0};
    workspace_in(&job, 0, &measured);
    carve_workspace(&cleared, job.call->a);
    job.slot_items = measured.used;
    if (!(job.scratch = allocate(slots * job.slot_items, REAL_BYTES)))
        return false;
    /* Products run on past the end of a short chunk, where stray subnormals would slow them. */
    for (int slot = 0; slot < slots; slot++)
        memset(job.scratch + slot * job.slot_items, 0, (size_t)cleared.used * REAL_BYTES);
    const bool done = job.call->team->run_in_slots(task, &job, job.tasks, slots);
    free(job.scratch);
    return done;
}

STAGE int64_t queries_in(const so_attend *a, int64_t block) {
    return smaller(SO_BLOCK, a->by_query.rows - block * SO_BLOCK);
}

/* The work of a plane before a block, in scattered entries. */
static int64_t work_before(const so_attend *a, int64_t block) {
    const int64_t row = smaller(block * SO_BLOCK, a->by_query.rows);
    return (int64_t)((const index_t *)a->tiles.indptr)[block] * SO_TILED_KEY_COST +
           ((const index_t *)a->by_query.indptr)[row] + block * SO_TILED_BLOCK_COST;
}

static double forward_cycles(const so_attend *a) {
    return (double)a->planes * (double)work_before(a, blocks_of(a)) *
           (8 + 2. * (double)(a->depth + a->width) / LANES);
}

/* A task's first block, counted through all the planes. */
static int64_t first_block_of(const so_attend *a, int64_t tasks, int64_t task) {
    const int64_t blocks = blocks_of(a), work = work_before(a, blocks);
    const int64_t position = part_start(a->planes * work, tasks, task);
    int64_t low = 0;
    for (int64_t count = blocks; count > 1; count -= count / 2)
        low += work_before(a, low + count / 2) <= position % work ? count / 2 : 0;
    return position / work * blocks + low;
}

/* Between two looks for Ctrl-C, each of which reads the clock. */
enum { BLOCKS_PER_POLL = 16 };

STAGE bool stops_before(const tiled_job *job, int64_t block) {
    return block % BLOCKS_PER_POLL == BLOCKS_PER_POLL - 1 && job->call->team->interrupted();
}

static void visit_blocks(const void *job_, int64_t task, int slot) {
    const tiled_job *job = job_;
    const so_attend *a = job->call->a;
    const workspace w = workspace_in(job, slot, &(carver){0});
    const int64_t blocks = blocks_of(a), end = first_block_of(a, job->tasks, task + 1);
    for (int64_t at = first_block_of(a, job->tasks, task); at < end;) {
        const int64_t number = at / blocks;
        const plane p = plane_at(job->call, number);
        for (int64_t block = at % blocks; block < blocks && at < end; block++, at++) {
            if (stops_before(job, at))
                return;
            job->visit(job, &p, number, block, &w);
        }
    }
}

/* Calls job.visit for every block of every plane. */
static bool for_each_block(tiled_job job) {
    const so_attend *a = job.call->a;
    job.tasks = smaller(task_count(forward_cycles(a)), a->planes * blocks_of(a));
    return !job.tasks || run_with_scratch(visit_blocks, job, slot_count(job.call->team, job.tasks));
}

STAGE key_chunk keys_of(const so_tiles *tiles, int64_t block) {
    const index_t *span = (const index_t *)tiles->indptr + block;
    return (key_chunk){(const index_t *)tiles->keys + span[0], tiles->holders + span[0], span[1] - span[0]};
}

STAGE key_chunk chunk_at(key_chunk all, int64_t first) {
    return (key_chunk){all.keys + first, all.holders + first, smaller(CHUNK, all.count - first)};
}

static int64_t keys_below(key_chunk keys, int64_t key) {
    return keys.count && keys.keys[0] < key ? row_at(keys.keys, keys.count - 1, 0, key - 1) + 1 : 0;
}

static void expect_block(lookahead *ahead, const so_attend *a, so_array array, int64_t block) {
    for (int64_t r = 0; array.data && r < queries_in(a, block); r++)
        expect_row(ahead, row_of(array, block * SO_BLOCK + r), array.group);
}

/* Lists the rows of `out` that a block will write, and the next block's queries and later keys. The block has
 * tiles. */
static void look_ahead(lookahead *ahead, const so_attend *a, const plane *p, int64_t block, so_array out) {
    ahead->count = ahead->next = 0;
    expect_block(ahead, a, out, block);
    if (block + 1 == blocks_of(a))
        return;
    expect_block(ahead, a, p->queries.scored, block + 1);
    expect_block(ahead, a, p->queries.weighed, block + 1);
    const key_chunk now = keys_of(&a->tiles, block), next = keys_of(&a->tiles, block + 1);
    for (int64_t i = keys_below(next, (int64_t)now.keys[now.count - 1] + 1); i < next.count; i++) {
        expect_row(ahead, row_of(p->keys.scored, next.keys[i]), p->depth);
        expect_row(ahead, row_of(p->keys.weighed, next.keys[i]), p->width);
    }
}

/* Fills in the rows and columns of a block, with zeros after its last query. */
static void load_block(so_array source, int64_t first, int64_t count, real_t factor,
                       const operand_space *to) {
    pack_rows(from_row(source, first), NULL, count, to->rows);
    memset(to->rows.data + count * to->rows.pitch, 0,
           (size_t)((SO_BLOCK - count) * to->rows.pitch) * REAL_BYTES);
    rows_to_columns(to->rows, factor, to->columns);
}

static void dot_chunk(so_array source, key_chunk c, const operand_space *space, across *tile,
                      lookahead *ahead) {
    pack_rows(source, c.keys, c.count, space->chunk);
    dot_tile(space->chunk, c.count, space->columns, tile, ahead);
}

/* An absent entry scores -inf. */
static void score_chunk(const plane *p, key_chunk c, const workspace *w) {
    dot_chunk(p->keys.scored, c, &w->scored, w->tile, w->ahead);
    for (int64_t k = 0; k < c.count; k++) {
        if (c.holders[k] == UINT32_MAX)
            continue;
        UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) w->tile[k][v] =
            SELECT(holding_lanes(c.holders[k], v), w->tile[k][v], splat(-INFINITY));
    }
}

typedef struct {
    uint32_t queries[SO_BLOCK], keys[CHUNK];
} tile_tags;

static void tag_tile(const dropout *d, int64_t block, key_chunk c, tile_tags *tags) {
    tag_ids(NULL, block * SO_BLOCK, SO_BLOCK, d->query_salt, tags->queries);
    tag_ids(c.keys, 0, c.count, d->key_salt, tags->keys);
}

STAGE vec tile_dropout(const dropout *d, const tile_tags *tags, int64_t key, int64_t v) {
    return dropout_factors(d, load_words(tags->queries + v * LANES) + tags->keys[key]);
}

STAGE void fill_across(vec *lanes, real_t value) {
    for (int v = 0; v < BLOCK_VECTORS; v++)
        lanes[v] = splat(value);
}
