/* Sparse times dense, row by row: cuts the result's columns into panels, and its rows into tasks. */
#pragma once

#include "common/faults.h"
#include "common/long_sums.h"
#include "common/reduction.h"
#include "panel.h"
#include "realign.h"
#include "unrounded.h"

STAGE so_array advanced(so_array array, int64_t items) {
    if (array.data)
        array.data = item_at(array.data, items, array.is_accumulator);
    return array;
}

/* A panel of one row, whose entries are taken a chain at a time. */
KERNEL void sum_long_row(const panel *p, panel_kind kind, int64_t vectors) {
    vec part[WIDE_PANEL] = {{0}}, high[WIDE_PANEL] = {{0}}, low[WIDE_PANEL] = {{0}};
    const int64_t items = vectors ? p->last + LANES : p->last, begin = p->indptr[0], end = p->indptr[1];
    index_t span[2] = {0, (index_t)begin};
    panel chain = *p;
    chain.indptr = span, chain.out = (so_array){.data = part, .is_accumulator = true};
    chain.mean = chain.add_to_out = chain.streams = false;
    while (span[1] < end) {
        span[0] = span[1], span[1] = (index_t)smaller((int64_t)span[0] + LONGEST_CHAIN, end);
        run_panel(&chain, kind, vectors);
        for (int64_t i = 0; i * LANES < items; i++) {
            low[i] += part[i];
            carry(high + i, low + i);
        }
    }
    for (int64_t i = 0, at = 0; at < items; i++, at += LANES) {
        const int64_t count = smaller(LANES, items - at);
        vec sums = p->mean ? high[i] / (real_t)(end - begin) : high[i];
        if (p->add_to_out)
            sums += load_real_first((const real_t *)p->out.data + at, count);
        store_as(p->out.data, at, sums, count, p->out.is_accumulator);
    }
}

/* Runs a panel over its rows. Those that are too long for one chain of additions are taken apart. */
static void run_rows(const panel *p, panel_kind kind, int64_t vectors) {
    if (!LIMITS_CHAINS || !p->has_long_sums) {
        run_panel(p, kind, vectors);
        return;
    }
    panel some = *p;
    for (int64_t row = 0; row < p->rows; row += some.rows) {
        const int64_t short_rows = next_long_row(p->indptr, row, p->rows, LONGEST_CHAIN) - row;
        some.indptr = p->indptr + row, some.rows = larger(short_rows, 1);
        some.out = advanced(p->out, row * p->out.row);
        short_rows ? run_panel(&some, kind, vectors) : sum_long_row(&some, kind, vectors);
    }
}

/* Runs near-equal panels over `width` adjacent columns, from those that `base` points at. */
static void run_panels(const panel *base, panel_kind kind, int64_t width, bool padded) {
    panel p = *base;
    if (width < LANES) {
        p.last = p.dense_last = width;
        run_rows(&p, kind, 0);
        return;
    }
    const int64_t vectors = ceil_div(width, LANES),
                  panels = ceil_div(vectors, kind == SCALED_SUM ? WIDE_PANEL : NARROW_PANEL);
    for (int64_t i = 0; i < panels; i++) {
        const int64_t first = part_start(vectors, panels, i), n = part_start(vectors, panels, i + 1) - first;
        const int64_t column = first * LANES;
        p.dense = advanced(base->dense, column);
        p.out = advanced(base->out, column);
        p.last = smaller((n - 1) * LANES, width - LANES - column);
        p.dense_last = padded ? (n - 1) * LANES : p.last;
        /* A row takes too long for half a line to wait for its other half. */
        p.streams =
            base->streams &&
            ((uintptr_t)p.out.data | (uintptr_t)(p.out.row * REAL_BYTES | n * VECTOR_BYTES)) % CACHE_LINE ==
                0;
        const bool is_whole = panel_kernels[kind][n] && p.dense_last == (n - 1) * LANES;
        const bool shifts = may_shift(kind) && is_whole && p.dense.row % LANES == 0;
        p.shift = shifts ? (int)((uintptr_t)p.dense.data % CACHE_LINE / REAL_BYTES) : 0;
        p.dense = advanced(p.dense, -p.shift);
        run_rows(&p, kind, n);
    }
}

