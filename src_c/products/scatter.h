/* A product taken in stored order, for a CSC or COO matrix that serves one call. No two tasks write one
 * place.
 *
 * With a vector, each of a fixed number of parts sums its entries into a vector of its own. With wider rows
 * that would cost too much memory, so each task owns a range of the result, and picks its entries out of all.
 * Sums that cannot be kept in the result, and would outgrow the scratch limit, are taken a block at a time.
 */
#pragma once

#include "common/element.h"
#include "common/faults.h"
#include "common/locality.h"
#include "common/scratch.h"
#include "products.h"
#include "unrounded.h"
#if SO_DTYPE == SO_INT64
#include "integers.h"
#endif

enum {
    SCATTER_TILE = 1024,
    /* A part must clear and add its own vector, so it needs about this many entries for each element. */
    PART_DENSITY = 16,
    MAX_PARTS = 16,
    /* Each range reads every index, which bounds how many can pay. */
    MAX_RANGES = 16,
    /* Ranges are balanced on a histogram of this many sampled targets. */
    RANGE_SAMPLES = 512,
    RANGE_BUCKETS = 256,
    /* Shorter columns are expanded to ids, to save the mispredicted branch at the end of each. */
    LONG_COLUMN = 12,
    LINE_INDICES = CACHE_LINE / sizeof(index_t),
};

typedef struct {
    so_scatter s;                        /* Its width and dense operand are those of the block's columns. */
    int64_t first, end, column, out_row; /* The block's rows and first column, and the result's stride. */
    int64_t tasks, merge_tasks;
    real_t *sums;  /* [end - first][width]: the result itself, unless that needs a buffer */
    real_t *parts; /* [tasks - 1][rows] */
    int64_t bounds[MAX_RANGES + 1];
    bool prefetch;
} scatter_job;

/* The sources of the entries [begin, end). `column` carries the position from one tile to the next. */
STAGE const index_t *tile_sources(const so_scatter *s, int64_t *column, int64_t begin, int64_t end,
                                  index_t *tile) {
    if (!s->compressed)
        return (const index_t *)s->sources + begin;
    *column = expand_rows(s->sources, *column, begin, end, tile);
    return tile;
}

/* Adds a tile of entries, whose values begin at `values`. */
STAGE void add_entries(so_scatter s, const stored_t *values, int64_t *column, int64_t e, int64_t end,
                       real_t *sums) {
    const index_t *targets = s.targets, *indptr = s.sources;
    const stored_t *x = s.dense.data;
    const int64_t begin = e;
    if (s.compressed && s.nnz >= LONG_COLUMN * s.columns) {
        int64_t at = *column - 1;
        while (e < end) {
            const real_t operand = load_one(x + ++at * s.dense.row);
            const int64_t stop = smaller(indptr[at + 1], end);
            UNROLL for (int i = 0; i < 2 * LINE_INDICES; i += LINE_INDICES) {
                prefetch_stream(targets + e + i + SCATTER_TILE);
                if (values)
                    prefetch_stream(values + (e - begin) + i);
            }
            _Pragma("GCC unroll 4") for (; e < stop; e++) sums[targets[e]] +=
                values ? load_one(values + (e - begin)) * operand : operand;
        }
        *column = at;
        return;
    }
    index_t tile[SCATTER_TILE + ID_RUN];
    const index_t *sources = tile_sources(&s, column, e, end, tile);
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < end - e; i++) {
        const real_t operand = load_one(x + sources[i] * s.dense.row);
        sums[targets[e + i]] += values ? load_one(values + i) * operand : operand;
    }
}

static void part_task(const void *job_, int64_t task) {
    const scatter_job *job = job_;
    const so_scatter *s = &job->s;
    real_t *sums = task ? job->parts + (task - 1) * s->rows : job->sums;
    const int64_t end = part_start(s->nnz, job->tasks, task + 1);
    memset(sums, 0, (size_t)s->rows * sizeof *sums);
    for (int64_t e = part_start(s->nnz, job->tasks, task), column = -1; e < end; e += SCATTER_TILE) {
        const int64_t stop = smaller(e + SCATTER_TILE, end);
        if (!admit_indices(s->targets, e, stop, s->rows, s->fault))
            return;
        if (s->compressed && column < 0)
            column = row_at(s->sources, s->columns, 0, e);
        if (!s->values) {
            add_entries(*s, NULL, &column, e, stop, sums);
            continue;
        }
#if SO_DTYPE == SO_INT64
        real_t tile[SCATTER_TILE];
        const stored_t *values = widened(s->values, s->value_dtype, e, stop - e, tile);
#else
        const stored_t *values = (const stored_t *)s->values + e;
#endif
        add_entries(*s, values, &column, e, stop, sums);
    }
}

