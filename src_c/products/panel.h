/* The inner loop of matmul and gspmm: a panel of result columns, held in registers while a row's entries
 * pass. */
#pragma once

#include "common/lines.h"
#include "common/locality.h"
#include "products.h"
#include "tuning.h"

typedef enum {
    PLAIN_SUM,  /* No weights. */
    SCALED_SUM, /* One weight for each entry. */
    HEADS_SUM,  /* Adjacent weights, one for each vector, ... */
    PAIRS_SUM,  /* ... or for each two. */
    LARGEST,
    SMALLEST,
} panel_kind;

enum {
    NARROW_PANEL = IS_FALLBACK && IS_HALF ? 4 : 8,
    /* For SCALED_SUM: sixteen registers, less one for the weight and one for the operand. */
    WIDE_PANEL = VECTOR_BYTES > 16 && IS_TUNED ? 14 : NARROW_PANEL,
    /* Panels of up to this many vectors wait on the latency of each addition, so long rows use several sums.
     */
    CHAINED_PANEL = IS_FALLBACK ? 0 : 2,
    CHAINED_ROW = 16,
    DECIDED_PANEL = VECTOR_BYTES == 64 ? 2 : 4,
};

typedef struct {
    const index_t *indptr, *indices, *order;
    int64_t rows;
    so_array dense, weights, out; /* Each points at the panel's first column. */
    /* Where the last vector begins, which may overlap the one before; for a partial vector, its length. */
    int64_t last, dense_last;
    int shift; /* If not 0, `dense` points this many items early, and is read as lines.h describes. */
    bool mean, add_to_out, prefetch, streams, has_long_sums;
} panel;

/* A kernel has `n` vectors, where 0 stands for one partial vector. It serves every panel of more than
 * `fewest` vectors: those beyond the panel's last repeat it. */
typedef struct {
    panel_kind kind;
    int fewest, n;
} panel_shape;

STAGE int vectors_in(int n) { return n ? n : 1; }
STAGE int64_t vector_start(panel_shape s, int i, int64_t last) {
    return i < s.fewest || s.n <= 1 ? i * LANES : i == s.n - 1 ? last : smaller(i * LANES, last);
}

/* A shifted head would meet its neighbour's weight. */
STAGE bool may_shift(panel_kind kind) { return CAN_SHIFT && kind != HEADS_SUM && kind != PAIRS_SUM; }
STAGE int shift_of(const panel *p, panel_shape s) { return may_shift(s.kind) && s.n ? p->shift : 0; }

STAGE vec load_weight(const panel *p, int64_t offset) {
    if (IS_HALF && p->weights.is_accumulator)
        return splat(((const real_t *)p->weights.data)[offset]);
    return load_splat((const stored_t *)p->weights.data + offset);
}

#if IS_FLOAT
/* A NaN sets every bit, and stays, because max and min return their second operand when either is NaN. */
STAGE vec extreme(vec best, vec x, bool largest) {
    return (vec)((ivec)(largest ? vec_max(x, best) : vec_min(x, best)) | (x != x));
}
#endif

STAGE vec reduced(panel_kind kind, vec sum, vec weight, vec turn, vec x) {
#if IS_FLOAT
    if (kind == LARGEST || kind == SMALLEST)
        return extreme(sum, x, kind == LARGEST);
#endif
    return kind == PLAIN_SUM ? sum + x : add_product(sum, weight, turn, x);
}

