/* Rows that have been grouped. A long group is cut into pieces, whose states are merged in order. */
#pragma once

#include "common/reduction.h"
#include "panels.h"

static void fill_empty_group(const segment_job *job, segment_span s) {
    const int64_t width = job->r.width;
    memset(s.out, 0, (size_t)width * sizeof(stored_t));
    if (job->kind == EXTREME_AND_ARGMAX)
        memset(s.extra, -1, (size_t)width * sizeof(index_t));
    for (int64_t i = 0; job->kind == LOGSUMEXP && i < width; i += LANES)
        store_first((stored_t *)s.out + i, LOWEST_KEY, smaller(width - i, LANES));
}

KERNEL void total_long_span(const segment_job *shared, segment_span s) {
    const segment_job job = *shared;
    s.is_long = true;
    job.kind == TOTAL ? reduce_span(&job, TOTAL, s) : reduce_span(&job, CHOSEN_TOTAL, s);
}

/* The `groups` groups that begin at `indptr`, the first of which has its results at those of `s`. */
STAGE void reduce_groups_as(const segment_job *shared, segment_kind kind, const index_t *indptr,
                            int64_t groups, segment_span s) {
    const segment_job job = *shared;
    s.is_long = false;
    for (int64_t group = 0; group < groups; group++) {
        s.begin = indptr[group], s.end = indptr[group + 1];
        if (s.begin < s.end || kind == CHOSEN_TOTAL)
            reduce_span(&job, kind, s);
        else
            fill_empty_group(shared, s);
        s.out = (stored_t *)s.out + job.r.width;
        if (kind == EXTREME_AND_ARGMAX)
            s.extra = (index_t *)s.extra + job.r.width;
    }
}

KERNEL void reduce_plain_groups(const segment_job *job, const index_t *indptr, int64_t groups,
                                segment_span s) {
    if (job->kind == TOTAL)
        reduce_groups_as(job, TOTAL, indptr, groups, s);
    else if (job->kind == EXTREME)
        reduce_groups_as(job, EXTREME, indptr, groups, s);
    else if (job->kind == EXTREME_AND_ARGMAX)
        reduce_groups_as(job, EXTREME_AND_ARGMAX, indptr, groups, s);
    else if (IS_FLOAT && job->kind == CHOSEN_TOTAL)
        reduce_groups_as(job, CHOSEN_TOTAL, indptr, groups, s);
    else if (IS_FLOAT)
        reduce_groups_as(job, LOGSUMEXP, indptr, groups, s);
}

/* The same for any groups: those that are too long for one chain of additions are taken apart. */
static void reduce_groups(const segment_job *job, const index_t *indptr, int64_t groups, segment_span s) {
    const bool sums = job->kind == TOTAL || job->kind == CHOSEN_TOTAL;
    for (int64_t group = 0, count; group < groups; group += count) {
        const int64_t plain = (sums ? next_long_row(indptr, group, groups, LONGEST_CHAIN) : groups) - group;
        s.begin = indptr[group], s.end = indptr[group + 1], count = larger(plain, 1);
        plain ? reduce_plain_groups(job, indptr + group, plain, s) : total_long_span(job, s);
        s.out = (stored_t *)s.out + count * job->r.width;
    }
}

STAGE segment_span result_of(const segment_job *job, int64_t group) {
    const int64_t at = group * job->r.width;
    return (segment_span){.out = (stored_t *)job->r.out + at,
                          .extra = job->kind == EXTREME_AND_ARGMAX ? job->argmax + at : NULL};
}

static void segment_rows(const void *job_, int64_t task, int64_t first, int64_t end, void *scratch) {
    (void)task, (void)scratch;
    const segment_job *job = job_;
    reduce_groups(job, (const index_t *)job->view.indptr + first, end - first, result_of(job, first));
    if (job->streams)
        finish_streaming();
}

/* A piece's state is real_t[width], padded to whole vectors, and then what `segment_span` calls extra. */
STAGE int64_t extra_offset(const segment_job *job) { return round_up(job->r.width, LANES) * REAL_BYTES; }
STAGE void *extra_of(const segment_job *job, void *state) { return (char *)state + extra_offset(job); }

static void segment_piece(const void *job, int64_t group, const index_t span[2], void *state) {
    (void)group;
    reduce_groups(job, span, 1,
                  (segment_span){.out = state, .extra = extra_of(job, state), .is_piece = true});
}

