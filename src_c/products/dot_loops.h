/* The inner loops of a dot product for each edge: masked_matmul, gsddmm's dot, and attention's scores.
 *
 * Each product leaves a vector, and a batch of those shares its horizontal sums. Edges are taken in entry
 * order whatever the row lengths, so there is no long row to balance. */
#pragma once

#include "common/long_sums.h"
#include "sides.h"
#include "totals.h"
#include "tuning.h"

enum {
    /* In place of a number of vectors: part of one, or any number. */
    PARTIAL = 0,
    ANY_DEPTH = -1,
    /* The same, where that is too many for the two chains of additions that a product has. */
    LONG_DEPTH = -2,
    /* Runs usually follow the order of their rows, so the row this far on is prefetched. */
    HELD_AHEAD = 4,
    MOST_HELD = IS_FALLBACK          ? 2
    : VECTOR_BYTES == 32 && IS_TUNED ? 13
                                     : 8,
    /* Rows of up to this many vectors cost less to read again than a mispredicted end of their run. */
    SHORT_DEPTH = 2,
};

/* A run's last vector overlaps the one before it. */
typedef struct {
    int64_t depth, lhs_last, rhs_last;
    ivec fresh; /* The lanes of the last vector that no other covers. */
} run_shape;

#define REAL_PART(lane, part) ((lane) / 2 * 2 + (part))
STAGE vec add_lane_products(vec sum, vec a, vec b) {
    if (!IS_COMPLEX)
        return sum + a * b;
    const vec turn = SHUFFLE(a, a, REAL_PART, 1) * (vec){EACH_LANE(ALTERNATE, (real_t)1)};
    return add_product(sum, SHUFFLE(a, a, REAL_PART, 0), turn, b);
}

STAGE vec lane_products(vec a, vec b) { return IS_COMPLEX ? add_lane_products((vec){0}, a, b) : a * b; }

STAGE vec run_product(const run_shape *s, int n, const stored_t *a, const stored_t *b) {
    if (n == PARTIAL)
        return lane_products(load_first(a, s->depth), load_first(b, s->depth));
    if (n == 1)
        return lane_products(load(a), load(b));
    vec sum = (vec)((ivec)lane_products(load(a + s->lhs_last), load(b + s->rhs_last)) & s->fresh);
    if (n == 2)
        return add_lane_products(sum, load(a), load(b));
    vec other = {0}, high = {0};
    int64_t k = 0;
    for (; k + LANES < s->lhs_last; k += 2 * LANES) {
        sum = add_lane_products(sum, load(a + k), load(b + k));
        other = add_lane_products(other, load(a + k + LANES), load(b + k + LANES));
        if (n == LONG_DEPTH && ends_chain(k / (2 * LANES))) {
            sum += other, other = (vec){0};
            carry(&high, &sum);
        }
    }
    if (n == LONG_DEPTH)
        sum += high;
    return sum + (k < s->lhs_last ? add_lane_products(other, load(a + k), load(b + k)) : other);
}

STAGE vec held_product(const run_shape *s, int n, const vec *held, const stored_t *b) {
    vec sums[2] = {lane_products(held[0], load(b)),
                   (vec)((ivec)lane_products(held[n - 1], load(b + s->rhs_last)) & s->fresh)};
    UNROLL for (int i = 1; i < n - 1; i++) sums[i % 2] =
        add_lane_products(sums[i % 2], held[i], load(b + i * LANES));
    return sums[0] + sums[1];
}

/* For `count` products. */
KERNEL void store_some_totals(vec batch[BATCH], int64_t count, void *out, bool is_accumulator) {
    if (count == BATCH) {
        store_as(out, 0, batch_totals(batch), LANES, is_accumulator);
        return;
    }
    memset(batch + count, 0, (size_t)(BATCH - count) * sizeof *batch);
    store_as(out, 0, batch_totals(batch), count * PARTS, is_accumulator);
}

