/* Sparse times dense, row by row: cuts the result's columns into panels, and its rows into tasks. */
#pragma once

#include "common/faults.h"
#include "common/reduction.h"
#include "panel.h"
#include "realign.h"

STAGE so_array advanced(so_array array, int64_t items) {
    if (array.data)
        array.data = item_at(array.data, items, array.real);
    return array;
}

/* Runs near-equal panels over `width` adjacent columns, from those that `base` points at. */
static void run_panels(const panel *base, panel_kind kind, int64_t width, bool padded) {
    panel p = *base;
    if (width < LANES) {
        p.last = p.dense_last = width;
        panel_kernels[kind][0](&p);
        return;
    }
    const int64_t vectors = ceil_div(width, LANES),
                  panels = ceil_div(vectors, kind <= SCALED_SUM ? WIDE_PANEL : NARROW_PANEL);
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
        panel_kernels[kind][n](&p);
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
        .streams = g->streams && !g->out.real,
        .prefetch = g->prefetch && (int64_t)indptr[g->view.rows] + PREFETCH_AHEAD <= g->view.nnz,
    };
    const panel_kind kind = g->reduce == SO_MAX   ? LARGEST
                            : g->reduce == SO_MIN ? SMALLEST
                            : g->weights.data     ? SCALED_SUM
                                                  : PLAIN_SUM;
    const int64_t head_vectors = g->width % LANES ? 0 : g->width / LANES;
    const bool has_heads = IS_FLOAT && kind == SCALED_SUM && (head_vectors == 1 || head_vectors == 2) &&
                           g->dense.group == g->width && g->out.group == g->width && g->weights.group == 1;
    for (int64_t group = 0, heads = 1; group < g->groups; group += heads) {
        p.dense = advanced(g->dense, group * g->dense.group);
        p.weights = advanced(g->weights, group * g->weights.group);
        p.out = advanced(g->out, group * g->out.group);
        if (has_heads) {
            heads = smaller(g->groups - group, NARROW_PANEL / head_vectors);
            heads -= heads > 4 && heads % 2; /* Longer odd panels are too rare to have kernels. */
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

static void gather_whole_rows(const void *job, int64_t task, int64_t first, int64_t end, void *scratch) {
    (void)task, (void)scratch;
    so_gather g = *(const so_gather *)job;
    g.view.indptr = (const index_t *)g.view.indptr + first;
    g.view.rows = end - first;
    g.out = advanced(g.out, first * g.out.row);
    gather_rows(&g);
    finish_streaming();
}

/* A piece's state is its unrounded result, real_t[groups][width]. */
static void gather_piece(const void *job, int64_t row, const index_t span[2], void *state) {
    (void)row;
    so_gather g = *(const so_gather *)job;
    g.view.indptr = span;
    g.view.rows = 1;
    g.out = (so_array){.data = state, .group = g.width, .real = true};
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
    const index_t *indptr = g->view.indptr;
    const real_t divisor = g->reduce == SO_MEAN ? (real_t)(indptr[row + 1] - indptr[row]) : 1;
    for (int64_t group = 0; group < g->groups; group++)
        store_quotients((stored_t *)g->out.data + row * g->out.row + group * g->out.group,
                        (const real_t *)state + group * g->width, g->width, divisor);
}

static bool gather(const so_team *team, const so_gather *request) {
    so_gather g = *request;
    g.prefetch =
        prefetch_pays(g.view.indices, g.view.nnz, g.view.columns, g.dense.row * (int64_t)sizeof(stored_t));
    const int64_t features = g.groups * g.width;
    const bool is_one_run = g.groups == 1 || (g.dense.group == g.width && g.width % LANES == 0);
    stored_t *copy = is_one_run ? realigned(team, g.dense.data, g.view.columns, g.dense.row, features,
                                            g.view.nnz, g.prefetch)
                                : NULL;
    if (copy)
        g.dense.data = copy, g.dense.row = round_up(features, LANES);
    g.dense_is_padded = copy;
    g.prefetch |= splits_stall(g.dense.data, g.view.columns, g.dense.row);
    g.streams =
        g.width % LANES == 0 &&
        streaming_pays(g.out.data, (double)g.view.rows * (double)features * REAL_BYTES,
                       (double)g.view.columns * (double)features * REAL_BYTES + 8. * (double)g.view.nnz);
    const row_reduction reduction = {
        .job = &g,
        .indptr = g.view.indptr,
        .rows = g.view.rows,
        .entry_cycles = (double)g.groups * (1.5 + (double)g.width / LANES),
        .state_bytes = g.groups * g.width * REAL_BYTES,
        .admit = admit_entries,
        .whole_rows = gather_whole_rows,
        .piece = gather_piece,
        .merge = gather_merge,
        .finish = gather_finish,
    };
    const bool done = reduce_rows(team, &reduction);
    free(copy);
    return done;
}
