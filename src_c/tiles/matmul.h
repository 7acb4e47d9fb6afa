/* Sparse times dense. A task has one item, one panel of its columns, and a range of strips. */
#pragma once

#include "results.h"
#include "sweep.h"
#include "tile_product.h"
#include "windows.h"

typedef struct {
    const so_team *team;
    const so_plan *plan;
    const stored_t *values;
    so_strided dense, out;
    const so_windows *windows;
    const so_epilogue *epilogue;
    int64_t width, ranges;
    vec *scratch;
} matmul_job;

static so_strided matrix_in(so_strided stack, int64_t item) {
    stack.data = (stored_t *)stack.data + item * stack.item;
    return stack;
}

static void matmul_task(const void *job_, int64_t task, int slot) {
    const matmul_job *job = job_;
    const so_plan *plan = job->plan;
    const int64_t panels = panels_in(job->width);
    const panel_span span = span_of(job->width, task % panels);
    vec *panel = job->scratch + slot * slot_vectors(plan, job->ranges, job->width);
    const int64_t item = task / panels / job->ranges;
    const so_strided dense = matrix_in(job->dense, item), out = matrix_in(job->out, item);
    sweep s = start_sweep(job->team, plan, job->ranges, task / panels % job->ranges);
    window_corners corners[PANEL_VECTORS];
    if (job->windows)
        find_corners(job->windows, span, corners);
    while (enter_band(&s)) {
        if (job->windows)
            pack_windows(dense, job->windows, corners, s.first_column, s.end_column, span, panel);
        else
            pack(dense, s.first_column, s.end_column, span, panel);
        for (int64_t strip = s.first; strip < s.end; strip++) {
            const so_tile *tile = take_tile(&s, strip);
            if (!tile)
                continue;
            const so_tile *next = tile_after(&s, strip);
            vec *sums = panel + (MAX_BAND + (strip - s.first) * STRIP_ROWS) * span.vectors;
            tile_products[span.vectors](
                &(tile_product){plan->segments + tile->first_segment, plan->offsets + tile->first_offset,
                                tile->blocks, tile->singles, job->values, panel, sums,
                                plan->segments + next->first_segment, plan->offsets + next->first_offset});
            if (is_finished(&s, strip))
                store_strip(sums, job->epilogue, out, rows_before(&plan->pattern, strip),
                            rows_before(&plan->pattern, strip + 1), span);
        }
    }
}

static bool matmul(const so_team *team, const so_plan *plan, const void *values, so_strided dense,
                   const so_windows *windows, int64_t items, int64_t width, const so_epilogue *epilogue,
                   so_strided out) {
    const double cycles = (double)items * product_cycles(plan, width);
    const int64_t panels = items * panels_in(width), ranges = range_count(team, plan, panels, cycles);
    const int64_t tasks = ranges * panels;
    const int slots = slot_count(team, smaller(tasks, task_count(cycles)));
    vec *scratch = allocate(slots * slot_vectors(plan, ranges, width), sizeof(vec));
    if (!scratch)
        return false;
    const matmul_job job = {team, plan, values, dense, out, windows, epilogue, width, ranges, scratch};
    team->run_in_slots(matmul_task, &job, tasks, slots);
    free(scratch);
    return true;
}
