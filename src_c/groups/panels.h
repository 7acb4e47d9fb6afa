/* One group's rows, reduced a panel of columns at a time. The panel stays in registers while they pass. */
#pragma once

#include "common/long_sums.h"
#include "common/prefetch.h"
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
    bool prefetch, far, streams;
} segment_job;

/* The entries [begin, end) of the view, and where their result goes. */
typedef struct {
    int64_t begin, end;
    void *out;
    void *extra;   /* The argmax, or for a piece of a logsumexp its totals. */
    bool is_piece; /* Its results are unrounded; they are keys for an extreme, and peaks for a logsumexp. */
    bool is_long;  /* Its sums are carried, as long_sums.h describes. */
} segment_span;

STAGE const stored_t *source_at(const segment_job *job, int64_t position) {
    return (const stored_t *)job->r.src + id_at(job->view.indices, position) * job->r.stride;
}

STAGE void prefetch_row_panel(const segment_job *job, segment_kind kind, int64_t row, int64_t column,
                              int vectors, bool far) {
    UNROLL for (int i = 0; i < vectors * LANES; i += CACHE_LINE / REAL_BYTES) {
        prefetch_line((const stored_t *)job->r.src + row * job->r.stride + column + i, far);
        if (kind == CHOSEN_TOTAL)
            prefetch_line(job->argmax + row * job->r.width + column + i, far);
    }
}

STAGE void prefetch_panel(const segment_job *job, segment_kind kind, int64_t position, int64_t column,
                          int vectors) {
    const int64_t later = position + gather_ahead(vectors * LANES * (int64_t)sizeof(stored_t));
    const int64_t row = id_at(job->view.indices, smaller(later, job->view.nnz - 1));
    job->far ? prefetch_row_panel(job, kind, row, column, vectors, true)
             : prefetch_row_panel(job, kind, row, column, vectors, false);
}

STAGE void total_panel(const segment_job *job, segment_kind kind, segment_span s, int64_t column, int vectors,
                       int64_t count) {
    vec sums[PANEL], high[PANEL];
    UNROLL for (int i = 0; i < vectors; i++) sums[i] = high[i] = splat(0);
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
        if (s.is_long && ends_chain(e - s.begin))
            carry_vectors(high, sums, vectors);
    }
    if (s.is_long)
        settle_vectors(high, sums, vectors);
    if (IS_FLOAT && kind == TOTAL && job->r.reduce == SO_GROUP_MEAN && !s.is_piece) {
        UNROLL for (int i = 0; i < vectors; i++) sums[i] /= (real_t)(s.end - s.begin);
    }
    if (kind == CHOSEN_TOTAL && job->streams && !s.is_piece) {
        UNROLL for (int i = 0; i < vectors; i++)
            stream_bytes((stored_t *)s.out + column + i * LANES, (u8v)sums[i]);
        return;
    }
    UNROLL for (int i = 0; i < vectors; i++) store_as(s.out, column + i * LANES, sums[i], count, s.is_piece);
}

/* It passes over NaN, which would lengthen the chain from one row to the next. True if there may be one. */
STAGE bool largest_keys(const segment_job *job, segment_kind kind, segment_span s, int64_t column,
                        int vectors, int64_t count, vec *best, entry_vec *entries) {
    const ivec bits = key_bits(&job->r);
    vec sum = splat(0);
    UNROLL for (int i = 0; i < vectors; i++) {
        best[i] = LOWEST_KEY;
        entries[i] = (entry_vec){0} + (index_t)id_at(job->view.order, s.begin);
    }
    for (int64_t e = s.begin; e < s.end; e++) {
        const stored_t *source = source_at(job, e) + column;
        const entry_vec entry = (entry_vec){0} + (index_t)id_at(job->view.order, e);
        vec keys[PANEL];
        if (job->prefetch)
            prefetch_panel(job, kind, e, column, vectors);
        UNROLL for (int i = 0; i < vectors; i++) {
            keys[i] = flipped(load_some(source + i * LANES, count), bits);
            replace_entries(&entries[i], (ivec)(keys[i] > best[i]), &entry);
            best[i] = vec_max(keys[i], best[i]);
        }
        UNROLL for (int i = 1; i < vectors; i++) keys[0] += keys[i];
        sum += keys[0];
    }
    return has_nan(sum);
}

/* Gives the first NaN of each of `items` columns the place of its extreme. */
KERNEL void pass_nan(const segment_job *job, const segment_span *s, int64_t column, int64_t items) {
    for (int64_t e = s->end - 1; e >= s->begin; e--) {
        for (int64_t i = column; i < column + items; i++) {
            const real_t x = load_one(source_at(job, e) + i);
            if (!isnan((double)x))
                continue;
            store_as(s->out, i, flipped(splat(x), s->is_piece ? key_bits(&job->r) : (ivec){0}), 1,
                     s->is_piece);
            if (job->kind == EXTREME_AND_ARGMAX)
                ((index_t *)s->extra)[i] = (index_t)id_at(job->view.order, e);
        }
    }
}

STAGE void extreme_panel(const segment_job *job, segment_kind kind, segment_span s, int64_t column,
                         int vectors, int64_t count) {
    const ivec bits = s.is_piece ? (ivec){0} : key_bits(&job->r);
    vec best[PANEL];
    entry_vec entries[PANEL];
    const bool may_have_nan = largest_keys(job, kind, s, column, vectors, count, best, entries);
    UNROLL for (int i = 0; i < vectors; i++) {
        store_as(s.out, column + i * LANES, flipped(best[i], bits), count, s.is_piece);
        if (kind == EXTREME_AND_ARGMAX)
            store_entries((index_t *)s.extra + column + i * LANES, &entries[i], count);
    }
    if (UNLIKELY(may_have_nan)) {
        /* Copies, so that the loop's own may stay in registers. */
        const segment_job same_job = *job;
        const segment_span same_span = s;
        pass_nan(&same_job, &same_span, column, vectors * count);
    }
}

#if IS_FLOAT
/* exp(x - peak). An infinite peak is itself the answer, so it only has to keep the total positive. */
STAGE vec share_of(vec x, vec peak) {
    return SELECT(x != x, x, exp_of_nonpositive(SELECT(x < peak, x - peak, splat(0))));
}

static vec logsumexp_of(vec peak, vec total, int64_t count) {
    for (int64_t lane = 0; lane < count; lane++)
        peak[lane] += REAL_BYTES == 4 ? logf((float)total[lane]) : (real_t)log(total[lane]);
    return peak;
}

STAGE void logsumexp_panel(const segment_job *job, segment_span s, int64_t column, int64_t count) {
    vec peak, total = splat(0), high = splat(0);
    entry_vec unused;
    largest_keys(job, LOGSUMEXP, s, column, 1, count, &peak, &unused);
    for (int64_t e = s.begin; e < s.end; e++) {
        total += share_of(load_some(source_at(job, e) + column, count), peak);
        if (ends_chain(e - s.begin))
            carry(&high, &total);
    }
    settle_vectors(&high, &total, 1);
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

/* The span is not empty, unless the kind is CHOSEN_TOTAL. */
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
