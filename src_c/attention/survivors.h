/* Dropout written out for each entry, for derivatives that the fused kernels do not give. */
#pragma once

#include "dropout.h"

/* Its tags stay in L1, and it takes long enough to be worth claiming. */
enum { SURVIVOR_RUN = 1024 };

typedef struct {
    const index_t *queries, *keys;
    int64_t count, planes;
    double share;
    uint64_t seed;
    bool *stays;
} survivors_job;

static void mark_survivors(const void *job_, int64_t task) {
    const survivors_job *job = job_;
    const int64_t first = task * SURVIVOR_RUN, count = smaller(SURVIVOR_RUN, job->count - first);
    uint32_t queries[SURVIVOR_RUN], keys[SURVIVOR_RUN];
    real_t factors[SURVIVOR_RUN];
    for (int64_t number = 0; number < job->planes; number++) {
        const dropout d = dropout_for(job->share, job->seed, number);
        tag_ids(job->queries + first, 0, count, d.query_salt, queries);
        tag_ids(job->keys + first, 0, count, d.key_salt, keys);
        for (int64_t i = 0; i < count; i += LANES)
            store_real(factors + i, dropout_factors(&d, load_words(queries + i) + load_words(keys + i)));
        for (int64_t i = 0; i < count; i++)
            job->stays[(first + i) * job->planes + number] = factors[i] != 0;
    }
}

static void survivors(const so_team *team, const void *queries, const void *keys, int64_t count,
                      int64_t planes, double share, uint64_t seed, bool *stays) {
    const survivors_job job = {queries, keys, count, planes, share, seed, stays};
    team->run(mark_survivors, &job, ceil_div(count, SURVIVOR_RUN));
}
