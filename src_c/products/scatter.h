/* A product taken in stored order, for a CSC or COO matrix that serves one call. No two tasks write one
 * place.
 *
 * With a vector or a small or narrow result, each of a fixed number of parts sums its entries into a copy of
 * its own. Where that would cost too much, each task owns a range of the result, and picks its entries out of
 * all. If there are more threads than parts, each part's copy is cut into such ranges too. Sums that cannot
 * be kept in the result, and would outgrow the scratch limit, are taken a block at a time.
 */
#pragma once

#include "common/carries.h"
#include "common/reduction.h"
#include "scatter_rows.h"
#include "scatter_vector.h"
#include "unrounded.h"

enum {
    /* A part must clear and add its own copy, so it needs about this many entries for each row. */
    PART_DENSITY = 16,
    /* Parts are all that a real vector has for more cores, so they may be sparser if they are this long. */
    VECTOR_PART_DENSITY = 8,
    LONG_PART = 1 << 18,
    MAX_PARTS = 16,
    /* With rows of one cache line at most, picking an entry out costs as much as adding it. Parts then pay
     * for sparser and larger results. */
    NARROW_PART_DENSITY = 4,
    NARROW_PART_BYTES = 2 << 20,
    LARGE_PART_DENSITY = 12, /* Beyond those bytes. */
    /* Tasks are few and long, so each looks for Ctrl-C after about this many multiplications. */
    WATCHED_TERMS = 1 << 20,
    /* Each range reads every index, which bounds how many can pay. */
    MAX_RANGES = 16,
    /* Ranges are balanced on a histogram of sampled targets, with this many samples and buckets for each. */
    RANGE_SAMPLES = 256,
    RANGE_BUCKETS = 128,
};

typedef struct {
    const so_team *team;
    so_scatter s;                        /* Its width and dense operand are those of the block's columns. */
    int64_t first, end, column, out_row; /* The block's rows and first column, and the result's stride. */
    int64_t part_count, ranges, merge_tasks;
    real_t *sums;  /* [end - first][width]: the result itself, unless that needs a buffer */
    real_t *parts; /* [part_count - 1][rows][width] */
    char *carried; /* Room for the rows that each task draws, one task after another: see carries.h. */
    int64_t bounds[MAX_RANGES + 1];
    int64_t part_starts[MAX_PARTS + 1], longest_part; /* In entries. */
    scatter_loop *add;
    bool prefetch;
} scatter_job;

/* Carries the share's rows that are drawn from the chain of entries that it has just ended. */
STAGE void carry_drawn(const so_scatter *s, const scatter_share *share, carries *c) {
    const int64_t first = share->end - LONGEST_CHAIN;
    for (int draw = 0; draw < DRAWS; draw++) {
        const int64_t target = ((const index_t *)s->targets)[first + drawn_term(first, draw)];
        if (target >= share->low && target < share->high)
            carry_row(c, share->sums, target - share->low, 0);
    }
}

/* `first_drawn` counts the rows that earlier tasks have room for in job->carried. */
static void add_share(const scatter_job *job, scatter_share share, int64_t first_drawn) {
    const so_scatter *s = &job->s;
    const int64_t end = share.end, step = ceil_div(WATCHED_TERMS, s->width);
    carries c = start_carries(job->carried + first_drawn * drawn_row_bytes(s->width),
                              most_drawn(end - share.begin, share.high - share.low), s->width);
    int64_t poll_at = share.begin + step, carry_at = LIMITS_CHAINS ? share.begin + LONGEST_CHAIN : end;
    share.column = s->compressed ? row_at(s->sources, s->columns, 0, share.begin) : 0;
    for (; share.begin < end; share.begin = share.end) {
        share.end = smaller(smaller(poll_at, carry_at), end);
        if ((share.column = job->add(s, &share)) < 0 || share.end == end)
            break;
        if (LIMITS_CHAINS && share.end == carry_at)
            carry_drawn(s, &share, &c), carry_at += LONGEST_CHAIN;
        if (share.end == poll_at && (poll_at += step, job->team->interrupted()))
            break;
    }
    settle_carries(&c, share.sums);
}

/* The rows that the ranges before that one may draw from a part's entries. */
static int64_t drawn_before(const scatter_job *job, int64_t range) {
    int64_t drawn = 0;
    for (int64_t earlier = 0; earlier < range; earlier++)
        drawn += most_drawn(job->longest_part, job->bounds[earlier + 1] - job->bounds[earlier]);
    return drawn;
}

STAGE bool is_real_vector(const so_scatter *s) { return !IS_COMPLEX && s->width == 1; }

