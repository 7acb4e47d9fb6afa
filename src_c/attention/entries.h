/* The forward pass over scattered entries. A batch of them is scored, weighed and summed before the next is
 * begun, with the loops of the products. A row longer than a batch keeps a running softmax. */
#pragma once

#include "batch.h"
#include "unshifted.h"

static double entry_cycles(const plane *p) {
    return 6 + (double)p->heads * (2 + (double)(p->depth + p->width) / LANES);
}

/* out[entry][head] = mine[the entry's row] . theirs[its other end], and then a vector of zeros. */
static void dot_entries(const plane_side *own, const entry_batch *e, head_block b, so_array mine,
                        so_array theirs, real_t *out) {
    const int64_t depth = mine.group;
    int64_t offsets[LANES];
    for (int64_t h = 0; h < b.size; h++)
        offsets[h] = h * depth;
    const so_dots dots = {
        .lhs = {.data = (const stored_t *)row_of(mine, e->t.first_row) + b.first * depth,
                .row = mine.row,
                .ids = e->rows,
                .offsets = offsets},
        .rhs = {.data = (const stored_t *)theirs.data + b.first * depth,
                .row = theirs.row,
                .ids = e->others,
                .offsets = offsets,
                .prefetch = own->prefetch},
        .nnz = own->view.nnz - e->t.begin,
        .groups = b.size,
        .depth = depth,
        .has_long_runs = true,
    };
    if (!depth)
        memset(out, 0, (size_t)(e->t.count * b.size) * sizeof *out);
    else if (e->t.count)
        products->dot_range(&dots, 0, e->t.count, out, true);
    store_real(out + e->t.count * b.size, splat(0));
}

/* Sums weights[entry][head] * theirs[the entry's other end] into each row of `out`, which begins at the
 * batch's first row. An unrounded `out` is added to. */
static void sum_entries(const plane_side *own, const entry_batch *e, head_block b, real_t *weights,
                        so_array theirs, so_array out, bool streams) {
    const int64_t width = theirs.group;
    const so_gather sum = {
        .view = {e->t.indptr, e->others, NULL, e->t.rows, 0, own->view.nnz - e->t.begin, NULL},
        .groups = b.size,
        .width = width,
        .dense = {(stored_t *)theirs.data + b.first * width, theirs.row, width, false},
        .weights = {weights, b.size, 1, true},
        .out = {item_at(out.data, b.first * width, out.is_accumulator), out.row, width, out.is_accumulator},
        .add_to_out = out.is_accumulator,
        .prefetch = own->prefetch,
        .streams = streams,
    };
    if (width)
        products->gather_rows(&sum);
}

/* It spoils the weights. */
KERNEL void score_entries(const plane *p, const plane_side *own, const plane_side *other, entry_batch *e,
                          head_block b) {
    softmax_tile *t = &e->t;
    const int64_t items = t->count * b.size;
    dot_entries(own, e, b, own->scored, other->scored, t->scores);
    const real_t scale = p->scale, *bias = p->bias.data ? t->weights : NULL;
    if (bias) {
        take_edge_heads(&own->view, t, p->bias, b, t->weights);
        store_real(t->weights + items, splat(0));
    }
    for (int64_t i = 0; i < items; i += LANES)
        store_real(t->scores + i, load_real(t->scores + i) * scale + (bias ? load_real(bias + i) : splat(0)));
}

/* Multiplies a number for each entry by its dropout factor. */
KERNEL void drop_entries(const dropout *d, const entry_batch *e, bool by_key, real_t *values) {
    uint32_t own[TILE], other[TILE];
    tag_ids(e->rows, e->t.first_row, e->t.count, by_key ? d->key_salt : d->query_salt, own);
    tag_ids(e->others, 0, e->t.count, by_key ? d->query_salt : d->key_salt, other);
    for (int64_t i = 0; i < e->t.count; i += LANES)
        store_real(values + i,
                   load_real(values + i) * dropout_factors(d, load_words(own + i) + load_words(other + i)));
}

STAGE void sum_values(const plane *p, entry_batch *e, head_block b, so_array out) {
    if (p->dropout.is_on)
        drop_entries(&p->dropout, e, false, e->t.weights);
    sum_entries(&p->queries, e, b, e->t.weights, p->keys.weighed, out, p->streams && p->width % LANES == 0);
}