STAGE void finish_rows(const scatter_job *job, int64_t first, int64_t end) {
    const result_block block = {first, end - first, job->column, job->s.width, job->out_row};
    if (needs_buffer(job->s.epilogue))
        store_block(job->s.epilogue, job->sums + (first - job->first) * block.width, block, job->s.out);
}

static void merge_task(const void *job_, int64_t task) {
    const scatter_job *job = job_;
    const int64_t rows = job->s.rows, first = part_start(rows, job->merge_tasks, task);
    const int64_t end = part_start(rows, job->merge_tasks, task + 1);
    for (int64_t part = 0; part < job->tasks - 1; part++)
        add_reals(job->sums + first, job->parts + part * rows + first, end - first);
    finish_rows(job, first, end);
}

STAGE vec add_weighted(vec sum, const stored_t *weight, vec x) {
    return weight ? add_product(sum, load_splat(weight), turn_of(weight), x) : sum + x;
}

STAGE void add_row(real_t *sums, const stored_t *weight, const stored_t *x, int64_t width) {
    if (width < LANES) {
        store_real_first(sums, add_weighted(load_real_first(sums, width), weight, load_first(x, width)),
                         width);
        return;
    }
    /* The last vector may overlap the others, so it is read before they are written. */
    const int64_t last = width - LANES;
    const vec end = add_weighted(load_real(sums + last), weight, load(x + last));
    for (int64_t k = 0; k < last; k += LANES)
        store_real(sums + k, add_weighted(load_real(sums + k), weight, load(x + k)));
    store_real(sums + last, end);
}

STAGE void add_range(const scatter_job *job, bool weighted, int64_t width, int64_t low, int64_t high) {
    so_scatter s = job->s;
    s.width = width;
    real_t *sums = job->sums;
    const int64_t first = job->first;
    const bool prefetch = job->prefetch;
    index_t tile[SCATTER_TILE + ID_RUN];
    uint16_t picked[SCATTER_TILE + PREFETCH_AHEAD] = {0};
    for (int64_t begin = 0, column = 0; begin < s.nnz; begin += SCATTER_TILE) {
        const index_t *targets = (const index_t *)s.targets + begin;
        const int64_t size = smaller(SCATTER_TILE, s.nnz - begin);
        if (!admit_indices(targets, 0, size, s.rows, s.fault))
            return;
        int64_t count = 0;
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < size; i++) {
            picked[count] = (uint16_t)i;
            count += (uint64_t)(targets[i] - low) < (uint64_t)(high - low);
        }
        if (!count)
            continue;
        UNROLL for (int i = 0; i < PREFETCH_AHEAD; i++) picked[count + i] = picked[0];
        const index_t *sources = tile_sources(&s, &column, begin, begin + size, tile);
        for (int64_t i = 0; i < count; i++) {
            if (prefetch) {
                const real_t *next = sums + (targets[picked[i + PREFETCH_AHEAD]] - first) * s.width;
                __builtin_prefetch(next);
                __builtin_prefetch(next + s.width - 1);
            }
            const int64_t e = picked[i];
            stored_t weight[2] = {0};
            if (weighted)
                memcpy(weight, (const stored_t *)s.values + (begin + e) * PARTS, PARTS * sizeof *weight);
            add_row(sums + (targets[e] - first) * s.width, weighted ? weight : NULL,
                    (const stored_t *)s.dense.data + sources[e] * s.dense.row, s.width);
        }
    }
}

static void range_task(const void *job_, int64_t task) {
    const scatter_job *job = job_;
    const int64_t low = job->bounds[task], high = job->bounds[task + 1];
    memset(job->sums + (low - job->first) * job->s.width, 0,
           (size_t)((high - low) * job->s.width) * sizeof(real_t));
    if (!job->s.values)
        add_range(job, false, job->s.width, low, high);
    else if (job->s.width == LANES)
        add_range(job, true, LANES, low, high);
    else if (job->s.width == 2 * LANES)
        add_range(job, true, 2 * LANES, low, high);
    else
        add_range(job, true, job->s.width, low, high);
    finish_rows(job, low, high);
}

