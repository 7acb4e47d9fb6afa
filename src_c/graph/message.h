/* One vector of an edge's message. */
#pragma once

#include "graph.h"
#include "products/sides.h"

STAGE index_t edge_at(const so_view *view, int64_t position) { return (index_t)id_at(view->order, position); }

STAGE vec combine(so_message op, vec a, vec b) {
    switch (op) {
    case SO_ADD: return a + b;
    case SO_SUB: return a - b;
    case SO_MUL: return a * b;
    case SO_DIV: return a / b;
    default: return a;
    }
}

/* `count` items from `at` along a run, or the run's one item in every lane. */
STAGE vec load_run(const stored_t *run, bool advances, int64_t at, int64_t count) {
    return !advances ? load_splat(run) : count == LANES ? load(run + at) : load_first(run + at, count);
}

/* How many items of a side's row the message reads. */
STAGE int64_t items_read(const so_messages *m, const so_side *side, bool advances) {
    return side->offsets[m->groups - 1] + (advances ? m->width : 1);
}

STAGE void prefetch_sides(const so_messages *m, int64_t e, int64_t lhs_items, int64_t rhs_items) {
    if (m->lhs.prefetch)
        prefetch_row(&m->lhs, e, lhs_items);
    if (m->rhs.prefetch)
        prefetch_row(&m->rhs, e, rhs_items);
}

static inline so_messages with_prefetch(const so_messages *request) {
    so_messages m = *request;
    choose_prefetch(&m.lhs, m.nnz);
    if (m.op != SO_COPY)
        choose_prefetch(&m.rhs, m.nnz);
    return m;
}

static inline double message_cycles(const so_messages *m) {
    return 2 + (double)m->groups * (1 + 1.5 * (double)m->width / LANES);
}