static void scale_sums(int64_t width, real_t *sums, head_block b, const vec *factors) {
    for (int64_t h = 0; h < b.size; h++) {
        const real_t factor = (*factors)[h];
        real_t *own = sums + (b.first + h) * width;
        int64_t k = 0;
        for (; factor != 1 && k + LANES <= width; k += LANES)
            store_real(own + k, load_real(own + k) * factor);
        for (; factor != 1 && k < width; k++)
            own[k] *= factor;
    }
}

/* Takes a batch into the running softmax and the unrounded sums of each of its rows. */
static void continue_batch(const plane *p, entry_batch *e, head_block b, running_softmax *softmax,
                           so_array sums) {
    list_entries(e, &p->queries);
    score_entries(p, &p->queries, &p->keys, e, b);
    for (int64_t r = 0; r < e->t.rows; r++) {
        if (e->t.indptr[r] == e->t.indptr[r + 1])
            continue;
        vec factors[2];
        join_softmax(softmax + r, weigh_row(&e->t, r, b.size, softmax[r].peak), factors);
        scale_sums(p->width, row_of(sums, r), b, &factors[0]);
    }
    sum_values(p, e, b, sums);
}

/* A long row looks for Ctrl-C after this many entries, which cost far more than the look. */
enum { ENTRIES_PER_POLL = 16 * TILE };

STAGE bool is_interrupted(const plane *p, int64_t entries_done) {
    return entries_done && entries_done % ENTRIES_PER_POLL == 0 && p->team->interrupted();
}

/* `continue_batch` for a part of one row. False, with nothing changed, if the unshifted softmax fails. */
KERNEL bool continue_unshifted(const plane *p, pass_shape s, head_block b, int64_t row, const index_t span[2],
                               running_softmax *softmax, real_t *sums) {
    real_t part[LANES * MOST_PASSED_VECTORS * LANES];
    running_softmax later = {splat(0), splat(1)};
    vec factors[2];
    if (!attend_unshifted(p, s, b, row, 1, span, (so_array){part, .is_accumulator = true}, &later))
        return false;
    join_softmax(softmax, later, factors);
    scale_sums(p->width, sums, b, &factors[0]);
    factors[1] *= later.total; /* The part has been divided by it. */
    scale_sums(p->width, part, first_block(b.size), &factors[1]);
    add_reals(sums + b.first * p->width, part, b.size * p->width);
    return true;
}

static void continue_span(const plane *p, int64_t row, const index_t span[2], head_block b,
                          running_softmax *softmax, so_array sums) {
    const pass_shape s = unshifted_shape(p);
    int64_t at = span[0];
    /* Once a part has failed, the next would probably fail too. */
    for (; s.vectors && at < span[1] && !is_interrupted(p, at - span[0]); at += UNSHIFTED_ENTRIES) {
        const index_t part[2] = {(index_t)at, (index_t)smaller(at + UNSHIFTED_ENTRIES, span[1])};
        if (!continue_unshifted(p, s, b, row, part, softmax, sums.data))
            break;
    }
    for (entry_batch e; at < span[1] && !is_interrupted(p, at - span[0]); at += TILE) {
        cover_part(&e.t, row, at, span[1]);
        continue_batch(p, &e, b, softmax, sums);
    }
}

enum {
    /* Each batch is one addition to its row's sums. So that no chain of those is long, a row with more
     * entries than this is summed in parts, which are then added up. */
    PART_ENTRIES = TILE * LONGEST_CHAIN / 2,
    /* The sums of a part lie on the stack. A wider row takes gigabytes before its chains get long. */
    PART_ITEMS = 4096,
};

STAGE bool needs_parts(const index_t span[2], int64_t items) {
    return LIMITS_CHAINS && span[1] - span[0] > PART_ENTRIES && items <= PART_ITEMS;
}

KERNEL void continue_in_parts(const plane *p, int64_t row, const index_t span[2], head_block b,
                              running_softmax *softmax, real_t *sums) {
    real_t later_sums[PART_ITEMS];
    for (int64_t at = span[0]; at < span[1] && !p->team->interrupted(); at += PART_ENTRIES) {
        const index_t part[2] = {(index_t)at, (index_t)smaller(at + PART_ENTRIES, span[1])};
        running_softmax later = FRESH_SOFTMAX;
        vec factors[2];
        memset(later_sums, 0, (size_t)(p->heads * p->width) * sizeof *later_sums);
        continue_span(p, row, part, b, &later, (so_array){later_sums, 0, p->width, true});
        join_softmax(softmax, later, factors);
        scale_sums(p->width, sums, b, &factors[0]);
        scale_sums(p->width, later_sums, b, &factors[1]);
        add_reals(sums + b.first * p->width, later_sums + b.first * p->width, b.size * p->width);
    }
}

