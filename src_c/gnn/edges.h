/* Walking a graph in tasks of whole rows. */
#pragma once

#include "common/locality.h"
#include "common/long_sums.h"
#include "common/reduction.h"
#include "gnn.h"

enum {
    /* Rough costs, which only decide how many tasks there are. */
    EDGE_CYCLES = 10,
    VECTOR_CYCLES = 4,
    /* Vectors of a row that are summed side by side: more would not stay in AVX2's registers. */
    PANEL = 4,
};

typedef struct {
    const index_t *indptr, *ids, *order;
    int64_t rows, nnz, tasks;
} edges;

static edges edges_of(const so_view *view, int64_t width) {
    const double work = (double)(view->nnz + view->rows * ROW_WEIGHT);
    const int64_t tasks = task_count(work * (double)(EDGE_CYCLES + VECTOR_CYCLES * ceil_div(width, LANES)));
    return (edges){view->indptr, view->indices, view->order, view->rows, view->nnz, tasks};
}

STAGE int64_t task_row(const edges *g, int64_t task) {
    return task ? first_row_of(g->indptr, g->rows, g->tasks, task) : 0;
}

STAGE int64_t edge_at(const edges *g, int64_t position) { return id_at(g->order, position); }

STAGE int64_t ahead_of(const edges *g, int64_t position) {
    return smaller(position + PREFETCH_AHEAD, g->nnz - 1);
}

/* `load_first`, without a mask where the count is known to fill the vector. */
STAGE vec load_run(const real_t *source, int64_t count) {
    return __builtin_constant_p(count) && count == LANES ? load(source) : load_first(source, count);
}

/* How many lanes of the vector at `offset` lie within a run of `width` items. */
STAGE int64_t lanes_at(int64_t offset, int64_t width) { return larger(smaller(width - offset, LANES), 0); }

STAGE vec leaky_slopes(vec x, real_t slope) { return SELECT(x > 0, splat(1), splat(slope)); }
