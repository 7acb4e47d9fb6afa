/* The inner loop of matmul and gspmm: a panel of result columns, held in registers while a row's entries
 * pass. */
#pragma once

#include "common/element.h"
#include "common/locality.h"
#include "products.h"

typedef enum {
    PLAIN_SUM,  /* No weights. */
    SCALED_SUM, /* One weight for each entry. */
    HEADS_SUM,  /* Adjacent weights, one for each vector, ... */
    PAIRS_SUM,  /* ... or for each two. */
    LARGEST,
    SMALLEST,
} panel_kind;

enum {
    /* Sixteen registers, less one for the weight and one for the operand. */
    WIDE_PANEL = VECTOR_BYTES > 16 && IS_FLOAT ? 14 : 8,
    /* For the kinds that need more temporaries. */
    NARROW_PANEL = 8,
    /* Panels of up to this many vectors wait on the latency of each addition, so long rows use several sums.
     */
    CHAINED_PANEL = 3,
    CHAINED_ROW = 8,
    DECIDED_PANEL = VECTOR_BYTES == 64 ? 2 : 4,
};

typedef struct {
    const index_t *indptr, *indices, *order;
    int64_t rows;
    so_array dense, weights, out; /* Each points at the panel's first column. */
    /* Where the last vector begins, which may overlap the one before; for a partial vector, its length. */
    int64_t last, dense_last;
    bool mean, add_to_out, prefetch, streams;
} panel;

/* A panel of 0 vectors stands for one partial vector. */
STAGE int vectors_in(int n) { return n ? n : 1; }
STAGE int64_t vector_start(const panel *p, int n, int i) { return n && i == n - 1 ? p->last : i * LANES; }

STAGE vec load_weight(const panel *p, int64_t offset) {
    if (IS_HALF && p->weights.real)
        return splat(((const real_t *)p->weights.data)[offset]);
    return load_splat((const stored_t *)p->weights.data + offset);
}

#if IS_FLOAT
/* A NaN sets every bit, and stays, because max and min return their second operand when either is NaN. */
STAGE vec extreme(vec best, vec x, bool largest) {
    return (vec)((ivec)(largest ? vec_max(x, best) : vec_min(x, best)) | (x != x));
}
#endif

STAGE void take_entry(const panel *p, panel_kind kind, int n, int64_t e, vec *sums) {
    const stored_t *dense = p->dense.data, *x = dense + p->indices[e] * p->dense.row;
    const bool has_heads = kind == HEADS_SUM || kind == PAIRS_SUM, weighted = has_heads || kind == SCALED_SUM;
    const int64_t at = weighted ? (p->order ? p->order[e] : e) * p->weights.row : 0;
    const int64_t last = has_heads || n == 1 ? (n - 1) * LANES : p->dense_last;
    if (p->prefetch) {
        const stored_t *next = dense + p->indices[e + PREFETCH_AHEAD] * p->dense.row;
        prefetch_items(next, vectors_in(n) * LANES, n ? last + LANES : p->last);
        if (weighted && p->order)
            __builtin_prefetch((const stored_t *)p->weights.data +
                               p->order[e + PREFETCH_AHEAD] * p->weights.row);
    }
    const vec weight = kind == SCALED_SUM ? load_weight(p, at) : (vec){0};
    const vec turn =
        kind == SCALED_SUM ? turn_of((const stored_t *)p->weights.data + (IS_COMPLEX ? at : 0)) : weight;
    UNROLL for (int i = 0; i < vectors_in(n); i++) {
        const vec value = n ? load(x + (i == n - 1 ? last : i * LANES)) : load_first(x, p->last);
        if (kind == PLAIN_SUM)
            sums[i] += value;
        else if (kind == SCALED_SUM)
            sums[i] = add_product(sums[i], weight, turn, value);
#if IS_FLOAT
        else if (has_heads)
            sums[i] += load_weight(p, at + (kind == PAIRS_SUM ? i / 2 : i)) * value;
        else
            sums[i] = extreme(sums[i], value, kind == LARGEST);
#endif
    }
}

/* Takes whole rounds of entries into independent sums, and returns where it stopped. */
STAGE int64_t take_chained(const panel *p, panel_kind kind, int n, int64_t e, int64_t end, vec *sums) {
    const int chains = n <= 1 ? 4 : 2;
    vec more[3][CHAINED_PANEL] = {{{0}}};
    for (; e + chains <= end; e += chains) {
        prefetch_stream(p->indices + e);
        if (kind == SCALED_SUM && !p->order)
            prefetch_stream((const stored_t *)p->weights.data + e * p->weights.row);
        UNROLL for (int c = 0; c < chains; c++) take_entry(p, kind, n, e + c, c ? more[c - 1] : sums);
    }
    UNROLL for (int c = 1; c < chains; c++) {
        UNROLL for (int i = 0; i < vectors_in(n); i++) sums[i] += more[c - 1][i];
    }
    return e;
}

