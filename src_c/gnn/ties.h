/* Sums over the edges whose two ends are equal, from which a maximum's gradient is shared among its ties. */
#pragma once

#include "edges.h"

typedef struct {
    edges g;
    const real_t *sources, *destinations, *terms;
    int64_t width;
    real_t *out;
} ties_job;

/* The first `width` items, up to a panel's worth, from `offset` on. */
STAGE void sum_tied_panel(const ties_job *job, int64_t row, int64_t offset, int64_t width) {
    const edges *g = &job->g;
    const int64_t start = row * job->width + offset;
    vec own[PANEL] = {0}, sums[PANEL] = {0}, high[PANEL] = {0};
    UNROLL for (int i = 0; i < PANEL; i++) {
        if (i * LANES < width)
            own[i] = load_first(job->destinations + start + i * LANES, lanes_at(i * LANES, width));
    }
    for (int64_t p = g->indptr[row]; p < g->indptr[row + 1]; p++) {
        const int64_t other = g->ids[p] * job->width + offset;
        const int64_t ahead = g->ids[ahead_of(g, p)] * job->width + offset;
        UNROLL for (int i = 0; i < PANEL; i++) {
            const int64_t at = i * LANES, count = lanes_at(at, width);
            if (!count)
                continue;
            __builtin_prefetch(job->sources + ahead + at);
            if (job->terms)
                __builtin_prefetch(job->terms + ahead + at);
            const vec term = job->terms ? load_first(job->terms + other + at, count) : splat(1);
            sums[i] += SELECT(load_first(job->sources + other + at, count) == own[i], term, splat(0));
        }
        if (ends_chain(p))
            carry_vectors(high, sums, PANEL);
    }
    settle_vectors(high, sums, PANEL);
    UNROLL for (int i = 0; i < PANEL; i++) {
        if (i * LANES < width)
            store_first(job->out + start + i * LANES, sums[i], lanes_at(i * LANES, width));
    }
}

static void ties_task(const void *context, int64_t task) {
    const ties_job job = *(const ties_job *)context;
    const int64_t end = task_row(&job.g, task + 1), whole = job.width - job.width % (PANEL * LANES);
    for (int64_t row = task_row(&job.g, task); row < end; row++) {
        for (int64_t offset = 0; offset < whole; offset += PANEL * LANES)
            sum_tied_panel(&job, row, offset, PANEL * LANES);
        if (whole < job.width)
            sum_tied_panel(&job, row, whole, job.width - whole);
    }
}

static void sum_at_ties(const so_team *team, const so_view *view, const void *sources,
                        const void *destinations, const void *terms, int64_t width, void *out) {
    const ties_job job = {edges_of(view, width), sources, destinations, terms, width, out};
    team->run(ties_task, &job, job.g.tasks);
}