STAGE void finish_rows(const scatter_job *job, int64_t first, int64_t end) {
    const result_block block = {first, end - first, job->column, job->s.width, job->out_row};
    if (needs_buffer(job->s.epilogue))
        store_block(job->s.epilogue, job->sums + (first - job->first) * block.width, block, job->s.out);
}

static void share_task(const void *job_, int64_t task) {
    const scatter_job *job = job_;
    const so_scatter *s = &job->s;
    const int64_t part = task / job->ranges, range = task % job->ranges;
    const int64_t low = job->bounds[range], high = job->bounds[range + 1];
    real_t *table = part ? job->parts + (part - 1) * s->rows * s->width : job->sums;
    real_t *sums = table + (low - job->first) * s->width;
    const int64_t begin = job->part_starts[part], end = job->part_starts[part + 1];
    memset(sums, 0, (size_t)((high - low) * s->width) * sizeof *sums);
    const scatter_share share = {
        begin, end, low, high, sums, job->prefetch, job->part_count > 1 && job->ranges == 1, 0};
    add_share(job, share, part * drawn_before(job, job->ranges) + drawn_before(job, range));
    if (job->part_count == 1)
        finish_rows(job, low, high);
}

/* All NaNs are made the same. Which of two a sum keeps depends on how its loop was compiled, and a whole part
 * has a loop of its own. */
STAGE vec merged_parts(const scatter_job *job, int64_t at, int64_t count) {
    vec sum = count == LANES ? load_real(job->sums + at) : load_real_first(job->sums + at, count);
    const real_t *part = job->parts + at;
    for (int64_t i = 1; i < job->part_count; i++, part += job->s.rows * job->s.width)
        sum += count == LANES ? load_real(part) : load_real_first(part, count);
    return SELECT(sum != sum, splat(QUIET_NAN), sum);
}

static void merge_task(const void *job_, int64_t task) {
    const scatter_job copy = *(const scatter_job *)job_, *job = &copy; /* Which stores cannot alias. */
    const int64_t rows = job->s.rows, first = part_start(rows, job->merge_tasks, task);
    const int64_t end = part_start(rows, job->merge_tasks, task + 1), width = job->s.width;
    int64_t at = first * width;
    for (; at + LANES <= end * width; at += LANES)
        store_real(job->sums + at, merged_parts(job, at, LANES));
    if (at < end * width)
        store_real_first(job->sums + at, merged_parts(job, at, end * width - at), end * width - at);
    finish_rows(job, first, end);
}

/* Columns count as well as entries, since a power-law matrix has most of its columns in its last parts. */
static void choose_parts(scatter_job *job, int64_t parts) {
    const so_scatter *s = &job->s;
    job->part_count = parts;
    for (int64_t part = 1; part <= parts; part++) {
        job->part_starts[part] = s->compressed && part < parts
                                     ? cut_rows(s->sources, s->columns, parts, part).entry
                                     : part_start(s->nnz, parts, part);
        job->longest_part = larger(job->longest_part, job->part_starts[part] - job->part_starts[part - 1]);
    }
}

/* Each result row sums its entries in stored order, so these bounds may depend on the number of threads. */
static void choose_ranges(scatter_job *job) {
    const so_scatter *s = &job->s;
    const int64_t rows = job->end - job->first, buckets = RANGE_BUCKETS * job->ranges;
    const int64_t bucket_rows = ceil_div(rows, buckets);
    const int64_t samples = job->ranges > 1 ? smaller(RANGE_SAMPLES * job->ranges, s->nnz) : 0;
    const double sample_weight = (double)s->nnz / (double)larger(samples, 1);
    int16_t counts[RANGE_BUCKETS * MAX_RANGES];
    memset(counts, 0, (size_t)buckets * sizeof *counts);
    double total = (double)rows, work = 0;
    for (int64_t i = 0; i < samples; i++) {
        const int64_t target = ((const index_t *)s->targets)[i * (s->nnz / samples)];
        if (target >= job->first && target < job->end)
            counts[(target - job->first) / bucket_rows]++, total += sample_weight;
    }
    job->bounds[0] = job->first;
    for (int64_t task = 1, bucket = 0; task < job->ranges; task++) {
        for (; bucket < buckets && work < total * (double)task / (double)job->ranges; bucket++)
            work += (double)bucket_rows + counts[bucket] * sample_weight;
        job->bounds[task] = job->first + smaller(bucket * bucket_rows, rows);
    }
    job->bounds[job->ranges] = job->end;
}

STAGE int64_t useful_tasks(const so_scatter *s) {
    return task_count((double)(s->nnz + s->rows) * (2 + (double)s->width / LANES));
}