/* Each result row sums its entries in stored order, so these bounds may depend on the number of threads. */
static void choose_ranges(scatter_job *job) {
    const so_scatter *s = &job->s;
    const int64_t rows = job->end - job->first, bucket_rows = ceil_div(rows, RANGE_BUCKETS);
    const int64_t samples = job->tasks > 1 ? smaller(RANGE_SAMPLES, s->nnz) : 0;
    const double sample_weight = (double)s->nnz / (double)larger(samples, 1);
    int32_t counts[RANGE_BUCKETS] = {0};
    double total = (double)rows, work = 0;
    for (int64_t i = 0; i < samples; i++) {
        const int64_t target = ((const index_t *)s->targets)[i * (s->nnz / samples)];
        if (target >= job->first && target < job->end)
            counts[(target - job->first) / bucket_rows]++, total += sample_weight;
    }
    job->bounds[0] = job->first;
    for (int64_t task = 1, bucket = 0; task < job->tasks; task++) {
        for (; bucket < RANGE_BUCKETS && work < total * (double)task / (double)job->tasks; bucket++)
            work += (double)bucket_rows + counts[bucket] * sample_weight;
        job->bounds[task] = job->first + smaller(bucket * bucket_rows, rows);
    }
    job->bounds[job->tasks] = job->end;
}

STAGE int64_t useful_tasks(const so_scatter *s) {
    return task_count((double)(s->nnz + s->rows) * (2 + (double)s->width / LANES));
}

/* `room` is the number of sums that fit the scratch limit. */
static bool scatter_by_parts(const so_team *team, const so_scatter *s, int64_t room) {
    const int64_t parts = s->nnz < s->rows ? 1 : 2 + 2 * (s->nnz / s->rows / PART_DENSITY);
    const int64_t own = needs_buffer(s->epilogue) ? s->rows : 0, fitting = 1 + (room - own) / s->rows;
    scatter_job job = {.s = *s, .end = s->rows, .out_row = 1};
    /* An even number, so that two threads tie. */
    job.tasks = smaller(smaller(useful_tasks(s), parts), smaller(larger(fitting & -2, 1), MAX_PARTS));
    real_t *scratch = allocate(own + (job.tasks - 1) * s->rows, REAL_BYTES);
    if (!scratch)
        return false;
    job.sums = own ? scratch : s->out;
    job.parts = scratch + own;
    job.merge_tasks = task_count((double)s->rows * (double)job.tasks / 2);
    team->run(part_task, &job, job.tasks);
    team->run(merge_task, &job, job.merge_tasks);
    free(scratch);
    return true;
}

static bool scatter_by_ranges(const so_team *team, const so_scatter *s, int64_t room) {
    /* The room holds half of the sums at least, so two blocks will do: the longer side is halved. */
    const bool halves = IS_HALF && s->rows * s->width > room;
    const int64_t rows = halves && s->rows >= s->width ? ceil_div(s->rows, 2) : s->rows;
    const int64_t width = halves && s->rows < s->width ? ceil_div(s->width, 2) : s->width;
    real_t *scratch = allocate(needs_buffer(s->epilogue) ? rows * width : 0, REAL_BYTES);
    if (!scratch)
        return false;
    scatter_job job = {.s = *s, .out_row = s->width, .sums = needs_buffer(s->epilogue) ? scratch : s->out};
    job.tasks = smaller(useful_tasks(s), smaller(team->size(), MAX_RANGES));
    job.prefetch = prefetch_pays(s->targets, s->nnz, s->rows, s->width * REAL_BYTES);
    for (int64_t column = 0; column < s->width; column += width) {
        job.s.width = smaller(width, s->width - column);
        job.s.dense.data = (stored_t *)s->dense.data + column;
        job.column = column;
        for (job.first = 0; job.first < s->rows; job.first = job.end) {
            job.end = smaller(job.first + rows, s->rows);
            choose_ranges(&job);
            team->run(range_task, &job, job.tasks);
        }
    }
    free(scratch);
    return true;
}

static bool scatter(const so_team *team, const so_scatter *s) {
    const int64_t room = scratch_limit(s->rows * s->width * (int64_t)sizeof(stored_t)) / REAL_BYTES;
    return s->width == 1 && 0 < s->rows && s->rows <= room ? scatter_by_parts(team, s, room)
                                                           : scatter_by_ranges(team, s, room);
}