static void segment_merge(const void *job_, void *state, void *later) {
    const segment_job *job = job_;
    if (job->kind == TOTAL || job->kind == CHOSEN_TOTAL) {
        add_reals(state, later, job->r.width);
        return;
    }
    for (int64_t i = 0; i < job->r.width; i += LANES) {
        const int64_t count = smaller(job->r.width - i, LANES);
        const vec held = load_real_first((real_t *)state + i, count);
        const vec more = load_real_first((real_t *)later + i, count), best = larger_key(held, more);
        const ivec wins = beats(more, held);
        store_real((real_t *)state + i, best);
        for (int64_t lane = 0; job->kind == EXTREME_AND_ARGMAX && lane < count; lane++)
            if (wins[lane])
                ((index_t *)extra_of(job, state))[i + lane] = ((index_t *)extra_of(job, later))[i + lane];
#if IS_FLOAT
        if (job->kind == LOGSUMEXP) {
            real_t *total = (real_t *)extra_of(job, state) + i;
            const vec added = load_real_first((real_t *)extra_of(job, later) + i, count);
            store_real(total,
                       load_real_first(total, count) * share_of(held, best) + added * share_of(more, best));
        }
#endif
    }
}

static void segment_finish(const void *job_, int64_t group, void *state) {
    const segment_job *job = job_;
    const segment_span result = result_of(job, group);
    for (int64_t i = 0; i < job->r.width; i += LANES) {
        const int64_t count = smaller(job->r.width - i, LANES);
        vec x = load_real_first((real_t *)state + i, count);
        if (is_extreme(job->r.reduce))
            x = flipped(x, key_bits(&job->r));
#if IS_FLOAT
        const index_t *indptr = job->view.indptr;
        if (job->r.reduce == SO_GROUP_MEAN)
            x /= (real_t)(indptr[group + 1] - indptr[group]);
        if (job->kind == LOGSUMEXP)
            x = logsumexp_of(x, load_real_first((real_t *)extra_of(job, state) + i, count), count);
#endif
        store_first((stored_t *)result.out + i, x, count);
    }
    if (result.extra)
        memcpy(result.extra, extra_of(job, state), (size_t)job->r.width * sizeof(index_t));
}

static bool segment(const so_team *team, const so_group_reduction *r, const so_view *view, void *argmax) {
    const segment_kind kind = r->reduce == SO_GROUP_LOGSUMEXP ? LOGSUMEXP
                              : is_extreme(r->reduce)         ? (argmax ? EXTREME_AND_ARGMAX : EXTREME)
                                                              : (argmax ? CHOSEN_TOTAL : TOTAL);
    const int64_t row_bytes = r->stride * (int64_t)sizeof(stored_t) * (kind == CHOSEN_TOTAL ? 2 : 1);
    const bool prefetch = view->indices ? prefetch_pays(view->indices, view->nnz, r->rows, row_bytes)
                                        : row_bytes > CACHE_LINE && view->nnz > CACHED_BYTES / row_bytes;
    const bool streams = kind == CHOSEN_TOTAL && !IS_HALF && r->width * REAL_BYTES % CACHE_LINE == 0 &&
                         streaming_pays(r->out, (double)(r->groups * r->width) * REAL_BYTES,
                                        (double)r->rows * (double)row_bytes);
    const segment_job job = {
        *r, *view, kind, argmax, prefetch, view->indices && is_far(r->rows, row_bytes), streams};
    const int64_t extra_bytes = kind == LOGSUMEXP            ? REAL_BYTES
                                : kind == EXTREME_AND_ARGMAX ? sizeof(index_t)
                                                             : 0;
    const double vector_cycles = kind == TOTAL ? 1 : kind == LOGSUMEXP ? 16 : 3;
    const row_reduction reduction = {
        .job = &job,
        .indptr = view->indptr,
        .rows = view->rows,
        .entry_cycles = 2 + vector_cycles * (double)ceil_div(r->width, LANES),
        .state_bytes = extra_offset(&job) + r->width * extra_bytes,
        .result_bytes = r->groups * r->width * (int64_t)sizeof(stored_t),
        .whole_rows = segment_rows,
        .piece = segment_piece,
        .merge = segment_merge,
        .finish = segment_finish,
    };
    return reduce_rows(team, &reduction);
}