/* The same, and returns the place of the next batch. A long batch repays a call. */
STAGE void *store_totals(vec batch[BATCH], int64_t count, void *out, bool is_accumulator) {
    prefetch_stream(out);
    if ((IS_TUNED || BATCH <= 4) && count == BATCH)
        store_as(out, 0, batch_totals(batch), LANES, is_accumulator);
    else
        store_some_totals(batch, count, out, is_accumulator);
    return item_at(out, LANES, is_accumulator);
}

STAGE run_shape shape_of(const so_dots *d) {
    const int64_t last = d->depth - LANES, padded = round_up(d->depth, LANES) - LANES;
    return (run_shape){d->depth, last, d->rhs_is_padded ? padded : last,
                       LANE_NUMBERS >= (lane_int)(padded - last)};
}

/* One product for each edge. If it `holds`, the lhs row stays in registers while the next edges share it. */
STAGE void dot_edges(const so_dots d, int n, bool holds, int64_t e, int64_t end, void *out,
                     bool is_accumulator) {
    const run_shape shape = shape_of(&d);
    const int64_t most = n > 0 ? n * LANES : smaller(d.depth, PREFETCH_ITEMS), items = smaller(d.depth, most);
    int64_t holding = -1;
    vec batch[BATCH], held[MOST_HELD] = {{0}};
    while (e < end) {
        const int64_t count = smaller(BATCH, end - e);
        prefetch_ids(&d.lhs, e);
        prefetch_ids(&d.rhs, e);
        for (int64_t i = 0; i < count; i++, e++) {
            if (d.lhs.prefetch)
                prefetch_coming(&d.lhs, e, most, items);
            if (d.rhs.prefetch)
                prefetch_coming(&d.rhs, e, most, items);
            const int64_t id = side_id(&d.lhs, e);
            const stored_t *a = (const stored_t *)d.lhs.data + id * d.lhs.row, *b = side_row(&d.rhs, e);
            if (holds && id != holding) {
                UNROLL for (int v = 0; v < n; v++) held[v] =
                    load(a + (v == n - 1 ? shape.lhs_last : v * LANES));
                prefetch_items(a + HELD_AHEAD * d.lhs.row, most, items);
                holding = id;
            }
            batch[i] = holds ? held_product(&shape, n, held, b) : run_product(&shape, n, a, b);
        }
        out = store_totals(batch, count, out, is_accumulator);
    }
}

STAGE bool are_all_equal(const index_t ids[LANES]) {
    typedef index_t batch_ids __attribute__((vector_size(LANES * sizeof(index_t))));
    batch_ids all;
    memcpy(&all, ids, sizeof all);
    return !any_lane((u8v)(__builtin_convertvector(all, ivec) != (lane_int)ids[0]));
}

/* Whole batches of short rows, with no branch that depends on where runs end. Both sides have ids. */
STAGE void dot_batches(const so_dots d, int n, int64_t e, int64_t end, void *out, bool is_accumulator) {
    const run_shape shape = shape_of(&d);
    const stored_t *lhs = d.lhs.data, *rhs = d.rhs.data;
    for (; e < end; e += BATCH) {
        const index_t *lhs_ids = (const index_t *)d.lhs.ids + e, *rhs_ids = (const index_t *)d.rhs.ids + e;
        const stored_t *first = lhs + lhs_ids[0] * d.lhs.row;
        prefetch_stream(lhs_ids);
        prefetch_stream(rhs_ids);
        vec batch[BATCH];
        if (d.rhs.prefetch) {
            UNROLL for (int i = 0; i < BATCH; i++) {
                prefetch_coming(&d.rhs, e + i, n == 2 ? 2 * LANES : 1, d.depth);
                batch[i] = run_product(&shape, n, lhs + lhs_ids[i] * d.lhs.row, rhs + rhs_ids[i] * d.rhs.row);
            }
        } else if (are_all_equal(lhs_ids)) {
            UNROLL for (int i = 0; i < BATCH; i++) batch[i] =
                run_product(&shape, n, first, rhs + rhs_ids[i] * d.rhs.row);
        } else {
            UNROLL for (int i = 0; i < BATCH; i++) batch[i] =
                run_product(&shape, n, lhs + lhs_ids[i] * d.lhs.row, rhs + rhs_ids[i] * d.rhs.row);
        }
        out = store_totals(batch, BATCH, out, is_accumulator);
    }
}

