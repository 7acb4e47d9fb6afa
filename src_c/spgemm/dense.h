/* The product as a dense array. A row of it is its own accumulator, unless it is in half precision. */
#pragma once

#include "workspace.h"

typedef struct {
    const so_product *p;
    stored_t *out;
} dense_job;

static void dense_task(const void *job_, workspace *w, int64_t task) {
    const dense_job *job = job_;
    const so_product *p = job->p;
    for (int64_t row = p->cut->first_row[task]; row < p->cut->first_row[task + 1] && !is_stopped(&w->tile);
         row++) {
        stored_t *out = job->out + row * p->b.columns * PARTS;
        number *sums = IS_HALF ? w->sums.data : (void *)out;
        memset(sums, 0, (size_t)p->b.columns * sizeof *sums);
        start_row(p, &w->tile, row);
        add_row_terms(p, w, sums);
        if (IS_HALF)
            store_quotients(out, (real_t *)sums, p->b.columns, 1);
    }
}

static bool multiply_dense(const so_team *team, const so_product *p, void *out) {
    const dense_job job = {p, out};
    const crew c = {dense_task, &job, slot_count(team, p->cut->tasks), .sums = IS_HALF ? p->b.columns + 1 : 0,
                    .drawn = most_drawn_columns(p, p->cut->terms)};
    return run_crew(team, c, p->cut->tasks);
}
