/* A task's way through its range of strips: band by band, so that a packed band of the dense operand stays in
 * L1 while the tiles of all the strips pass. No result depends on the ranges, so they may follow the team's
 * size. */
#pragma once

#include "panels.h"

enum {
    /* Tasks for each thread, so that those that finish early can help the others. */
    THREAD_TASKS = 16,
    /* A range is not cut for that if a packed row would then serve fewer entries. */
    PACKED_ROW_ENTRIES = 120,
    /* Bands between two looks for Ctrl-C: together they take at most a few milliseconds. */
    UNWATCHED_BANDS = 32,
};

/* How many ranges to make, if each gives `tasks_each` tasks and all of them take one core about `cycles`. */
static int64_t range_count(const so_team *team, const so_plan *plan, int64_t tasks_each, double cycles) {
    const int64_t strips = strips_of(&plan->pattern), fewest = ceil_div(strips, RANGE_STRIPS);
    const int64_t threads = smaller(team->size(), task_count(cycles));
    if (threads == 1 || fewest * tasks_each >= THREAD_TASKS * threads)
        return fewest;
    const int64_t packed_rows =
        smaller(ceil_div(plan->before[strips].tiles, strips) * plan->band, plan->pattern.columns);
    const int64_t most = entries_before(&plan->pattern, strips) / (PACKED_ROW_ENTRIES * packed_rows);
    const int64_t wanted = larger(fewest, smaller(ceil_div(THREAD_TASKS * threads, tasks_each), most));
    return smaller(ceil_div(round_up(wanted * tasks_each, threads), tasks_each), strips);
}

/* A slot's scratch: a band's panel, and then one with the rows of a range. */
static int64_t slot_vectors(const so_plan *plan, int64_t ranges, int64_t width) {
    const int64_t strips = ceil_div(strips_of(&plan->pattern), ranges);
    return (MAX_BAND + strips * STRIP_ROWS) * span_of(width, 0).vectors;
}

typedef struct {
    const so_team *team;
    const so_plan *plan;
    int64_t first, end;         /* Strips. */
    int64_t next[RANGE_STRIPS]; /* Each strip's tile. */
    int64_t band, bands_entered;
    int64_t first_column, end_column; /* The band's. */
} sweep;

static sweep start_sweep(const so_team *team, const so_plan *plan, int64_t ranges, int64_t range) {
    const int64_t strips = strips_of(&plan->pattern);
    sweep s = {.team = team,
               .plan = plan,
               .first = part_start(strips, ranges, range),
               .end = part_start(strips, ranges, range + 1)};
    for (int64_t strip = s.first; strip < s.end; strip++)
        s.next[strip - s.first] = plan->before[strip].tiles;
    return s;
}

STAGE bool is_finished(const sweep *s, int64_t strip) {
    return s->next[strip - s->first] == s->plan->before[strip + 1].tiles;
}

/* Moves on to the next band that a strip has a tile in. Returns false after the last band, or Ctrl-C. */
static bool enter_band(sweep *s) {
    const so_plan *plan = s->plan;
    s->band = INT64_MAX;
    for (int64_t strip = s->first; strip < s->end; strip++) {
        if (!is_finished(s, strip))
            s->band = smaller(s->band, plan->tiles[s->next[strip - s->first]].band);
    }
    if (s->band == INT64_MAX || (++s->bands_entered % UNWATCHED_BANDS == 0 && s->team->interrupted()))
        return false;
    s->first_column = s->band * plan->band;
    s->end_column = smaller(s->first_column + plan->band, plan->pattern.columns);
    return true;
}

/* A strip's tile in the present band; NULL if it has none. */
static const so_tile *take_tile(sweep *s, int64_t strip) {
    int64_t *next = &s->next[strip - s->first];
    return is_finished(s, strip) || s->plan->tiles[*next].band != s->band ? NULL : s->plan->tiles + (*next)++;
}

/* The tile that is likely to follow the one just taken from a strip, or else that one. */
static const so_tile *tile_after(const sweep *s, int64_t strip) {
    const int64_t following = strip + 1 < s->end ? strip + 1 : s->first;
    return s->plan->tiles +
           (is_finished(s, following) ? s->next[strip - s->first] - 1 : s->next[following - s->first]);
}

/* About what a product with operands of that width takes one core. */
static double product_cycles(const so_plan *plan, int64_t width) {
    return 1.5 * plan->pattern.indptr[plan->pattern.rows] * (double)ceil_div(width, LANES);
}

/* Asks for a later segment's items, in an array that begins at `first_entry`. A tile takes a short run from
 * each row, which the hardware does not foresee. The number of lines follows the present segment, whose
 * length the branch predictor has to learn anyway. */
STAGE void prefetch_ahead(const so_segment *segment, const void *items, int64_t first_entry, size_t item_size,
                          int n) {
    /* Far enough to cover memory latency, at the pace of a panel of `n` vectors. */
    const so_segment ahead = segment[n <= 2 ? PLAN_PADDING : PLAN_PADDING / 2];
    const uintptr_t start = (uintptr_t)items + (uintptr_t)(ahead.start - first_entry) * item_size;
    for (uintptr_t at = 0; at < segment->count * item_size; at += CACHE_LINE)
        __builtin_prefetch((const void *)(start + at));
    __builtin_prefetch((const void *)(start + ahead.count * item_size));
}