static void gather_rows(const so_gather *g) {
    const index_t *indptr = g->view.indptr;
    panel p = {
        .indptr = indptr,
        .indices = g->view.indices,
        .order = g->view.order,
        .rows = g->view.rows,
        .dense = g->dense,
        .weights = g->weights,
        .out = g->out,
        .mean = g->reduce == SO_MEAN,
        .add_to_out = g->add_to_out,
        .streams = g->streams && !g->out.is_accumulator,
        .prefetch = g->prefetch && (int64_t)indptr[g->view.rows] + MOST_AHEAD <= g->view.nnz,
        .has_long_sums = (g->reduce == SO_SUM || g->reduce == SO_MEAN) &&
                         next_long_row(indptr, 0, g->view.rows, LONGEST_CHAIN) < g->view.rows,
    };
    const panel_kind kind = g->reduce == SO_MAX   ? LARGEST
                            : g->reduce == SO_MIN ? SMALLEST
                            : g->weights.data     ? SCALED_SUM
                                                  : PLAIN_SUM;
    const int64_t head_vectors = g->width % LANES ? 0 : g->width / LANES;
    const bool has_heads = panel_kernels[HEADS_SUM][2] && kind == SCALED_SUM &&
                           (head_vectors == 1 || head_vectors == 2) && g->dense.group == g->width &&
                           g->out.group == g->width && g->weights.group == 1;
    for (int64_t group = 0, heads = 1; group < g->groups; group += heads) {
        p.dense = advanced(g->dense, group * g->dense.group);
        p.weights = advanced(g->weights, group * g->weights.group);
        p.out = advanced(g->out, group * g->out.group);
        if (has_heads) {
            heads = smaller(g->groups - group, NARROW_PANEL / head_vectors);
            while (heads & (heads - 1)) /* Only powers of two have kernels. */
                heads &= heads - 1;
        }
        run_panels(&p,
                   heads == 1          ? kind
                   : head_vectors == 1 ? HEADS_SUM
                                       : PAIRS_SUM,
                   heads * g->width, g->dense_is_padded);
    }
}

/* For any job that begins with its view. */
static bool admit_entries(const void *job, int64_t begin, int64_t end) {
    const so_view *view = job;
    return admit_indices(view->indices, begin, end, view->columns, view->fault);
}

/* The same product, for the rows [first, end) alone. */
STAGE so_gather some_rows(so_gather g, int64_t first, int64_t end) {
    g.view.indptr = (const index_t *)g.view.indptr + first;
    g.view.rows = end - first;
    g.out = advanced(g.out, first * g.out.row);
    return g;
}

/* A band is as many of a group's columns as one pass over the entries can sum. */
STAGE int64_t band_count(const so_gather *g) { return ceil_div(g->width, WIDE_PANEL * LANES); }
STAGE int64_t band_start(const so_gather *g, int64_t band) {
    return smaller(part_start(ceil_div(g->width, LANES), band_count(g), band) * LANES, g->width);
}

/* The same product, for one group alone. */
STAGE so_gather one_group(so_gather g, int64_t group) {
    g.groups = 1;
    g.dense = advanced(g.dense, group * g.dense.group);
    g.weights = advanced(g.weights, group * g.weights.group);
    g.out = advanced(g.out, group * g.out.group);
    return g;
}

/* The same product, for one band of its only group. */
STAGE so_gather one_band(so_gather g, int64_t band) {
    const int64_t column = band_start(&g, band);
    g.width = band_start(&g, band + 1) - column;
    g.dense = advanced(g.dense, column);
    g.out = advanced(g.out, column);
    return g;
}

typedef struct {
    so_gather g;
    int64_t tasks; /* Unless reduce_rows cuts the work. */
    realignment dense;
} gather_job;

