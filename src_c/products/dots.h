/* A dot product for each edge: chooses how each side is read, and cuts the edges into tasks. */
#pragma once

#include "dot_loops.h"
#include "realign.h"

enum {
    /* Edges sampled to tell which side has the runs, and how many of them must continue one for it to count.
     */
    RUN_SAMPLES = 64,
    ENOUGH_REPEATS = 44,
};

typedef struct {
    so_dots dots;
    int64_t tasks;
    stored_t *out;
    realignment rhs;
} dots_job;

static void dots_task(const void *job_, int64_t task, int slot) {
    const dots_job *job = job_;
    so_dots d = job->dots;
    d.rhs.data = realigned(&job->rhs, slot);
    const int64_t begin = part_start(d.nnz, job->tasks, task);
    dot_range(&d, begin, part_start(d.nnz, job->tasks, task + 1), job->out + begin * d.groups * PARTS, false);
}

/* How many of a sample of edges have the same row as the edge before. */
static int64_t repeats(const so_side *side, int64_t nnz) {
    const index_t *ids = side->ids;
    int64_t count = 0;
    for (int64_t i = 0, e = 0; ids && nnz > RUN_SAMPLES && i < RUN_SAMPLES; i++, e += nnz / RUN_SAMPLES)
        count += e + 1 < nnz && ids[e] == ids[e + 1];
    return count;
}

static void dots(const so_team *team, const so_dots *d, void *out) {
    const double cycles = (double)d->nnz * (double)d->groups * (3 + (double)d->depth / LANES);
    dots_job job = {.dots = *d, .tasks = short_task_count(cycles, d->nnz), .out = out};
    so_side *lhs = &job.dots.lhs, *rhs = &job.dots.rhs;
    const int64_t lhs_repeats = repeats(lhs, d->nnz), rhs_repeats = repeats(rhs, d->nnz);
    job.dots.has_long_runs = larger(lhs_repeats, rhs_repeats) >= ENOUGH_REPEATS;

    if (rhs_repeats > lhs_repeats)
        *lhs = d->rhs, *rhs = d->lhs;
    choose_prefetch(lhs, d->nnz);
    choose_prefetch(rhs, d->nnz);
    const int slots = slot_count(team, job.tasks);
    job.rhs = (realignment){.source = rhs->data, .rows = rhs->rows, .stride = rhs->row, .width = d->depth};
    if (d->groups == 1)
        realign(team, &job.rhs, d->nnz, rhs->prefetch, slots, d->nnz * PARTS * (int64_t)sizeof(stored_t));
    if ((job.dots.rhs_is_padded = job.rhs.memory))
        rhs->row = padded_row(&job.rhs);
    else
        rhs->prefetch |= rhs->ids && splits_stall(rhs->data, rhs->rows, rhs->row);
    team->run_in_slots(dots_task, &job, job.tasks, slots);
    free(job.rhs.memory);
}