STAGE void take_entry(const panel *p, panel_shape s, int64_t e, vec *sums) {
    const panel_kind kind = s.kind;
    const int n = s.n;
    const stored_t *dense = p->dense.data, *x = dense + p->indices[e] * p->dense.row;
    const bool has_heads = kind == HEADS_SUM || kind == PAIRS_SUM, weighted = has_heads || kind == SCALED_SUM;
    const int64_t at = weighted ? (p->order ? p->order[e] : e) * p->weights.row : 0;
    const int64_t last = has_heads || n == 1 ? (n - 1) * LANES : p->dense_last;
    if (p->prefetch) {
        const int64_t later = e + gather_ahead(n * LANES * (int64_t)sizeof *dense);
        const stored_t *next = dense + p->indices[later] * p->dense.row;
        UNROLL for (int i = 0; i < vectors_in(n); i += CACHE_LINE / (LANES * sizeof *next))
            __builtin_prefetch(next + vector_start(s, i, last));
        __builtin_prefetch(next + (n ? last + LANES : p->last) + shift_of(p, s) - 1);
        if (weighted && p->order)
            __builtin_prefetch((const stored_t *)p->weights.data + p->order[later] * p->weights.row);
    }
    const vec weight = kind == SCALED_SUM ? load_weight(p, at) : (vec){0};
    const vec turn =
        kind == SCALED_SUM ? turn_of((const stored_t *)p->weights.data + (IS_COMPLEX ? at : 0)) : weight;
    UNROLL for (int i = 0; i < vectors_in(n); i++) {
        const vec value = !n                          ? load_first(x, p->last)
                          : i == 0 && may_shift(kind) ? load_end(x, p->shift, true)
                                                      : load(x + vector_start(s, i, last));
        const vec own_weight = has_heads ? load_weight(p, at + (kind == PAIRS_SUM ? i / 2 : i)) : weight;
        sums[i] = reduced(kind, sums[i], own_weight, turn, value);
    }
    if (shift_of(p, s))
        sums[n] = reduced(kind, sums[n], weight, turn, load_end(x + n * LANES, p->shift, false));
}

/* Takes whole rounds of entries into independent sums, and returns where it stopped. */
STAGE int64_t take_chained(const panel *p, panel_shape s, int64_t e, int64_t end, vec *sums) {
    const int n = s.n, chains = n <= 1 ? 4 : 2;
    vec more[3][CHAINED_PANEL + 1] = {{{0}}};
    for (; e + chains <= end; e += chains) {
        prefetch_stream(p->indices + e);
        if (s.kind == SCALED_SUM && !p->order)
            prefetch_stream((const stored_t *)p->weights.data + e * p->weights.row);
        UNROLL for (int c = 0; c < chains; c++) take_entry(p, s, e + c, c ? more[c - 1] : sums);
    }
    UNROLL for (int c = 1; c < chains; c++) { UNROLL for (int i = 0; i <= n; i++) sums[i] += more[c - 1][i]; }
    return e;
}

STAGE void store_sums(const panel *p, panel_shape s, int64_t row, const vec *sums, bool is_accumulator) {
    const int n = s.n;
    UNROLL for (int i = 0; i < vectors_in(n); i++)
        store_as(p->out.data, row * p->out.row + vector_start(s, i, p->last), sums[i], n ? LANES : p->last,
                 is_accumulator);
}

STAGE void panel_row(const panel *p, panel_shape s, int64_t row) {
    const panel_kind kind = s.kind;
    const int n = s.n;
    const int64_t begin = p->indptr[row], end = p->indptr[row + 1];
    const bool is_sum = kind != LARGEST && kind != SMALLEST;
    vec sums[WIDE_PANEL + 1], start = {0};
#if IS_FLOAT
    if (!is_sum && begin < end)
        start = splat(kind == LARGEST ? -INFINITY : INFINITY);
#endif
    UNROLL for (int i = 0; i <= n; i++) sums[i] = start;
    int64_t e = begin;
    if (is_sum && vectors_in(n) <= CHAINED_PANEL && end - begin >= CHAINED_ROW)
        e = take_chained(p, s, e, end, sums);
    for (; e < end; e++)
        take_entry(p, s, e, sums);
    if (shift_of(p, s))
        shift_back(sums, n, p->shift);

    if (IS_FLOAT && is_sum && p->mean) {
        const real_t count = (real_t)larger(end - begin, 1);
        UNROLL for (int i = 0; i < vectors_in(n); i++) sums[i] /= count;
    }
    if (IS_FLOAT && is_sum && p->add_to_out) {
        const real_t *old = (const real_t *)p->out.data + row * p->out.row;
        UNROLL for (int i = 0; i < vectors_in(n); i++) sums[i] +=
            n ? load_real(old + vector_start(s, i, p->last)) : load_real_first(old, p->last);
    }
    if (!IS_HALF && n && p->streams) {
        UNROLL for (int i = 0; i < n; i++) {
            if (i <= s.fewest || i * LANES <= p->last)
                stream_bytes((stored_t *)p->out.data + row * p->out.row + i * LANES, (u8v)sums[i]);
        }
    } else if (IS_HALF && p->out.is_accumulator)
        store_sums(p, s, row, sums, true);
    else
        store_sums(p, s, row, sums, false);
}