/* The rows [first, end) of one band, for a product with one group. */
static void gather_band(const so_gather *whole, int64_t band, int64_t first, int64_t end) {
    const so_gather columns = one_band(*whole, band);
    const int64_t step = whole->epilogue ? BUFFERED_SUMS / columns.width : end - first;
    _Alignas(CACHE_LINE) real_t sums[BUFFERED_SUMS];
    for (int64_t row = first; row < end; row += step) {
        so_gather g = some_rows(columns, row, smaller(row + step, end));
        if (g.epilogue)
            g.out = (so_array){.data = sums, .row = g.width, .is_accumulator = true};
        gather_rows(&g);
        if (g.epilogue)
            store_block(g.epilogue, sums,
                        (result_block){row, g.view.rows, band_start(whole, band), g.width, whole->out.row},
                        whole->out.data);
    }
}

static void gather_whole_rows(const void *job, int64_t task, int64_t first, int64_t end, void *scratch) {
    (void)task, (void)scratch;
    const so_gather g = some_rows(*(const so_gather *)job, first, end);
    if (g.epilogue) {
        for (int64_t band = 0; band < band_count(&g); band++)
            gather_band(job, band, first, end);
        return;
    }
    gather_rows(&g);
    finish_streaming();
}

static void gather_bands(const void *job_, int64_t task) {
    const gather_job *job = job_;
    const int64_t bands = band_count(&job->g), total = job->g.groups * bands;
    for (int64_t i = part_start(total, job->tasks, task); i < part_start(total, job->tasks, task + 1); i++) {
        const so_gather group = one_group(job->g, i / bands);
        gather_band(&group, i % bands, 0, group.view.rows);
    }
    finish_streaming();
}

/* Whether a row has so much of the work that it must be cut. Beside a small operand that is read often, only
 * duplicates can make one. */
static bool has_giant_row(const so_view *view) {
    enum { PARTS_SAMPLED = 16 };
    for (int64_t part = 1, before = 0, row; part <= PARTS_SAMPLED; part++, before = row) {
        if ((row = first_row_of(view->indptr, view->rows, PARTS_SAMPLED, part)) == before)
            return true;
    }
    return false;
}

/* Whole rows, from the slot's own copy of the operand if there is one. */
static void gather_from_own_copy(const void *job_, int64_t task, int slot) {
    const gather_job *job = job_;
    so_gather g = job->g;
    const index_t *indptr = g.view.indptr;
    const int64_t first = first_row_of(indptr, g.view.rows, job->tasks, task);
    const int64_t end = first_row_of(indptr, g.view.rows, job->tasks, task + 1);
    if (first < end && admit_entries(&g, indptr[first], indptr[end])) {
        g.dense.data = (void *)realigned(&job->dense, slot);
        gather_whole_rows(&g, task, first, end, NULL);
    }
}

/* A piece's state is its unrounded result, real_t[groups][width]. */
static void gather_piece(const void *job, int64_t row, const index_t span[2], void *state) {
    (void)row;
    so_gather g = *(const so_gather *)job;
    g.view.indptr = span;
    g.view.rows = 1;
    g.out = (so_array){.data = state, .group = g.width, .is_accumulator = true};
    g.reduce = g.reduce == SO_MEAN ? SO_SUM : g.reduce;
    gather_rows(&g);
}

static void gather_merge(const void *job, void *state, void *later) {
    const so_gather *g = job;
    real_t *merged = state;
    const real_t *more = later;
    if (g->reduce == SO_SUM || g->reduce == SO_MEAN)
        add_reals(merged, more, g->groups * g->width);
#if IS_FLOAT
    else
        for (int64_t i = 0; i < g->groups * g->width; i += LANES)
            store_real(merged + i, extreme(load_real(merged + i), load_real(more + i), g->reduce == SO_MAX));
#endif
}

static void gather_finish(const void *job, int64_t row, void *state) {
    const so_gather *g = job;
    if (g->epilogue) {
        store_block(g->epilogue, state, (result_block){row, 1, 0, g->width, g->out.row}, g->out.data);
        return;
    }
    const index_t *indptr = g->view.indptr;
    const real_t divisor = g->reduce == SO_MEAN ? (real_t)(indptr[row + 1] - indptr[row]) : 1;
    for (int64_t group = 0; group < g->groups; group++)
        store_quotients((stored_t *)g->out.data + row * g->out.row + group * g->out.group,
                        (const real_t *)state + group * g->width, g->width, divisor);
}

