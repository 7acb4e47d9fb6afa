/* A dot product for each edge: masked_matmul, gsddmm's dot, and attention's scores.
 *
 * Edges go in batches that share one horizontal sum. They are taken in entry order whatever the row lengths,
 * so there is no branch to mispredict and no long row to balance. */
#pragma once

#include "common/element.h"
#include "sides.h"

enum {
    BATCH = 4,
    /* From this many vectors, testing whether a batch has one lhs row saves more loads than it mispredicts.
     */
    SHARED_ROW_VECTORS = 4,
};

#define REAL_PART(lane, part) ((lane) / 2 * 2 + (part))
STAGE vec add_lane_products(vec sum, vec a, vec b) {
    if (!IS_COMPLEX)
        return sum + a * b;
    const vec turn = SHUFFLE(a, a, REAL_PART, 1) * (vec){EACH_LANE(ALTERNATE, (real_t)1)};
    return add_product(sum, SHUFFLE(a, a, REAL_PART, 0), turn, b);
}

STAGE void batch_products(const stored_t *const a[BATCH], const stored_t *const b[BATCH], int64_t lhs_offset,
                          int64_t rhs_offset, int64_t depth, bool one_lhs, vec sums[BATCH]) {
    if (depth < LANES) {
        UNROLL for (int i = 0; i < BATCH; i++) sums[i] = add_lane_products(
            (vec){0}, load_first(a[i] + lhs_offset, depth), load_first(b[i] + rhs_offset, depth));
        return;
    }
    /* The first vector keeps only the lanes that the whole ones after it leave over. */
    const int64_t head = (depth - 1) % LANES + 1;
    UNROLL for (int i = 0; i < BATCH; i++) {
        sums[i] = add_lane_products((vec){0}, load(a[one_lhs ? 0 : i] + lhs_offset), load(b[i] + rhs_offset));
        if (!__builtin_constant_p(head) || head < LANES)
            sums[i] = (vec)((ivec)sums[i] & (LANE_NUMBERS < (lane_int)head));
    }
    for (int64_t k = head; k < depth; k += LANES) {
        UNROLL for (int i = 0; i < BATCH; i++) sums[i] = add_lane_products(
            sums[i], load(a[one_lhs ? 0 : i] + lhs_offset + k), load(b[i] + rhs_offset + k));
    }
}

#if LANES >= 4 && !IS_COMPLEX
/* Each fold halves the lanes of two vectors and interleaves them, with shuffles that are single instructions.
 */
#if REAL_BYTES == 4
#define SINGLES(lane, half) ((lane) % 2 * LANES + (lane) / 4 * 4 + (lane) / 2 % 2 + 2 * (half))
#else
#define SINGLES(lane, half) ((lane) % 2 * LANES + (lane) / 2 * 2 + (half))
#endif
#define PAIRS(lane, half) ((lane) / 2 % 2 * LANES + (lane) / 4 * 4 + (lane) % 2 + 2 * (half))
#define FOLD(x, y, f) (SHUFFLE(x, y, f, 0) + SHUFFLE(x, y, f, 1))

STAGE void store_totals(const vec sums[BATCH], int64_t count, void *out, int64_t at, int64_t stride,
                        bool real) {
    const vec low = FOLD(sums[0], sums[1], SINGLES), high = FOLD(sums[2], sums[3], SINGLES);
    vec totals = FOLD(low, high, PAIRS);
    if (LANES > 8)
        totals += SHUFFLE(totals, totals, FLIP, 8 % LANES);
    if (LANES > 4)
        totals += SHUFFLE(totals, totals, FLIP, 4 % LANES);
    if (stride == 1) {
        store_as(out, at, totals, count, real);
        return;
    }
    UNROLL for (int i = 0; i < BATCH; i++) if (i < count) store_one_as(out, at + i * stride, totals[i], real);
}
#else
STAGE void store_totals(const vec sums[BATCH], int64_t count, void *out, int64_t at, int64_t stride,
                        bool real) {
    UNROLL for (int i = 0; i < BATCH; i++) if (i < count)
        store_as(out, (at + i * stride) * PARTS, lane_total(sums[i]), PARTS, real);
}
#endif

