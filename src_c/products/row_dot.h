/* A sparse row times a vector, straight from the compressed arrays. */
#pragma once

#include "common/element.h"
#include "common/locality.h"
#include "products.h"

typedef struct {
    so_view view;
    const stored_t *values; /* NULL for ones. */
    const so_slices *slices;
    const stored_t *x;
    stored_t *out;
} mv_job;

/* x at LANES indices. Separate loads beat the gather instructions on AMD, and on Intel with current
 * microcode. */
#define PICK(lane, at) x[(at)[lane]]
#if IS_HALF
#define LOOK_UP(at) widen((halfv){EACH_LANE(PICK, at)})
#else
#define LOOK_UP(at) ((vec){EACH_LANE(PICK, at)})
#endif

STAGE vec entry_products(const index_t *indices, const stored_t *values, const stored_t *x, int64_t e) {
    if (values)
        prefetch_stream(values + e);
    /* A task checks its indices before it starts, so they are fetched to L2 during the one before. */
    __builtin_prefetch(indices + e + TASK_CYCLES, 0, 2);
    return values ? load(values + e) * LOOK_UP(indices + e) : LOOK_UP(indices + e);
}

STAGE real_t entry_product(const index_t *indices, const stored_t *values, const stored_t *x, int64_t e) {
    return values ? load_one(values + e) * load_one(x + indices[e]) : load_one(x + indices[e]);
}

STAGE real_t row_dot(const index_t *indices, const stored_t *values, const stored_t *x, int64_t e,
                     int64_t end) {
    vec sums = {0};
    real_t rest = 0;
    for (; e + LANES <= end; e += LANES)
        sums += entry_products(indices, values, x, e);
    for (; e < end; e++)
        rest += entry_product(indices, values, x, e);
    return lane_total(sums)[0] + rest;
}

KERNEL real_t span_dot(const mv_job *job, const index_t span[2]) {
    if (job->values)
        return row_dot(job->view.indices, job->values, job->x, span[0], span[1]);
    return row_dot(job->view.indices, NULL, job->x, span[0], span[1]);
}