STAGE void dot_singles(const so_dots *d, int n, int64_t begin, int64_t end, void *out, bool is_accumulator) {
    const bool is_short = n >= PARTIAL && n <= SHORT_DEPTH;
    if (IS_TUNED && is_short && d->lhs.ids && d->rhs.ids && !d->lhs.prefetch) {
        const int64_t whole = (end - begin) / BATCH * BATCH;
        dot_batches(*d, n, begin, begin + whole, out, is_accumulator);
        begin += whole, out = item_at(out, whole, is_accumulator);
    }
    dot_edges(*d, n, n > SHORT_DEPTH, begin, end, out, is_accumulator);
}

/* A product for each group of each edge. With `step` of them at a time, they are adjacent on both sides. */
STAGE void dot_groups(const so_dots d, int n, int step, int64_t e, int64_t end, void *out,
                      bool is_accumulator) {
    const run_shape shape = shape_of(&d);
    const int64_t lhs_items = step > 1 ? d.groups * d.depth : d.lhs.offsets[d.groups - 1] + d.depth;
    const int64_t rhs_items = step > 1 ? d.groups * d.depth : d.rhs.offsets[d.groups - 1] + d.depth;
    vec batch[BATCH];
    int64_t filled = 0;
    for (; e < end; e++) {
        if (d.lhs.prefetch)
            prefetch_row(&d.lhs, e, lhs_items);
        if (d.rhs.prefetch)
            prefetch_row(&d.rhs, e, rhs_items);
        const stored_t *lhs = side_row(&d.lhs, e), *rhs = side_row(&d.rhs, e);
        for (int64_t g = 0; g < d.groups; g += step) {
            const stored_t *a = lhs + (step > 1 ? g * d.depth : d.lhs.offsets[g]);
            const stored_t *b = rhs + (step > 1 ? g * d.depth : d.rhs.offsets[g]);
            UNROLL for (int i = 0; i < step; i++) batch[filled + i] =
                run_product(&shape, n, a + i * d.depth, b + i * d.depth);
            if ((filled += step) == BATCH)
                out = store_totals(batch, BATCH, out, is_accumulator), filled = 0;
        }
    }
    if (filled)
        store_some_totals(batch, filled, out, is_accumulator);
}

typedef void dot_kernel(const so_dots *d, int64_t begin, int64_t end, void *out, bool is_accumulator);

#if IS_FALLBACK
#define SINGLE_SIZES(X) X(0) X(1) X(2)
#elif VECTOR_BYTES == 32 && IS_TUNED
#define SINGLE_SIZES(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13)
#else
#define SINGLE_SIZES(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
#endif
#define DEFINE_SINGLES(n)                                                                                    \
    KERNEL void singles_##n(const so_dots *d, int64_t begin, int64_t end, void *out, bool is_accumulator) {  \
        dot_singles(d, n, begin, end, out, is_accumulator);                                                  \
    }
#define LIST_SINGLES(n) singles_##n,
SINGLE_SIZES(DEFINE_SINGLES)
static dot_kernel *const single_kernels[] = {SINGLE_SIZES(LIST_SINGLES)};

KERNEL void deep_singles(const so_dots *d, int64_t begin, int64_t end, void *out, bool is_accumulator) {
    dot_singles(d, ANY_DEPTH, begin, end, out, is_accumulator);
}

enum { GROUP_STEP = BATCH < 4 ? BATCH : 4 };

static bool groups_are_adjacent(const so_dots *d) {
    for (int64_t g = 0; g < d->groups; g++)
        if (d->lhs.offsets[g] != g * d->depth || d->rhs.offsets[g] != g * d->depth)
            return false;
    return true;
}

