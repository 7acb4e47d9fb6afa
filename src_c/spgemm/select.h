/* The largest entries of each row of a product. A row is summed, passed through a heap, and forgotten. */
#pragma once

#include "result.h"
#include "stamps.h"
#include "table.h"

#if IS_FLOAT
#define LEAST_VALUE (-INFINITY)
#else
#define LEAST_VALUE ((real_t)INT64_MIN)
#endif

typedef struct {
    int64_t key; /* Orders the values, with NaN above all. */
    index_t column;
    stored_t value;
} candidate;

/* The best so far, with the worst of them first. */
typedef struct {
    candidate *items; /* NULL if they are only counted. */
    int64_t count, room;
    const stored_t *threshold;
    real_t bar; /* A value below this cannot get in. */
} heap;

typedef struct {
    const so_product *p;
    const so_selection *selection;
    const so_result *out;
    bool is_hashed;
} select_job;

STAGE int64_t key_of(real_t value) {
    lane_int bits;
    memcpy(&bits, &value, sizeof bits);
    if (!IS_FLOAT)
        return bits;
    const int64_t magnitude = (int64_t)((uint64_t)bits & UINT64_MAX >> (65 - 8 * sizeof bits));
    return isnan((double)value) ? INT64_MAX : bits < 0 ? -magnitude : magnitude;
}

STAGE bool is_below(real_t x, real_t bar) { return IS_FLOAT ? x < bar : key_of(x) < key_of(bar); }

STAGE bool is_worse(const candidate *x, const candidate *y) {
    return (x->key < y->key) | ((x->key == y->key) & (x->column > y->column));
}

/* Puts `item` in the place of the first of items[count]. */
STAGE void sift_down(candidate *items, int64_t count, candidate item) {
    int64_t at = 0;
    for (int64_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_worse(items + child + 1, items + child);
        if (!is_worse(items + child, &item))
            break;
        items[at] = items[child];
    }
    items[at] = item;
}

KERNEL void offer(heap *best, int64_t column, stored_t value) {
    const candidate item = {key_of(load_one(&value)), (index_t)column, value};
    if (best->threshold && item.key <= key_of(load_one(best->threshold)))
        return;
    if (!best->items) {
        best->count += best->count < best->room;
        return;
    }
    if (best->count < best->room) {
        int64_t at = best->count++;
        for (; at && is_worse(&item, best->items + (at - 1) / 2); at = (at - 1) / 2)
            best->items[at] = best->items[(at - 1) / 2];
        best->items[at] = item;
    } else if (is_worse(best->items, &item)) {
        sift_down(best->items, best->count, item);
    }
    if (best->count == best->room)
        best->bar = load_one(&best->items->value);
}

/* Entries are compared as the whole product would hold them, which for half precision is rounded. */
STAGE void consider(heap *best, int64_t column, number sum) {
    stored_t value;
    store_number(&value, 0, sum);
    if (UNLIKELY(!is_below(load_one(&value), best->bar)))
        offer(best, column, value);
}

/* Both begin with the row's first tile. */
KERNEL void select_from_sums(const so_product *p, workspace *w, heap *best) {
    const int64_t distinct = sum_and_list(p, w);
    const index_t *list = w->list.data;
    number *sums = w->sums.data;
    for (int64_t i = 0; i < distinct; i++)
        consider(best, list[i], take_sum(sums, list[i]));
}

KERNEL void select_from_table(const so_product *p, workspace *w, heap *best) {
    table h = {0};
    const number *sums = sum_in_table(p, w, &h);
    for (int64_t slot = 1; sums && slot <= h.count; slot++)
        consider(best, h.columns[slot], sums[slot]);
}

static int compare_columns(const void *x, const void *y) {
    return ((const candidate *)x)->column < ((const candidate *)y)->column ? -1 : x != y;
}

/* Empties the heap into a row of the result. */
STAGE void write_best(heap best, bool by_column, index_t *columns, stored_t *values) {
    if (by_column)
        qsort(best.items, (size_t)best.count, sizeof *best.items, compare_columns);
    for (int64_t i = best.count - 1; i >= 0; i--) {
        const candidate *last = best.items + (by_column ? i : 0);
        columns[i] = last->column, values[i] = last->value;
        if (!by_column)
            sift_down(best.items, i, best.items[i]);
    }
}

STAGE heap select_row(const select_job *job, workspace *w, int64_t row, int64_t room) {
    const stored_t *threshold = job->selection->threshold;
    const bool only_counts = !job->out->indices;
    heap best = {only_counts ? NULL : reserve(w, &w->heap, room, sizeof(candidate)), 0, room, threshold,
                 threshold ? load_one(threshold) : LEAST_VALUE};
    start_row(job->p, &w->tile, row);
    if (room && (only_counts || best.items) && next_terms(job->p, &w->tile))
        job->is_hashed ? select_from_table(job->p, w, &best) : select_from_sums(job->p, w, &best);
    return best;
}

static void select_task(const void *job_, workspace *w, int64_t task) {
    const select_job *job = job_;
    so_cut *cut = job->p->cut;
    index_t *indptr = job->out->indptr, *indices = job->out->indices;
    int64_t at = indices ? cut->first_entry[task] : 0;
    for (int64_t row = cut->first_row[task]; row < cut->first_row[task + 1] && !is_stopped(&w->tile); row++) {
        const heap best = select_row(job, w, row, indptr[row + 1]);
        if (indices && best.count)
            write_best(best, job->selection->by_column, indices + at, (stored_t *)job->out->values + at);
        at += best.count;
        indptr[row + 1] = (index_t)(indices ? at : best.count);
    }
    if (indices)
        unify_nans(job->out->values, cut->first_entry[task], at);
    else
        cut->first_entry[task + 1] = at;
}

static bool select_largest(const so_team *team, const so_product *p, const so_selection *selection,
                           const so_result *out) {
    const so_cut *cut = p->cut;
    const select_job job = {p, selection, out, !prefers_width(team, p, STAMPED_SUM_BYTES)};
    if (!run_tasks(team, select_task, &job, cut->tasks))
        return false;
    out->indices ? close_gaps(cut, out) : place_tasks(p->cut);
    return true;
}
