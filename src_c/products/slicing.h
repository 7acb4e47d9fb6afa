/* Builds the records that slices.h runs. One pass measures them, and the same code then writes them. */
#pragma once

#include "mv.h"

enum {
    /* Longer rows fill vectors by themselves, and would pad their neighbours. */
    LONGEST_SLICED = 255,
    /* Adjacent rows share their indices if at least this many lanes in 16 then hold an entry. Such a step is
     * about three times as quick as one that looks up each lane, but its padding costs bandwidth. */
    SHARED_FILL = 9,
    /* Entries' worth of padding allowed early in a slice, before the attempt is given up. */
    SHARED_SLACK = 2 * SLICE,
};

typedef struct {
    const index_t *indptr; /* From the window's first row. */
    const index_t *indices;
    const stored_t *values;
    int64_t columns;
    char *bytes; /* NULL while measuring. */
    int64_t size;
} writer;

/* Never +0, which is padding. */
STAGE stored_t value_at(const writer *w, int64_t e) {
    const stored_t padding = 0;
    stored_t value;
    if (w->values && memcmp(w->values + e, &padding, sizeof padding))
        return w->values[e];
    store_one(&value, w->values ? -(real_t)0 : 1);
    return value;
}

/* Adds a record with zeroed steps; returns it, or NULL while measuring. */
static record *add_record(writer *w, record_kind kind, int64_t steps, const uint16_t *rows, int64_t count) {
    const int64_t size =
        (int64_t)sizeof(record) + (kind < LONG_ROWS ? index_bytes(kind, steps) + value_bytes(steps) : 0);
    record *r = w->bytes ? memset(w->bytes + w->size, 0, (size_t)size) : NULL;
    w->size += size;
    if (r) {
        r->kind = kind;
        r->steps = (int32_t)steps;
        for (int64_t lane = 0; count && lane < SLICE; lane++)
            r->rows[lane] = rows[lane < count ? lane : 0];
    }
    return r;
}

STAGE stored_t *values_of(record *r) {
    return (stored_t *)((char *)(r + 1) + index_bytes(r->kind, r->steps));
}

/* Merges SLICE rows from `first` on (column - slope * lane), and writes the steps to `r` if given. Returns
 * their number, or 0 if they would be too empty or would run off the vector. */
STAGE int64_t merge_rows(const writer *w, int64_t first, int64_t slope, record *r) {
    const index_t *indptr = w->indptr + first;
    const int64_t entries = indptr[SLICE] - indptr[0];
    int64_t next[SLICE], keys[SLICE], taken = 0, steps = 0;
    for (int lane = 0; lane < SLICE; lane++)
        next[lane] = indptr[lane];
    for (; taken < entries; steps++) {
        int64_t key = INT64_MAX;
        UNROLL for (int lane = 0; lane < SLICE; lane++) {
            keys[lane] = next[lane] < indptr[lane + 1] ? w->indices[next[lane]] - slope * lane : INT64_MAX;
            key = smaller(key, keys[lane]);
        }
        if (key < 0 || key >= w->columns - slope * (SLICE - 1) ||
            steps * SLICE * SHARED_FILL > 16 * (taken + SHARED_SLACK))
            return 0;
        if (r)
            ((index_t *)(r + 1))[steps] = (index_t)key;
        stored_t *values = r ? values_of(r) + steps * SLICE : NULL;
        UNROLL for (int lane = 0; lane < SLICE; lane++) {
            const bool present = keys[lane] == key;
            if (values && present)
                values[lane] = value_at(w, next[lane]);
            next[lane] += present;
            taken += present;
        }
    }
    return steps * SLICE * SHARED_FILL <= 16 * entries ? steps : 0;
}

static bool add_shared_slice(writer *w, int64_t first) {
    const int64_t entries = w->indptr[first + SLICE] - w->indptr[first];
    if (entries == 0 || entries > INT32_MAX / 2)
        return false;
    int64_t slope = 1, steps = merge_rows(w, first, slope, NULL);
    if (!steps)
        steps = merge_rows(w, first, slope = 0, NULL);
    if (!steps)
        return false;
    uint16_t rows[SLICE];
    for (int lane = 0; lane < SLICE; lane++)
        rows[lane] = (uint16_t)(first + lane);
    record *r = add_record(w, slope ? DIAGONAL_STEPS : COLUMN_STEPS, steps, rows, SLICE);
    if (r)
        merge_rows(w, first, slope, r);
    return true;
}

STAGE int64_t row_length(const writer *w, int64_t row) { return w->indptr[row + 1] - w->indptr[row]; }

