/* Dense times dense at a pattern's entries. A task has a range of strips, and takes the depth panel by panel.
 */
#pragma once

#include "common/scratch.h"
#include "sweep.h"
#include "tile_dots.h"

typedef struct {
    const so_team *team;
    const so_plan *plan;
    so_strided lhs, rhs;
    stored_t *out;
    int64_t depth, ranges;
    vec *scratch;
    int64_t slot_vectors; /* In half precision, a slot ends with its range's unrounded totals. */
} masked_job;

static void masked_task(const void *job_, int64_t range, int slot) {
    const masked_job *job = job_;
    const so_plan *plan = job->plan;
    const sweep start = start_sweep(job->team, plan, job->ranges, range);
    const int64_t first_entry = entries_before(&plan->pattern, start.first);
    vec *columns = job->scratch + slot * job->slot_vectors;
    real_t *totals = IS_HALF ? (real_t *)(columns + slot_vectors(plan, job->ranges, job->depth))
                             : (real_t *)(job->out + first_entry);
    for (int64_t panel = 0; panel < panels_in(job->depth); panel++) {
        if (panel && job->team->interrupted())
            return;
        const panel_span span = span_of(job->depth, panel);
        vec *rows = columns + MAX_BAND * span.vectors;
        pack(job->lhs, rows_before(&plan->pattern, start.first), rows_before(&plan->pattern, start.end), span,
             rows);
        for (sweep s = start; enter_band(&s);) {
            pack(job->rhs, s.first_column, s.end_column, span, columns);
            for (int64_t strip = s.first; strip < s.end; strip++) {
                const so_tile *tile = take_tile(&s, strip);
                if (tile)
                    tile_dot_kernels[span.vectors](&(tile_dots){
                        plan->segments + tile->first_segment, plan->offsets + tile->first_offset,
                        tile->blocks, tile->singles, rows + (strip - s.first) * STRIP_ROWS * span.vectors,
                        columns, totals, first_entry, panel > 0});
            }
        }
    }
    if (IS_HALF)
        store_quotients(job->out + first_entry, totals,
                        entries_before(&plan->pattern, start.end) - first_entry, 1);
}

static int64_t most_entries(const so_plan *plan, int64_t ranges) {
    const int64_t strips = strips_of(&plan->pattern);
    int64_t most = 0;
    for (int64_t range = 0; range < ranges; range++)
        most = larger(most, entries_before(&plan->pattern, part_start(strips, ranges, range + 1)) -
                                entries_before(&plan->pattern, part_start(strips, ranges, range)));
    return most;
}

static bool masked_matmul(const so_team *team, const so_plan *plan, so_strided lhs, so_strided rhs,
                          int64_t depth, void *out) {
    const double cycles = product_cycles(plan, depth);
    int64_t ranges = range_count(team, plan, 1, cycles);
    const int slots = slot_count(team, smaller(ranges, task_count(cycles)));
    /* Shorter ranges keep the unrounded totals within the limit on scratch memory. */
    const int64_t result_bytes = plan->pattern.indptr[plan->pattern.rows] * (int64_t)sizeof(stored_t);
    const int64_t slot_entries = (result_bytes / slots + THREAD_SCRATCH_BYTES / 2) / REAL_BYTES;
    while (IS_HALF && ranges < strips_of(&plan->pattern) && most_entries(plan, ranges) > slot_entries)
        ranges = smaller(2 * ranges, strips_of(&plan->pattern));
    const int64_t vectors =
        slot_vectors(plan, ranges, depth) + (IS_HALF ? ceil_div(most_entries(plan, ranges), LANES) : 0);
    vec *scratch = allocate(slots * vectors, sizeof(vec));
    if (!scratch)
        return false;
    const masked_job job = {team, plan, lhs, rhs, out, depth, ranges, scratch, vectors};
    team->run_in_slots(masked_task, &job, ranges, slots);
    free(scratch);
    return true;
}
