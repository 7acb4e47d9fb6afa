/* The repacked form of a matrix for mv, and its kernel.
 *
 * SLICE rows go side by side, one in each lane, and advance a step at a time. A task's rows are cut into
 * windows, and a window is a stream of records: a header, each step's indices, and each step's SLICE values.
 *
 * Lanes with no entry at a step hold +0, and a stored zero is -0, which gives the same sums. Padding changes
 * a sum only if x is infinite or NaN there, and then it gives NaN. So no lane is masked until a slice ends
 * with a NaN; from that slice on, the window masks its padding. */
#pragma once

#include "common/reduction.h"
#include "row_dot.h"

enum {
    SLICE = LANES > 8 ? LANES : 8,
    SLICE_VECTORS = SLICE / LANES,
    /* Rows are sorted by length within a window. Longer ones pad less; shorter ones keep results in L1. */
    WINDOW = 4096,
    RECORD_ALIGNMENT = 32,
};

typedef enum {
    NEAR_STEPS,     /* Each lane has a 16-bit offset from `base`. */
    FAR_STEPS,      /* Each lane has a full index. */
    DIAGONAL_STEPS, /* Adjacent rows; one index, and lane i has the column i after it: bands and stencils. */
    COLUMN_STEPS,   /* Adjacent rows; one index for all lanes: blocks. */
    LONG_ROWS,      /* `steps` rows that stay in the compressed arrays. */
    CLEAR,          /* Zeroes the window, whose empty rows are in no slice. */
    END_OF_WINDOW,
} record_kind;

typedef struct {
    _Alignas(RECORD_ALIGNMENT) uint16_t rows[SLICE]; /* Within the window. Unused lanes repeat the first. */
    int64_t base;
    int32_t kind, steps;
} record;

STAGE int64_t index_bytes(record_kind kind, int64_t steps) {
    const int64_t each =
        kind == NEAR_STEPS ? SLICE * 2 : (kind == FAR_STEPS ? SLICE : 1) * (int64_t)sizeof(index_t);
    return (steps * each + RECORD_ALIGNMENT - 1) & -RECORD_ALIGNMENT;
}

STAGE int64_t value_bytes(int64_t steps) {
    return (steps * SLICE * (int64_t)sizeof(stored_t) + RECORD_ALIGNMENT - 1) & -RECORD_ALIGNMENT;
}

STAGE void take_step(record_kind kind, const void *indices, const stored_t *values, const stored_t *x,
                     int64_t step, bool masks, vec sums[SLICE_VECTORS]) {
    UNROLL for (int v = 0; v < SLICE_VECTORS; v++) {
        const int64_t at = step * SLICE + v * LANES;
        vec operand;
        if (kind == NEAR_STEPS)
            operand = LOOK_UP((const uint16_t *)indices + at);
        else if (kind == FAR_STEPS)
            operand = LOOK_UP((const index_t *)indices + at);
        else if (kind == DIAGONAL_STEPS)
            operand = load(x + ((const index_t *)indices)[step] + v * LANES);
        else
            operand = load_splat(x + ((const index_t *)indices)[step]);
        const vec weights = load(values + at);
        sums[v] += weights * (masks ? (vec)((ivec)operand & ((ivec)weights != 0)) : operand);
    }
    prefetch_stream(values + step * SLICE);
    if (kind == NEAR_STEPS || kind == FAR_STEPS)
        prefetch_stream((const char *)indices + step * SLICE * (kind == NEAR_STEPS ? 2 : sizeof(index_t)));
}

KERNEL void compute_rows(const so_mv *job, int64_t window, const uint16_t *rows, int count, real_t *out) {
    for (int i = 0; i < count; i++)
        out[rows[i]] = span_dot(job, (const index_t *)job->view.indptr + window + rows[i]);
}

/* Returns the next record, or NULL if this one must be done again with masks. */
STAGE const record *run_slice(const record *r, record_kind kind, const stored_t *x, real_t *out, bool masks) {
    const bool adjacent = kind == DIAGONAL_STEPS || kind == COLUMN_STEPS;
    const int64_t steps = r->steps;
    const char *indices = (const char *)(r + 1), *after = indices + index_bytes(kind, steps);
    const stored_t *values = (const stored_t *)after;
    vec sums[SLICE_VECTORS] = {{0}}, others[SLICE_VECTORS] = {{0}};
    int64_t step = 0;
    if (kind == NEAR_STEPS)
        x += r->base;
    /* These steps are shorter than an addition's latency. */
    for (; adjacent && step + 2 <= steps; step += 2) {
        take_step(kind, indices, values, x, step, masks, sums);
        take_step(kind, indices, values, x, step + 1, masks, others);
    }
    for (; step < steps; step++)
        take_step(kind, indices, values, x, step, masks, sums);

    real_t results[SLICE];
    ivec nan = {0};
    UNROLL for (int v = 0; v < SLICE_VECTORS; v++) {
        if (adjacent)
            sums[v] += others[v];
        nan |= sums[v] != sums[v];
        store_real(adjacent ? out + r->rows[0] + v * LANES : results + v * LANES, sums[v]);
    }
    if (!adjacent) {
        UNROLL for (int lane = SLICE - 1; lane >= 0; lane--) out[r->rows[lane]] = results[lane];
    }
    return !masks && UNLIKELY(any_lane((u8v)nan)) ? NULL : (const record *)(after + value_bytes(steps));
}

/* Returns the END_OF_WINDOW record, or the first that needs masks. */
STAGE const record *run_records(const so_mv *job, int64_t window, int64_t rows, const record *r, real_t *out,
                                bool masks) {
    const stored_t *x = job->x;
    for (const record *next = r + 1;; r = next++) {
        if (r->kind == NEAR_STEPS)
            next = run_slice(r, NEAR_STEPS, x, out, masks);
        else if (r->kind == FAR_STEPS)
            next = run_slice(r, FAR_STEPS, x, out, masks);
        else if (r->kind == DIAGONAL_STEPS)
            next = run_slice(r, DIAGONAL_STEPS, x, out, masks);
        else if (r->kind == COLUMN_STEPS)
            next = run_slice(r, COLUMN_STEPS, x, out, masks);
        else if (r->kind == END_OF_WINDOW)
            return r;
        else if (r->kind == LONG_ROWS)
            compute_rows(job, window, r->rows, r->steps, out);
        else
            memset(out, 0, (size_t)rows * sizeof *out);
        if (!next)
            return r;
    }
}

KERNEL const record *run_masked(const so_mv *job, int64_t window, int64_t rows, const record *r,
                                real_t *out) {
    return run_records(job, window, rows, r, out, true);
}

/* Writes the window's sums to out[rows], and returns the next window's first record. */
KERNEL const record *run_window(const so_mv *job, int64_t window, int64_t rows, const record *r,
                                real_t *out) {
    r = run_records(job, window, rows, r, out, false);
    return (r->kind == END_OF_WINDOW ? r : run_masked(job, window, rows, r, out)) + 1;
}
