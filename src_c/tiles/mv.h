/* Sparse matrix times vector through a bitmap. A row's values are read in order, and spread over the lanes of
 * x that they belong to, so no index is read and nothing is gathered. */
#pragma once

#include "common/spread.h"
#include "common/locality.h"
#include "results.h"

#if CAN_EXPAND
enum {
    WORD_VECTORS = WORD_BITS / LANES,
    /* Independent sums, which hide an addition's latency. */
    MV_CHAINS = 4,
    WORD_CYCLES = 3 * WORD_VECTORS,
};

typedef struct {
    const so_bitmap *bitmap;
    const stored_t *values;
    const vec *x; /* Padded to whole words. */
    const so_epilogue *epilogue;
    stored_t *out;
    int64_t tasks;
} mv_job;

/* Unless `is_last`, it reads up to a vector beyond the row's values. */
STAGE real_t bitmap_dot(const uint64_t *words, int64_t count, const stored_t *values, const vec *x,
                        bool is_last) {
    vec sums[MV_CHAINS] = {{0}};
    for (int64_t w = 0; w < count; w++, x += WORD_VECTORS) {
        prefetch_stream(values);
        prefetch_stream(values + WORD_BITS / 4);
        UNROLL for (int v = 0; v < WORD_VECTORS; v++) {
            const unsigned mask =
                LANES == 16 ? ((const uint16_t *)(words + w))[v] : ((const uint8_t *)(words + w))[v];
            const int present = __builtin_popcount(mask);
            const vec weights = !is_last ? load(values) : present ? load_first(values, present) : (vec){0};
            sums[v % MV_CHAINS] = add_expanded(sums[v % MV_CHAINS], weights, x[v], mask);
            values += present;
        }
    }
    return lane_total((sums[0] + sums[1]) + (sums[2] + sums[3]))[0];
}

static void mv_task(const void *job_, int64_t task) {
    const mv_job job = *(const mv_job *)job_;
    const so_rows pattern = job.bitmap->pattern;
    const int64_t words = words_of(&pattern), end = part_start(pattern.rows, job.tasks, task + 1);
    for (int64_t first = part_start(pattern.rows, job.tasks, task); first < end; first += LANES) {
        real_t sums[LANES] = {0};
        for (int64_t row = first; row < smaller(first + LANES, end); row++) {
            const uint64_t *bits = job.bitmap->words + row * words;
            const stored_t *values = job.values + pattern.indptr[row];
            sums[row - first] = pattern.indptr[pattern.rows] - pattern.indptr[row + 1] < LANES
                                    ? bitmap_dot(bits, words, values, job.x, true)
                                    : bitmap_dot(bits, words, values, job.x, false);
        }
        store_sums(job.epilogue, load_real(sums), 0, first, end - first, job.out + first);
    }
}

static bool mv(const so_team *team, const so_bitmap *bitmap, const void *values, const void *x,
               const so_epilogue *epilogue, void *out) {
    const int64_t words = words_of(&bitmap->pattern), columns = bitmap->pattern.columns;
    vec *padded = allocate(words * WORD_VECTORS, sizeof(vec));
    if (!padded)
        return false;
    for (int64_t at = 0; at < words * WORD_BITS; at += LANES)
        padded[at / LANES] = at < columns ? load_up_to((const stored_t *)x + at, columns - at) : (vec){0};
    const so_epilogue turned = epilogue ? transposed_epilogue(*epilogue) : (so_epilogue){0};
    const int64_t tasks = task_count((double)bitmap->pattern.rows * (double)words * WORD_CYCLES);
    const mv_job job = {bitmap, values, padded, epilogue ? &turned : NULL, out, tasks};
    team->run(mv_task, &job, tasks);
    free(padded);
    return true;
}
#endif
