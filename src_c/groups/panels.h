/* One group's rows, reduced a panel of columns at a time. The panel stays in registers while they pass. */
#pragma once

#include "lanes.h"
#if IS_FLOAT
#include "graph/exp.h"
#endif

typedef enum { TOTAL, CHOSEN_TOTAL, EXTREME, EXTREME_AND_ARGMAX, LOGSUMEXP } segment_kind;

/* Vectors in a panel. The kinds that keep two registers for each take half as many. */
enum { PANEL = 8 };

typedef struct {
    so_group_reduction r;
    so_view view;
    segment_kind kind;
    index_t *argmax;
    bool prefetch;
} segment_job;

/* The entries [begin, end) of the view, and where their result goes. */
typedef struct {
    int64_t begin, end;
    void *out;
    void *extra;   /* The argmax, or for a piece of a logsumexp its totals. */
    bool is_piece; /* Its results are unrounded; they are keys for an extreme, and peaks for a logsumexp. */
} segment_span;

STAGE int64_t id_at(const void *ids, int64_t position) {
    return ids ? ((const index_t *)ids)[position] : position;
}

STAGE const stored_t *source_at(const segment_job *job, int64_t position) {
    return (const stored_t *)job->r.src + id_at(job->view.indices, position) * job->r.stride;
}

STAGE void prefetch_panel(const segment_job *job, segment_kind kind, int64_t position, int64_t column,
                          int vectors) {
    const int64_t row = id_at(job->view.indices, smaller(position + PREFETCH_AHEAD, job->view.nnz - 1));
    UNROLL for (int i = 0; i < vectors * LANES; i += CACHE_LINE / REAL_BYTES) {
        __builtin_prefetch((const stored_t *)job->r.src + row * job->r.stride + column + i);
        if (kind == CHOSEN_TOTAL)
            __builtin_prefetch(job->argmax + row * job->r.width + column + i);
    }
}

STAGE void total_panel(const segment_job *job, segment_kind kind, segment_span s, int64_t column, int vectors,
                       int64_t count) {
    vec sums[PANEL];
    UNROLL for (int i = 0; i < vectors; i++) sums[i] = splat(0);
    for (int64_t e = s.begin; e < s.end; e++) {
        const stored_t *source = source_at(job, e) + column;
        if (job->prefetch)
            prefetch_panel(job, kind, e, column, vectors);
        UNROLL for (int i = 0; i < vectors; i++) {
            vec x = load_some(source + i * LANES, count);
            if (kind == CHOSEN_TOTAL)
                x = where_chosen(
                    x, job->argmax + id_at(job->view.indices, e) * job->r.width + column + i * LANES,
                    (index_t)id_at(job->view.order, e), count);
            sums[i] += x;
        }
    }
    if (IS_FLOAT && kind == TOTAL && job->r.reduce == SO_GROUP_MEAN && !s.is_piece) {
        UNROLL for (int i = 0; i < vectors; i++) sums[i] /= (real_t)(s.end - s.begin);
    }
    UNROLL for (int i = 0; i < vectors; i++) store_as(s.out, column + i * LANES, sums[i], count, s.is_piece);
}

STAGE void largest_keys(const segment_job *job, segment_kind kind, segment_span s, int64_t column,
                        int vectors, int64_t count, vec *best) {
    const ivec bits = key_bits(&job->r);
    entry_vec entries[PANEL];
    UNROLL for (int i = 0; i < vectors; i++) {
        best[i] = flipped(load_some(source_at(job, s.begin) + column + i * LANES, count), bits);
        entries[i] = (entry_vec){0} + (index_t)id_at(job->view.order, s.begin);
    }
    if (job->prefetch)
        prefetch_panel(job, kind, s.begin, column, vectors);
    for (int64_t e = s.begin + 1; e < s.end; e++) {
        const stored_t *source = source_at(job, e) + column;
        const index_t entry = kind == EXTREME_AND_ARGMAX ? (index_t)id_at(job->view.order, e) : 0;
        if (job->prefetch)
            prefetch_panel(job, kind, e, column, vectors);
        UNROLL for (int i = 0; i < vectors; i++) {
            const vec key = flipped(load_some(source + i * LANES, count), bits);
            const ivec wins = beats(key, best[i]);
            const entry_vec moves = __builtin_convertvector(wins, entry_vec);
            best[i] = SELECT(wins, key, best[i]);
            entries[i] = (moves & entry) | (~moves & entries[i]);
        }
    }
    if (kind == EXTREME_AND_ARGMAX) {
        UNROLL for (int i = 0; i < vectors; i++)
            store_entries((index_t *)s.extra + column + i * LANES, &entries[i], count);
    }
}

STAGE void extreme_panel(const segment_job *job, segment_kind kind, segment_span s, int64_t column,
                         int vectors, int64_t count) {
    const ivec bits = s.is_piece ? (ivec){0} : key_bits(&job->r);
    vec best[PANEL];
    largest_keys(job, kind, s, column, vectors, count, best);
    UNROLL for (int i = 0; i < vectors; i++)
        store_as(s.out, column + i * LANES, flipped(best[i], bits), count, s.is_piece);
}

#if IS_FLOAT
/* exp(x - peak), where a peak that is not finite needs no total: it is the answer. */
STAGE vec share_of(vec x, vec peak) { return exp_of_nonpositive(SELECT(x < peak, x - peak, splat(0))); }

static vec logsumexp_of(vec peak, vec total, int64_t count) {
    for (int64_t lane = 0; lane < count; lane++)
        peak[lane] += REAL_BYTES == 4 ? logf((float)total[lane]) : (real_t)log(total[lane]);
    return peak;
}

STAGE void logsumexp_panel(const segment_job *job, segment_span s, int64_t column, int64_t count) {
    vec peak, total = splat(0);
    largest_keys(job, LOGSUMEXP, s, column, 1, count, &peak);
    for (int64_t e = s.begin; e < s.end; e++)
        total += share_of(load_some(source_at(job, e) + column, count), peak);
    if (s.is_piece)
        store_as(s.extra, column, total, count, true);
    store_as(s.out, column, s.is_piece ? peak : logsumexp_of(peak, total, count), count, s.is_piece);
}
#endif

STAGE void reduce_panel(const segment_job *job, segment_kind kind, segment_span s, int64_t column,
                        int vectors, int64_t count) {
    if (kind == TOTAL || kind == CHOSEN_TOTAL)
        total_panel(job, kind, s, column, vectors, count);
    else if (kind != LOGSUMEXP)
        extreme_panel(job, kind, s, column, vectors, count);
#if IS_FLOAT
    else
        logsumexp_panel(job, s, column, count);
#endif
}

/* The span is not empty. */
STAGE void reduce_span(const segment_job *job, segment_kind kind, segment_span s) {
    const int widest = kind == LOGSUMEXP ? 1 : kind == TOTAL || kind == EXTREME ? PANEL : PANEL / 2;
    const int64_t width = job->r.width;
    int64_t column = 0;
    for (; column + widest * LANES <= width; column += widest * LANES)
        reduce_panel(job, kind, s, column, widest, LANES);
    if (widest > 4 && width & 4 * LANES)
        reduce_panel(job, kind, s, column, 4, LANES), column += 4 * LANES;
    if (widest > 2 && width & 2 * LANES)
        reduce_panel(job, kind, s, column, 2, LANES), column += 2 * LANES;
    if (widest > 1 && width & LANES)
        reduce_panel(job, kind, s, column, 1, LANES), column += LANES;
    if (column < width)
        reduce_panel(job, kind, s, column, 1, width - column);
}