/* `rows` begins with the longest. */
static void add_lookup_slice(writer *w, const uint16_t *rows, int64_t count) {
    int64_t low = 0, high = w->columns - 1;
    if (high > UINT16_MAX) {
        low = high, high = 0;
        for (int64_t lane = 0; lane < count && high - low <= UINT16_MAX; lane++) {
            for (int64_t e = w->indptr[rows[lane]]; e < w->indptr[rows[lane] + 1]; e++) {
                low = smaller(low, w->indices[e]);
                high = larger(high, w->indices[e]);
            }
        }
    }
    const bool near = high - low <= UINT16_MAX;
    record *r = add_record(w, near ? NEAR_STEPS : FAR_STEPS, row_length(w, rows[0]), rows, count);
    if (!r)
        return;
    r->base = low;
    stored_t *values = values_of(r);
    for (int64_t lane = 0; lane < count; lane++) {
        for (int64_t e = w->indptr[rows[lane]], end = w->indptr[rows[lane] + 1], at = lane; e < end;
             e++, at += SLICE) {
            if (near)
                ((uint16_t *)(r + 1))[at] = (uint16_t)(w->indices[e] - low);
            else
                ((index_t *)(r + 1))[at] = w->indices[e];
            values[at] = value_at(w, e);
        }
    }
}

/* A counting sort, from the long rows down to those of one entry. Returns how many are long. */
static int64_t sort_by_length(const writer *w, const uint16_t *rows, int64_t count, uint16_t *sorted) {
    enum { LONG = LONGEST_SLICED + 1 };
    int32_t places[LONG + 1] = {0};
    for (int64_t i = 0; i < count; i++)
        places[smaller(row_length(w, rows[i]), LONG)]++;
    const int64_t long_count = places[LONG];
    for (int32_t length = LONG, total = 0; length > 0; length--) {
        total += places[length];
        places[length] = total - places[length];
    }
    for (int64_t i = 0; i < count; i++)
        sorted[places[smaller(row_length(w, rows[i]), LONG)]++] = rows[i];
    return long_count;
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

static void add_window(writer *w, int64_t rows) {
    uint16_t left[WINDOW], sorted[WINDOW];
    int64_t count = 0, empty = 0;
    for (int64_t row = 0; row < rows; row++)
        empty += row_length(w, row) == 0;
    if (empty)
        add_record(w, CLEAR, 0, NULL, 0);
    for (int64_t row = 0; row < rows;) {
        if (row + SLICE <= rows && add_shared_slice(w, row)) {
            row += SLICE;
            continue;
        }
        for (const int64_t next = next_attempt(w, row, rows); row < next; row++) {
            left[count] = (uint16_t)row;
            count += row_length(w, row) > 0;
        }
    }
    const int64_t long_count = sort_by_length(w, left, count, sorted);
    for (int64_t i = 0; i < long_count; i += SLICE)
        add_record(w, LONG_ROWS, smaller(SLICE, long_count - i), sorted + i, smaller(SLICE, long_count - i));
    for (int64_t i = long_count; i < count; i += SLICE)
        add_lookup_slice(w, sorted + i, smaller(SLICE, count - i));
    add_record(w, END_OF_WINDOW, 0, NULL, 0);
}

static void slice_rows(const void *job_, int64_t task, int64_t first, int64_t end, void *scratch) {
    (void)scratch;
    const so_mv *job = job_;
    const so_slices *slices = job->slices;
    writer w = {.indices = job->view.indices, .values = job->values, .columns = job->view.columns};
    w.bytes = slices->bytes ? slices->bytes + slices->starts[task] : NULL;
    for (int64_t window = first; window < end; window += WINDOW) {
        w.indptr = (const index_t *)job->view.indptr + window;
        add_window(&w, smaller(WINDOW, end - window));
    }
    if (!slices->bytes)
        slices->starts[task + 1] = w.size;
}

static bool slice_matrix(const so_team *team, const so_view *view, const void *values,
                         const so_slices *slices) {
    const so_mv job = {.view = *view, .values = values, .slices = slices};
    row_reduction reduction = mv_reduction(&job);
    reduction.whole_rows = slice_rows;
    reduction.piece = NULL; /* Pieces of rows are read from the compressed arrays. */
    if (slices->bytes)
        return reduce_rows(team, &reduction);
    memset(slices->starts, 0, (MAX_TASKS + 1) * sizeof *slices->starts);
    const bool done = reduce_rows(team, &reduction);
    for (int task = 0; task < MAX_TASKS; task++)
        slices->starts[task + 1] += slices->starts[task];
    return done;
}