/* Takes a copy, which stores cannot alias. */
STAGE void each_row(const panel p, panel_shape s) {
    for (int64_t row = 0; row < p.rows; row++)
        panel_row(&p, s, row);
}

STAGE void panel_rows(const panel *shared, panel_shape s) {
    panel p = *shared;
    const bool is_plain =
        !p.order && p.weights.row == PARTS && !p.weights.is_accumulator && !p.mean && !p.add_to_out;
    /* In narrow panels even predictable branches count, so matmul gets loops in which they are decided. */
    if (IS_TUNED && s.kind == SCALED_SUM && s.n <= DECIDED_PANEL && is_plain) {
        p.order = NULL, p.weights.row = PARTS, p.weights.is_accumulator = p.mean = p.add_to_out = false;
        if (p.prefetch)
            each_row(p, s);
        else if (shift_of(&p, s))
            p.prefetch = false, each_row(p, s);
        else
            p.prefetch = false, p.shift = 0, each_row(p, s);
    } else {
        each_row(p, s);
    }
}

/* The kernels, as X(kind, fewest, n). A vector too many costs little where the loop waits for memory, so only
 * matmul has every small size. */
#if IS_FALLBACK && IS_HALF
#define SOME_SIZES(X, kind) X(kind, 0, 0) X(kind, 0, 1) X(kind, 1, 4)
#elif IS_FALLBACK
#define SOME_SIZES(X, kind) X(kind, 0, 0) X(kind, 0, 1) X(kind, 1, 4) X(kind, 4, 8)
#else
#define SOME_SIZES(X, kind) X(kind, 0, 0) X(kind, 0, 1) X(kind, 1, 2) X(kind, 2, 4) X(kind, 4, 8)
#endif
#define SMALL_SIZES(X, kind)                                                                                 \
    X(kind, 0, 0)                                                                                            \
    X(kind, 0, 1)                                                                                            \
    X(kind, 1, 2) X(kind, 2, 3) X(kind, 3, 4) X(kind, 4, 5) X(kind, 5, 6) X(kind, 6, 7) X(kind, 7, 8)
#if !IS_TUNED
#define SCALED_SIZES SOME_SIZES
#elif VECTOR_BYTES > 16
#define SCALED_SIZES(X, kind) SMALL_SIZES(X, kind) X(kind, 8, 11) X(kind, 11, 14)
#else
#define SCALED_SIZES SMALL_SIZES
#endif
/* These have no vector too many, which would read a weight too many. */
#define HEAD_SIZES(X, kind) X(kind, 3, 4) X(kind, 7, 8)
#if IS_FLOAT && !IS_FALLBACK
#define HEAD_PANELS(X) X(HEADS_SUM, 1, 2) HEAD_SIZES(X, HEADS_SUM) HEAD_SIZES(X, PAIRS_SUM)
#else
#define HEAD_PANELS(X)
#endif
#if IS_FLOAT
#define EXTREME_PANELS(X) SOME_SIZES(X, LARGEST) SOME_SIZES(X, SMALLEST)
#else
#define EXTREME_PANELS(X)
#endif
#define PANELS(X) SOME_SIZES(X, PLAIN_SUM) SCALED_SIZES(X, SCALED_SUM) HEAD_PANELS(X) EXTREME_PANELS(X)

#define DEFINE_PANEL(kind, fewest, n)                                                                        \
    KERNEL void panel_##kind##_##n(const panel *p) { panel_rows(p, (panel_shape){kind, fewest, n}); }
#define LIST_PANEL(kind, fewest, n) [kind][n] = panel_##kind##_##n,
PANELS(DEFINE_PANEL)
static void (*const panel_kernels[SMALLEST + 1][WIDE_PANEL + 1])(const panel *) = {PANELS(LIST_PANEL)};

static void run_panel(const panel *p, panel_kind kind, int64_t vectors) {
    while (!panel_kernels[kind][vectors])
        vectors++;
    panel_kernels[kind][vectors](p);
}
