/* The repacked form of a matrix for mv, and its kernel.
 *
 * SLICE rows go side by side, one in each lane, and advance a step at a time. A task's rows are cut into
 * windows, and a window is a stream of records. Adjacent rows that look alike share one index for each step.
 * The others are cut into segments, whose lanes each look up their own item of x, and add their sum to their
 * row's. Segments may be taken a band of columns at a time, so that the look-ups stay in L1.
 *
 * Lanes with no entry at a step hold +0, and a stored zero is -0, which gives the same sums. Padding changes
 * a sum only if x is infinite or NaN there, and then it gives NaN. So no lane is masked until a slice ends
 * with a NaN; from that slice on, the window masks its padding. */
#pragma once

#include "common/reduction.h"
#include "row_dot.h"

enum {
    SLICE = 8,
    SLICE_VECTORS = SLICE / LANES,
    /* Longer windows read each band of x for more rows; shorter ones leave more of L1 to the band. */
    WINDOW = 2048,
    RECORD_ALIGNMENT = 32,
    /* Longer segments add to their rows less often; shorter ones pad less. */
    LONGEST_SEGMENT = 32,
    /* A longer row of floats has too many segments for one chain of additions, so it is in no slice. */
    LONGEST_SLICED_ROW = LONGEST_SEGMENT * LONGEST_CHAIN,
};

typedef enum {
    /* The header is followed by `slices` slices: each lane's row, and then each step's indices and values. */
    NEAR_STEPS, /* Each lane has a 16-bit offset from the column `base`. */
    FAR_STEPS,  /* Each lane has a full index. */
    /* One slice of adjacent rows, from the row `base`: an index for each step, and then the steps' values. */
    DIAGONAL_STEPS, /* Lane i has the column i after the index: bands and stencils. */
    COLUMN_STEPS,   /* All lanes have the same column: blocks. */
    END_OF_WINDOW,
} record_kind;

/* Rows are numbered within the window. */
typedef struct {
    _Alignas(RECORD_ALIGNMENT) int64_t base;
    int32_t kind, steps, slices;
} record;

STAGE int64_t aligned_bytes(int64_t bytes) { return (bytes + RECORD_ALIGNMENT - 1) & -RECORD_ALIGNMENT; }

enum { ROWS_BYTES = SLICE * sizeof(uint16_t) };

STAGE size_t lane_index_bytes(record_kind kind) {
    return kind == NEAR_STEPS ? sizeof(uint16_t) : sizeof(index_t);
}
STAGE int64_t step_bytes(record_kind kind) {
    return SLICE * (int64_t)(lane_index_bytes(kind) + sizeof(stored_t));
}
STAGE int64_t shared_index_bytes(int64_t steps) { return aligned_bytes(steps * (int64_t)sizeof(index_t)); }

STAGE void prefetch_lines(const void *position, int64_t bytes) {
    UNROLL for (int at = 0; at < bytes; at += CACHE_LINE) prefetch_stream((const char *)position + at);
}

STAGE vec add_step(vec sums, const stored_t *values, vec operand, bool masks) {
    const vec weights = load(values);
    return sums + weights * (masks ? (vec)((ivec)operand & ((ivec)weights != 0)) : operand);
}

STAGE bool has_nan(const vec sums[SLICE_VECTORS]) {
    ivec nan = {0};
    UNROLL for (int v = 0; v < SLICE_VECTORS; v++) nan |= sums[v] != sums[v];
    return UNLIKELY(any_lane((u8v)nan));
}

/* Where a window's run has got to. */
typedef struct {
    const record *record;
    int64_t slice;
} slice_place;