/* Takes a span of a row's entries into its running softmax and its unrounded sums. */
static void continue_row(const plane *p, int64_t row, const index_t span[2], head_block b,
                         running_softmax *softmax, so_array sums) {
    if (needs_parts(span, p->heads * p->width))
        continue_in_parts(p, row, span, b, softmax, sums.data);
    else
        continue_span(p, row, span, b, softmax, sums);
}

static void finish_row(const plane *p, int64_t row, head_block b, const running_softmax *softmax,
                       const real_t *sums) {
    const vec divisor = divisor_of(softmax->total);
    for (int64_t h = 0; h < b.size; h++) {
        const int64_t at = (b.first + h) * p->width;
        store_quotients((stored_t *)row_of(p->out, row) + at, sums + at, p->width, divisor[h]);
    }
    save_softmax(p, row, softmax->peak[0], 1 / divisor[0]);
}

/* For rows that have no other entries. */
static void attend_batch(const plane *p, entry_batch *e, head_block b) {
    softmax_tile *t = &e->t;
    score_entries(p, &p->queries, &p->keys, e, b);
    for (int64_t r = 0; r < t->rows; r++) {
        const int64_t begin = t->indptr[r] * b.size, end = t->indptr[r + 1] * b.size;
        const running_softmax s = begin < end ? weigh_row(t, r, b.size, splat(-REAL_MAX)) : FRESH_SOFTMAX;
        const vec scale = 1 / divisor_of(s.total);
        for (int64_t i = begin; i < end; i += LANES)
            store_real(t->weights + i, load_real(t->weights + i) * scale);
        save_softmax(p, t->first_row + r, s.peak[0], scale[0]);
    }
    sum_values(p, e, b, from_row(p->out, t->first_row));
}

/* Takes rows from `row` on with the unshifted softmax, until one is too long, and returns where it stopped.
 * If some fail, the next would probably fail too, so the shape then loses its vectors. */
static int64_t attend_short_rows(const plane *p, pass_shape *s, int64_t row, int64_t end) {
    const index_t *indptr = p->queries.view.indptr;
    for (int64_t rows; s->vectors && row < end; row += rows) {
        rows = row_at(indptr + row, smaller(end - row, UNSHIFTED_ENTRIES), 0,
                      (int64_t)indptr[row] + UNSHIFTED_ENTRIES);
        if (!rows)
            break;
        for (head_block b = first_block(p->heads); b.size; b = next_block(b, p->heads)) {
            so_array out = from_row(p->out, row);
            out.data = (stored_t *)out.data + b.first * p->width;
            if (!attend_unshifted(p, *s, b, row, rows, indptr + row, out, NULL))
                return s->vectors = 0, row;
        }
    }
    return row;
}

/* Writes the result of the rows [row, end), which have no tiles. `sums` has room for one of them. */
static void attend_rows(const plane *p, int64_t row, int64_t end, real_t *sums) {
    const index_t *indptr = p->queries.view.indptr;
    pass_shape s = unshifted_shape(p);
    for (entry_batch e; (row = attend_short_rows(p, &s, row, end)) < end; row += larger(e.t.rows, 1)) {
        if (cover_rows(&e.t, indptr, row, end)) {
            list_entries(&e, &p->queries);
            for (head_block b = first_block(p->heads); b.size; b = next_block(b, p->heads))
                attend_batch(p, &e, b);
            continue;
        }
        memset(sums, 0, (size_t)(p->heads * p->width) * sizeof *sums);
        for (head_block b = first_block(p->heads); b.size; b = next_block(b, p->heads)) {
            running_softmax softmax = FRESH_SOFTMAX;
            continue_row(p, row, indptr + row, b, &softmax, (so_array){sums, 0, p->width, true});
            finish_row(p, row, b, &softmax, sums);
        }
    }
}

/* Adds the entries of some rows of one head to what their tiles have given. */
static void continue_rows(const plane *p, int64_t first, int64_t end, running_softmax *softmax,
                          so_array sums) {
    const index_t *indptr = p->queries.view.indptr;
    entry_batch e;
    for (int64_t row = first; indptr[row] < indptr[end]; row += larger(e.t.rows, 1)) {
        if (cover_rows(&e.t, indptr, row, end))
            continue_batch(p, &e, first_block(1), softmax + (row - first), from_row(sums, row - first));
        else
            continue_row(p, row, indptr + row, first_block(1), softmax + (row - first),
                         from_row(sums, row - first));
    }
}
