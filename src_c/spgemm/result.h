/* Lays out a sparse result: each task gets the room that its rows may need, and writes them without gaps. */
#pragma once

#include "terms.h"

/* Turns each task's size, in first_entry[task + 1], into where the next begins. */
static inline void place_tasks(so_cut *cut) {
    cut->first_entry[0] = 0;
    for (int64_t task = 0; task < cut->tasks; task++)
        cut->first_entry[task + 1] += cut->first_entry[task];
}

/* Which of two NaNs a sum keeps depends on how its loop was compiled, and the choice of loop may depend on
 * the threads. So each task ends by making all its NaNs the same. */
static void unify_nans(stored_t *values, int64_t begin, int64_t end) {
    if (SO_DTYPE == SO_INT64)
        return;
    ivec found = {0};
    int64_t at = begin * PARTS;
    UNROLL_TERMS for (; at + LANES <= end * PARTS; at += LANES) found |=
        load(values + at) != load(values + at);
    for (at = any_lane((u8v)found) ? begin * PARTS : at; at < end * PARTS; at++)
        if (isnan((double)load_one(values + at)))
            store_one(values + at, QUIET_NAN);
}

/* Moves each task's entries up to those of the one before. Nothing moves unless some were dropped. */
static void close_gaps(const so_cut *cut, const so_result *out) {
    index_t *indptr = out->indptr, *indices = out->indices;
    stored_t *values = out->values;
    indptr[0] = 0;
    for (int64_t task = 1; task < cut->tasks; task++) {
        const int64_t to = indptr[cut->first_row[task]], from = cut->first_entry[task];
        if (to == from)
            continue;
        const size_t count = (size_t)(indptr[cut->first_row[task + 1]] - from);
        memmove(indices + to, indices + from, count * sizeof *indices);
        memmove(values + to * PARTS, values + from * PARTS, count * PARTS * sizeof *values);
        for (int64_t row = cut->first_row[task]; row < cut->first_row[task + 1]; row++)
            indptr[row + 1] -= (index_t)(from - to);
    }
}