STAGE int64_t result_bytes(const so_gather *g) {
    return g->view.rows * g->groups * g->width * (int64_t)sizeof(stored_t);
}

STAGE double entry_cycles(const so_gather *g) { return (double)g->groups * (1.5 + (double)g->width / LANES); }

STAGE int64_t gather_tasks(const so_gather *g) {
    return task_count((double)(g->view.nnz + g->view.rows * ROW_WEIGHT) * entry_cycles(g));
}

STAGE bool streams_result(const so_gather *g) {
    const double row_bytes = (double)(g->groups * g->width) * REAL_BYTES;
    return g->width % LANES == 0 &&
           streaming_pays(g->out.data, (double)g->view.rows * row_bytes,
                          (double)g->view.columns * row_bytes + 8. * (double)g->view.nnz);
}

/* A prefetch doubles the instructions for a row of one cache line, and without it many such loads are in
 * flight. So those rows get none until the operand has this size. */
enum { NARROW_CACHED_BYTES = 2 << 20 };

/* Fills in the kernel's own choices. */
static void choose_access(const so_team *team, gather_job *job, int slots) {
    so_gather *g = &job->g;
    const so_view *view = &g->view;
    const int64_t row_bytes = llabs(g->dense.row) * (int64_t)sizeof(stored_t);
    const bool jumps = prefetch_pays(view->indices, view->nnz, view->columns, row_bytes);
    g->prefetch = jumps && (row_bytes > CACHE_LINE || view->columns * row_bytes > NARROW_CACHED_BYTES);
    if (g->groups == 1 || (g->dense.group == g->width && g->width % LANES == 0))
        realign(team, &job->dense, view->nnz, jumps, slots, result_bytes(g));
    if ((g->dense_is_padded = job->dense.memory))
        g->dense.row = padded_row(&job->dense);
    else if (!CAN_SHIFT || g->dense.row % LANES)
        g->prefetch |= splits_stall(g->dense.data, view->columns, g->dense.row);
    g->streams = streams_result(g);
}

static bool gather_by_reduction(const so_team *team, gather_job *job) {
    const so_gather *g = &job->g;
    job->g.dense.data = (void *)realigned(&job->dense, 0);
    const row_reduction reduction = {
        .job = job,
        .indptr = g->view.indptr,
        .rows = g->view.rows,
        .entry_cycles = entry_cycles(g),
        .state_bytes = g->groups * g->width * REAL_BYTES,
        .result_bytes = result_bytes(g),
        .admit = admit_entries,
        .whole_rows = gather_whole_rows,
        .piece = gather_piece,
        .merge = gather_merge,
        .finish = gather_finish,
    };
    /* A few wide rows are better shared out by their columns, which needs no states. */
    const bool by_columns = g->groups * g->width / (WIDE_PANEL * LANES) > most_stretches(&reduction);
    job->tasks = smaller(g->groups * band_count(g), job->tasks);
    if (by_columns && admit_entries(g, 0, g->view.nnz))
        team->run(gather_bands, job, job->tasks);
    return by_columns || reduce_rows(team, &reduction);
}

static bool gather(const so_team *team, const so_gather *g) {
    gather_job job = {*g,
                      gather_tasks(g),
                      {.source = g->dense.data,
                       .rows = g->view.columns,
                       .stride = g->dense.row,
                       .width = g->groups * g->width}};
    const bool by_slots = suits_own_copies(&job.dense, g->view.nnz) && !has_giant_row(&g->view);
    const int slots = by_slots ? slot_count(team, job.tasks) : 1;
    choose_access(team, &job, slots);
    bool done = true;
    if (by_slots)
        team->run_in_slots(gather_from_own_copy, &job, job.tasks, slots);
    else
        done = gather_by_reduction(team, &job);
    free(job.dense.memory);
    return done;
}