/* Room for that many sums, which it returns, and for that many drawn rows. NULL if memory runs out. */
static real_t *allocate_scratch(scatter_job *job, int64_t sums, int64_t drawn) {
    const int64_t sum_bytes = round_up(sums * REAL_BYTES, CACHE_LINE);
    char *scratch = allocate(sum_bytes + drawn * drawn_row_bytes(job->s.width), 1);
    job->carried = scratch ? scratch + sum_bytes : NULL;
    return (real_t *)scratch;
}

/* `room` is the number of sums that fit the scratch limit. */
static bool scatter_by_parts(const so_team *team, const so_scatter *s, int64_t room) {
    const int64_t density = s->nnz / s->rows;
    const int64_t long_parts =
        is_real_vector(s) ? smaller(density / VECTOR_PART_DENSITY, s->nnz / LONG_PART / 2) : 0;
    const int64_t parts = density ? 2 + 2 * larger(density / PART_DENSITY, long_parts) : 1;
    const int64_t size = s->rows * s->width, own = needs_buffer(s->epilogue) ? size : 0;
    const int64_t fitting = 1 + (room - own) / size;
    scatter_job job = {.team = team, .s = *s, .end = s->rows, .out_row = s->width};
    /* An even number, so that two threads tie. */
    choose_parts(&job, smaller(smaller(useful_tasks(s), parts), smaller(larger(fitting & -2, 1), MAX_PARTS)));
    /* With a real vector, picking an entry out would cost more than adding it. */
    const int64_t threads = is_real_vector(s) ? 1 : smaller(useful_tasks(s), team->size());
    job.ranges = larger(smaller(threads / job.part_count, MAX_RANGES), 1);
    choose_ranges(&job);
    real_t *scratch = allocate_scratch(&job, own + (job.part_count - 1) * size,
                                       job.part_count * drawn_before(&job, job.ranges));
    if (!scratch)
        return false;
    job.sums = own ? scratch : s->out;
    job.parts = scratch + own;
    job.prefetch = s->width > 1 && prefetch_pays(s->targets, s->nnz, s->rows, s->width * REAL_BYTES);
    job.merge_tasks = task_count((double)size * (double)job.part_count / 2);
    job.add = is_real_vector(s) ? add_vector : add_picked;
    if (team->run(share_task, &job, job.part_count * job.ranges) && job.part_count > 1)
        team->run(merge_task, &job, job.merge_tasks);
    free(scratch);
    return true;
}

static bool scatter_by_ranges(const so_team *team, const so_scatter *s, int64_t room) {
    /* The room holds half of the sums at least, so two blocks will do: the longer side is halved. */
    const bool halves = IS_HALF && s->rows * s->width > room;
    const int64_t rows = halves && s->rows >= s->width ? ceil_div(s->rows, 2) : s->rows;
    const int64_t width = halves && s->rows < s->width ? ceil_div(s->width, 2) : s->width;
    scatter_job job = {.team = team, .s = *s, .out_row = s->width, .add = add_picked};
    choose_parts(&job, 1);
    job.ranges = smaller(useful_tasks(s), smaller(team->size(), MAX_RANGES));
    real_t *scratch = allocate_scratch(&job, needs_buffer(s->epilogue) ? rows * width : 0,
                                       smaller(job.ranges * most_drawn(s->nnz, rows), rows));
    if (!scratch)
        return false;
    job.sums = needs_buffer(s->epilogue) ? scratch : s->out;
    job.prefetch = prefetch_pays(s->targets, s->nnz, s->rows, s->width * REAL_BYTES);
    for (int64_t column = 0; column < s->width; column += width) {
        job.s.width = smaller(width, s->width - column);
        job.s.dense.data = (stored_t *)s->dense.data + column;
        job.column = column;
        for (job.first = 0; job.first < s->rows; job.first = job.end) {
            job.end = smaller(job.first + rows, s->rows);
            choose_ranges(&job);
            team->run(share_task, &job, job.ranges);
        }
    }
    free(scratch);
    return true;
}

STAGE bool suits_parts(const so_scatter *s, int64_t room) {
    if (s->width == 1)
        return s->rows <= room;
    const int64_t size = s->rows * s->width, density = s->nnz / s->rows;
    if ((needs_buffer(s->epilogue) ? 2 : 1) * size > room)
        return false;
    if (s->width * REAL_BYTES > CACHE_LINE)
        return density >= PART_DENSITY && size * REAL_BYTES <= CACHED_BYTES;
    return density >= (size * REAL_BYTES <= NARROW_PART_BYTES ? NARROW_PART_DENSITY : LARGE_PART_DENSITY);
}

static bool scatter(const so_team *team, const so_scatter *s) {
    const int64_t room = scratch_limit(s->rows * s->width * (int64_t)sizeof(stored_t)) / REAL_BYTES;
    return s->rows > 0 && suits_parts(s, room) ? scatter_by_parts(team, s, room)
                                               : scatter_by_ranges(team, s, room);
}