/* Advances to the next record; or returns false, at a slice that needs masks. */
STAGE bool run_segments(slice_place *place, record_kind kind, const stored_t *x, real_t *out, bool masks) {
    const record r = *place->record;
    const size_t index_bytes = lane_index_bytes(kind);
    const char *at =
        (const char *)(place->record + 1) + place->slice * (ROWS_BYTES + r.steps * step_bytes(kind));
    x += r.base;
    for (; place->slice < r.slices; place->slice++) {
        const char *rows = at, *end = (at += ROWS_BYTES) + r.steps * step_bytes(kind);
        vec sums[SLICE_VECTORS] = {{0}};
        do {
            prefetch_lines(at, step_bytes(kind));
            UNROLL for (int v = 0; v < SLICE_VECTORS; v++) sums[v] =
                add_step(sums[v], (const stored_t *)(at + SLICE * index_bytes) + v * LANES,
                         look_up(x, at + v * LANES * index_bytes, index_bytes), masks);
        } while ((at += step_bytes(kind)) < end);
        if (!masks && has_nan(sums))
            return false;
        UNROLL for (int lane = 0; lane < SLICE; lane++) out[index_at(rows, sizeof(uint16_t), lane)] +=
            sums[lane / LANES][lane % LANES];
    }
    *place = (slice_place){(const record *)aligned_bytes((intptr_t)at), 0};
    return true;
}

STAGE void take_shared_step(record_kind kind, const stored_t *values, const stored_t *x, bool masks,
                            vec sums[SLICE_VECTORS]) {
    UNROLL for (int v = 0; v < SLICE_VECTORS; v++) sums[v] = add_step(
        sums[v], values + v * LANES, kind == DIAGONAL_STEPS ? load(x + v * LANES) : load_splat(x), masks);
}

/* The same, for a slice of adjacent rows. */
STAGE bool run_shared(slice_place *place, record_kind kind, const stored_t *x, real_t *out, bool masks) {
    const record r = *place->record;
    const index_t *indices = (const index_t *)(place->record + 1);
    const stored_t *values = (const stored_t *)((const char *)indices + shared_index_bytes(r.steps));
    vec sums[SLICE_VECTORS] = {{0}}, others[SLICE_VECTORS] = {{0}};
    int64_t step = 0;
    /* These steps are shorter than an addition's latency. */
    for (; step + 2 <= r.steps; step += 2) {
        prefetch_lines(values + step * SLICE, 2 * SLICE * sizeof *values);
        take_shared_step(kind, values + step * SLICE, x + indices[step], masks, sums);
        take_shared_step(kind, values + (step + 1) * SLICE, x + indices[step + 1], masks, others);
    }
    if (step < r.steps) {
        prefetch_stream(values + step * SLICE);
        take_shared_step(kind, values + step * SLICE, x + indices[step], masks, sums);
    }
    UNROLL for (int v = 0; v < SLICE_VECTORS; v++) store_real(out + r.base + v * LANES, sums[v] += others[v]);
    if (!masks && has_nan(sums))
        return false;
    place->record = (const record *)aligned_bytes((intptr_t)(values + (int64_t)r.steps * SLICE));
    return true;
}

/* Returns the END_OF_WINDOW record, or the first slice that needs masks. */
STAGE slice_place run_records(slice_place place, const stored_t *x, real_t *out, bool masks) {
    for (bool goes_on = true; goes_on;) {
        const record_kind kind = place.record->kind;
        goes_on = kind == DIAGONAL_STEPS ? run_shared(&place, DIAGONAL_STEPS, x, out, masks)
                  : kind == NEAR_STEPS   ? run_segments(&place, NEAR_STEPS, x, out, masks)
                  : kind == COLUMN_STEPS
                      ? run_shared(&place, COLUMN_STEPS, x, out, masks)
                      : kind == FAR_STEPS && run_segments(&place, FAR_STEPS, x, out, masks);
    }
    return place;
}

KERNEL slice_place run_masked(slice_place place, const stored_t *x, real_t *out) {
    return run_records(place, x, out, true);
}

/* Writes the window's sums to out[rows], and returns the next window's first record. */
KERNEL const record *run_window(const record *first, const stored_t *x, int64_t rows, real_t *out) {
    memset(out, 0, (size_t)rows * sizeof *out);
    const slice_place place = run_records((slice_place){first, 0}, x, out, false);
    return (place.record->kind == END_OF_WINDOW ? place : run_masked(place, x, out)).record + 1;
}