STAGE void store_sums(const panel *p, int n, int64_t row, const vec *sums, bool real) {
    UNROLL for (int i = 0; i < vectors_in(n); i++)
        store_as(p->out.data, row * p->out.row + vector_start(p, n, i), sums[i], n ? LANES : p->last, real);
}

STAGE void panel_row(const panel *p, panel_kind kind, int n, int64_t row) {
    const int64_t begin = p->indptr[row], end = p->indptr[row + 1];
    const bool is_sum = kind != LARGEST && kind != SMALLEST;
    vec sums[WIDE_PANEL], start = {0};
#if IS_FLOAT
    if (!is_sum && begin < end)
        start = splat(kind == LARGEST ? -INFINITY : INFINITY);
#endif
    UNROLL for (int i = 0; i < vectors_in(n); i++) sums[i] = start;
    int64_t e = begin;
    if (is_sum && n <= CHAINED_PANEL && end - begin >= CHAINED_ROW)
        e = take_chained(p, kind, n, e, end, sums);
    for (; e < end; e++)
        take_entry(p, kind, n, e, sums);

    if (IS_FLOAT && is_sum && p->mean) {
        const real_t count = (real_t)larger(end - begin, 1);
        UNROLL for (int i = 0; i < vectors_in(n); i++) sums[i] /= count;
    }
    if (IS_FLOAT && is_sum && p->add_to_out) {
        const real_t *old = (const real_t *)p->out.data + row * p->out.row;
        UNROLL for (int i = 0; i < vectors_in(n); i++) sums[i] +=
            n ? load_real(old + vector_start(p, n, i)) : load_real_first(old, p->last);
    }
    if (!IS_HALF && n && p->streams) {
        UNROLL for (int i = 0; i < n; i++)
            stream_bytes((stored_t *)p->out.data + row * p->out.row + i * LANES, (u8v)sums[i]);
    } else if (IS_HALF && p->out.real)
        store_sums(p, n, row, sums, true);
    else
        store_sums(p, n, row, sums, false);
}

/* Takes a copy, which stores cannot alias. */
STAGE void each_row(const panel p, panel_kind kind, int n) {
    for (int64_t row = 0; row < p.rows; row++)
        panel_row(&p, kind, n, row);
}

STAGE void panel_rows(const panel *shared, panel_kind kind, int n) {
    panel p = *shared;
    const bool is_plain = !p.order && p.weights.row == PARTS && !p.weights.real && !p.mean && !p.add_to_out;
    /* In narrow panels even predictable branches count, so matmul gets loops in which they are decided. */
    if (IS_FLOAT && kind == SCALED_SUM && n <= DECIDED_PANEL && is_plain) {
        p.order = NULL, p.weights.row = PARTS, p.weights.real = p.mean = p.add_to_out = false;
        if (p.prefetch)
            each_row(p, kind, n);
        else
            p.prefetch = false, each_row(p, kind, n);
    } else {
        each_row(p, kind, n);
    }
}

/* One kernel for each kind and number of vectors. */
#define NARROW_SIZES(X, kind)                                                                                \
    X(kind, 0) X(kind, 1) X(kind, 2) X(kind, 3) X(kind, 4) X(kind, 5) X(kind, 6) X(kind, 7) X(kind, 8)
#if VECTOR_BYTES > 16 && IS_FLOAT
#define WIDE_SIZES(X, kind)                                                                                  \
    NARROW_SIZES(X, kind) X(kind, 9) X(kind, 10) X(kind, 11) X(kind, 12) X(kind, 13) X(kind, 14)
#else
#define WIDE_SIZES NARROW_SIZES
#endif
#if IS_FLOAT
#define EVEN_SIZES(X, kind) X(kind, 2) X(kind, 4) X(kind, 6) X(kind, 8)
#define GRAPH_PANELS(X)                                                                                      \
    X(HEADS_SUM, 3)                                                                                          \
    EVEN_SIZES(X, HEADS_SUM) EVEN_SIZES(X, PAIRS_SUM) NARROW_SIZES(X, LARGEST) NARROW_SIZES(X, SMALLEST)
#else
#define GRAPH_PANELS(X)
#endif
#define PANELS(X) WIDE_SIZES(X, PLAIN_SUM) WIDE_SIZES(X, SCALED_SUM) GRAPH_PANELS(X)

#define DEFINE_PANEL(kind, n)                                                                                \
    KERNEL void panel_##kind##_##n(const panel *p) { panel_rows(p, kind, n); }
#define LIST_PANEL(kind, n) [kind][n] = panel_##kind##_##n,
PANELS(DEFINE_PANEL)
static void (*const panel_kernels[SMALLEST + 1][WIDE_PANEL + 1])(const panel *) = {PANELS(LIST_PANEL)};