/* A short batch repeats its last edge. */
STAGE void dot_batch(const so_dots *d, int64_t e, int64_t count, int64_t groups, int64_t depth, void *out,
                     int64_t at, bool real) {
    const stored_t *a[BATCH], *b[BATCH];
    side_rows(&d->lhs, e, count, BATCH, a);
    side_rows(&d->rhs, e, count, BATCH, b);
    const bool one_lhs =
        depth >= SHARED_ROW_VECTORS * LANES && ((a[0] == a[1]) & (a[0] == a[2]) & (a[0] == a[3]));
    for (int64_t g = 0; g < groups; g++) {
        const int64_t lhs_offset = groups > 1 ? d->lhs.offsets[g] : 0,
                      rhs_offset = groups > 1 ? d->rhs.offsets[g] : 0;
        vec sums[BATCH];
        if (one_lhs)
            batch_products(a, b, lhs_offset, rhs_offset, depth, true, sums);
        else
            batch_products(a, b, lhs_offset, rhs_offset, depth, false, sums);
        store_totals(sums, count, out, at + g, groups, real);
    }
}

STAGE void prefetch_batch(const so_side *side, int64_t e, int64_t items) {
    if (side->prefetch) {
        UNROLL for (int i = 0; i < BATCH; i++) prefetch_row(side, e + i, items);
    }
}

STAGE void dot_batches(const so_dots *shared, int64_t begin, int64_t end, int64_t groups, int64_t depth,
                       void *out, bool real) {
    so_dots d = *shared;
    stop_prefetch_at_end(&d.lhs, &d.rhs, end, d.nnz);
    const int64_t lhs_items = (groups > 1 ? d.lhs.offsets[groups - 1] : 0) + depth;
    const int64_t rhs_items = (groups > 1 ? d.rhs.offsets[groups - 1] : 0) + depth;
    for (int64_t e = begin; e < end; e += BATCH) {
        prefetch_batch(&d.lhs, e, lhs_items);
        prefetch_batch(&d.rhs, e, rhs_items);
        dot_batch(&d, e, BATCH, groups, depth, out, (e - begin) * groups, real);
    }
}

/* Depths of one and two vectors get their own loops: there the loop's bookkeeping would cost as much as its
 * work. */
#define DEFINE_DOTS(name, groups, depth)                                                                     \
    KERNEL void name(const so_dots *d, int64_t begin, int64_t end, void *out, bool real) {                   \
        dot_batches(d, begin, end, groups, depth, out, real);                                                \
    }
DEFINE_DOTS(single_dots_1, 1, LANES)
DEFINE_DOTS(single_dots_2, 1, 2 * LANES)
DEFINE_DOTS(single_dots, 1, d->depth)
DEFINE_DOTS(grouped_dots_1, d->groups, LANES)
DEFINE_DOTS(grouped_dots_2, d->groups, 2 * LANES)
DEFINE_DOTS(grouped_dots, d->groups, d->depth)

/* Writes out[(e - begin) * groups + g]. The first group's offset is 0 on both sides. */
static void dot_range(const so_dots *d, int64_t begin, int64_t end, void *out, bool real) {
    const int64_t rest = (end - begin) % BATCH, whole = end - rest;
    if (d->depth == LANES)
        (d->groups == 1 ? single_dots_1 : grouped_dots_1)(d, begin, whole, out, real);
    else if (d->depth == 2 * LANES)
        (d->groups == 1 ? single_dots_2 : grouped_dots_2)(d, begin, whole, out, real);
    else
        (d->groups == 1 ? single_dots : grouped_dots)(d, begin, whole, out, real);
    if (rest)
        dot_batch(d, whole, rest, d->groups, d->depth, out, (whole - begin) * d->groups, real);
}

typedef struct {
    so_dots dots;
    int64_t tasks;
    stored_t *out;
} dots_job;

static void dots_task(const void *job_, int64_t task) {
    const dots_job *job = job_;
    const int64_t nnz = job->dots.nnz, begin = part_start(nnz, job->tasks, task);
    dot_range(&job->dots, begin, part_start(nnz, job->tasks, task + 1),
              job->out + begin * job->dots.groups * PARTS, false);
}

static void dots(const so_team *team, const so_dots *d, void *out) {
    const double cycles = (double)d->nnz * (double)d->groups * (2 + (double)d->depth / LANES);
    dots_job job = {*d, task_count(cycles), out};
    choose_prefetch(&job.dots.lhs, d->nnz);
    choose_prefetch(&job.dots.rhs, d->nnz);
    team->run(dots_task, &job, job.tasks);
}