/* The shape that networks use most: one step of heads of n whole vectors, with runs on the lhs. */
STAGE void dot_held_heads(const so_dots d, int n, int64_t e, int64_t end, void *out, bool is_accumulator) {
    const index_t *lhs_ids = d.lhs.ids, *rhs_ids = d.rhs.ids;
    const int64_t items = GROUP_STEP * n * LANES;
    int64_t holding = -1;
    vec batch[BATCH], held[2 * GROUP_STEP] = {{0}};
    while (e < end) {
        const int64_t count = smaller(BATCH / GROUP_STEP, end - e);
        for (int64_t i = 0; i < count; i++, e++) {
            if (d.rhs.prefetch)
                prefetch_coming(&d.rhs, e, items, items);
            if (lhs_ids[e] != holding) {
                const stored_t *a = (const stored_t *)d.lhs.data + (holding = lhs_ids[e]) * d.lhs.row;
                UNROLL for (int v = 0; v < GROUP_STEP * n; v++) held[v] = load(a + v * LANES);
                prefetch_items(a + HELD_AHEAD * d.lhs.row, items, items);
            }
            const stored_t *b = (const stored_t *)d.rhs.data + rhs_ids[e] * d.rhs.row;
            UNROLL for (int g = 0; g < GROUP_STEP; g++) {
                const vec sum = held[g * n] * load(b + g * n * LANES);
                batch[i * GROUP_STEP + g] =
                    n == 1 ? sum : sum + held[2 * g + 1] * load(b + (2 * g + 1) * LANES);
            }
        }
        out = store_totals(batch, count * GROUP_STEP, out, is_accumulator);
    }
}

STAGE void dot_heads(so_dots d, int n, int64_t begin, int64_t end, void *out, bool is_accumulator) {
    d.depth = n * LANES, d.rhs_is_padded = false;
    if (d.groups == GROUP_STEP && d.has_long_runs && d.rhs.ids)
        dot_held_heads(d, n, begin, end, out, is_accumulator);
    else
        dot_groups(d, n, GROUP_STEP, begin, end, out, is_accumulator);
}

KERNEL void grouped(const so_dots *d, int64_t begin, int64_t end, void *out, bool is_accumulator) {
    const bool in_steps = !IS_FALLBACK && d->groups % GROUP_STEP == 0 && groups_are_adjacent(d);
    if (in_steps && d->depth == LANES)
        dot_heads(*d, 1, begin, end, out, is_accumulator);
    else if (in_steps && d->depth == 2 * LANES)
        dot_heads(*d, 2, begin, end, out, is_accumulator);
    else if (d->depth < LANES)
        dot_groups(*d, PARTIAL, 1, begin, end, out, is_accumulator);
    else
        dot_groups(*d, ANY_DEPTH, 1, begin, end, out, is_accumulator);
}

KERNEL void long_dots(const so_dots *d, int64_t begin, int64_t end, void *out, bool is_accumulator) {
    if (IS_FLOAT && d->groups > 1)
        dot_groups(*d, LONG_DEPTH, 1, begin, end, out, is_accumulator);
    else
        dot_edges(*d, LONG_DEPTH, false, begin, end, out, is_accumulator);
}

/* Writes out[(e - begin) * groups + g]. The first group's offset is 0 on both sides. */
static void dot_range(const so_dots *request, int64_t begin, int64_t end, void *out, bool is_accumulator) {
    so_dots d = *request;
    stop_prefetch_at_end(&d.lhs, &d.rhs, end, d.nnz);
    const int64_t n = d.depth < LANES ? PARTIAL : ceil_div(d.depth, LANES);
    if (is_long_sum(n / 2))
        long_dots(&d, begin, end, out, is_accumulator);
    else if (IS_FLOAT && d.groups > 1)
        grouped(&d, begin, end, out, is_accumulator);
    else
        (n <= MOST_HELD ? single_kernels[n] : deep_singles)(&d, begin, end, out, is_accumulator);
}
