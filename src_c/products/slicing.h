/* Builds the records that slices.h runs. One pass measures them, and the same code then writes them. */
#pragma once

#include <stdatomic.h>

#include "mv.h"
#include "segments.h"

enum {
    /* Adjacent rows share their indices if at least this many lanes in 16 then hold an entry. Such a step is
     * about three times as quick as one that looks up each lane, but its padding costs bandwidth. */
    SHARED_FILL = 9,
    /* Entries' worth of padding allowed early in a slice, before the attempt is given up. */
    SHARED_SLACK = 2 * SLICE,
};

STAGE bool is_full_enough(int64_t steps, int64_t entries) {
    return steps * SLICE * SHARED_FILL <= 16 * entries;
}

/* Merges SLICE rows from `first` on (column - slope * lane), and writes the steps' indices and values if
 * given room. Returns their number, or 0 if they would be too empty or would run off the vector. */
KERNEL int64_t merge_rows(const writer w, int64_t first, index_t slope, index_t *indices, stored_t *values) {
    const index_t *indptr = w.indptr + first, spent = INT32_MAX;
    index_t next[SLICE], keys[SLICE], key = spent;
    for (int lane = 0; lane < SLICE; lane++) {
        next[lane] = indptr[lane];
        keys[lane] = next[lane] < indptr[lane + 1] ? w.indices[next[lane]] - slope * lane : spent;
        key = keys[lane] < key ? keys[lane] : key;
    }
    int64_t taken = 0, steps = 0;
    for (; key != spent; steps++) {
        if (key < 0 || key >= w.columns - slope * (SLICE - 1) || !is_full_enough(steps, taken + SHARED_SLACK))
            return 0;
        if (indices)
            indices[steps] = key;
        index_t least = spent;
        for (int lane = 0; lane < SLICE; lane++) {
            if (keys[lane] == key) {
                if (indices)
                    values[steps * SLICE + lane] = value_at(&w, next[lane]);
                keys[lane] = ++next[lane] < indptr[lane + 1] ? w.indices[next[lane]] - slope * lane : spent;
                taken++;
            }
            least = keys[lane] < least ? keys[lane] : least;
        }
        key = least;
    }
    return is_full_enough(steps, taken) ? steps : 0;
}

static bool add_shared_slice(writer *w, int64_t first) {
    const int64_t entries = w->indptr[first + SLICE] - w->indptr[first];
    int64_t longest = 0;
    for (int lane = 0; lane < SLICE; lane++)
        longest = larger(longest, row_length(w, first + lane));
    /* A slice sums each row in two chains. */
    if (entries == 0 || entries > INT32_MAX / 2 || is_long_sum(longest / 2) ||
        !is_full_enough(longest, entries))
        return false;
    index_t slope = 1;
    int64_t steps = merge_rows(*w, first, slope, NULL, NULL);
    if (!steps)
        steps = merge_rows(*w, first, slope = 0, NULL, NULL);
    if (!steps)
        return false;
    const record r = {first, slope ? DIAGONAL_STEPS : COLUMN_STEPS, (int32_t)steps, 1};
    char *body = add_record(w, r, shared_index_bytes(steps) + steps * SLICE * (int64_t)sizeof(stored_t));
    if (body)
        merge_rows(*w, first, slope, (index_t *)body, (stored_t *)(body + shared_index_bytes(steps)));
    return true;
}

STAGE bool resembles_previous(const writer *w, int64_t row) {
    const int64_t length = row_length(w, row);
    return length && length == row_length(w, row - 1) &&
           w->indices[w->indptr[row]] == w->indices[w->indptr[row - 1]];
}

/* Where to try next, after the rows from `first` would not share: at the start of a block that they cut. */
static int64_t next_attempt(const writer *w, int64_t first, int64_t rows) {
    int64_t next = first + SLICE;
    while (next < rows && next > first && resembles_previous(w, next))
        next--;
    return smaller(next > first ? next : first + SLICE, rows);
}

static void add_window(writer *w, segment_table *table, int64_t rows) {
    uint16_t left[WINDOW];
    int64_t count = 0;
    for (int64_t row = 0; row < rows;) {
        if (row + SLICE <= rows && add_shared_slice(w, row)) {
            row += SLICE;
            continue;
        }
        for (const int64_t next = next_attempt(w, row, rows); row < next; row++) {
            left[count] = (uint16_t)row;
            count += row_length(w, row) > 0 && !(LIMITS_CHAINS && row_length(w, row) > LONGEST_SLICED_ROW);
        }
    }
    if (count)
        add_segments(w, table, left, count);
    add_record(w, (record){.kind = END_OF_WINDOW}, 0);
}

typedef struct {
    so_mv mv;
    atomic_bool *is_short_of_memory;
} slicing_job;

static void slice_rows(const void *job_, int64_t task, int64_t first, int64_t end, void *scratch) {
    (void)scratch;
    const so_mv *job = job_;
    const so_slices *slices = job->slices;
    segment_table *table = malloc(sizeof *table);
    if (!table) {
        *((const slicing_job *)job_)->is_short_of_memory = true;
        return;
    }
    writer w = {.indices = job->view.indices, .values = job->values, .columns = job->view.columns};
    w.bytes = slices->bytes ? slices->bytes + slices->starts[task] : NULL;
    for (int64_t window = first; window < end; window += WINDOW) {
        w.indptr = (const index_t *)job->view.indptr + window;
        add_window(&w, table, smaller(WINDOW, end - window));
    }
    free(table);
    if (!slices->bytes)
        slices->starts[task + 1] = w.size;
}

static bool slice_matrix(const so_team *team, const so_view *view, const void *values,
                         const so_slices *slices) {
    atomic_bool is_short_of_memory = false;
    const slicing_job job = {{.view = *view, .values = values, .slices = slices}, &is_short_of_memory};
    row_reduction reduction = mv_reduction(&job.mv);
    reduction.whole_rows = slice_rows;
    reduction.piece = NULL; /* Pieces of rows are read from the compressed arrays. */
    if (slices->bytes)
        return reduce_rows(team, &reduction) && !is_short_of_memory;
    memset(slices->starts, 0, (MAX_TASKS + 1) * sizeof *slices->starts);
    const bool done = reduce_rows(team, &reduction) && !is_short_of_memory;
    for (int task = 0; task < MAX_TASKS; task++)
        slices->starts[task + 1] += slices->starts[task];
    return done;
}
